"""What fresh grades say of one policy."""

import msgspec

from lrp.evaluate.intervals import Measure
from lrp.lifecycle.auto.draws import GradePair
from lrp.lifecycle.auto.model_record import ModelRecord
from lrp.lifecycle.auto.sequential import Bet, ChangeDetector, Moments, at_any_time

# Confirmation rules out a policy that is this far under the target. docs/proof.md says why.
TOLERANCE = 0.05
# The audit takes a policy for healthy down to this far under the target.
AUDIT_SLACK = 0.01

_FALL_STAKE, _FALL_ALARM = 0.3, 9.0
_LEAST_DRAWS = 20
_MOST_WORKLOADS = 200


def floor_of(retain: float) -> float:
    """Return the share of the anchor's quality that a confirmed policy is shown to exceed."""
    return max(retain - TOLERANCE, retain / 2)


class QualityKept(msgspec.Struct, array_like=True):
    """The share of the anchor's quality that a policy keeps.

    Fair samples say how much traffic it takes from the anchor. They and the audits say what is lost
    there. Elsewhere nothing is.
    """

    anchor: Moments = msgspec.field(default_factory=Moments)
    taken: Moments = msgspec.field(default_factory=Moments)
    loss: Moments = msgspec.field(default_factory=Moments)

    def add(self, pair: GradePair) -> None:
        """Count one draw."""
        if not pair.audit:
            self.anchor.add(pair.anchor)
            self.taken.add(pair.model is not None)
        if pair.quality is not None:
            self.loss.add(pair.anchor - pair.quality)

    def measure(self) -> Measure | None:
        """Return the estimate, with an interval that may be read at any time."""
        anchor, taken, loss = self.anchor, self.taken, self.loss
        if anchor.count < _LEAST_DRAWS or not anchor.total or (taken.total and not loss.count):
            return None
        lost = taken.mean * loss.mean / anchor.mean
        variance = (
            taken.mean**2 * loss.variance_of_mean
            + (loss.mean**2 if taken.total else 1.0) * taken.variance_of_mean
            + lost**2 * anchor.variance_of_mean
        ) / anchor.mean**2
        return at_any_time(1 - lost, variance, max(anchor.count, loss.count)).within(least=0.0)


class Spend(msgspec.Struct):
    """What the same fair samples cost on the anchor, and under a policy."""

    count: int = 0
    anchor_usd: float = 0.0
    policy_usd: float = 0.0

    def add(self, anchor_usd: float, policy_usd: float) -> None:
        """Count one draw."""
        self.count += 1
        self.anchor_usd += anchor_usd
        self.policy_usd += policy_usd

    @property
    def saving(self) -> float:
        """The share of the anchor's bill that the policy saves."""
        return 1 - self.policy_usd / self.anchor_usd if self.anchor_usd else 0.0


class Scorecard(msgspec.Struct):
    """All the tests of one policy.

    Attributes:
        above_floor: Evidence that it keeps more than `floor_of` the target.
        fall: Evidence that it has lately kept less than the target.
        graded_taken: The fair samples that it took from the anchor, and that got a grade.
    """

    kept: QualityKept = msgspec.field(default_factory=QualityKept)
    workloads: dict[str, QualityKept] = {}
    models: dict[str, ModelRecord] = {}
    spend: Spend = msgspec.field(default_factory=Spend)
    above_floor: Bet = msgspec.field(default_factory=Bet)
    fall: ChangeDetector = msgspec.field(default_factory=ChangeDetector)
    graded_taken: int = 0

    def add(self, pair: GradePair, retain: float) -> None:
        """Count one draw. Every stake is set by the earlier draws alone."""
        if not pair.audit:
            self._add_fair(pair, floor_of(retain))
        if pair.model is not None and pair.quality is not None:
            self._add_audit(pair.anchor - pair.quality, retain)
            self.models.setdefault(pair.model, ModelRecord()).add(pair.anchor, pair.quality)
        self.kept.add(pair)
        if pair.workload in self.workloads or (
            pair.workload and len(self.workloads) < _MOST_WORKLOADS
        ):
            self.workloads.setdefault(pair.workload, QualityKept()).add(pair)

    @property
    def draws(self) -> int:
        """How many fair samples have counted."""
        return self.kept.anchor.count

    @property
    def conversations(self) -> int:
        """How many samples have counted, audits included."""
        return self.draws + self.kept.loss.count - self.graded_taken

    @property
    def suspicion(self) -> float:
        """The evidence that one of its models has got worse, as a share of what an alarm needs."""
        return max((model.suspicion for model in self.models.values()), default=0.0)

    @property
    def fallen(self) -> bool:
        """Whether the audit has found a fall in quality, of the policy or of one of its models."""
        return self.fall.evidence >= _FALL_ALARM or self.suspicion >= 1

    @property
    def culprit(self) -> str | None:
        """The model that most seems to have got worse, if any does."""
        worst = max(self.models, key=lambda name: self.models[name].suspicion, default=None)
        return worst if worst and self.models[worst].suspicion >= 0.5 else None

    def is_under(self, share: float) -> bool:
        """Say whether the whole interval of the quality kept lies under a share."""
        return (kept := self.kept.measure()) is not None and kept.high < share

    def _add_fair(self, pair: GradePair, floor: float) -> None:
        if pair.model is None:
            # If the grader abstains on some of the requests that are at risk, the safe ones must
            # count for as much less.
            graded = (self.graded_taken + 1) / (self.kept.taken.total + 1)
            self.above_floor.add(graded * (1 - floor) * pair.anchor / floor)
        elif pair.quality is not None:
            self.above_floor.add(pair.quality / floor - pair.anchor)
            self.graded_taken += 1
        if pair.costs:
            self.spend.add(*pair.costs)

    def _add_audit(self, loss: float, retain: float) -> None:
        """Bet that more is lost on the requests that were taken than the whole can bear."""
        if self.draws >= _LEAST_DRAWS:
            taken = (self.kept.taken.total + 1) / (self.draws + 1)
            bearable = max(1 - retain + AUDIT_SLACK, 0.0) * self.kept.anchor.mean / taken
            self.fall.add(_FALL_STAKE * (loss - bearable) / (1 + bearable))
