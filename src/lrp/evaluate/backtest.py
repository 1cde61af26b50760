"""Run a policy and its baselines on held-out requests, and score them all alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lrp.bundle.manifest import Manifest
from lrp.core.arrays import Floats, Mask
from lrp.core.decision import ANY_GROUP
from lrp.evaluate.baselines import baseline_shares
from lrp.evaluate.evidence import BundleEvidence, Evidence, Fold
from lrp.evaluate.intervals import Measure
from lrp.evaluate.replay import Replay, replay, with_measured_latency
from lrp.evaluate.scores import Comparison, Routes, Scores, score
from lrp.evaluate.tuning import Goal, Tuner
from lrp.policy.config import Config, trained_target, workload_key
from lrp.policy.offers import openers_of

DEFAULT_FLOOR = 0.8


@dataclass(frozen=True)
class GroupFold:
    """One trained model under the rules of one group, with that group's requests."""

    manifest: Manifest
    training: Evidence
    held_out: Evidence
    config: Config
    group: str

    @classmethod
    def of(cls, fold: Fold, config: Config, group: str) -> "GroupFold":
        """Narrow a fold to a group. One with no training rows of its own is tuned on all."""
        own = group_rows(fold.training, config, group)
        training = fold.training.take(own) if own.any() and not own.all() else fold.training
        held_out = fold.held_out.take(group_rows(fold.held_out, config, group))
        config = with_measured_latency(config, group, training)
        return cls(fold.manifest, training, held_out, config, group)

    def repeated_on(self, fold: Fold, config: Config) -> "GroupFold":
        """Narrow another fold to the same group, with the same targets on offer.

        It has fewer rows, so `min_train_rows` is lowered to match.
        """
        least = config.groups[self.group].min_train_rows
        cards = zip(fold.manifest.trained, self.manifest.trained, strict=True)
        rows = min((own.n_train for own, card in cards if card.n_train >= least), default=least)
        return self.of(fold, config.with_rules(self.group, min_train_rows=rows), self.group)

    @cached_property
    def anchor(self) -> int:
        """The column of the target to compare with."""
        wanted = self.config.groups[self.group].anchor or self.config.anchor
        targets = self.training.grades.targets
        return targets.index(trained_target(wanted or self.manifest.anchor, targets, "anchor"))

    @property
    def floor(self) -> float:
        """The quality under which an answer is a violation: the operator's floor, if any."""
        return self.config.groups[self.group].quality_floor or DEFAULT_FLOOR

    @cached_property
    def tuner(self) -> Tuner:
        return Tuner(self.manifest, self.config, self.group, self.training, anchor=self.anchor)

    def tuned(self, goal: Goal) -> Config:
        """Return the configuration with the policy that tuning chooses for a goal."""
        return self.config.with_rules(self.group, **self.tuner.choose(goal).settings)

    def replay(self, config: Config, *, named: bool = False) -> Replay:
        """Decide the held-out requests."""
        return replay(self.manifest, config, self.group, self.held_out, named=named)

    def baselines(self, evidence: Evidence, replayed: Replay, mix: Floats) -> dict[str, Floats]:
        """Return the shares of all seven policies on some requests."""
        return baseline_shares(
            self.manifest,
            self.config,
            evidence,
            replayed,
            anchor=self.anchor,
            floor=self.floor,
            mix=mix,
        )


@dataclass(frozen=True)
class Backtest:
    """Held-out requests, with what each policy chose and what each choice scores.

    Attributes:
        routes: Those of the policy itself, whose `shares` are under ``lrp``.
    """

    evidence: Evidence
    shares: dict[str, Floats]
    scores: Scores
    routes: Routes


