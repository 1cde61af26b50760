"""The three kinds of row that pass between the pipeline's stages. See docs/rows.md."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from lrp.core.price_formats import from_fields, to_fields
from lrp.core.prices import RATES, Amount, Count, Price, Usage
from lrp.core.targets import Target
from lrp.core.trace import Attempt, ResponseStatus
from lrp.dialects.to_chat import Object
from lrp.outcomes.rowfile import Row, read_rows, write_rows

__all__ = [
    "STOPPED",
    "Attempt",
    "Caller",
    "Dialect",
    "JudgmentDetail",
    "JudgmentRow",
    "Pricing",
    "RequestRow",
    "ResponseRow",
    "ResponseStatus",
    "Row",
    "TargetRef",
    "Usage",
    "Verifier",
    "now",
    "read_rows",
    "write_rows",
]

Dialect = Literal["openai-chat", "openai-responses", "anthropic"]
Name = Annotated[str, Meta(min_length=1)]
Source = Annotated[str, Meta(pattern=r"^(synthetic|content_capture|dataset:.+)$")]
Time = Annotated[
    str, Meta(pattern=r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$")
]

# The `error_class` of the calls that fanout did not make, as their target had proved of no use.
STOPPED = "candidate_stopped"
# That of the requests that could not be sent to a target as they were asked.
UNSUPPORTED = "dialect_not_supported"

MESSAGE_FIELDS = ("role", "content", "tool_calls", "tool_call_id", "name")
_RATE_FIELDS = {name: f"{name}_per_m_usd" for name in RATES}


def now() -> str:
    """Return the time as rows spell it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _RowPart(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class Caller(_RowPart, frozen=True):
    project: str = ""
    environment: str = ""


class Verifier(_RowPart, frozen=True):
    kind: Name = "none"
    version: str | None = None
    spec: Object = {}

    def __repr__(self) -> str:
        return f"Verifier({self.kind})"


class TargetRef(_RowPart, frozen=True):
    """A target, with `model_ref`, the name under which an endpoint serves it."""

    provider: str
    model: Name
    model_ref: str | None = None

    @property
    def identity(self) -> Target:
        return Target(self.provider, self.model)


class PricingTier(_RowPart, frozen=True):
    """The rates that differ for a call with more than `above_tokens` of input."""

    above_tokens: Count
    input_per_m_usd: Amount | None = None
    output_per_m_usd: Amount | None = None
    cached_input_per_m_usd: Amount | None = None
    cache_write_per_m_usd: Amount | None = None
    cache_write_1h_per_m_usd: Amount | None = None


class Pricing(_RowPart, frozen=True):
    """The price at the time of the call, in USD per million tokens."""

    input_per_m_usd: Amount
    output_per_m_usd: Amount
    source: str = ""
    fetched_at: Time | None = None
    cached_input_per_m_usd: Amount | None = None
    cache_write_per_m_usd: Amount | None = None
    cache_write_1h_per_m_usd: Amount | None = None
    tiers: tuple[PricingTier, ...] | None = None

    @classmethod
    def of(cls, price: Price, source: str) -> Self | None:
        """Return a price as rows store it, or None if it is unknown."""
        fields = {**to_fields(price, _RATE_FIELDS), "source": source, "fetched_at": now()}
        return msgspec.convert(fields, cls) if price.known else None

    @property
    def price(self) -> Price:
        return from_fields(msgspec.to_builtins(self), _RATE_FIELDS)


class JudgmentDetail(_RowPart, frozen=True, kw_only=True):
    """How a judgment came about."""

    passed: bool | None = None
    votes: list[str] | None = None
    swapped_agree: bool | None = None
    anchor_identity: bool | None = None
    parse_failed: bool | None = None
    unsupported: bool | None = None
    timeout: bool | None = None
    error_class: str | None = None


class RequestRow(Row, frozen=True, kw_only=True, tag="lrp.request.v1"):
    """One request. `raw`, the caller's whole body in `dialect`, wins over the fields beside it."""

    request_id: Name
    source: Source
    captured_at: Time | None = None
    group: str = ""
    dialect: Name = "openai-chat"
    caller: Caller = Caller()
    workload: str | None = None
    session_key: str | None = None
    turn_index: Count = 0
    messages: list[Object] | None = None
    system: str | None = None
    input: str | list[Any] | None = None
    tools: list[Object] | None = None
    response_format: Object | None = None
    max_tokens: Count | None = None
    context: Object | None = None
    verifier: Verifier | None = None
    provider_request_fields: dict[str, Object] | None = None
    raw: Object | None = None

    def __post_init__(self) -> None:
        raw = self.raw or {}
        if not (self.messages or self.input or raw.get("messages") or raw.get("input")):
            raise ValueError("A request needs `messages` or `input`")
        for position, message in enumerate(self.messages or ()):
            place = f" - at `$.messages[{position}]"
            if not isinstance(message.get("role"), str):
                raise ValueError(f"Expected `str`{place}.role`")
            if not isinstance(message.get("content"), str | list | None):
                raise ValueError(f"Expected `str` or a list of parts{place}.content`")
            for name in message:
                if name not in MESSAGE_FIELDS:
                    raise ValueError(f"Object contains unknown field `{name}`{place}`")

    @property
    def key(self) -> str:
        return self.request_id

    @property
    def verified(self) -> bool:
        """True if a verifier, rather than a judge, grades the answers."""
        return self.verifier is not None and self.verifier.kind != "none"

    def body(self) -> Object:
        """Return the body that the caller sent, or the nearest that the row's fields give."""
        if self.raw and (self.raw.get("messages") or self.raw.get("input")):
            return self.raw
        context = self.context or {}
        reasoning = context.get("reasoning")
        effort = reasoning.get("effort") if isinstance(reasoning, dict) else None
        fields = {
            "system": self.system,
            "messages": self.messages,
            "input": None if self.messages else self.input,
            "tools": self.tools,
            "response_format": self.response_format,
            "max_tokens": self.max_tokens or context.get("maxTokens"),
            "reasoning_effort": None if effort == "none" else effort,
        }
        return {name: value for name, value in fields.items() if value}


class ResponseRow(Row, frozen=True, kw_only=True, tag="lrp.response.v1"):
    """One target's answer to one request.

    `usage` and the costs are those of the last attempt. Tool calls have the Chat shape,
    whatever dialect the target spoke.
    """

    request_id: Name
    source: Source
    target: TargetRef
    started_at: Time | None = None
    duration_ms: Amount | None = None
    ttfb_ms: Amount | None = None
    status: ResponseStatus
    error_class: str | None = None
    content: str = ""
    tool_calls: list[Object] | None = None
    finish_reason: str | None = None
    check_passed: bool | None = None
    selected: bool | None = None
    usage: Usage | None = None
    pricing: Pricing | None = None
    cost_usd: Amount | None = None
    billed_cost_usd: Amount | None = None
    router_request_id: str | None = None
    serving_provider: str | None = None
    request_hash: str | None = None
    config_hash: str | None = None
    attempts: list[Attempt] = msgspec.field(default_factory=list)

    @property
    def key(self) -> tuple[str, Target]:
        return self.request_id, self.target.identity

    @property
    def final(self) -> bool:
        return self.status in ("ok", "refused")


class JudgmentRow(Row, frozen=True, kw_only=True, tag="lrp.judgment.v1"):
    """The grade of one response. A `quality` of None is no evidence, which is not a zero."""

    request_id: Name
    source: Source
    target: TargetRef
    method: Name
    quality: Annotated[float, Meta(ge=0, le=1)] | None = None
    detail: JudgmentDetail = JudgmentDetail()
    judge_model: str | None = None
    judge_cost_usd: Amount | None = None
    judged_at: Time | None = None
    cache_key: str | None = None

    @property
    def key(self) -> tuple[str, Target]:
        return self.request_id, self.target.identity

    @property
    def final(self) -> bool:
        return self.quality is not None and not self.method.startswith("upstream_status:")
