"""A graded request as the steering sees it: numbers and hashes, with no content."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from lrp.core.decision import Call, Offer
from lrp.core.targets import Target
from lrp.dialects.request import read_request
from lrp.outcomes.rows import JudgmentRow, RequestRow, ResponseRow
from lrp.runtime.policy import Policy
from lrp.runtime.router import Plan
from lrp.site.messages import SampledTurn

_PROMPT_FIELDS = ("system", "instructions", "messages", "input")


class Pick(msgspec.Struct, frozen=True):
    """Where a policy sends a request, and whether it is unlike those that the policy knows.

    Attributes:
        discarded: The other targets whose answers a cascade paid for.
    """

    target: str
    unfamiliar: bool = False
    discarded: tuple[str, ...] = ()


class GradedRequest(msgspec.Struct, frozen=True, kw_only=True):
    """One sampled turn, after grading.

    Attributes:
        at: When the request arrived, in seconds since the epoch.
        prompt: A hash that only its repeats share.
        audit: It was drawn because the live policy took it from the anchor, so it is not a fair
            sample of all the traffic.
        quality: By target. A candidate that failed to answer has 0. There is no entry where the
            grader abstained, or where the anchor failed.
        cost_usd: By target, where it is known.
        spent_usd: What the extra answers and the grades cost.
        picks: By the name of the policy.
    """

    at: float
    conversation: str
    prompt: str
    workload: str = ""
    tools: bool = False
    audit: bool = False
    quality: dict[str, float]
    cost_usd: dict[str, float]
    spent_usd: float = 0.0
    picks: dict[str, Pick] = {}


def graded_request(
    turn: SampledTurn,
    responses: Iterable[ResponseRow],
    judgments: Iterable[JudgmentRow],
    *,
    picks: Mapping[str, Pick],
    spent_usd: float,
    anchor: Target,
) -> GradedRequest:
    """Reduce a turn and its rows to what the steering reads."""
    grades = {row.target.identity: row.quality for row in judgments}
    quality, cost = {}, {}
    for row in responses:
        target = row.target.identity
        if not row.final:
            if target != anchor:  # the anchor's outage is not a policy's gain
                quality[str(target)] = 0.0
            continue
        if (grade := grades.get(target)) is not None:
            quality[str(target)] = grade
        if row.cost_usd is not None:
            cost[str(target)] = row.cost_usd
    return GradedRequest(
        at=turn.at,
        conversation=turn.conversation,
        prompt=_prompt_hash(turn.request),
        workload=turn.request.workload or turn.request.caller.project,
        tools=bool(turn.request.body().get("tools")),
        audit=turn.audit,
        quality=quality,
        cost_usd=cost,
        spent_usd=spent_usd,
        picks=dict(picks),
    )


def plan_of(
    policy: Policy, turn: SampledTurn, offers: Sequence[Offer] | None, *, checks: bool = False
) -> Plan:
    """Return the plan that the gateway would have had for a turn, among the targets it may use.

    Args:
        offers: The group's targets at today's prices; None for the policy's own.
    """
    call = Call(
        offers=[o for o in offers or map(Offer, turn.allowed) if o.target in turn.allowed],
        conversation_key=turn.conversation,
        claimed_workload=turn.request.workload or "",
        cascades=turn.cascades,
        checks=turn.cascades and checks,
    )
    return policy.router.plan_batch([(read_request(turn.request.body()), call)])[0]


def pick_of(plan: Plan) -> Pick:
    """Return a plan's first call."""
    decision = plan.decision
    assert decision is not None
    return Pick(str(decision.target), decision.signals is not None and decision.signals.novelty > 1)


def _prompt_hash(request: RequestRow) -> str:
    body = request.body()
    text = msgspec.json.encode([body.get(name) for name in _PROMPT_FIELDS], order="sorted")
    return hashlib.sha256(text).hexdigest()[:16]
