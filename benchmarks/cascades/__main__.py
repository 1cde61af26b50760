"""What a cascade costs and keeps, beside one call and two peers: five folds by session.

    uv run python -m benchmarks.cascades DATA_FOLDER... [--anchor DATA=MODEL]

Figures are shares of the anchor's, with every call charged, as the mean of the seeds. A frontier
is the least cost that keeps a share, with the value of quality picked in hindsight and all else
on training rows. A peer may also be mixed with the anchor to reach the share. "Shipped" is what
`lrp fit --cascade` ships, and what it ships without the flag. The worst workload is among those of
100 or more requests. Data that has no answers gets a simulated check.
"""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.cascades import peers
from benchmarks.corpora import anchor_of, config_with, load, parser_of
from benchmarks.savings.tally import Scorer
from benchmarks.shipped import LEAST_WORKLOAD
from lrp.core.decision import ANY_GROUP
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.evidence import Fold
from lrp.evaluate.tuning import DEFAULT_RETAIN, Goal
from lrp.outcomes.split import folds_of
from lrp.training.corpus import Corpus, TargetChoice, choose_targets
from lrp.training.learning import FOLDS, Recipe, learn

CAUGHT, REJECTED = 0.6, 0.1  # by the simulated check: of the failures, and of the successes
VALUES = np.geomspace(0.5, 100, 240)  # of quality, as multiples of the anchor's mean cost
PEERS = {"FrugalGPT-style": peers.thresholds, "agreement": peers.agreement}


def with_simulated_check(corpus: Corpus, seed: int) -> Corpus:
    quality, answers = corpus.grades.quality, corpus.answers.copy()
    rejected = quality * REJECTED + (1 - quality) * CAUGHT
    passed = np.random.default_rng(seed).random(quality.shape) >= rejected
    for cell, seen in np.ndenumerate(corpus.answers):
        answers[cell] = seen._replace(
            reading=seen.reading._replace(check_passed=passed[cell].item())
        )
    return replace(corpus, answers=answers)


def trial(corpus: Corpus, own: np.ndarray, chosen: TargetChoice, seed: int) -> Fold:
    """Train with some requests held out."""
    read = corpus.read_as_in(~own)
    learned = learn(read.take(~own), chosen, Recipe(ensemble_size=1, seed=seed, max_calls=3))
    return learned.hold_out(read.take(own), chosen)


def run(corpus: Corpus, chosen: TargetChoice, seed: int) -> dict[str, float]:
    grades, goal, scorer = corpus.grades, Goal(DEFAULT_RETAIN), Scorer(corpus.grades, chosen.anchor)
    whole = np.array([table[:, chosen.anchor].sum() for table in (grades.cost_usd, grades.quality)])
    values, fold_of = VALUES * whole[0] / len(grades), folds_of(grades.session_id, FOLDS, seed)
    curves, figures = defaultdict(int), defaultdict(float)
    routes = {way: np.zeros((2, *grades.quality.shape)) for way in ("cascade", "one call")}
    for own in (fold_of == number for number in range(FOLDS)):
        found = trial(corpus, own, chosen, seed)
        fold = GroupFold.of(found, config_with(), ANY_GROUP)
        config = fold.tuned(goal)
        figures["folds that ship a cascade"] += config.groups[ANY_GROUP].cascade is not None
        routes["cascade"][:, own] = fold.replay(config).routes
        routes["one call"][:, own] = fold.replay(config.with_rules(ANY_GROUP, cascade=None)).routes

        tally = scorer.of_every_value(found)
        curves["one call"] += np.array([tally[:, 0], tally[:, 1:].sum(axis=1)])
        unseen = replace(found, training=found.held_out)
        trials = GroupFold.of(unseen, config_with(unfamiliar="route"), ANY_GROUP).tuner.cascades
        runs = trials.follow(fold.tuner.cascades.best_first(goal.retain), values)
        curves["cascade"] += np.array([runs.spent.sum(axis=1), runs.totals(grades.quality[own])])
        for name, peer in PEERS.items():
            cost, quality = peer(found.manifest.cascade, found.training, corpus.answers[~own])
            best = (values[:, None] * quality - cost).argmax(axis=1)
            curves[name] += peer(found.manifest.cascade, found.held_out, corpus.answers[own])[
                :, best
            ]

    for name, curve in curves.items():
        for retain in (DEFAULT_RETAIN, 1.0):
            cost = frontier(*curve / whole[:, None], retain, mixed=name in PEERS)
            figures[f"frontier at {retain:g}, {name}"] = cost
    counts = Counter(grades.workload)
    large = [grades.workload == name for name, count in counts.items() if count >= LEAST_WORKLOAD]
    for way, (shares, calls) in routes.items():
        kept, reference = (shares * grades.quality).sum(axis=1), grades.quality[:, chosen.anchor]
        figures[f"shipped cost, {way}"] = (calls * grades.cost_usd).sum() / whole[0]
        figures[f"shipped quality, {way}"] = kept.sum() / whole[1]
        worst = min((kept[rows].sum() / reference[rows].sum() for rows in large), default=np.nan)
        figures[f"worst workload, {way}"] = worst
    figures["calls a request"] = routes["cascade"][1].sum() / len(grades)
    return figures


def frontier(cost: np.ndarray, quality: np.ndarray, retain: float, *, mixed: bool) -> float:
    """Return the least cost that keeps a share; 1 is the anchor's."""
    own = np.minimum((1 - retain) / np.maximum(1 - quality, 1e-9), 1) * mixed
    return float(np.where(quality >= retain - 1e-9, cost, own * cost + 1 - own).min(initial=1.0))


def main() -> None:
    parser = parser_of(__doc__)
    parser.set_defaults(seeds=[0, 1, 2])
    options = parser.parse_args()
    for folder in options.data:
        corpus = load(folder, answers=True).without_test()
        anchor = anchor_of(folder, options)
        chosen = choose_targets(corpus.grades, corpus.split, anchor, held_out=False)
        simulated = not any(seen.reading.length for seen in corpus.answers.ravel())
        with threadpool_limits(1):
            runs = [
                run(with_simulated_check(corpus, seed) if simulated else corpus, chosen, seed)
                for seed in options.seeds
            ]
        print(
            f"\n| {folder.name}{', simulated check' * simulated} | mean | by seed |\n{'|---' * 3}|"
        )
        for name in sorted(runs[0]):
            each = [figures[name] for figures in runs]
            print(f"| {name} | {np.mean(each):.3f} | {' '.join(f'{x:.3f}' for x in each)} |")


if __name__ == "__main__":
    main()
