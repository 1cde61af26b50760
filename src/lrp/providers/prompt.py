"""A request ready to be replayed, and the body that one endpoint gets for it."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from lrp.dialects.answers import MALFORMED
from lrp.dialects.from_chat import to_messages, to_responses
from lrp.dialects.request import read_request
from lrp.dialects.to_chat import Object, Untranslatable, present, to_chat
from lrp.outcomes.rows import RequestRow
from lrp.providers.endpoint import Endpoint

CHAT, RESPONSES, MESSAGES = "openai-chat", "openai-responses", "anthropic"
PATHS = {CHAT: "chat/completions", RESPONSES: "responses", MESSAGES: "messages"}
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
STORED_STATE = ("previous_response_id", "conversation")

# A logged body also holds user ids, gateway options and sometimes a key. Only what shapes the
# answer is sent on.
_COMMON = "tools tool_choice temperature top_p "
_KEPT = {
    CHAT: _COMMON + "messages functions function_call parallel_tool_calls response_format stop "
    "seed presence_penalty frequency_penalty reasoning reasoning_effort verbosity top_k",
    RESPONSES: _COMMON + "input instructions parallel_tool_calls text reasoning truncation",
    MESSAGES: _COMMON + "messages system stop_sequences top_k thinking output_config output_format",
}
# The provider runs these itself: a replay would repeat their effects, at a cost with no bound.
_HOSTED_TOOLS = ("web_", "mcp", "file_search", "code_", "image_generation")
# Extra fields may not change which model answers, or how much it may write.
_RESERVED = ("model", "models", "fallbacks", "n", "best_of", "stream", "stream_options")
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
    """

    body: Object
    cap: int
    dialect: str = CHAT
    verbatim: bool = False
    fields: dict[str, Object] = field(default_factory=dict)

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
        try:
            body = self._translated(wire.dialect)
        except MALFORMED:
            raise Untranslatable from None
        extra = self.fields.get(endpoint.target.provider, {}) | endpoint.extra_body
        body |= {name: value for name, value in extra.items() if name not in _RESERVED + CAPS}
        body |= {"model": endpoint.model, "stream": wire.stream}
        if wire.dialect == MESSAGES:
            body["max_tokens"] = self.cap or _ANTHROPIC_CAP
        elif wire.dialect == RESPONSES:
            body |= {"max_output_tokens": self.cap or None, "store": False}
        else:
            body[endpoint.output_token_field] = self.cap or None
            body["stream_options"] = {"include_usage": True} if wire.stream else None
        return present(body)

    def _translated(self, dialect: str) -> Object:
        stored = any(self.body.get(name) for name in STORED_STATE)
        kinds = [str(tool.get("type")) for tool in self.body.get("tools") or ()]
        hosted = self.body.get("mcp_servers") or any(k.startswith(_HOSTED_TOOLS) for k in kinds)
        if stored or hosted or self.dialect not in PATHS:
            raise Untranslatable
        if self.verbatim and dialect == self.dialect:
            return {name: self.body.get(name) for name in _KEPT[dialect].split()}
        chat = to_chat(self.body)
        if dialect == CHAT:
            return chat
        return to_responses(chat) if dialect == RESPONSES else to_messages(chat)


def is_of_another(fingerprint: str | None, body: Object) -> bool:
    """Say whether a fingerprint was taken of another body. One of another form says nothing."""
    ours = re.fullmatch(r"([0-9a-f]{48})\.[0-9a-f]{16}", fingerprint or "")
    return ours is not None and ours[1] != _body_hash(body)


def _body_hash(body: Object) -> str:
    return digest(body)[:48]


def digest(*values: Any) -> str:
    """Return the SHA-256 of some JSON values, whatever the order of their keys."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()
