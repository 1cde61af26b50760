"""The selection rule: which of some estimates is the best buy."""

from collections.abc import Sequence
from typing import Any

from lrp.core.decision import Estimate, Label
from lrp.policy.config import GroupConfig

Choice = tuple[Estimate, Label]


def ranked(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Sort by higher quality, then by identity, then by position."""
    return sorted(estimates, key=lambda e: (-(e.quality or 0.0), e.provider, e.model, e.index))


def net_cost(cost: Any, quality: Any, value: Any) -> Any:
    """Return what the selection minimises, in USD, for numbers or arrays."""
    return cost - value * quality


def value_scale(cost: float, *, typical: float, high: float) -> float:
    """Return the factor by which a request's size raises the value of quality.

    The value is in dollars, and was tuned on training requests. Left as it is, any large enough
    request would go to the cheapest target. So each typical request's worth of cost beyond the
    dear end of training adds the value once more, and a huge request is traded off like an
    ordinary one.

    Args:
        cost: The request's cost on the anchor at training prices. Live prices must not enter,
            or a price cut could move a request away from the target that made it.
    """
    return 1.0 + (cost - high) / typical if cost > high and typical > 0 else 1.0


def within_latency(known: Sequence[Estimate], rules: GroupConfig) -> Sequence[Estimate]:
    """Return the estimates that pass the latency gate."""
    cap = rules.latency_p95_ms_max
    if cap is None:
        return known
    allow = rules.unknown_latency == "allow"
    return [e for e in known if (allow if e.latency_p95_ms is None else e.latency_p95_ms <= cap)]


def select(
    known: Sequence[Estimate], kept: Sequence[Estimate], *, floor: float, value: float
) -> Choice:
    """Pick the least `cost - value * quality` among the kept targets that meet the floor.

    A target of unknown cost never wins on cost. Ties go to the higher rank, and so does the
    request when no priced target meets the floor.

    Args:
        known: Every target with a prediction, by rank.
        kept: Those that passed the latency gate, by rank; not empty.
        floor: Lowest acceptable quality, inclusive.
        value: USD that one unit of quality is worth.
    """
    best, least, cheapest, best_cost = None, 0.0, float("inf"), 0.0
    for estimate in kept:
        quality, cost = estimate.quality or 0.0, estimate.est_cost
        if quality < floor:
            break
        if cost is None:
            continue
        net = net_cost(cost, quality, value)
        if best is None or net < least:
            best, least, best_cost = estimate, net, cost
        if cost < cheapest:
            cheapest = cost
    if best is not None:
        dearer = best_cost > cheapest
        return best, Label.VALUE_ABOVE_FLOOR if dearer else Label.CHEAPEST_ABOVE_FLOOR
    if (kept[0].quality or 0.0) >= floor:
        return kept[0], Label.UNKNOWN_PRICING
    if (known[0].quality or 0.0) >= floor:
        return kept[0], Label.LATENCY_CONSTRAINED
    return kept[0], Label.NO_CANDIDATE_MET_FLOOR
