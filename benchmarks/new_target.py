"""How much of a new target's saving a few grades give, and whether choosing them cleverly helps.

    uv run python -m benchmarks.new_target DATA_FOLDER --target MODEL

Five folds by session. The target is graded on none, on --count, or on all of each fold's training
requests. The frontier is the least cost on the pooled held-out requests, as a share of the
anchor's, that keeps 97% of its quality: a hindsight measure of the predictor, not a saving.
As shipped, tuning also keeps a margin for what so few grades cannot show.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks.corpora import config_with, load, parser_of
from benchmarks.savings.tally import Scorer
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.evidence import Evidence, Fold
from lrp.evaluate.tuning import DEFAULT_RETAIN, Goal
from lrp.lifecycle.plan import draw
from lrp.outcomes.grades import Status
from lrp.outcomes.split import folds_of
from lrp.training.corpus import Corpus, TargetChoice, choose_targets
from lrp.training.learning import FOLDS, Recipe, learn

# Beside `lrp plan`, each request's weight in a draw, from what the policy knows without the target.
WEIGHTS: dict[str, Callable[[Evidence], np.ndarray]] = {
    "dearest": lambda known: known.grades.cost_usd.mean(axis=1),
    "disputed": lambda known: known.grades.quality.std(axis=1) + 0.1,
    "uncertain": lambda known: (lambda p: p * (1 - p))(known.predictions.quality.mean(axis=1)) ** 2,
}


def choose(method: str, known: Evidence, count: int, dice: np.random.Generator) -> np.ndarray:
    if method == "plan":
        everything = np.ones(len(known), dtype=bool)
        return draw(dice.permutation(len(known)), everything, everything)[:count]
    weights = WEIGHTS[method](known)
    return dice.choice(len(known), count, replace=False, p=weights / weights.sum())


def graded_only_on(corpus: Corpus, column: int, rows: np.ndarray) -> Corpus:
    hidden = np.zeros(corpus.grades.quality.shape, dtype=bool)
    hidden[:, column] = True
    hidden[rows] = False
    names = ("quality", "input_tokens", "output_tokens", "cost_usd")
    blanked = {name: np.where(hidden, np.nan, getattr(corpus.grades, name)) for name in names}
    status = np.where(hidden, Status.MISSING, corpus.grades.status)
    return replace(corpus, grades=replace(corpus.grades, status=status, **blanked))


def measure(trials: list[Fold], chosen: TargetChoice) -> tuple[float, float, float]:
    """Return the frontier, then the cost and the quality of the policies as `fit` tunes them."""
    pooled = Evidence.join([trial.held_out for trial in trials])
    scorer = Scorer(pooled.grades, chosen.trained.index(chosen.anchor))
    frontier = scorer.frontier(sum(map(scorer.of_every_value, trials)), DEFAULT_RETAIN)
    folds = [GroupFold.of(trial, config_with(), "*") for trial in trials]
    shares = np.vstack([fold.replay(fold.tuned(Goal(DEFAULT_RETAIN))).shares for fold in folds])
    cost, quality, _ = scorer.shares(scorer.of_shares(pooled.grades, shares))
    return frontier, cost[0], quality[0]


def run(corpus: Corpus, column: int, methods: list[str], count: int, seed: int) -> dict[str, tuple]:
    """Return the measures without the target, with all its grades, and by each method."""
    full = choose_targets(corpus.grades, corpus.split, None)
    old = TargetChoice([other for other in full.trained if other != column], full.anchor)
    fold_of, dice = folds_of(corpus.grades.session_id, FOLDS, seed), np.random.default_rng(seed)
    trials, recipe = defaultdict(list), Recipe(ensemble_size=1, seed=seed)
    for fold in range(FOLDS):
        training, held_out = corpus.take(fold_of != fold), corpus.take(fold_of == fold)
        trials["none"].append(before := learn(training, old, recipe).hold_out(held_out, old))
        trials["all"].append(learn(training, full, recipe).hold_out(held_out, full))
        for method in methods:
            partial = graded_only_on(training, column, choose(method, before.training, count, dice))
            trials[method].append(learn(partial, full, recipe).hold_out(held_out, full))
    return {name: measure(each, old if name == "none" else full) for name, each in trials.items()}


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--target", required=True, help="the model that plays the new one")
    parser.add_argument("--count", type=int, default=250)
    parser.add_argument(
        "--methods", nargs="+", choices=["plan", *WEIGHTS], default=["plan", *WEIGHTS]
    )
    options = parser.parse_args()
    for folder in options.data:
        corpus, runs = load(folder), []
        column = [target.model for target in corpus.grades.targets].index(options.target)
        for seed in options.seeds:
            runs.append(run(corpus, column, options.methods, options.count, seed))
        results = {name: np.array([each[name] for each in runs]) for name in runs[0]}
        before, after = results["none"][:, 0], results["all"][:, 0]
        print(f"{folder.name:10} frontier  of the extra saving  shipped cost  quality")
        for name, rows in results.items():
            shares, (frontier, cost, quality) = (
                (before - rows[:, 0]) / (before - after),
                rows.mean(0),
            )
            share = f"{shares.mean():.0%} ({shares.min():.0%} to {shares.max():.0%})"
            print(f"{name:10} {frontier:8.3f} {share:>20} {cost:13.3f} {quality:8.3f}")


if __name__ == "__main__":
    main()
