"""Follow the selection rule through every value of quality at once.

As the value rises, a request moves to better targets at a few points that have a closed form.
Summing those moves gives the whole cost-quality curve in about the time of one replay.
"""

from dataclasses import dataclass, replace

import numpy as np

from lrp.core.arrays import Codes, Floats
from lrp.evaluate.replay import Replay

# Zero, every number of three significant digits from 1e-9 to 999 USD, and then the anchor.
VALUES = np.array(
    [0.0, *(float(f"{m}e{e}") for e in range(-11, 1) for m in range(100, 1000)), np.inf]
)
ANCHOR_POINT = len(VALUES) - 1


@dataclass(frozen=True)
class Sweep:
    """Each request's choice at value 0, and its moves, in order of request and then of value.

    Attributes:
        point: For each move, the first position in `VALUES` at which it has happened.
    """

    rows: Codes
    start: Codes
    row: Codes
    point: Codes
    source: Codes
    target: Codes

    def totals(self, table: Floats, factor: Floats | None = None) -> Floats:
        """Return, for each value, the sum of the chosen entries of a (requests, targets) table.

        Args:
            factor: For each request, what to multiply its entry by.
        """
        first, changes = table[self.rows, self.start], self._changes(table)
        if factor is not None:
            first, changes = first * factor[self.rows], changes * factor[self.row]
        return _running(first.sum(), self.point, changes)

    def session_squares(self, table: Floats, sessions: Codes) -> Floats:
        """Return, for each value, the sum over sessions of their squared totals."""
        first = np.bincount(sessions[self.rows], table[self.rows, self.start])
        session = sessions[self.row]
        order = np.lexsort((self.point, session))
        session, change = session[order], self._changes(table)[order]
        running = np.cumsum(change) - change
        before = first[session] + running - running[np.searchsorted(session, session)]
        return _running(float(first @ first), self.point[order], change * (2 * before + change))

    def raised(self, least: Codes) -> "Sweep":
        """Return the sweep in which each request has at least the value at its point in `least`."""
        return replace(self, point=np.where(self.point <= least[self.row], 0, self.point))

    def _changes(self, table: Floats) -> Floats:
        return table[self.row, self.target] - table[self.row, self.source]


def sweep(at_zero: Replay, quality: Floats, rows: Codes) -> Sweep:
    """Find the moves of some requests.

    Args:
        at_zero: A replay with a value of 0, which also says what each request may move to.
        quality: The predicted qualities.
    """
    cost = np.where(at_zero.selectable, at_zero.tuned_cost, np.inf)
    chosen = cost[np.arange(len(cost)), at_zero.choice]
    last = np.where(chosen <= cost.min(axis=1), at_zero.choice, cost.argmin(axis=1))
    moves, row, current = [], rows, last[rows]
    served = _served(at_zero, quality)
    for _ in range(quality.shape[1]):
        gain = (quality[row] - quality[row, current, None]) * at_zero.value_scale[row, None]
        extra = at_zero.tuned_cost[row] - at_zero.tuned_cost[row, current, None]
        better = at_zero.selectable[row] & (gain > 0)
        worth_it_from = np.where(better, extra / np.where(better, gain, 1), np.inf)
        point = np.searchsorted(VALUES, worth_it_from.min(axis=1))
        moved, target = point < ANCHOR_POINT, worth_it_from.argmin(axis=1)
        row, source, current = row[moved], current[moved], target[moved]
        moves.append((row, point[moved], served[row, source], served[row, current]))
        last[row] = current
    end = np.full(len(rows), ANCHOR_POINT)
    moves.append((rows, end, served[rows, last[rows]], at_zero.safest[rows]))
    return Sweep(rows, at_zero.choice[rows], *map(np.concatenate, zip(*moves, strict=True)))


def _served(at_zero: Replay, quality: Floats) -> Codes:
    """For each target that the trade may pick, return the cheapest one that is at least as good."""
    cost = np.where(at_zero.selectable, at_zero.est_cost, np.inf)
    served = np.empty(quality.shape, np.int64)
    for column in range(quality.shape[1]):
        as_good = np.where(quality >= quality[:, [column]], cost, np.inf)
        cheaper = as_good.min(axis=1) < cost[:, column]
        served[:, column] = np.where(cheaper, as_good.argmin(axis=1), column)
    return served


def _running(start: float, point: Codes, change: Floats) -> Floats:
    return start + np.cumsum(np.bincount(point, change, minlength=len(VALUES)), dtype=np.float64)
