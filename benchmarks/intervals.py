"""Do the report's 90% intervals hold the truth, on small test splits and on live logs?

    uv run python -m benchmarks.intervals DATA_FOLDER...

A policy is fitted on half the sessions. The other half stands for all traffic, so the true result
is known. Each trial draws sessions from it with replacement. A test split keeps every outcome; a
log keeps one a request, served by the policy with uniform exploration.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from msgspec.structs import astuple

from benchmarks.corpora import config_with, load, parser_of
from lrp.core.decision import ANY_GROUP
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.evidence import Evidence
from lrp.evaluate.replay import Replay, replay, shares_of
from lrp.evaluate.scores import Comparison, score
from lrp.evaluate.tuning import Goal
from lrp.outcomes.grades import Status
from lrp.outcomes.split import folds_of
from lrp.training.corpus import choose_targets
from lrp.training.learning import Recipe, learn

SAMPLES = {
    "Test split of 100": (100, None),
    "Test split of 450": (450, None),
    "Log of 5,000, exploring 10%": (5000, 0.1),
    "Log of 5,000, exploring 30%": (5000, 0.3),
}


def trial(
    traffic: Evidence, replayed: Replay, anchor: int, size: int, rate: float | None, seed: int
) -> Comparison:
    """Return the estimate from one sample of about `size` requests."""
    dice, lengths = np.random.default_rng(seed), np.bincount(traffic.sessions)
    drawn = dice.integers(0, len(lengths), round(size / lengths.mean()))
    members, starts = np.argsort(traffic.sessions), np.cumsum(lengths) - lengths
    rows = np.concatenate([members[starts[s] : starts[s] + lengths[s]] for s in drawn])
    sample, chosen = traffic.take(rows), replayed.shares[rows]
    grades = replace(sample.grades, session_id=np.repeat(np.arange(len(drawn)), lengths[drawn]))
    if rate is not None:
        targets, explores = chosen.shape[1], dice.random(len(rows)) < rate
        served = np.where(explores, dice.integers(0, targets, len(rows)), replayed.choice[rows])
        seen = shares_of(served, targets) > 0
        grades = replace(
            grades,
            status=np.where(seen, grades.status, Status.MISSING),
            quality=np.where(seen, grades.quality, np.nan),
            cost_usd=np.where(seen, grades.cost_usd, np.nan),
            propensity=np.where(seen, rate / targets + (1 - rate) * chosen, np.nan),
        )
    scores = score(replace(sample, grades=grades), replayed.est_cost[rows], anchor=anchor, floor=0)
    return scores.compare(chosen)


def coverage(results: list[Comparison], truth: np.ndarray) -> str:
    """Return how often the intervals of the quality and of the cost held; no estimate is a miss."""
    given = np.array(
        [[*map(astuple, result[:2])] for result in results if not result.problem]
    ).reshape(-1, 2, 3)
    held = (given[..., 1] <= truth) & (truth <= given[..., 2])
    return " / ".join(f"{share:.0%}" for share in held.sum(axis=0) / len(results))


def main() -> None:
    parser = parser_of(__doc__)
    parser.set_defaults(seeds=range(200))
    options = parser.parse_args()
    print(f"| Quality / cost | {' | '.join(SAMPLES)} |\n|---|{'--:|' * len(SAMPLES)}")
    for folder in options.data:
        corpus = load(folder)
        chosen = choose_targets(corpus.grades, corpus.split, None)
        half = folds_of(corpus.grades.session_id, 2, 0) == 0
        fitted = learn(corpus.take(half), chosen, Recipe()).hold_out(corpus.take(~half), chosen)
        fold, traffic = GroupFold.of(fitted, config_with(), ANY_GROUP), fitted.held_out
        replayed = replay(fitted.manifest, fold.tuned(Goal(0.97)), ANY_GROUP, traffic)
        whole = score(traffic, replayed.est_cost, anchor=fold.anchor, floor=0)
        truth = np.array([measure.value for measure in whole.compare(replayed.shares)[:2]])
        draw = partial(trial, traffic, replayed, fold.anchor)
        cells = [
            coverage([draw(*sample, seed) for seed in options.seeds], truth)
            for sample in SAMPLES.values()
        ]
        print(f"| {folder.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
