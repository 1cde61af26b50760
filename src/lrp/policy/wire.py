"""The bodies that a router and the policy service exchange, and their meaning to a policy.

Only the fields that bear on a decision are declared; all others are skipped unread. No field is
an enumeration, because msgspec would quote a wrong value in its error.
"""

import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct

from lrp.core.decision import CacheHit, Call, Decision, Estimate, Offer, Signals
from lrp.core.price_formats import WIRE_KEYS, with_tiers
from lrp.core.prices import Price, known_price
from lrp.core.targets import Target
from lrp.core.trace import Attempt
from lrp.dialects.request import Request, read_routed
from lrp.errors import InputError

AUTH_HEADER = "X-LRP-Auth"
AUTH_VARIABLE = "LRP_POLICY_AUTH_HEADER"
WORKLOAD_HEADER = "x-lrp-workload"
FEEDBACK_VERSION = "external_policy.feedback.v1"
MAX_TARGETS = 128
# Python needs some 100 bytes for a JSON value that takes 3, so size alone does not bound memory.
MAX_VALUES = 500_000
_MAX_TARGETS_BYTES = 2**20
_MAX_TIERS = 16
_HOUR_KEY = WIRE_KEYS["cache_write_1h"]  # the rule for camel case would write 1H
_MAX_WARNINGS = 256
_MAX_CACHED_TARGETS_BYTES = 32_768
_UNSAID = ("accepts_images", "accepts_tools")
_NULL = Raw(b"null")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'",[{'))

_T = TypeVar("_T")
_Name = Annotated[str, Meta(max_length=256)]
_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Millis = Annotated[float, Meta(ge=0, le=1e12)]

_log = logging.getLogger(__name__)
_warned: set[tuple[Target, str]] = set()


class TooManyValues(InputError):
    """A body would take far more memory to read than its size suggests."""


class Identity(Struct, rename="camel", kw_only=True, gc=False):
    """A target by name."""

    provider: _Name = ""
    model: Annotated[str, Meta(min_length=1, max_length=256)]

    @property
    def target(self) -> Target:
        return Target(self.provider, self.model)


class _OfferedTier(Struct, rename="camel", gc=False):
    above_tokens: _Count
    input_price_per_million_usd: Any = None
    output_price_per_million_usd: Any = None
    cached_input_price_per_million_usd: Any = None
    cache_write_price_per_million_usd: Any = None
    cache_write_1h_price_per_million_usd: Any = msgspec.field(default=None, name=_HOUR_KEY)


class _OfferedTarget(Identity, kw_only=True):
    dialect: str | None = None
    model_ref: str | None = None
    # Untyped, since a number too large for a float is an unknown price and not an error.
    input_price_per_million_usd: Any = None
    output_price_per_million_usd: Any = None
    cached_input_price_per_million_usd: Any = None
    cache_write_price_per_million_usd: Any = None
    cache_write_1h_price_per_million_usd: Any = msgspec.field(default=None, name=_HOUR_KEY)
    price_tiers: Annotated[list[_OfferedTier], Meta(max_length=_MAX_TIERS)] | None = None
    input_modalities: list[str] | None = None
    context_window: _Count | None = None
    max_output_tokens: _Count | None = None
    tool_support: Any = None


class _Context(Struct, rename="camel", frozen=True, gc=False):
    dialect: str | None = None
    lowers_max_tokens: bool | None = None
    estimated_tokens: _Count | None = None
    image_count: _Count | None = None
    max_tokens: int | None = None
    conversation_key: str | None = None
    conversation_key_source: str | None = None
    claimed_workload: str | None = None
    prompt_cache_state: str | None = None
    cached_input_tokens: _Count | None = None
    uncached_input_tokens: _Count | None = None
    served_target: Identity | None = None
    warm_target: Identity | None = None


class _RouteCaller(Struct, frozen=True, gc=False):
    project: str | None = None
    environment: str | None = None


class _Envelope(Struct, kw_only=True, gc=False):
    group: _Name
    context: _Context | None = None
    caller: _RouteCaller | None = None
    detail: bool | None = None


_Targets = Annotated[list[_OfferedTarget], Meta(min_length=1, max_length=MAX_TARGETS)]
_NO_CONTEXT, _NO_CALLER = _Context(), _RouteCaller()


class _Content(Struct, gc=False):
    request: dict[str, Any] | None = None
    text: str | None = None


class _Parsed(_Envelope, kw_only=True):
    targets: _Targets
    request: dict[str, Any] | None = None
    text: str | None = None


class _CallersBody(Struct, gc=False):
    raw: Raw = _NULL


class _Unparsed(_Envelope, kw_only=True):
    targets: Raw
    request: _CallersBody | None = None
    text: Raw = _NULL


class RouteReply(Struct, rename="camel", omit_defaults=True, gc=False):
    """The answer to `/route`. The fields from `bundle_version` on need `"detail": true`.

    Attributes:
        max_tokens: For each target, the lower output cap to send it, or None.
    """

    target_index: int
    fallback_indexes: list[int] | None = None
    class_label: str | None = None
    probability: float | None = None
    recommended_index: int | None = None
    max_tokens: list[int | None] | None = None
    bundle_version: str | None = None
    estimates: list[Estimate] | None = None
    signals: Signals | None = None
    note: str = ""


