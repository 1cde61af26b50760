"""The one decision function. It is pure: state, clocks and random draws arrive in a `Situation`."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec

from lrp.core.decision import UNTRAINED, Decision, Estimate, Label
from lrp.errors import NoTrainedTarget
from lrp.policy.config import GroupConfig
from lrp.policy.exploration import explored

Choice = tuple[Estimate, Label]

_NOT_BY_PREDICTION = frozenset(
    {
        Label.ALWAYS_ANCHOR,
        Label.SINGLE_MODEL,
        Label.FIXED_MIX,
        Label.PROTECTED_WORKLOAD,
        Label.UNFAMILIAR,
        Label.EXPLORE_COLD_START,
    }
)


class Situation(msgspec.Struct, kw_only=True, gc=False):
    """All that a decision depends on, beside the rules and the estimates.

    A target is named by its position among the estimates.

    Attributes:
        strengths: One per estimate; None for a target that is not in the bundle.
        workload_value: The least value of quality for this workload; infinite for the anchor.
        mix: The targets of a fixed mix with their shares; None for one that is not on offer.
        draw: The conversation's place in the mix, from [0, 1); None if it cannot be told.
        passthrough: The label of a request that is not predicted: it is empty, or has an image.
        degraded: Set when prediction failed or was late, and the qualities are strengths.
        served: The target that made the pending tool call, if known; -1 if it is not on offer.
        roll: A uniform draw from [0, 1). None gives the choice that does not explore.
        seed: Seeds Thompson draws.
    """

    strengths: Sequence[float | None]
    project: str = ""
    anchor: int | None = None
    value_scale: float = 1.0
    workload_value: float = 0.0
    mix: Sequence[tuple[int | None, float]] = ()
    draw: float | None = None
    passthrough: Label | None = None
    degraded: Label | None = None
    unfamiliar: bool = False
    drifted: bool = False
    pinned: int | None = None
    in_tool_loop: bool = False
    served: int | None = None
    roll: float | None = None
    seed: int = 0


def decide(rules: GroupConfig, estimates: list[Estimate], situation: Situation) -> Decision:
    """Choose a target and its fallbacks. `docs/decision.md` lists the steps.

    Args:
        estimates: One per offered target, in configured order; at least one must be eligible.

    Raises:
        NoTrainedTarget: If the bundle knows eligible targets, and none can be predicted.
    """
    known = ranked([e for e in estimates if e.excluded_reason is None])
    order = known
    if len(known) < len(estimates):
        order = known + [e for e in estimates if e.excluded_reason == UNTRAINED]
    probability, note = 1.0, ""

    if situation.passthrough:
        order = sorted(order, key=lambda e: e.index)
    served = None
    if situation.served is not None:
        served = next((e for e in order if e.index == situation.served), None)
    if served is not None:
        chosen, displaced, label = served, served, Label.TOOL_LOOP
    elif situation.passthrough:
        chosen, displaced, label = order[0], order[0], situation.passthrough
    else:
        displaced, (chosen, label), probability = _choose(rules, known, order, situation)
        label = situation.degraded or label

    if situation.in_tool_loop and served is None and not situation.passthrough:
        label, note = _label_tool_loop(rules, estimates, situation, label)
    rest = [e.index for e in order if e.index != chosen.index]
    if displaced.index != chosen.index:
        rest.sort(key=lambda index: index != displaced.index)
    decision = Decision(
        index=chosen.index,
        label=label,
        fallback_indexes=rest,
        estimates=estimates,
        probability=probability,
        note=note,
    )
    if rules.mode == "shadow":
        return _overrule(decision, min(e.index for e in order), Label.SHADOW)
    if situation.drifted and served is None and not situation.passthrough:
        return _overrule(decision, _safest(known or order, situation).index, Label.DRIFT_SHADOW)
    return decision


def _choose(
    rules: GroupConfig, known: list[Estimate], order: list[Estimate], situation: Situation
) -> tuple[Estimate, Choice, float]:
    """Return the choice before abstention, the choice after it, and the chance of the latter."""
    floor = rules.floor_for(situation.project) if rules.floors_by_project else rules.quality_floor
    value = value_of(rules, situation.workload_value) * situation.value_scale
    explores = bool(rules.exploration_projects) and rules.explores(situation.project)
    cold = _cold_start(rules, order, situation) if explores else []
    kept = within_latency(known, rules)

    choice = _exploit(rules, known, kept, situation, floor, value) if known else None
    if choice is None and cold:
        choice = ranked(cold)[0], Label.EXPLORE_COLD_START
    elif choice is None:
        if any(situation.strengths[e.index] is not None for e in order):
            raise NoTrainedTarget(
                f"No offered target has the {rules.min_train_rows} training rows that are needed. "
                "Grade more requests on them, or offer a target that the policy was trained on."
            )
        choice = order[0], Label.NO_KNOWN_TARGET

    others: list[Choice] = []
    settled = situation.degraded or situation.in_tool_loop or choice[1] == Label.PINNED
    if explores and rules.explore_rate and not settled and (kept or (cold and not known)):

        def best(drawn: Sequence[Estimate]) -> Estimate:
            return select(ranked(drawn), ranked(drawn), floor=floor, value=value)[0]

        others = explored(kept, cold, rules, best, situation.seed)
    mixed = _mixed(kept, situation, floor) if choice[1] == Label.FIXED_MIX else None
    if not others:
        chance = _share_of(choice[0].index, mixed) if mixed else 1.0
        return choice[0], _abstain(rules, choice, order, situation), chance

    rate, roll = rules.explore_rate, situation.roll
    drawn = others[int(roll / rate * len(others))] if roll is not None and roll < rate else choice
    final = _abstain(rules, drawn, order, situation)
    ends = [_abstain(rules, one, order, situation)[0].index for one in (choice, *others)]
    index = final[0].index
    usual = _share_of(index, mixed) if mixed else ends[0] == index
    chance = (1 - rate) * usual + rate * ends[1:].count(index) / len(others)
    return drawn[0], final, chance


def _exploit(
    rules: GroupConfig,
    known: list[Estimate],
    kept: Sequence[Estimate],
    situation: Situation,
    floor: float,
    value: float,
) -> Choice:
    if situation.pinned is not None:
        for estimate in known:
            if estimate.index == situation.pinned:
                return estimate, Label.PINNED
    if not kept:
        no_evidence = all(e.latency_p95_ms is None for e in known)
        label = Label.LATENCY_UNKNOWN_EXCLUDED if no_evidence else Label.LATENCY_CONSTRAINED
        return known[0], label
    if situation.workload_value == math.inf:
        return _safest(kept, situation), Label.PROTECTED_WORKLOAD
    if situation.mix and not (rules.always_anchor or situation.workload_value):
        return _drawn(_mixed(kept, situation, floor), situation) or (
            _safest(kept, situation),
            Label.ALWAYS_ANCHOR,
        )
    if situation.degraded:
        return kept[0], situation.degraded
    if rules.always_anchor or (situation.unfamiliar and rules.unfamiliar == "anchor"):
        safest = _safest(kept, situation)
        if (kept[0].quality or 0.0) < floor <= (known[0].quality or 0.0):
            return safest, Label.LATENCY_CONSTRAINED
        return safest, Label.ALWAYS_ANCHOR if rules.always_anchor else Label.UNFAMILIAR
    return select(known, kept, floor=floor, value=value)


def _mixed(
    kept: Sequence[Estimate], situation: Situation, floor: float
) -> list[tuple[Estimate, float]]:
    """Return the mix, with the anchor in place of a target that is ruled out or under the floor."""
    usable: dict[int | None, Estimate] = {e.index: e for e in kept if (e.quality or 0.0) >= floor}
    return [(usable.get(index) or _safest(kept, situation), s) for index, s in situation.mix]


def _drawn(mixed: list[tuple[Estimate, float]], situation: Situation) -> Choice | None:
    if len(mixed) == 1:
        return mixed[0][0], Label.SINGLE_MODEL
    if (left := situation.draw) is None:
        return None
    for estimate, share in mixed[:-1]:
        if (left := left - share) < 0:
            return estimate, Label.FIXED_MIX
    return mixed[-1][0], Label.FIXED_MIX


def _share_of(index: int, mixed: list[tuple[Estimate, float]]) -> float:
    return min(sum(share for estimate, share in mixed if estimate.index == index), 1.0)


def _safest(estimates: Sequence[Estimate], situation: Situation) -> Estimate:
    """Return the anchor or, if it is not among the estimates, the strongest of them."""
    return max(
        estimates, key=lambda e: (e.index == situation.anchor, situation.strengths[e.index] or 0.0)
    )


def _cold_start(rules: GroupConfig, order: list[Estimate], situation: Situation) -> list[Estimate]:
    """Return the undertrained targets that may be explored, with their strength as quality."""
    if not rules.cold_start_exploration:
        return []
    cold = [
        msgspec.structs.replace(e, quality=strength)
        for e in order
        if e.excluded_reason and (strength := situation.strengths[e.index]) is not None
    ]
    return list(within_latency(cold, rules))


def _abstain(
    rules: GroupConfig, choice: Choice, order: list[Estimate], situation: Situation
) -> Choice:
    chosen, label = choice
    # These labels did not rest on this prediction, so doubting it is no reason to move.
    if (
        not rules.uncertainty_abstention
        or situation.degraded
        or label in _NOT_BY_PREDICTION
        or (chosen.spread is not None and chosen.spread <= rules.uncertainty_threshold)
    ):
        return choice
    anchor = rules.abstention_anchor
    moves = [e for e in order if anchor is not None and e.target.matches(anchor)]
    # Doubt about a trained target is no reason to move to an untrained one.
    moves += [
        e for e in order if e.index != chosen.index and e.excluded_reason == chosen.excluded_reason
    ]
    label = Label.UNCERTAIN_UNAVAILABLE if chosen.spread is None else Label.UNCERTAIN
    return moves[0] if moves else chosen, label


def _label_tool_loop(
    rules: GroupConfig, estimates: list[Estimate], situation: Situation, label: Label
) -> tuple[Label, str]:
    """Label a step of a loop that did not follow a target known to have served it."""
    if situation.degraded or label == Label.NO_KNOWN_TARGET:
        return label, "The target of this tool loop is unknown, so it was routed afresh."
    if situation.served is None and not _outgrew_its_target(rules, estimates, situation):
        return Label.TOOL_LOOP, "Chosen as it was at the last user turn."
    return label, "The target of this tool loop cannot take this step, so it was routed afresh."


def _outgrew_its_target(
    rules: GroupConfig, estimates: list[Estimate], situation: Situation
) -> bool:
    """Say whether the loop's first step would have gone to a target that is now ruled out."""
    as_then = [
        e if e.quality is None else msgspec.structs.replace(e, excluded_reason=None)
        for e in estimates
    ]
    if as_then == estimates:
        return False
    then = decide(rules, as_then, msgspec.structs.replace(situation, in_tool_loop=False, roll=None))
    return estimates[then.index].excluded_reason is not None


