"""What the learner tells the gateways, and what they hand back."""

import msgspec

from lrp.core.targets import Target
from lrp.outcomes.rows import RequestRow, ResponseRow


class Control(msgspec.Struct, frozen=True, kw_only=True):
    """How the gateways treat one group. By default the anchor serves, and nothing is sampled.

    Attributes:
        policy: The name of the published policy that routes, if any does.
        share: The share of the conversations that it routes. The anchor serves the others.
        tool_share: The same, for conversations with tool loops.
        learn_rate: The chance that a turn is sampled, whoever served it.
        audit_rate: The chance that a turn is sampled if the policy took it away from the anchor.
    """

    policy: str | None = None
    share: float = 0.0
    tool_share: float = 0.0
    learn_rate: float = 0.0
    audit_rate: float = 0.0


class SampledTurn(msgspec.Struct, frozen=True, kw_only=True):
    """A turn that a gateway drew for grading. It holds content.

    Attributes:
        at: When it arrived, in seconds since the epoch.
        served: The answer that the caller got, if the gateway could keep it.
        discarded: The answers that a cascade looked at, and did not return.
        cascades: It could take several calls, which a streamed request cannot.
        key: A keyed hash of the caller's API key.
        conversation: A hash of the conversation's key, as the ledger has it.
        allowed: The targets that this caller may use and that can take this request.
        policy: The policy that routed it, or None if its conversation stayed on the anchor.
        chosen: The target that this policy chose, or whose answer its cascade accepted. Another
            has served if that one failed.
        audit: It was drawn at the audit rate, so it is not a fair sample of all the traffic.
        chance: The rate at which it was drawn.
    """

    at: float
    request: RequestRow
    served: ResponseRow | None
    key: str
    conversation: str
    allowed: tuple[Target, ...]
    policy: str | None = None
    chosen: Target | None = None
    audit: bool = False
    chance: float = 1.0
    discarded: tuple[ResponseRow, ...] = ()
    cascades: bool = False


class TaskFeedback(msgspec.Struct, frozen=True, kw_only=True):
    """A caller's word on how a request, or a whole conversation, turned out.

    Attributes:
        request_id: None if it is about the whole conversation.
        policy: The policy that was live in the group, in either arm.
        routed: The arm: whether that policy routed the conversation.
        outcome: From 0 for a failure to 1 for a success.
        tool_loop: The conversation has tool loops, so `Control.tool_share` applied to it.
    """

    at: float
    group: str
    key: str
    conversation: str
    request_id: str | None
    policy: str | None
    routed: bool
    outcome: float
    tool_loop: bool = False