class Feedback(Struct, rename="camel", omit_defaults=True, kw_only=True, gc=False):
    """How a routed call went. It carries no quality."""

    schema_version: str | None = None
    request_id: Annotated[str, Meta(min_length=1)]
    status: Annotated[int, Meta(ge=0, le=999)]
    group: _Name | None = None
    conversation_key: str | None = None
    selected_target: Identity | None = None
    latency_ms: _Millis | None = None
    ttfb_ms: _Millis | None = None

    @property
    def attempt(self) -> Attempt | None:
        """The call, unless no target was called."""
        if self.selected_target is None:
            return None
        target = self.selected_target.target
        return Attempt.reported(target, self.status, self.latency_ms, self.ttfb_ms)


_unparsed = msgspec.json.Decoder(_Unparsed)
_targets = msgspec.json.Decoder(_Targets, float_hook=float)
_content = msgspec.json.Decoder(_Content, float_hook=float)
_anything = msgspec.json.Decoder(float_hook=float)
_feedback = msgspec.json.Decoder(Feedback)


class RouteBody:
    """A `/route` body in JSON, of which the content is read only on demand.

    A prompt travels four to six times in a body, and `read` decodes one copy.

    Raises:
        InputError: If the body is not JSON or a field is mistyped. It never quotes a value.
    """

    __slots__ = ("_body", "_data", "call", "detail")

    def __init__(self, data: bytes | bytearray) -> None:
        self._data = data
        self._body = body = _decode(_unparsed, data)
        if memoryview(body.text)[0] not in b'"n':
            raise InputError("Expected `str | null` - at `$.text`")
        if len(body.targets) > _MAX_TARGETS_BYTES:
            raise InputError(f"Expected at most {_MAX_TARGETS_BYTES} bytes - at `$.targets`")
        read = _cached_offers if len(body.targets) <= _MAX_CACHED_TARGETS_BYTES else _decode_offers
        self.call = _call(body, read(bytes(body.targets)))
        self.detail = bool(body.detail)

    def read(self) -> Request:
        """Read the content. This takes time in proportion to the size of the body."""
        body, request = self._body, None
        if body.request is not None:
            request = read_routed({"raw": _decode(_anything, _bounded(body.request.raw))})
        if request is None or request.empty:
            content = _decode(_content, _bounded(self._data))
            request = read_routed(content.request, content.text)
        return _with_context(request, body.context or _NO_CONTEXT)

    def unread(self) -> Request:
        """Return the sizes that the router reported, for when there is no time to `read`."""
        return _with_context(Request(unread=True), self._body.context or _NO_CONTEXT)


def read_route_body(body: Mapping[str, Any]) -> tuple[Request, Call]:
    """Read a `/route` body that is already a dict.

    Raises:
        InputError: If a field is missing or mistyped.
    """
    try:
        parsed = msgspec.convert(body, _Parsed)
    except msgspec.ValidationError as error:
        raise InputError(f"Not a valid /route body: {error}.") from None
    request = read_routed(parsed.request, parsed.text)
    call = _call(parsed, _offers(parsed.targets))
    return _with_context(request, parsed.context or _NO_CONTEXT), call


def read_workload_header(value: str) -> str:
    """Return the name in the header, which servers read as Latin-1, and callers send as UTF-8."""
    try:
        return value[:256].encode("latin-1").decode()
    except UnicodeError:
        return value[:256]


def read_feedback(data: bytes | bytearray) -> Feedback:
    """Read a `/feedback` body, or raise `InputError`."""
    feedback = _decode(_feedback, data)
    if feedback.schema_version not in (None, FEEDBACK_VERSION):
        raise InputError(f"Expected `{FEEDBACK_VERSION}` - at `$.schemaVersion`")
    return feedback


def reply_of(decision: Decision, version: str | None, *, detail: bool = False) -> RouteReply:
    """Put a decision in the form that a router reads."""
    reply = RouteReply(
        decision.index, decision.fallback_indexes, decision.label, decision.probability
    )
    reply.recommended_index = decision.recommended_index
    if any(caps := [estimate.max_tokens for estimate in decision.estimates]):
        reply.max_tokens = caps
    if detail:
        reply.bundle_version, reply.estimates = version, decision.estimates
        reply.signals, reply.note = decision.signals, decision.note
    return reply


def _decode(decoder: "msgspec.json.Decoder[_T]", data: bytes | bytearray | Raw) -> _T:
    try:
        return decoder.decode(data)
    except msgspec.DecodeError as error:
        raise InputError(str(error)) from None
    except UnicodeDecodeError:
        raise InputError("JSON is not UTF-8") from None
    except RecursionError:
        raise InputError("JSON is nested too deeply") from None


