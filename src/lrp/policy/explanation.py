"""Say why a decision fell as it did, in terms that a person can use."""

from collections.abc import Sequence
from typing import Any

from lrp.core.decision import Call, Decision, Estimate, Label
from lrp.policy.config import GroupConfig, same_project
from lrp.policy.decision import net_cost

TOP_FEATURES = 10

_REASONS: dict[str, str] = {
    Label.CHEAPEST_ABOVE_FLOOR: "It is the cheapest target that meets the floor, and no dearer "
    "one adds enough quality to be worth its price.",
    Label.VALUE_ABOVE_FLOOR: "A cheaper target meets the floor, but this one adds enough quality "
    "to be worth its price.",
    Label.NO_CANDIDATE_MET_FLOOR: "No target meets the floor, and this one comes closest.",
    Label.UNKNOWN_PRICING: "Only targets of unknown price meet the floor; this is their best.",
    Label.LATENCY_CONSTRAINED: "The latency cap ruled out every target that meets the floor.",
    Label.LATENCY_UNKNOWN_EXCLUDED: "No target has latency evidence, so the best one was taken.",
    Label.ALWAYS_ANCHOR: "The policy is set to always use the anchor, or else the strongest "
    "target that is left.",
    Label.SINGLE_MODEL: "The policy uses one model for everything, or else the anchor where that "
    "one is ruled out.",
    Label.FIXED_MIX: "The policy is a fixed mix, and this conversation was drawn for this target.",
    Label.CASCADE: "It is the first call of a cascade, which may go on to another target.",
    Label.PROTECTED_WORKLOAD: "The request's workload stays on the anchor, or else on the "
    "strongest target that is left.",
    Label.UNFAMILIAR: "The request is unlike those in training or has an attachment, so it goes "
    "to the anchor, or else to the strongest target that is left.",
    Label.SHADOW: "The group is in shadow mode, so the first target serves.",
    Label.DRIFT_SHADOW: "Traffic has drifted from the training set, so the anchor serves.",
    Label.PINNED: "The conversation is pinned to this target.",
    Label.TOOL_LOOP: "A tool loop stays on the target that made the call.",
    Label.EXPLORE: "Exploration picked it at random.",
    Label.EXPLORE_THOMPSON: "Exploration picked it by Thompson sampling.",
    Label.EXPLORE_COLD_START: "Exploration picked a target that has too few training rows.",
    Label.UNCERTAIN: "The ensemble disagrees about the first choice, so the policy abstained.",
    Label.UNCERTAIN_UNAVAILABLE: "There is no ensemble to vouch for the first choice.",
    Label.LATENCY_FALLBACK: "The prediction was late, so the strongest target was taken.",
    Label.EMBEDDING_FALLBACK: "The prediction failed, so the strongest target was taken.",
    Label.NO_REQUEST_CONTENT: "There is no text to predict from, so the first target serves.",
    Label.IMAGE_PASSTHROUGH: "Images are not predicted; the first target that takes them serves.",
    Label.NO_KNOWN_TARGET: "The policy knows none of these targets, so the first one serves.",
}


def explain_decision(
    decision: Decision,
    call: Call,
    rules: GroupConfig,
    *,
    value: float,
    workload: str | None,
    contributions: Sequence[Sequence[tuple[str, float]]],
) -> dict[str, Any]:
    """Return the decision with the numbers behind it, ready for JSON.

    Args:
        value: USD that one unit of quality is worth for this request.
        workload: The one that the model recognised, if any.
        contributions: For each offer, the named terms of its raw score.
    """
    floor = rules.floor_for(call.project)
    explores = rules.explores(call.project) and rules.explore_rate > 0
    settled = decision.label in (Label.PINNED, Label.TOOL_LOOP) or decision.signals is None
    reason = f"{_REASONS[decision.label]} {decision.note}".strip()
    if explores and not settled:
        reason += f" Exploration decides {rules.explore_rate:.0%} of this project's requests."
    return {
        "targetIndex": decision.index,
        "fallbackIndexes": decision.fallback_indexes,
        "classLabel": str(decision.label),
        "probability": decision.probability,
        "recommendedIndex": decision.recommended_index,
        "reason": reason,
        "floor": floor,
        "group_floor": rules.quality_floor,
        "project_floor_override": any(
            same_project(name, call.project) for name in rules.floors_by_project
        ),
        "quality_value_usd": value,
        "recognised_workload": workload,
        "cache_state": "hit" if call.cache else "unknown",
        "latency_p95_ms_max": rules.latency_p95_ms_max,
        "pinned": decision.label == Label.PINNED,
        "may_explore": explores and not settled,
        "novelty": decision.signals.novelty if decision.signals else None,
        "targets": [
            _describe(estimate, floor, value, terms)
            for estimate, terms in zip(decision.estimates, contributions, strict=True)
        ],
    }


def _describe(
    estimate: Estimate, floor: float, value: float, terms: Sequence[tuple[str, float]]
) -> dict[str, Any]:
    quality, cost = estimate.quality, estimate.tuned_cost
    largest = sorted(terms, key=lambda term: -abs(term[1]))[:TOP_FEATURES]
    return {
        "index": estimate.index,
        "provider": estimate.provider,
        "model": estimate.model,
        "quality": quality,
        "margin_to_floor": None if quality is None else quality - floor,
        "spread": estimate.spread,
        "out_tokens": estimate.out_tokens,
        "est_cost": estimate.est_cost,
        "tuned_cost": cost,
        "net_cost": None if quality is None or cost is None else net_cost(cost, quality, value),
        "latency_p95_ms": estimate.latency_p95_ms,
        "excluded_reason": estimate.excluded_reason,
        "feature_importances": [{"feature": name, "contribution": c} for name, c in largest],
    }
