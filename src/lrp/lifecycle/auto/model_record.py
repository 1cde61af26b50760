"""Notice that a model has got worse than it used to be, on the requests that a policy sends it."""

import copy
import math

import msgspec

from lrp.lifecycle.auto.sequential import ChangeDetector, Moments

# These were set by simulation, so that about 3% of healthy policies alarm in 10,000 audits.
_ALARM, _BESIDE_ANCHOR_ALARM = 9.2, 4.5
_FALL = 0.2  # the share of its quality whose loss is found soonest
_BESIDE_ANCHOR_STAKE = 0.7
_LEAST_VARIANCE = 0.05  # or a model that had never failed would be dropped for two bad answers
_FIRST_PAST, _LONGEST_LAG = 20, 100


class _AuditSums(msgspec.Struct, array_like=True):
    """A model's grades: where the anchor did well, where it did not, and beside the anchor's."""

    easy: Moments = msgspec.field(default_factory=Moments)
    hard: Moments = msgspec.field(default_factory=Moments)
    loss: Moments = msgspec.field(default_factory=Moments)

    def where(self, anchor: float) -> Moments:
        return self.easy if anchor >= 0.5 else self.hard

    @property
    def totals(self) -> tuple[float, float]:
        """The sum of the model's grades, and that of the anchor's."""
        own = self.easy.total + self.hard.total
        return own, own + self.loss.total


class ModelRecord(msgspec.Struct):
    """One model's audits.

    Attributes:
        past: The audits that say what is usual, less one standard error. They lag behind `so_far`,
            so that a fall does not become the usual before it is found.
        fall: Evidence that its grades are lower than they were, given the anchor's.
        beside_anchor: Evidence that they are a smaller share of the anchor's. This comes more
            slowly, but requests that got harder for both models do not give it.
    """

    so_far: _AuditSums = msgspec.field(default_factory=_AuditSums)
    next_past: _AuditSums = msgspec.field(default_factory=_AuditSums)
    past: _AuditSums = msgspec.field(default_factory=_AuditSums)
    fall: ChangeDetector = msgspec.field(default_factory=ChangeDetector)
    beside_anchor: ChangeDetector = msgspec.field(default_factory=ChangeDetector)

    @property
    def suspicion(self) -> float:
        """The evidence of a fall, as a share of what an alarm needs."""
        return min(self.fall.evidence / _ALARM, self.beside_anchor.evidence / _BESIDE_ANCHOR_ALARM)

    def add(self, anchor: float, quality: float) -> None:
        """Count one audit."""
        if (usual := self.past.where(anchor)).count >= _FIRST_PAST / 2:
            self.fall.add(_winnings(usual, quality))
        own, anchors = self.past.totals
        if anchors > 0:
            error = math.sqrt(self.past.loss.variance_of_mean) * self.past.loss.count
            share = max(own - error, 0.0) / anchors
            self.beside_anchor.add(_BESIDE_ANCHOR_STAKE * (share * anchor - quality))
        self.so_far.where(anchor).add(quality)
        self.so_far.loss.add(anchor - quality)
        last = self.next_past.loss.count
        if self.so_far.loss.count >= max(last + min(last // 2, _LONGEST_LAG), _FIRST_PAST):
            self.past, self.next_past = self.next_past, copy.deepcopy(self.so_far)


def _winnings(usual: Moments, quality: float) -> float:
    """Bet that a grade is under the usual. For grades of 0 and 1 it is a likelihood ratio."""
    mean = max(usual.mean - math.sqrt(usual.variance_of_mean), 0.0)
    variance = max(usual.variance_of_mean * usual.count, _LEAST_VARIANCE)
    return min(_FALL * mean / variance, 0.8 / (1 - mean)) * (mean - quality)
