"""Choose the kind of policy and its settings, out of fold. Held-out rows never come here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lrp.bundle.manifest import Manifest
from lrp.evaluate.curves import Curve, trace
from lrp.evaluate.evidence import Evidence, common_workloads
from lrp.evaluate.intervals import Codes, Floats
from lrp.evaluate.mixes import Mixes, efficient
from lrp.evaluate.replay import replay
from lrp.evaluate.report.schema import Kind
from lrp.evaluate.scores import Mask, score
from lrp.evaluate.sweep import ANCHOR_POINT, VALUES, Sweep, sweep
from lrp.policy.config import EVERY_WORKLOAD, Config, workload_key

DEFAULT_RETAIN = 0.97
DEFAULT_WORKLOAD_RETAIN = 0.93
# A simpler policy does as well if it costs no more than this share of the anchor's bill extra.
AS_WELL = 0.015
# The keys of a group that tuning sets, as they are for the plain floor rule.
UNTUNED: Mapping[str, Any] = {
    "quality_value_usd": 0.0,
    "always_anchor": False,
    "mix": {},
    "workload_values_usd": {},
}
# A mix is drawn by a conversation's opening, so it does not mix traffic that shares one.
_MOST_ALIKE = 0.1
_MOST_PAIRED = 16


@dataclass(frozen=True)
class Goal:
    """The shares of the anchor's quality to keep: overall, and on the workloads that have one."""

    retain: float
    workloads: Mapping[str, float] = field(default_factory=dict)

    def asked_for(self, workload: str) -> float | None:
        """Return the share that the operator set for this very workload."""
        key = workload_key(workload)
        return next((s for name, s in self.workloads.items() if workload_key(name) == key), None)

    def of(self, workload: str) -> float:
        """Return a workload's share. The default gives way as `retain` is lowered."""
        lowered = round(self.retain - (DEFAULT_RETAIN - DEFAULT_WORKLOAD_RETAIN), 6)
        default = self.workloads.get(EVERY_WORKLOAD, min(DEFAULT_WORKLOAD_RETAIN, max(lowered, 0)))
        return default if (asked := self.asked_for(workload)) is None else asked

    def met(self, curve: Curve, workload: str, growth: float) -> Mask:
        """Mark the policies that keep a workload's share.

        A share that was asked for gets the margin. The default is an aim: with a margin on each
        of many small workloads, noise alone would send most of them to the anchor.
        """
        asked = self.asked_for(workload) is not None
        return (curve.assured(growth) if asked else curve.expected()) >= self.of(workload)


@dataclass(frozen=True)
class TunedPolicy:
    """A policy that meets a goal, with its cost and quality on the training requests.

    Attributes:
        settings: The group's values for the keys of `UNTUNED`.
    """

    kind: Kind
    cost: float
    quality: float
    settings: dict[str, Any]


