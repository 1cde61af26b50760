"""A request ready to be replayed, and the body that one endpoint gets for it."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from lrp.dialects.answers import MALFORMED
from lrp.dialects.from_chat import to_messages, to_responses
from lrp.dialects.needs import SHAPING
from lrp.dialects.request import CAPS, read_request
from lrp.dialects.to_chat import (
    CHAT,
    MESSAGES,
    RESPONSES,
    Object,
    Untranslatable,
    cache_mark,
    present,
    to_chat,
)
from lrp.outcomes.rows import RequestRow
from lrp.providers.endpoint import Endpoint
from lrp.providers.families import fit_budgets, fitted, is_claude
from lrp.providers.replayable import obstacle

PATHS = {CHAT: "chat/completions", RESPONSES: "responses", MESSAGES: "messages"}

# Extra fields may not change which model answers, or how much it may write.
_RESERVED = ("model", "models", "fallbacks", "n", "best_of", "stream", "stream_options")
_MAX_MARKS, _LOOKBACK_BLOCKS = 4, 20
_ANTHROPIC_CAP = 8192  # Messages has no way to leave the cap out


class Wire(NamedTuple):
    """How to speak to an endpoint."""

    dialect: str
    stream: bool


@dataclass(frozen=True, repr=False)
class Prompt:
    """What to ask, apart from whom.

    Attributes:
        verbatim: True if `body` is the caller's own, and so needs no translation to `dialect`.
        cap: The most output tokens, or 0 for no cap.
        fields: Extra body fields by provider.
        cached_messages: How many of its messages the call before it sent to the same model.
    """

    body: Object
    cap: int
    dialect: str = CHAT
    verbatim: bool = False
    fields: dict[str, Object] = field(default_factory=dict)
    cached_messages: int = 0

    @classmethod
    def of(cls, row: RequestRow, default_cap: int = 0) -> "Prompt":
        body, dialect = row.body(), row.dialect
        if (verbatim := body is row.raw) and dialect == CHAT:  # the default, so perhaps unstated
            dialect = RESPONSES if "input" in body else MESSAGES if "system" in body else CHAT
        cap = read_request(body).max_tokens or row.max_tokens or default_cap
        return cls(body, cap, dialect, verbatim, row.provider_request_fields or {})

    def fingerprint(self, provider: str) -> str:
        """Return a hash of everything here that shapes a provider's answer.

        The body has a part of its own, for a later stage that does not know the default cap.
        """
        return f"{_body_hash(self.body)}.{digest(self.cap, self.fields.get(provider))[:16]}"

    def for_endpoint(self, endpoint: Endpoint, wire: Wire) -> Object:
        """Return the body to send.

        Raises:
            Untranslatable: If the request cannot be replayed in the wire's dialect.
        """
        extra = self.fields.get(endpoint.target.provider, {}) | endpoint.extra_body
        extra = {name: value for name, value in extra.items() if name not in _RESERVED + CAPS}
        removed = [name for name, value in extra.items() if value is None]
        try:
            if found := obstacle(self.body, removed) or (
                self.dialect not in PATHS and "an unknown dialect"
            ):
                raise Untranslatable(found)
            asked = {name: value for name, value in self.body.items() if name not in removed}
            asked = _with_mark_after(asked, self.cached_messages)
            marks = wire.dialect == MESSAGES or is_claude(endpoint.family_name)
            if self.verbatim and wire.dialect == self.dialect:
                body = present({name: asked.get(name) for name in SHAPING[self.dialect].split()})
            else:
                body = _translated(asked, wire.dialect, marks=marks)
            if endpoint.defaults:
                body = _translated(endpoint.defaults, wire.dialect, marks=marks) | body
            body = fitted(body | extra, wire.dialect, endpoint.family_name, self.cap)
            body = fit_budgets(body | extra, self.cap)  # the user's own fields are not dropped
        except MALFORMED:
            raise Untranslatable from None
        body |= {"model": endpoint.model, "stream": wire.stream}
        if wire.dialect == MESSAGES:
            body["max_tokens"] = self.cap or _ANTHROPIC_CAP
        elif wire.dialect == RESPONSES:
            body |= {"max_output_tokens": self.cap or None, "store": False}
        else:
            body[endpoint.output_token_field] = self.cap or None
            body["stream_options"] = {"include_usage": True} if wire.stream else None
        return present(body)


def _with_mark_after(body: Object, count: int) -> Object:
    """Mark the end of what is cached, if the request's own marks are too far on to find it.

    Claude looks back 20 blocks from a mark. Live, each step of a loop moved the mark a little.
    """
    if not count or not isinstance(messages := body.get("messages"), list):
        return body
    later = [block for message in messages[count:] for block in _blocks(message)] + [body]
    marked = [position for position, block in enumerate(later) if cache_mark(block)]
    used = msgspec.json.encode(body).count(b'"cache_control":')
    if not marked or marked[0] < _LOOKBACK_BLOCKS - 1 or used >= _MAX_MARKS:
        return body
    *blocks, last = _blocks(messages[count - 1])
    end = {**messages[count - 1], "content": [*blocks, cache_mark(later[marked[0]]) | last]}
    return {**body, "messages": [*messages[: count - 1], end, *messages[count:]]}


def _blocks(message: Object) -> list[Object]:
    content = message.get("content")
    return content if isinstance(content, list) and content else [{"type": "text", "text": content}]


def _translated(body: Object, dialect: str, *, marks: bool) -> Object:
    chat = to_chat(body, cache_marks=marks)
    if dialect == MESSAGES:
        if body.get("thinking"):  # LiteLLM takes it in any dialect, and it says more than an effort
            chat["reasoning_effort"] = body.get("reasoning_effort", "none")
        return to_messages(chat) | present({"thinking": body.get("thinking")})
    return to_responses(chat) if dialect == RESPONSES else chat


def is_of_another(fingerprint: str | None, body: Object) -> bool:
    """Say whether a fingerprint was taken of another body. One of another form says nothing."""
    ours = re.fullmatch(r"([0-9a-f]{48})\.[0-9a-f]{16}", fingerprint or "")
    return ours is not None and ours[1] != _body_hash(body)


def _body_hash(body: Object) -> str:
    return digest(body)[:48]


def digest(*values: Any) -> str:
    """Return the SHA-256 of some JSON values, whatever the order of their keys."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()