def _bounded(data: bytes | bytearray | Raw) -> bytes | bytearray | Raw:
    """Return valid JSON unchanged, unless it holds more than `MAX_VALUES` values."""
    if len(data) <= MAX_VALUES:
        return data
    # With the escapes gone, every quote opens or closes a string.
    marks = bytes(data).replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    quotes = np.frombuffer(marks, np.uint8) == ord('"')
    del marks
    quotes |= np.logical_xor.accumulate(quotes)
    if len(quotes) - np.count_nonzero(quotes) > MAX_VALUES:
        raise TooManyValues(f"The request holds more than {MAX_VALUES} JSON values.")
    return data


def _call(body: _Envelope, offers: Sequence[Offer]) -> Call:
    context, caller = body.context or _NO_CONTEXT, body.caller or _NO_CALLER
    # An anonymous key stands for every caller who cannot be told apart, not for a conversation.
    anonymous = context.conversation_key_source == "anonymous"
    return Call(
        group=body.group,
        offers=offers,
        project=(caller.project or "").strip(),
        environment=caller.environment or "",
        conversation_key="" if anonymous else context.conversation_key or "",
        key_from_opening=context.conversation_key_source == "turn0_hash",
        claimed_workload=context.claimed_workload or "",
        cache=_cache_hit(context),
        served=context.served_target.target if context.served_target else None,
        dialect=context.dialect or "",
        lowers_cap=bool(context.lowers_max_tokens),
    )


def _cache_hit(context: _Context) -> CacheHit | None:
    cached, warm = context.cached_input_tokens, context.warm_target
    if context.prompt_cache_state:
        hit = context.prompt_cache_state.strip().lower() in ("hit", "warm", "cached")
    else:
        hit = warm is not None or (bool(cached) and context.uncached_input_tokens is not None)
    return CacheHit(warm.target if warm else None, cached) if hit else None


def _with_context(request: Request, context: _Context) -> Request:
    """Add what only the router knows, so that fit and images are checked without content too."""
    if context.image_count and context.image_count > request.image_count:
        request = msgspec.structs.replace(request, image_count=context.image_count)
    if request.input_tokens:
        return request
    tokens, cap = context.estimated_tokens or 0, min(max(context.max_tokens or 0, 0), 2**53)
    return msgspec.structs.replace(request, input_tokens=tokens, turn_tokens=tokens, max_tokens=cap)


def _decode_offers(data: bytes) -> tuple[Offer, ...]:
    try:
        return _offers(_decode(_targets, data))
    except InputError as error:
        raise InputError(f"In `targets`: {error}") from None


# A router sends the same few lists of targets again and again.
_cached_offers = lru_cache(maxsize=64)(_decode_offers)


def _offers(targets: Sequence[_OfferedTarget]) -> tuple[Offer, ...]:
    variants: dict[Target, tuple[str, str]] = {}
    offers, any_tools = [], any(map(_takes_tools, targets))
    for position, entry in enumerate(targets):
        variant = entry.dialect or "", entry.model_ref or ""
        if variants.setdefault(entry.target, variant) != variant:
            raise InputError(
                f"Target {position} repeats an earlier one with another dialect or ref"
            )
        images = "image" in entry.input_modalities if entry.input_modalities else None
        # The router has already judged what it offers, so what it leaves unsaid is no bar.
        doubtful = frozenset({"accepts_images"} if entry.tool_support else _UNSAID)
        tools = _takes_tools(entry) if entry.tool_support or any_tools else None
        limits = images, entry.context_window or None, entry.max_output_tokens or None
        inputs = entry.input_modalities or ()
        offer = Offer(
            entry.target,
            _price(entry),
            *limits,
            tools,
            accepts_files="file" in inputs or "pdf" in inputs or None,
            accepts_audio="audio" in inputs or None,
            dialect=entry.dialect or "",
            doubtful=doubtful,
        )
        offers.append(offer)
    return tuple(offers)


def _takes_tools(target: _OfferedTarget) -> bool:
    """Read `toolSupport`, which lists for each dialect what the target can do."""
    listed = str([*target.tool_support.values()]) if isinstance(target.tool_support, dict) else ""
    return "tool" in listed or "function" in listed


def _number(value: Any, field: str) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | None):
        raise InputError(f"Expected `number | null` - at `{field}`")
    return None if value is None or abs(value) > 1e100 else known_price(float(value))


def _rates(entry: _OfferedTarget | _OfferedTier) -> dict[str, float]:
    found = {
        name: _number(getattr(entry, f"{name}_price_per_million_usd"), field)
        for name, field in WIRE_KEYS.items()
    }
    return {name: rate for name, rate in found.items() if rate is not None}


def _price(entry: _OfferedTarget) -> Price:
    rates, target = _rates(entry), entry.target
    for field in (WIRE_KEYS[name] for name in ("input", "output") if name not in rates):
        if len(_warned) < _MAX_WARNINGS and (target, field) not in _warned:
            _warned.add((target, field))
            _log.warning(
                "Target %r has no usable %s. Unless it is listed under zero_price_targets, "
                "it cannot win on cost until the router sends a price.",
                str(target),
                field,
            )
    return with_tiers(rates, {tier.above_tokens: _rates(tier) for tier in entry.price_tiers or ()})
