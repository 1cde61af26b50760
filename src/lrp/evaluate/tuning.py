"""Choose the kind of policy and its settings, out of fold. Held-out rows never come here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lrp.bundle.manifest import Manifest
from lrp.core.arrays import Codes, Floats, Mask
from lrp.evaluate.cascades import CascadeTrials
from lrp.evaluate.curves import Curve, trace
from lrp.evaluate.evidence import Evidence, common_workloads
from lrp.evaluate.mixes import Mixes, efficient
from lrp.evaluate.replay import replay
from lrp.evaluate.report.schema import Kind
from lrp.evaluate.scores import score
from lrp.evaluate.sweep import VALUES, Sweep, sweep
from lrp.policy.config import EVERY_WORKLOAD, CascadeConfig, Config, workload_key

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
    "cascade": None,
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
        self._may_cascade = config.with_rules(group, **UNTUNED).groups[group].allows_cascade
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
        one_call = _simplest([policy for policy in found if policy.kind != "cascade"])
        return _simplest([one_call, *(policy for policy in found if policy.kind == "cascade")])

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
        one_call = [policy for policy in found if policy]
        cascade = self._cascade(goal, growth, _simplest(one_call))
        return [*one_call, cascade] if cascade else one_call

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

    def cascade_curve(self, goal: Goal) -> Curve | None:
        """Return the cascade with the best openers at each value, with none for any workload."""
        if (trials := self.cascades) is None or not (first := trials.best_first(goal.retain)):
            return None
        return trials.runs(first).curve(self._rows, self.scores, self._predicted)

    def _blind(self, goal: Goal, growth: float, kind: Kind, *, targets: int) -> TunedPolicy | None:
        place, curve = self._cheapest_mix(goal, growth, targets), self.mix_curve
        if place is None or curve is None:
            return None
        names = [str(self._training.grades.targets[column]) for column in self._mixes.columns]
        shares = zip(names, self._mixes.shares[place].tolist(), strict=True)
        mix = {name: share for name, share in shares if share}
        values = _written(dict.fromkeys(self._unmeasured(goal), np.inf))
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
        def raised(least: Codes) -> list[Curve | None]:
            return [trace(self._sweep.raised(least), self.scores, self._predicted)]

        own = {name: curve for name, (curve, _) in self._workload_curves.items()}
        found = self._valued(goal, growth, VALUES, own, raised, self._unmeasured(goal))
        return found and self._with_caches(replace(found, settings={**UNTUNED, **found.settings}))

    def _cascade(self, goal: Goal, growth: float, one_call: TunedPolicy) -> TunedPolicy | None:
        """Tune a cascade on top of the one-call policy, which serves where a cascade cannot.

        A check may be missing less often in service, so the share must also hold without the
        requests that fall back for want of one.
        """
        if (trials := self.cascades) is None or not (first := trials.best_first(goal.retain)):
            return None
        runs, checked, rules = trials.runs(first), trials.checked(first), one_call.settings
        parts = [self._rows, *([] if checked.all() else [self._rows[checked[self._rows]]])]

        def raised(least: Codes) -> list[Curve | None]:
            higher = runs.raised(least)
            return [higher.curve(rows, self.scores, self._predicted) for rows in parts]

        # A cascade accepts what its scorer overrates. Few grades would not show that; all do.
        whole = runs.curve(self._rows, self.scores, self._predicted)
        overrated = np.maximum(whole.predicted - whole.quality, 0) if whole else 0
        own = {
            name: replace(curve, predicted=curve.predicted - overrated)
            for name, rows in self._workloads.items()
            if (curve := runs.curve(rows[checked[rows]], self.scores, self._predicted))
        }
        kept = [name for name, value in rules["workload_values_usd"].items() if value == "anchor"]
        kept += self._unmeasured(goal)
        if (found := self._valued(goal, growth, trials.values, own, raised, kept)) is None:
            return None
        names = [str(target) for target in self._training.grades.targets]
        if rules["always_anchor"]:  # that key turns a cascade off too
            rules = {**UNTUNED, "mix": {names[self.scores.anchor]: 1.0}}
        cascade = CascadeConfig(
            first=[names[trials.card.columns[member]] for member in first],
            max_calls=trials.card.max_calls,
            **found.settings,
        )
        settings = {**rules, "cascade": cascade}
        return self._with_caches(replace(found, kind="cascade", settings=settings))

    def _valued(
        self,
        goal: Goal,
        growth: float,
        values: Floats,
        own: Mapping[str, Curve],
        raised: Callable[[Codes], list[Curve | None]],
        on_anchor: Sequence[str],
    ) -> TunedPolicy | None:
        """Give each workload the least value that keeps its share, and then choose the group's.

        The overall share must hold whether callers name their workloads or not.

        Args:
            values: Those of each curve's points, of which the last stands for the anchor.
            own: Each workload's curve.
            raised: Gives the whole curves when each request has at least the value at its point.
        """
        points = {name: _first(goal.met(curve, name, growth)) for name, curve in own.items()}
        points |= dict.fromkeys(on_anchor, len(values) - 1)
        curves = [c for least in self._least_points(points) for c in raised(least) if c]
        base = _first(np.min([curve.assured(growth) for curve in curves], axis=0) >= goal.retain)
        if base == len(values) - 1 or not curves[0].worthwhile[base]:
            return None
        higher = {name: values[point] for name, point in points.items() if point > base}
        return TunedPolicy(
            "learned",
            max(float(curve.cost[base]) for curve in curves),
            min(float(curve.quality[base]) for curve in curves),
            {"quality_value_usd": float(values[base]), "workload_values_usd": _written(higher)},
        )

    def _with_caches(self, policy: TunedPolicy) -> TunedPolicy:
        """Cost a policy by a replay, since a curve knows nothing of the caches that it loses."""
        if not self.scores.cached:
            return policy
        config = self._config.with_rules(self._group, **policy.settings)
        routes = replay(self._manifest, config, self._group, self._training).routes
        spent = self.scores.spend(routes), self.scores.cost[:, self.scores.anchor]
        return replace(policy, cost=float(spent[0][self._rows].sum() / spent[1][self._rows].sum()))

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
    def cascades(self) -> CascadeTrials | None:
        """The cascades to choose from; None if the bundle or the rules allow none."""
        card, shifts = self._manifest.cascade, self._training.shifts
        if not (card and shifts and self._may_cascade and len(self._rows)):
            return None
        rules = self._config.groups[self._group]
        floors = np.array([rules.floor_for(project) for project in self._training.grades.project])
        return CascadeTrials(card, self._training, shifts, self._at_zero, self.scores, floors)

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


def _simplest(found: Sequence[TunedPolicy]) -> TunedPolicy:
    least = min(policy.cost for policy in found)
    return next(policy for policy in found if policy.cost <= least + AS_WELL)


def _first(passing: Mask) -> int:
    """Return the first point that passes, or else the last, which is the anchor."""
    return int(passing.argmax()) if passing.any() else len(passing) - 1


def _written(values: Mapping[str, float]) -> dict[str, float | str]:
    return {
        name: "anchor" if value == np.inf else float(value)
        for name, value in sorted(values.items())
    }
