"""The bodies that a router and the policy service exchange, and their meaning to a policy.

Only the fields that bear on a decision are declared; all others are skipped unread. No field is
an enumeration, because msgspec would quote a wrong value in its error.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct

from lrp.core.decision import CacheHit, Call, Decision, Estimate, Offer, Signals
from lrp.core.prices import Count
from lrp.core.trace import Attempt
from lrp.dialects.request import Request, read_routed
from lrp.errors import InputError
from lrp.policy.wire_targets import Identity, Name, OfferedTargets, offers_of

AUTH_HEADER = "X-LRP-Auth"
AUTH_VARIABLE = "LRP_POLICY_AUTH_HEADER"
WORKLOAD_HEADER = "x-lrp-workload"
FEEDBACK_VERSION = "external_policy.feedback.v1"
# Python needs some 100 bytes for a JSON value that takes 3, so size alone does not bound memory.
MAX_VALUES = 500_000
_MAX_TARGETS_BYTES = 2**20
_MAX_CACHED_TARGETS_BYTES = 32_768
_NULL = Raw(b"null")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'",[{'))

_T = TypeVar("_T")
_Millis = Annotated[float, Meta(ge=0, le=1e12)]


class TooManyValues(InputError):
    """A body would take far more memory to read than its size suggests."""


class _Context(Struct, rename="camel", frozen=True, gc=False):
    dialect: str | None = None
    lowers_max_tokens: bool | None = None
    estimated_tokens: Count | None = None
    image_count: Count | None = None
    max_tokens: int | None = None
    conversation_key: str | None = None
    conversation_key_source: str | None = None
    claimed_workload: str | None = None
    prompt_cache_state: str | None = None
    cached_input_tokens: Count | None = None
    uncached_input_tokens: Count | None = None
    served_target: Identity | None = None
    warm_target: Identity | None = None


class _RouteCaller(Struct, frozen=True, gc=False):
    project: str | None = None
    environment: str | None = None


class _Envelope(Struct, kw_only=True, gc=False):
    group: Name
    context: _Context | None = None
    caller: _RouteCaller | None = None
    detail: bool | None = None


_NO_CONTEXT, _NO_CALLER = _Context(), _RouteCaller()


class _Content(Struct, gc=False):
    request: dict[str, Any] | None = None
    text: str | None = None


class _Parsed(_Envelope, kw_only=True):
    targets: OfferedTargets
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
    group: Name | None = None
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
_targets = msgspec.json.Decoder(OfferedTargets, float_hook=float)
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
    call = _call(parsed, offers_of(parsed.targets))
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
        return offers_of(_decode(_targets, data))
    except InputError as error:
        raise InputError(f"In `targets`: {error}") from None


# A router sends the same few lists of targets again and again.
_cached_offers = lru_cache(maxsize=64)(_decode_offers)
