"""What happened to a request. None is unknown, and is never stored as 0."""

import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import msgspec

from lrp.core.decision import Decision, Exclusion, Offer
from lrp.core.prices import MAX_COST_USD, Amount, Price, Usage
from lrp.core.targets import Target

ResponseStatus = Literal["ok", "upstream_error", "timeout", "refused", "ineligible"]

# The target of the attempts in a response row, which names its target once for all of them.
UNNAMED = Target("", "")
# The error class of a cascade's call that we stopped waiting for. Its provider may still bill it.
CUT_OFF = "CascadeTimeout"


class Attempt(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """One call to one model.

    Attributes:
        sequence: Its place among the attempts of its request, from 1.
        deployment: Which of the target's replicas was called.
        started_at: Seconds since the epoch.
        error_class: The kind of failure, such as ``RateLimitError``. Never its message.
        billed_cost_usd: The provider's own figure, which counts wherever there is one.
        cost_usd: `usage` at the target's price or, in a trace, that figure.
    """

    sequence: Annotated[int, msgspec.Meta(ge=1)]
    status: ResponseStatus
    target: Target = UNNAMED
    deployment: str | None = None
    started_at: float | None = None
    error_class: str | None = None
    http_status: int | None = None
    duration_ms: Amount | None = None
    ttfb_ms: Amount | None = None
    usage: Usage | None = None
    cost_usd: Amount | None = None
    billed_cost_usd: Amount | None = None

    @classmethod
    def reported(
        cls, target: Target, status: int, duration_ms: float | None, ttfb_ms: float | None
    ) -> Self:
        """Return the call of which a caller has told us, by its HTTP status."""
        return cls(
            sequence=1,
            status="ok" if 200 <= status < 300 else "upstream_error",
            target=target,
            http_status=status,
            duration_ms=duration_ms,
            ttfb_ms=ttfb_ms,
        )

    def charge(self, usage: Usage | None, price: Price | None, billed_usd: float | None) -> None:
        """Note what the call used and cost. The cost is unknown without usage, or if absurd."""
        self.usage, self.billed_cost_usd = usage, billed_usd
        cost = price.bill(usage) if price and billed_usd is None else billed_usd
        self.cost_usd = cost if usage and (cost or 0) <= MAX_COST_USD else None

    @property
    def answered(self) -> bool:
        """Whether the model replied, if only to refuse."""
        return self.status in ("ok", "refused")


class Trace(msgspec.Struct, kw_only=True):
    """One request: what was decided, and each call that was made for it, in order.

    Attributes:
        request_id: Unique, and never chosen by a caller.
        started_at: Seconds since the epoch.
        mode: ``enforce``, ``shadow`` or ``baseline``.
        outcome: ``selected``, ``fallback``, ``fail_closed``, ``shadow_recommended``,
            ``shadow_error``, ``baseline`` or ``no_eligible_target``.
        offers: The targets on offer in configured order, with their prices.
        ruled_out: Why any target could not take the request.
        anchor: The target that a saving is measured against.
        decision: None if no policy was asked, or if it failed.
        arm: ``routed`` or ``control``, where a rollout splits the conversations.
        arm_chance: The chance that this conversation had of being routed.
        session: The keyed hash that decides the arm, of the caller's key and its conversation.
        policy_name: The site's policy that was live, in either arm.
        opening: It holds no earlier answer, and names no session: it starts a conversation.
        workload: The caller's label for this kind of request.
        moved: In shadow, whether a cascade would have opened with another target than the anchor.
        accepted: The attempt whose answer was chosen. In a cascade it need not be the last.
        added_ms: The time spent on all but that attempt; None unless answers could be discarded.
        target: The target whose answer the caller got.
        response: That answer, as it came from the provider.
        http_status: The status that the caller got.
        error_class: Set whenever the caller got no whole answer, as from a broken stream.
    """

    request_id: str
    started_at: float
    group: str
    mode: str = "enforce"
    outcome: str | None = None
    project: str = ""
    conversation_key: str = ""
    dialect: str | None = None
    stream: bool = False

    bundle_version: str | None = None
    offers: Sequence[Offer] = ()
    ruled_out: set[Exclusion] = set()
    anchor: Target | None = None
    decision: Decision | None = None
    policy_ms: float | None = None

    arm: Literal["routed", "control"] | None = None
    arm_chance: float | None = None
    session: str | None = None
    policy_name: str | None = None
    opening: bool | None = None
    workload: str | None = None
    moved: bool | None = None

    attempts: list[Attempt] = []
    accepted: Attempt | None = None
    added_ms: float | None = None
    target: Target | None = None
    response: Any = None
    http_status: int | None = None
    error_class: str | None = None
    duration_ms: float | None = None
    ttfb_ms: float | None = None

    def add_attempt(self, target: Target, deployment: str | None = None) -> Attempt:
        """Note a call that begins now. It counts as answered until it is known to have failed."""
        attempt = Attempt(
            sequence=len(self.attempts) + 1,
            status="ok",
            target=target,
            deployment=deployment,
            started_at=time.time(),
        )
        self.attempts.append(attempt)
        return attempt

    @property
    def recommended(self) -> Target | None:
        """The target that the policy chose, whether or not it was obeyed."""
        if (decision := self.decision) is None:
            return None
        held = decision.recommended_index
        return self.offers[decision.index if held is None else held].target

    @property
    def model(self) -> str | None:
        """The model that answered."""
        return None if self.target is None else self.target.model

    @property
    def final_attempt(self) -> Attempt | None:
        """The call whose answer was accepted or, failing that, the last."""
        return self.accepted or (self.attempts[-1] if self.attempts else None)

    @property
    def discarded(self) -> list[Attempt]:
        """The calls that were answered, and whose answers the caller never saw."""
        return [a for a in self.attempts if a.answered and a is not self.final_attempt]

    @property
    def usage(self) -> Usage | None:
        """The tokens of the call that served. Each of `attempts` has its own."""
        return attempt.usage if (attempt := self.final_attempt) else None

    def is_billed(self, attempt: Attempt) -> bool:
        """Say whether a call costs anything. One that failed before it used a token does not."""
        answered = self.target is not None if attempt is self.final_attempt else attempt.answered
        return bool(answered or attempt.usage or attempt.cost_usd or attempt.error_class == CUT_OFF)

    @property
    def cost_usd(self) -> float | None:
        """The sum over the attempts, discarded ones included; None if any of it is unknown."""
        costs = [attempt.cost_usd for attempt in self.attempts if self.is_billed(attempt)]
        known = [cost for cost in costs if cost is not None]
        return sum(known) if known and len(known) == len(costs) else None

    def __repr__(self) -> str:
        # A trace may end up in a log line or a traceback; the answer must not.
        return f"Trace(model={self.model!r}, attempts={len(self.attempts)}, cost={self.cost_usd})"


def failure_of(error: Exception) -> tuple[ResponseStatus, int | None, str]:
    """Return the status, the HTTP status and the class of a failed call; never its message."""
    code, name = (
        getattr(error, "status_code", None) or getattr(error, "code", None),
        type(error).__name__,
    )
    http_status = int(str(code)) if str(code).isdecimal() else None
    return "timeout" if "Timeout" in name else "upstream_error", http_status, name
