"""Add up what policies really cost and scored on held-out requests.

A tally has a row for each operating point. Its columns are the cost, then the summed quality of
each workload. The tallies of different folds add up.
"""

from dataclasses import dataclass

import numpy as np

from benchmarks.corpora import config_with
from lrp.core.decision import ANY_GROUP
from lrp.evaluate.evidence import Fold
from lrp.evaluate.replay import replay
from lrp.evaluate.sweep import VALUES, sweep
from lrp.outcomes.grades import Grades

GRID = np.searchsorted(VALUES, np.geomspace(1e-5, 100, 2000))


@dataclass(frozen=True)
class Scorer:
    """Turns choices into tallies, and tallies into shares of the anchor's cost and quality."""

    grades: Grades
    anchor: int

    @property
    def workloads(self) -> np.ndarray:
        return np.unique(self.grades.workload)

    def tables(self, grades: Grades) -> np.ndarray:
        """Return (columns, requests, targets): what each choice adds to each column."""
        inside = grades.workload == self.workloads[:, None]
        return np.concatenate(([grades.cost_usd], inside[:, :, None] * grades.quality))

    def of_choices(self, grades: Grades, choice: np.ndarray) -> np.ndarray:
        return self.tables(grades)[:, np.arange(len(choice)), choice].sum(axis=1)[None]

    def of_shares(self, grades: Grades, shares: np.ndarray) -> np.ndarray:
        return (self.tables(grades) * shares).sum(axis=(1, 2))[None]

    def of_every_value(self, trial: Fold) -> np.ndarray:
        """Follow the product's decision over `GRID`, with the guard for unfamiliar requests off."""
        held_out = trial.held_out
        at_zero = replay(trial.manifest, config_with(unfamiliar="route"), ANY_GROUP, held_out)
        moves = sweep(at_zero, held_out.predictions.quality, np.arange(len(held_out)))
        return np.column_stack([moves.totals(t)[GRID] for t in self.tables(held_out.grades)])

    def shares(self, tally: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each point's cost, its quality, and the quality of each workload."""
        reference = self.tables(self.grades)[:, :, self.anchor].sum(axis=1)
        overall = tally[:, 1:].sum(axis=1) / reference[1:].sum()
        return tally[:, 0] / reference[0], overall, tally[:, 1:] / reference[1:]

    def frontier(self, tally: np.ndarray, retain: float) -> float:
        """Return the least cost that retains enough, picked in hindsight; 1 is the anchor's."""
        cost, quality, _ = self.shares(tally)
        return float(cost[quality >= retain].min(initial=1.0))

    def worst_workload(self, tally: np.ndarray, budget: float) -> float:
        """Return the worst workload's retention at the best point that costs at most `budget`."""
        cost, quality, by_workload = self.shares(tally)
        return float(by_workload[np.where(cost <= budget, quality, -cost).argmax()].min())


def apgr(gap: np.ndarray, weak: np.ndarray, strong: np.ndarray) -> float:
    """Return RouteLLM's average performance gap recovered; routing at random gives 0.5.

    Requests go to the strong model in order of `gap`, and the share of the quality gap that is
    recovered is averaged over every number of strong calls.
    """
    recovered = np.cumsum((strong - weak)[np.argsort(-gap, kind="stable")])
    return float(np.trapezoid(np.append(0, recovered)) / len(gap) / recovered[-1])
