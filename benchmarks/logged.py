"""Do the doubly robust intervals hold? Hide all but one outcome a request, as a live log would.

    uv run python -m benchmarks.logged DATA_FOLDER...

A policy is fitted on half the sessions. The other half stands for all traffic, so the true result
is known. Each trial draws a log from it: sessions with replacement, served by the policy with
uniform exploration. The baseline is the plain mean of the logged answers, without weights.
"""

from dataclasses import replace

import numpy as np

from benchmarks.corpora import config_with, load, parser_of
from lrp.evaluate.contest import Entrant
from lrp.evaluate.evidence import Evidence
from lrp.evaluate.replay import Replay, replay, shares_of
from lrp.evaluate.scores import Comparison, score
from lrp.outcomes.grades import Status
from lrp.outcomes.split import folds_of
from lrp.policy.types import ANY_GROUP
from lrp.training.corpus import choose_lineup
from lrp.training.learning import Recipe, learn


def logged_trial(
    traffic: Evidence, replayed: Replay, anchor: int, size: int, rate: float, seed: int
) -> tuple[Comparison, float]:
    """Return the estimate from one log of about `size` requests, and the unweighted quality."""
    dice, count = np.random.default_rng(seed), traffic.sessions.max() + 1
    members = np.split(np.argsort(traffic.sessions), np.cumsum(np.bincount(traffic.sessions))[:-1])
    drawn = [members[s] for s in dice.integers(0, count, round(size * count / len(traffic)))]
    rows, targets = np.concatenate(drawn), replayed.est_cost.shape[1]
    greedy, log = replayed.choice[rows], traffic.take(rows)
    served = np.where(dice.random(len(rows)) < rate, dice.integers(0, targets, len(rows)), greedy)
    seen, chosen = shares_of(served, targets) > 0, shares_of(greedy, targets)
    grades = replace(
        log.grades,
        session_id=np.repeat(np.arange(len(drawn)), [len(session) for session in drawn]),
        status=np.where(seen, log.grades.status, Status.MISSING),
        quality=np.where(seen, log.grades.quality, np.nan),
        cost_usd=np.where(seen, log.grades.cost_usd, np.nan),
        propensity=np.where(seen, rate / targets + (1 - rate) * chosen, np.nan),
    )
    scores = score(replace(log, grades=grades), replayed.est_cost[rows], anchor=anchor, floor=0)
    plain = np.nanmean(grades.quality[chosen > 0]) / np.nanmean(grades.quality[:, anchor])
    return scores.compare(chosen), plain


def main() -> None:
    parser = parser_of(__doc__)
    parser.set_defaults(seeds=range(200))
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--explore-rates", type=float, nargs="+", default=[0.1, 0.3])
    options = parser.parse_args()
    print("| Data | Exploration | Trials with an estimate | Effective size | Quality held ", end="")
    print("| Cost held | Quality error | Unweighted error |\n|---|--:|--:|--:|--:|--:|--:|--:|")
    for folder in options.data:
        corpus = load(folder)
        lineup = choose_lineup(corpus.grades, corpus.split, None)
        half = folds_of(corpus.grades.session_id, 2, 0) == 0
        trial = learn(corpus.take(half), lineup, Recipe()).trial(corpus.take(~half), lineup)
        tuned, traffic = Entrant.of(trial, config_with(), ANY_GROUP).tuned(0.97), trial.held_out
        replayed = replay(trial.manifest, tuned.config, ANY_GROUP, traffic)
        whole = score(traffic, replayed.est_cost, anchor=tuned.anchor, floor=0)
        truth = np.array(whole.compare(replayed.shares)[:2])[:, 0]
        for rate in options.explore_rates:
            trials = [
                logged_trial(traffic, replayed, tuned.anchor, options.requests, rate, seed)
                for seed in options.seeds
            ]
            given = [result for result, _ in trials if not result.problem]
            value, low, high = np.array([result[:2] for result in given]).reshape(-1, 2, 3).T
            held = ((truth >= low.T) & (truth <= high.T)).mean(axis=0)
            print(
                f"| {folder.name} | {rate:.0%} | {len(given)} of {len(trials)} "
                f"| {np.mean([result.effective_size for result, _ in trials]):.0f} "
                f"| {held[0]:.1%} | {held[1]:.1%} | {np.abs(value[0] - truth[0]).mean():.3f} "
                f"| {np.mean([abs(plain - truth[0]) for _, plain in trials]):.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