class Tuner:
    """One group's training requests, scored under every policy that tuning may choose.

    Pins and abstention are left out here. The report's replay includes them.

    Attributes:
        can_learn: Whether the targets have the rows that the learned rule needs.
    """

    def __init__(
        self, manifest: Manifest, config: Config, group: str, training: Evidence, *, anchor: int
    ) -> None:
        least = config.groups[group].min_train_rows
        enough = [card.n_train >= least for card in manifest.trained]
        self.can_learn = enough[anchor] and sum(enough) > 1
        config = config.with_rules(
            group,
            **UNTUNED,
            pin_ttl_s=0,
            uncertainty_abstention=False,
            min_train_rows=least if self.can_learn else 0,
        )
        first_steps = training.shapes.copy()
        first_steps["in_tool_loop"] = 0  # a later step is decided as the first was
        apart = replace(training, shapes=first_steps)
        self._at_zero = replay(manifest, config, group, apart, caches=False)
        self._config, self._group = config, group
        self.scores = score(training, self._at_zero.est_cost, anchor=anchor, floor=0.0)
        self._manifest, self._training = manifest, training
        self._rows = np.flatnonzero(self.scores.paired)
        self._predicted = training.predictions.quality
        named = training.grades.workload[self._rows]
        self._workloads = {name: self._rows[named == name] for name in common_workloads(named)}

    def choose(self, goal: Goal, growth: float = 1.0) -> TunedPolicy:
        """Return the simplest policy that costs about as little as any that meets the goal.

        Args:
            growth: Take the margins that this many times the requests would need.
        """
        found = self.cheapest(goal, growth)
        least = min(policy.cost for policy in found)
        return next(policy for policy in found if policy.cost <= least + AS_WELL)

    def cheapest(self, goal: Goal, growth: float = 1.0) -> list[TunedPolicy]:
        """Return the cheapest policy of each kind that meets the goal, the simplest first."""
        settings = {**UNTUNED, "always_anchor": True}
        if (curve := self.learned_curve) is None:
            return [TunedPolicy("anchor", 1.0, 1.0, settings)]
        found = [
            TunedPolicy("anchor", float(curve.cost[-1]), float(curve.quality[-1]), settings),
            self._blind(goal, growth, "single", targets=1),
            self._blind(goal, growth, "mix", targets=2),
            self._learned(goal, growth) if self.can_learn else None,
        ]
        return [policy for policy in found if policy]

    def best_mix(self, goal: Goal) -> Floats:
        """Return each target's share in the cheapest blind policy that meets the goal."""
        shares = np.zeros(self._predicted.shape[1])
        if (place := self._cheapest_mix(goal, growth=1.0, targets=2)) is None:
            shares[self.scores.anchor] = 1
        else:
            shares[self._mixes.columns] = self._mixes.shares[place]
        return shares

    @cached_property
    def learned_curve(self) -> Curve | None:
        """The learned rule at each of `VALUES`, with no value for any workload."""
        return trace(self._sweep, self.scores, self._predicted)

    @cached_property
    def mix_curve(self) -> Curve | None:
        """Each single target and each fixed mix."""
        return trace(self._mixes, self.scores, self._predicted)

    def _blind(self, goal: Goal, growth: float, kind: Kind, *, targets: int) -> TunedPolicy | None:
        place, curve = self._cheapest_mix(goal, growth, targets), self.mix_curve
        if place is None or curve is None:
            return None
        names = [str(self._training.grades.targets[column]) for column in self._mixes.columns]
        shares = zip(names, self._mixes.shares[place].tolist(), strict=True)
        mix = {name: share for name, share in shares if share}
        values = _values(dict.fromkeys(self._unmeasured(goal), ANCHOR_POINT))
        settings = {**UNTUNED, "mix": mix, "workload_values_usd": values}
        found = TunedPolicy(kind, float(curve.cost[place]), float(curve.quality[place]), settings)
        return found if len(mix) == targets else None

    def _cheapest_mix(self, goal: Goal, growth: float, targets: int) -> int | None:
        if (curve := self.mix_curve) is None:
            return None
        passing = curve.assured(growth) >= goal.retain
        passing &= np.count_nonzero(self._mixes.shares, axis=1) <= targets
        unmeasured = self._unmeasured(goal)
        for name, (_, own) in self._workload_curves.items():
            if name not in unmeasured:
                passing &= goal.met(own, name, growth)
        passing &= curve.worthwhile
        return int(np.where(passing, curve.cost, np.inf).argmin()) if passing.any() else None

    def _learned(self, goal: Goal, growth: float) -> TunedPolicy | None:
        """Give each workload the least value that keeps its share, and then choose the group's.

        The overall share must hold whether callers name their workloads or not.
        """
        points = {
            name: _first(goal.met(own, name, growth))
            for name, (own, _) in self._workload_curves.items()
        } | dict.fromkeys(self._unmeasured(goal), ANCHOR_POINT)
        traced = (
            trace(self._sweep.raised(least), self.scores, self._predicted)
            for least in self._least_points(points)
        )
        curves = [curve for curve in traced if curve]
        base = _first(np.min([curve.assured(growth) for curve in curves], axis=0) >= goal.retain)
        if base == ANCHOR_POINT or not curves[0].worthwhile[base]:
            return None
        values = _values({name: point for name, point in points.items() if point > base})
        tuned = {"quality_value_usd": float(VALUES[base]), "workload_values_usd": values}
        cost = max(float(curve.cost[base]) for curve in curves)
        if self.scores.cached:  # a curve knows nothing of the caches that switches lose
            config = self._config.with_rules(self._group, **tuned)
            shares = replay(self._manifest, config, self._group, self._training).shares
            spent = self.scores.spend(shares), self.scores.cost[:, self.scores.anchor]
            cost = float(spent[0][self._rows].sum() / spent[1][self._rows].sum())
        quality = min(float(curve.quality[base]) for curve in curves)
        return TunedPolicy("learned", cost, quality, {**UNTUNED, **tuned})

    def _least_points(self, points: Mapping[str, int]) -> tuple[Codes, Codes]:
        """Return each request's point if its workload is recognised, and if it is named."""
        known, guesses = self._manifest.workloads, self._training.predictions.workload
        recognised = np.zeros(len(self._training), np.int64)
        if guesses is not None:
            recognised = np.array([points.get(name, 0) for name in known])[guesses]
        by_name = {name: 0 for name in known if name} | dict(points)
        pairs = zip(self._training.grades.workload.tolist(), recognised.tolist(), strict=True)
        return recognised, np.array([by_name.get(name, guess) for name, guess in pairs])

    def _unmeasured(self, goal: Goal) -> list[str]:
        """Return the workloads that have a share to keep, and no grades that could show it."""
        names = {workload_key(name): name for name in goal.workloads if name != EVERY_WORKLOAD}
        for name, (curve, _) in self._workload_curves.items():
            if (key := workload_key(name)) in names and curve.supported.any():
                del names[key]
            elif key in names:
                names[key] = name
        names |= {workload_key(name): name for name in self._unsolved}
        return [name for name in names.values() if goal.of(name) > 0]

    @cached_property
    def _unsolved(self) -> list[str]:
        return self._training.grades.unsolved_workloads()

    @cached_property
    def _sweep(self) -> Sweep:
        return sweep(self._at_zero, self._predicted, self._rows)

    @cached_property
    def _mixes(self) -> Mixes:
        scores, rows, shapes = self.scores, self._rows, self._training.shapes
        usable = np.count_nonzero(self._at_zero.allowed, axis=0)
        priced = [c for c, p in enumerate(self._training.grades.prices) if p.known and usable[c]]
        best = efficient(scores.quality[rows].sum(axis=0), scores.cost[rows].sum(axis=0), priced)
        alike = np.unique(shapes["opening"][shapes["view"] != 0], return_counts=True)[1]
        varied = alike.max(initial=0) <= _MOST_ALIKE * len(shapes)
        # The splits grow with the square of the targets, and those of like cost add little.
        spaced = best[:: len(best) // _MOST_PAIRED + 1] + best[-1:]
        paired = {*spaced, scores.anchor} if varied else set()
        return Mixes.of(self._at_zero, rows, sorted({*best, scores.anchor}), paired)

    @cached_property
    def _workload_curves(self) -> dict[str, tuple[Curve, Curve]]:
        """For each workload, the curve of the learned rule and that of the mixes."""
        curves = {}
        for name, rows in self._workloads.items():
            learned, blind = (
                trace(policies, self.scores, self._predicted)
                for policies in (
                    sweep(self._at_zero, self._predicted, rows),
                    self._mixes.among(rows),
                )
            )
            if learned and blind:
                curves[name] = learned, blind
        return curves


def _first(passing: Mask) -> int:
    return int(passing.argmax()) if passing.any() else ANCHOR_POINT


def _values(points: Mapping[str, int]) -> dict[str, float | str]:
    return {
        name: "anchor" if point == ANCHOR_POINT else float(VALUES[point])
        for name, point in sorted(points.items())
    }