@dataclass(frozen=True)
class GroupEvaluation:
    """The one estimate of a group's policy, which the report, promotion and comparison share.

    Attributes:
        folds: Those whose held-out requests are scored: the outer folds, or else `shipped`.
        tuned: Whether tuning set the shipped rules. If so, each outer fold is tuned for itself,
            so that no request has a say in the policy that it judges.
        cascades: Whether the estimate is of a cascade. If not, no fold's policy has one.
    """

    shipped: GroupFold
    folds: Sequence[GroupFold]
    goal: Goal
    tuned: bool
    cascades: bool = False

    @classmethod
    def of(cls, measured: BundleEvidence, config: Config, group: str) -> "GroupEvaluation":
        """Narrow the evidence to a group."""
        shipped, rules = GroupFold.of(measured.shipped, config, group), config.groups[group]
        goal = Goal(measured.retain or config.gates.quality_vs_anchor, rules.retain_workloads)
        tuned = measured.retain is not None and all(
            getattr(rules, key) == value
            for key, value in shipped.tuner.choose(goal).settings.items()
        )
        folds = [shipped.repeated_on(fold, config) for fold in measured.folds] or [shipped]
        scored = any(fold.held_out.shifts for fold in folds)
        return cls(
            shipped, folds, goal, tuned, bool(rules.cascade and rules.allows_cascade and scored)
        )

    @cached_property
    def one_call(self) -> "GroupEvaluation | None":
        """The same for the requests that take one call; None if all of them do."""
        return replace(self, cascades=False) if self.cascades else None

    @property
    def cross_validated(self) -> bool:
        return self.folds[0] is not self.shipped

    @property
    def protected(self) -> set[str]:
        """The workloads that have a value of their own, by `workload_key`."""
        rules = self.shipped.config.groups[self.shipped.group]
        own = rules.cascade.workload_values_usd if self.cascades and rules.cascade else {}
        return set(map(workload_key, [*rules.workload_values_usd, *own]))

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.join([fold.held_out for fold in self.folds])

    @cached_property
    def replayed(self) -> Replay:
        """The decisions that the estimate is of. No caller names a workload."""
        return Replay.join(self._replays)

    @cached_property
    def named(self) -> Replay | None:
        """The same if every caller names its workload; None where that changes nothing."""
        if not self.protected:
            return None
        pairs = zip(self.folds, self._configs, strict=True)
        return Replay.join([fold.replay(config, named=True) for fold, config in pairs])

    @cached_property
    def as_shipped(self) -> Replay:
        """The decisions under the settings that ship, which these requests helped to choose."""
        if not self._retuned:
            return self.replayed
        return Replay.join([fold.replay(self._fitted(fold, fold.config)) for fold in self.folds])

    @cached_property
    def backtest(self) -> Backtest:
        """The policy beside its baselines, pooled over the folds."""
        parts = [
            fold.baselines(fold.held_out, replayed, fold.tuner.best_mix(self.goal))
            for fold, replayed in zip(self.folds, self._replays, strict=True)
        ]
        shares = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        anchor, floor = self.shipped.anchor, self.shipped.floor
        scores = score(self.evidence, self.replayed.est_cost, anchor=anchor, floor=floor)
        return Backtest(self.evidence, shares, scores, self.replayed.routes)

    @cached_property
    def estimate(self) -> Comparison:
        """The quality and the cost of the shipped policy, as shares of the anchor's.

        Tuning ends in another place in each fold, and in yet another on all the data. So each
        interval is widened to hold that of the settings that ship. The shipped model is none of
        the folds' models either, which adds about as much error again to its cost.
        """
        crossed, own = map(
            self.backtest.scores.compare, (self.replayed.routes, self.as_shipped.routes)
        )
        return crossed._replace(
            quality=_widened(crossed.quality, own.quality),
            cost=_widened(crossed.cost, own.cost, 2**0.5 if self.cross_validated else 1.0),
        )

    @property
    def _retuned(self) -> bool:
        """The anchor is its own measure, so choosing it involves no luck."""
        rules = self.shipped.config.groups[self.shipped.group]
        return self.tuned and self.cross_validated and not rules.always_anchor

    @cached_property
    def _configs(self) -> list[Config]:
        return [
            self._fitted(fold, fold.tuned(self.goal) if self._retuned else fold.config)
            for fold in self.folds
        ]

    def _fitted(self, fold: GroupFold, config: Config) -> Config:
        """Leave a cascade out unless it is what is estimated, and the fold's scorer can open it."""
        cascade = config.groups[fold.group].cascade
        if cascade is None or (self.cascades and None not in openers_of(fold.manifest, cascade)):
            return config
        return config.with_rules(fold.group, cascade=None)

    @cached_property
    def _replays(self) -> list[Replay]:
        return [fold.replay(config) for fold, config in zip(self.folds, self._configs, strict=True)]


def _widened(measure: Measure | None, other: Measure | None, factor: float = 1.0) -> Measure | None:
    """Return `measure` with an interval that holds that of `other`, stretched by `factor`."""
    if measure is None or other is None:
        return measure
    low, high = (other.value + factor * (end - other.value) for end in (other.low, other.high))
    return Measure(measure.value, min(measure.low, low), max(measure.high, high)).within(0)


def group_rows(evidence: Evidence, config: Config, group: str) -> Mask:
    """Return a group's requests: those that name it or, failing that, no configured group."""
    named = evidence.grades.group
    own: Mask = named == group
    if own.any() and group != ANY_GROUP:
        return own
    return np.array([name == group or name not in config.groups for name in named], dtype=bool)
