"""What each of many policies would have cost and kept, and how far that can be trusted."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lrp.core.arrays import Codes, Floats, Mask
from lrp.evaluate.scores import MIN_EFFECTIVE_SIZE, Scores, overlap

# The quality that the model predicts is smoother than the observed one, but can be biased. So it
# pulls the estimate only a third of the way, and never by more than half a standard error.
_PULL, _MOST_PULL = 1 / 3, 0.5
# How far a workload's quality kept usually lies from the predicted one.
_WORKLOAD_DOUBT = 0.05
_LEAST_RETURN = 1.5


class Policies(Protocol):
    """Many policies on the same requests: a `Sweep`, `Mixes` or `CascadeRuns`."""

    @property
    def rows(self) -> Codes:
        """The requests."""

    def totals(self, table: Floats, factor: Floats | None = None) -> Floats:
        """Return each policy's sum of its entries of a (requests, targets) table."""

    def session_squares(self, table: Floats, sessions: Codes) -> Floats:
        """Return, for each policy, the sum over sessions of their squared totals."""


def margin(rows: float) -> float:
    """Return how many standard errors must separate the retained quality from its target.

    With 1.3, a target is met nine times in ten. Taking the cheapest policy that passes favours
    lucky ones, and does so more on small data.
    """
    return float(np.interp(np.log(max(rows, 1)), np.log([300, 1000, 10_000]), [2.15, 1.8, 1.3]))


@dataclass(frozen=True)
class Curve:
    """For each of some `Policies`, cost and quality as shares of the anchor's.

    Attributes:
        predicted: The quality by the model's predictions, in place of the grades.
        error: The standard error of `quality`.
        supported: Where the outcomes allow an estimate.
        size: The effective number of requests.
    """

    cost: Floats
    quality: Floats
    predicted: Floats
    error: Floats
    supported: Mask
    size: float

    def assured(self, growth: float = 1.0) -> Floats:
        """Return the quality less its margin; minus infinity where there is no estimate.

        Args:
            growth: Take the margin that this many times the requests would need.
        """
        most = _MOST_PULL * self.error
        steadied = self.quality + np.clip(_PULL * (self.predicted - self.quality), -most, most)
        reach = margin(self.size * growth) * self.error / np.sqrt(growth)
        return np.where(self.supported, steadied - reach, -np.inf)

    @property
    def worthwhile(self) -> Mask:
        """Where a policy saves clearly more than it loses. Dropping requests would save as much."""
        return (self.cost < 1) & (1 - self.cost >= _LEAST_RETURN * (1 - self.quality))

    def expected(self) -> Floats:
        """Return the best guess of the quality: the noisier, the nearer to the predicted one.

        A gap that noise cannot explain shows that the prediction is wrong, and is mostly kept.
        """
        gap, noise = self.predicted - self.quality, self.error**2
        return np.asarray(
            self.quality + gap * noise / np.maximum(noise + _WORKLOAD_DOUBT**2, gap**2)
        )


def trace(policies: Policies, scores: Scores, predicted: Floats) -> Curve | None:
    """Score some policies on their requests; None if the anchor has nothing to compare with."""
    rows, sessions, anchor = policies.rows, scores.sessions, scores.anchor
    reference = scores.quality[rows, anchor]
    total, spent = reference.sum(), scores.cost[rows, anchor].sum()
    if not (total > 0 and spent > 0):
        return None
    kept = policies.totals(scores.quality) / total
    by_session = np.bincount(sessions[rows], reference, minlength=sessions.max() + 1).astype(float)
    variance = (
        policies.session_squares(scores.quality, sessions)
        - 2 * kept * policies.totals(scores.quality, by_session[sessions])
        + kept**2 * (by_session @ by_session)
    )
    # One more request could be lost, as far as requests leave the anchor at all.
    leaves = np.broadcast_to(np.arange(predicted.shape[1]) != anchor, predicted.shape)
    variance = np.maximum(variance, 0) + np.maximum(policies.totals(leaves * 1.0) / len(rows), 1e-9)
    size, supported = _support(policies, scores)
    return Curve(
        cost=policies.totals(scores.cost) / spent,
        quality=kept,
        predicted=policies.totals(predicted) / max(predicted[rows, anchor].sum(), 1e-9),
        error=np.sqrt(variance) / total,
        supported=np.broadcast_to(supported, kept.shape),
        size=size,
    )


def _support(policies: Policies, scores: Scores) -> tuple[float, Mask]:
    """Return the effective number of rows, and the policies for which a log has an estimate."""
    weights = scores.weight[policies.rows, scores.anchor]
    if scores.method != "doubly_robust":
        return len(weights), np.asarray(len(weights) >= MIN_EFFECTIVE_SIZE)
    squares = policies.session_squares(scores.weight, np.arange(len(scores.weight)))
    size, covered = overlap(policies.totals(scores.weight), squares, len(weights))
    anchor_size, anchor_covered = overlap(weights.sum(), weights @ weights, len(weights))
    size = np.minimum(size, anchor_size)
    return float(np.median(size)), covered & anchor_covered & (size >= MIN_EFFECTIVE_SIZE)