def _overrule(decision: Decision, index: int, label: Label) -> Decision:
    """Serve `index`, and keep what the policy chose as its recommendation."""
    rest = sorted({decision.index, *decision.fallback_indexes} - {index})
    return msgspec.structs.replace(
        decision,
        index=index,
        label=label,
        fallback_indexes=rest,
        probability=1.0,
        recommended_index=decision.index,
    )


def ranked(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Sort by higher quality, then by identity, then by position."""
    return sorted(estimates, key=lambda e: (-(e.quality or 0.0), e.provider, e.model, e.index))


def value_of(rules: GroupConfig, workload_value: float) -> float:
    """Return the value of quality: the group's, or the workload's if that is a higher number."""
    higher = rules.quality_value_usd < workload_value < math.inf
    return workload_value if higher else rules.quality_value_usd


def net_cost(cost: Any, quality: Any, value: Any) -> Any:
    """Return what the selection minimises, in USD, for numbers or arrays."""
    return cost - value * quality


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

    That trade is made at the tuned costs, and settles the quality. What the call really costs, with
    its context and its caches, then only picks among the targets that are at least as good.
    A target of unknown cost never wins on cost. Ties go to the higher rank, and so does the
    request when no priced target meets the floor.

    Args:
        known: Every target with a prediction, by rank.
        kept: Those that passed the latency gate, by rank; not empty.
        floor: Lowest acceptable quality, inclusive.
        value: USD that one unit of quality is worth.
    """
    best, least, cheapest, best_cost = None, 0.0, math.inf, 0.0
    for estimate in kept:
        quality, cost = estimate.quality or 0.0, estimate.est_cost
        if quality < floor:
            break
        if cost is None:
            continue
        net = net_cost(estimate.tuned_cost, quality, value)
        if best is None or net < least:
            best, least, best_cost = estimate, net, cost
        if cost < cheapest:
            cheapest = cost
    if best is not None:
        wanted = best.quality or 0.0
        for estimate in kept:
            if (estimate.quality or 0.0) < wanted:
                break
            if (cost := estimate.est_cost) is not None and cost < best_cost:
                best, best_cost = estimate, cost
        dearer = best_cost > cheapest
        return best, Label.VALUE_ABOVE_FLOOR if dearer else Label.CHEAPEST_ABOVE_FLOOR
    if (kept[0].quality or 0.0) >= floor:
        return kept[0], Label.UNKNOWN_PRICING
    if (known[0].quality or 0.0) >= floor:
        return kept[0], Label.LATENCY_CONSTRAINED
    return kept[0], Label.NO_CANDIDATE_MET_FLOOR
