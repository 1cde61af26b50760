"""The policies that are blind to the request: one target, or a fixed split between two."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from lrp.core.arrays import Codes, Floats
from lrp.evaluate.replay import Replay

_STEPS = np.arange(1, 100)[:, None] / 100


@dataclass(frozen=True)
class Mixes:
    """Many splits of the same requests between a few targets. It adds up as a `Sweep` does.

    Attributes:
        columns: The targets that take part.
        shares: (mixes, columns).
        choices: (requests, columns): who serves a request that is drawn for each column.
    """

    rows: Codes
    columns: list[int]
    shares: Floats
    choices: Codes

    @classmethod
    def of(cls, replayed: Replay, rows: Codes, columns: list[int], paired: set[int]) -> "Mixes":
        """Return each target alone, and every split of two of `paired` in whole percents."""
        alone = np.eye(len(columns))
        ends = alone[[column in paired for column in columns]]
        splits = [_STEPS * a + (1 - _STEPS) * b for a, b in combinations(ends, 2)]
        choices = np.column_stack([replayed.always(column) for column in columns])
        return cls(rows, columns, np.vstack([alone, *splits]).round(2), choices)

    def among(self, rows: Codes) -> "Mixes":
        """Return the same mixes on other requests."""
        return replace(self, rows=rows)

    def totals(self, table: Floats, factor: Floats | None = None) -> Floats:
        """Return each mix's expected sum of a (requests, targets) table; see `Sweep.totals`."""
        factor = np.ones(len(self.rows)) if factor is None else factor[self.rows]
        return self.shares @ (factor @ self._entries(table))

    def session_squares(self, table: Floats, sessions: Codes) -> Floats:
        """Return, for each mix, the sum over sessions of their squared totals."""
        own = sessions[self.rows]
        sums = np.column_stack([np.bincount(own, entry) for entry in self._entries(table).T])
        return np.asarray((self.shares @ (sums.T @ sums) * self.shares).sum(axis=1))

    def _entries(self, table: Floats) -> Floats:
        return table[self.rows[:, None], self.choices[self.rows]]


def efficient(quality: Floats, cost: Floats, columns: list[int]) -> list[int]:
    """Return those of some targets that no other one beats in both quality and cost."""
    kept: list[int] = []
    for column in sorted(columns, key=lambda column: (cost[column], -quality[column])):
        if not kept or quality[column] > quality[kept[-1]]:
            kept.append(column)
    return kept
