"""What the gateway records of a request. None is unknown, and is stored as NULL, never as 0."""

from collections.abc import Sequence

import msgspec

from lrp.core.decision import Estimate, Offer, Signals
from lrp.core.targets import Target


class Usage(msgspec.Struct, frozen=True):
    """Tokens as the provider counted them. `cached_input_tokens` is part of `input_tokens`."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None


class Attempt(msgspec.Struct, kw_only=True):
    """One call to one deployment.

    Attributes:
        started_at: Seconds since the epoch.
        status: The provider's HTTP status; None if it gave none.
        error_class: The kind of failure, such as ``RateLimitError``. Never its message.
    """

    target: Target
    started_at: float
    deployment: str | None = None
    status: int | None = None
    error_class: str | None = None
    usage: Usage = Usage()
    cost_usd: float | None = None
    latency_ms: float | None = None
    ttfb_ms: float | None = None


class Entry(msgspec.Struct, kw_only=True):
    """One request, with its attempts in order.

    Attributes:
        request_id: Unique, and made by the gateway: a second entry with the same id is ignored.
        started_at: Seconds since the epoch.
        mode: ``enforce``, ``shadow`` or ``baseline``.
        outcome: ``selected``, ``fallback``, ``fail_closed``, ``shadow_recommended``,
            ``shadow_error``, ``baseline`` or ``no_eligible_target``.
        conversation_key: Only its hash is stored.
        offers: The eligible targets in configured order, with their prices.
        estimates: The policy's, if it gave any. Those of `recommended`, `served` and `anchor`
            are stored.
        probability: The chance with which the policy chose `recommended`.
        served: The target whose answer the caller got. Usage and cost belong to it.
        status: The HTTP status that the caller got.
        error_class: Set whenever the caller got no whole answer, as from a broken stream.
    """

    request_id: str
    started_at: float
    group: str
    mode: str
    outcome: str | None = None
    project: str | None = None
    conversation_key: str | None = None
    dialect: str | None = None
    stream: bool = False

    bundle_version: str | None = None
    label: str | None = None
    offers: Sequence[Offer] = ()
    estimates: Sequence[Estimate] = ()
    signals: Signals | None = None
    anchor: Target | None = None
    recommended: Target | None = None
    probability: float | None = None
    policy_ms: float | None = None

    served: Target | None = None
    status: int | None = None
    error_class: str | None = None
    usage: Usage = Usage()
    cost_usd: float | None = None
    latency_ms: float | None = None
    ttfb_ms: float | None = None
    attempts: list[Attempt] = []
