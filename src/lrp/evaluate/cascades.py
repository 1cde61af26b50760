"""Follow a cascade through many values of quality at once, for tuning.

Each choice is made by `lrp.policy.steps`, as in serving, and a test holds the whole equal to
`Cascade.step`. Where serving falls back on the one-call rule, the anchor is counted here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrp.bundle.manifest import CascadeCard
from lrp.core.arrays import Codes, Floats, Mask
from lrp.evaluate.curves import Curve, trace
from lrp.evaluate.evidence import Evidence, stored_requests
from lrp.evaluate.replay import Replay
from lrp.evaluate.scores import Scores
from lrp.model.scorer import Shifts
from lrp.outcomes.grades import Status
from lrp.policy.cascade import BY_TRADE, ONE_CALL_NEEDS
from lrp.policy.steps import choose_member, look_ahead

# The values of quality that are tried, as multiples of the anchor's mean cost.
_VALUES = np.geomspace(0.2, 200, 106)
_COARSE = slice(None, None, 7)
_CHUNK = 100_000
# The openers are compared at these distances above the share to keep, where tuning will end.
_LEVELS = np.array([0.0, 0.01, 0.02])
# Orders often differ by noise alone. One that does not begin with the opener that gives most for
# its cost must save this share of the anchor's bill more.
_OTHER_START = 0.02
# Later steps of tool loops go where their first step went. Without that, it is not known where.
_MOST_LOOSE_STEPS = 0.1


@dataclass(frozen=True)
class CascadeRuns:
    """What a cascade does at each of some values. Matrices are (values, requests).

    It adds up as a `Sweep` does, over `rows`.

    Attributes:
        accepted: The column whose answer the caller gets.
        spent: On all the calls.
        believed: The quality that the scorer expects of that answer; `of_anchor`, of the anchor's.
    """

    rows: Codes
    accepted: NDArray[np.int16]
    spent: Floats
    believed: Floats
    of_anchor: Floats

    def raised(self, least: Codes) -> "CascadeRuns":
        """Return the runs in which each request has at least the value at its point in `least`."""
        points = np.maximum(np.arange(len(self.accepted))[:, None], least)
        tables = self.accepted, self.spent, self.believed, self.of_anchor
        return CascadeRuns(self.rows, *(np.take_along_axis(t, points, 0) for t in tables))  # type: ignore[arg-type]

    def totals(self, table: Floats, factor: Floats | None = None) -> Floats:
        """Return, for each value, the sum of the accepted entries; see `Sweep.totals`."""
        entries = table[self.rows, self.accepted[:, self.rows]]
        return np.asarray(entries.sum(axis=1) if factor is None else entries @ factor[self.rows])

    def session_squares(self, table: Floats, sessions: Codes) -> Floats:
        """Return, for each value, the sum over sessions of their squared totals."""
        entries, own = table[self.rows, self.accepted[:, self.rows]], sessions[self.rows]
        return np.array([np.square(np.bincount(own, each)).sum() for each in entries])

    def curve(self, rows: Codes, scores: Scores, predicted: Floats) -> Curve | None:
        """Score the runs on some requests, with every call billed."""
        if (curve := trace(replace(self, rows=rows), scores, predicted)) is None:
            return None
        spent, believed, of_anchor = (
            table[:, rows].sum(axis=1) for table in (self.spent, self.believed, self.of_anchor)
        )
        cost = spent / scores.cost[rows, scores.anchor].sum()
        return replace(curve, cost=cost, predicted=believed / np.maximum(of_anchor, 1e-9))


class _Cells(NamedTuple):
    """Some requests, each at the value of one point, which is scaled for it."""

    points: Codes
    rows: Codes
    value: Floats

    def take(self, which: Mask | slice) -> "_Cells":
        return _Cells(self.points[which], self.rows[which], self.value[which])


class CascadeTrials:
    """One group's training requests, under each cascade that tuning may choose.

    Args:
        at_zero: Their replay under the one-call rule, with every step taken as a first one.
        floors: Each request's least quality.

    Attributes:
        values: In USD; the last is infinite, and stands for the anchor.
    """

    def __init__(
        self,
        card: CascadeCard,
        training: Evidence,
        shifts: Shifts,
        at_zero: Replay,
        scores: Scores,
        floors: Floats,
    ) -> None:
        self.card, self._training, self._shifts = card, training, shifts
        self._at_zero, self._scores, self._floors = at_zero, scores, floors
        self._rows, self._columns = np.flatnonzero(scores.paired), np.array(card.columns)
        self._forecast = np.array(card.forecast)
        self._answered = training.grades.status[:, card.columns] == Status.OK
        self._by_trade = np.isin(at_zero.label, [str(label) for label in BY_TRADE])
        self._instead = np.where(self._by_trade, at_zero.safest, at_zero.choice)
        cost = np.where(at_zero.eligible, at_zero.tuned_cost, np.nan)[:, card.columns]
        self._cost = np.where(np.isnan(cost), np.inf, cost)
        typical = scores.cost[self._rows, scores.anchor].mean()
        self.values = np.array([*(float(f"{typical * v:.3g}") for v in _VALUES), np.inf])
        self._beliefs: dict[frozenset[int], Floats] = {}
        self._runs: dict[tuple[int, ...], CascadeRuns] = {}

    def best_first(self, retain: float) -> tuple[int, ...] | None:
        """Return the openers that keep about this share for the least; None if none can."""

        def cost(first: tuple[int, ...]) -> float:
            curve = self._coarse[first]
            kept = np.maximum.accumulate((curve.quality + curve.predicted) / 2)
            costs = np.interp(retain + _LEVELS, kept, curve.cost)
            return float(costs.mean()) + _OTHER_START * (first[0] > 0)

        return min(self._coarse, key=cost, default=None)

    def runs(self, first: tuple[int, ...]) -> CascadeRuns:
        """Return what the cascade with these openers does at each of `values`."""
        if first not in self._runs:
            self._runs[first] = self.follow(first, self.values[:-1])
        return self._runs[first]

    def checked(self, first: tuple[int, ...]) -> Mask:
        """Mark the requests that do not fall back for want of a verdict."""
        return np.asarray(~np.isnan(self._shifts.checks[:, first[0]]) | (not self.card.needs_check))

    @cached_property
    def _coarse(self) -> dict[tuple[int, ...], Curve]:
        if (self._leaders < 0).mean() > _MOST_LOOSE_STEPS:
            return {}
        card, predicted = self.card, self._training.predictions.quality
        lengths = range(1, min(card.max_calls - 1, card.openers) + 1)
        orders = [first for n in lengths for first in permutations(range(card.openers), n)]
        runs = {first: self.follow(first, self.values[:-1][_COARSE]) for first in orders}
        curves = {first: r.curve(self._rows, self._scores, predicted) for first, r in runs.items()}
        return {first: curve for first, curve in curves.items() if curve}

    @cached_property
    def _leaders(self) -> Codes:
        """For each request, the first step of its turn; -1 where the requests lack that."""
        shapes = self._training.shapes
        turns = list(zip(self._training.sessions.tolist(), shapes["view"].tolist(), strict=True))
        looping = (shapes["in_tool_loop"] > 0).tolist()
        firsts = {turn: row for row, turn in enumerate(turns) if not looping[row]}
        return np.array([firsts.get(t, -1) if looping[r] else r for r, t in enumerate(turns)])

    @cached_property
    def _may_cascade(self) -> Mask:
        requests = stored_requests(self._training.shapes)
        free = np.array([not (r.in_tool_loop or r.needs & ONE_CALL_NEEDS) for r in requests])
        safest = (self._at_zero.safest[:, None] == self._columns) & np.isfinite(self._cost)
        return np.asarray(free & self._by_trade & safest.any(axis=1))

    def follow(self, first: tuple[int, ...], values: Floats) -> CascadeRuns:
        """Run the cascade at some values, and then once with every request on the anchor."""
        prior, every = self._training.predictions.quality, np.arange(len(self._training))
        shape = len(values) + 1, len(every)
        runs = CascadeRuns(
            self._rows,
            np.broadcast_to(self._instead, shape).astype(np.int16),
            np.zeros(shape),
            np.broadcast_to(prior[every, self._instead], shape).copy(),
            np.broadcast_to(prior[:, self._scores.anchor], shape).copy(),
        )
        able = np.flatnonzero(self._may_cascade & np.isfinite(self._cost[:, first]).all(axis=1))
        points, rows = np.repeat(np.arange(len(values)), len(able)), np.tile(able, len(values))
        cells = _Cells(points, rows, values[points] * self._at_zero.value_scale[rows])
        for start in range(0, len(rows), _CHUNK):
            self._step(runs, first, cells.take(slice(start, start + _CHUNK)), ())
        later = np.flatnonzero((self._leaders != every) & (self._leaders >= 0))
        for table in (runs.accepted, runs.believed, runs.of_anchor):
            table[:, later] = table[:, self._leaders[later]]
        one_call = np.ones(shape, np.bool_)
        one_call[:-1, able] = False
        runs.spent[one_call] = self._scores.cost[every, runs.accepted][one_call]
        return runs

    def _step(
        self, runs: CascadeRuns, first: Sequence[int], cells: _Cells, answered: tuple[int, ...]
    ) -> None:
        """Go on with the requests to which these members have answered."""
        rows, calls_left = cells.rows, self.card.max_calls - len(answered)
        quality, cost = self._belief(answered)[rows], self._cost[rows]
        cost[:] = cost if calls_left > 0 else np.inf
        cost[:, list(answered)] = 0
        outlook = look_ahead(quality, self._forecast, first, answered, calls_left)
        choice = choose_member(outlook, cost, cells.value, self._floors[rows])
        for member in np.flatnonzero(np.bincount(choice)).tolist():
            own = cells.take(choice == member)
            if member in answered:
                self._accept(runs, own, member, answered)
                continue
            runs.spent[own.points, own.rows] += self._scores.cost[own.rows, self._columns[member]]
            scored = self._answered[own.rows, member]
            if not answered and self.card.needs_check:
                unchecked = scored & np.isnan(self._shifts.checks[own.rows, member])
                if member in first:
                    scored = scored & ~unchecked
                else:
                    self._accept(runs, own.take(unchecked), member, ())
                    own, scored = own.take(~unchecked), scored[~unchecked]
            if scored.any():
                self._step(runs, first, own.take(scored), (*answered, member))
            if not scored.all():
                self._fall_back(runs, own.take(~scored), member, answered)

    def _fall_back(
        self, runs: CascadeRuns, cells: _Cells, failed: int, answered: tuple[int, ...]
    ) -> None:
        """Ask the anchor, after a call that gave nothing to go by. Else keep the best answer."""
        rows, safest = cells.rows, self._at_zero.safest[cells.rows]
        asked = ~np.isin(safest, self._columns[[*answered, failed]])
        asked &= len(answered) + 1 < self.card.max_calls
        runs.spent[cells.points, rows] += self._scores.cost[rows, safest] * asked
        if answered:
            lacking = ~(asked & (self._training.grades.status[rows, safest] == Status.OK))
            left = cells.take(lacking & ~np.isin(safest, self._columns[list(answered)]))
            best = self._belief(answered)[left.rows][:, answered].argmax(axis=1)
            for place, member in enumerate(answered):
                self._accept(runs, left.take(best == place), member, answered)

    def _accept(
        self, runs: CascadeRuns, cells: _Cells, member: int, answered: tuple[int, ...]
    ) -> None:
        place, quality = (cells.points, cells.rows), self._belief(answered)
        runs.accepted[place] = self._columns[member]
        runs.believed[place] = quality[cells.rows, member]
        if (anchor := self._scores.anchor) in self.card.columns:
            runs.of_anchor[place] = quality[cells.rows, self.card.columns.index(anchor)]

    def _belief(self, answered: tuple[int, ...]) -> Floats:
        if (key := frozenset(answered)) not in self._beliefs:
            prior = self._training.predictions.quality[:, self._columns]
            self._beliefs[key] = self._shifts.quality(prior, answered)
        return self._beliefs[key]
