"""Choose the value of quality from out-of-fold predictions. Held-out rows never come here."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lrp.bundle.manifest import Manifest
from lrp.evaluate.evidence import Evidence
from lrp.evaluate.intervals import Floats
from lrp.evaluate.replay import replay, with_measured_latency
from lrp.evaluate.scores import MIN_EFFECTIVE_SIZE, Mask, Scores, overlap, score
from lrp.evaluate.sweep import VALUES, sweep
from lrp.policy.config import Config

DEFAULT_RETAIN = 0.97
# The quality that the model predicts is smoother than the observed one, but can be biased. So it
# pulls the estimate only a third of the way, and never by more than half a standard error.
_PULL, _MOST_PULL = 1 / 3, 0.5


def margin(rows: float) -> float:
    """Return how many standard errors must separate the retained quality from its target.

    Taking the cheapest point that passes favours lucky ones, and does so more on small data.
    """
    return float(np.interp(np.log(max(rows, 1)), np.log([1000, 5000]), [2.0, 1.3]))


@dataclass(frozen=True)
class Curve:
    """For each of `VALUES`, cost and quality as shares of the anchor's.

    Attributes:
        assured: The quality less its margin; minus infinity where there is no estimate.
        scores: What each target scored on the same requests.
    """

    cost: Floats
    quality: Floats
    assured: Floats
    scores: Scores

    def cheapest(self, retain: float) -> int | None:
        """Return the first point that assures `retain`, unless it costs as much as the anchor."""
        passing = np.flatnonzero(self.assured >= retain)
        return int(passing[0]) if len(passing) and self.cost[passing[0]] < 1 else None

    def settings(self, retain: float) -> dict[str, Any]:
        """Return the group's keys for `retain`."""
        point = self.cheapest(retain)
        value = 0.0 if point is None else float(VALUES[point])
        return {"quality_value_usd": value, "always_anchor": point is None}


def value_curve(
    manifest: Manifest, config: Config, group: str, training: Evidence, *, anchor: int
) -> Curve:
    """Trace what each value would have cost and kept on the training requests.

    Pins and abstention are left out here. The report's replay includes them.
    """
    config = with_measured_latency(config, group, training).with_rules(
        group, quality_value_usd=0.0, always_anchor=False, pin_ttl_s=0, uncertainty_abstention=False
    )
    first_steps = training.shapes.copy()
    first_steps["in_tool_loop"] = 0  # a later step is decided as the first was
    at_zero = replay(manifest, config, group, replace(training, shapes=first_steps))
    scores = score(training, at_zero.est_cost, anchor=anchor, floor=0.0)
    rows, sessions = np.flatnonzero(scores.paired), scores.sessions
    reference = np.where(scores.paired, scores.quality[:, anchor], 0)
    total, spent = reference.sum(), scores.cost[rows, anchor].sum()
    if not (total > 0 and spent > 0):
        nothing = np.full(len(VALUES), np.nan)
        return Curve(nothing, nothing, np.full(len(VALUES), -np.inf), scores)

    moves = sweep(at_zero, training.predictions.quality, rows)
    kept = moves.totals(scores.quality) / total
    by_session = np.bincount(sessions, reference)
    variance = (
        moves.session_squares(scores.quality, sessions)
        - 2 * kept * moves.totals(scores.quality * by_session[sessions, None])
        + kept**2 * (by_session @ by_session)
    )
    error = np.sqrt(np.maximum(variance, 0) + 1) / total  # + 1: one more request could be lost
    size, supported = _support(scores, moves.totals(scores.weight), moves.totals(scores.weight**2))
    predicted = training.predictions.quality
    expected = moves.totals(predicted) / max(predicted[rows, anchor].sum(), 1e-9)
    steadied = kept + np.clip(_PULL * (expected - kept), -_MOST_PULL * error, _MOST_PULL * error)
    assured = np.where(supported, steadied - margin(size) * error, -np.inf)
    return Curve(moves.totals(scores.cost) / spent, kept, assured, scores)


def _support(scores: Scores, total: Floats, squares: Floats) -> tuple[float, Mask]:
    """Return the effective number of rows, and the values at which the log has an estimate."""
    weights = scores.weight[scores.paired, scores.anchor]
    if scores.method != "doubly_robust":
        return len(weights), np.full(len(total), len(weights) >= MIN_EFFECTIVE_SIZE)
    size, covered = overlap(total, squares, len(weights))
    anchor_size, anchor_covered = overlap(weights.sum(), weights @ weights, len(weights))
    size = np.minimum(size, anchor_size)
    return float(np.median(size)), covered & anchor_covered & (size >= MIN_EFFECTIVE_SIZE)
