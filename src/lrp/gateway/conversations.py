"""Who is calling, who served them last, and whose prompt cache is warm."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from lrp.core.decision import CacheHit
from lrp.core.targets import Target
from lrp.dialects.request import Request
from lrp.policy.memory import SERVED_TTL_S, conversation_id, turn_of
from lrp.policy.state import State

DEFAULT_PROJECT = "default"
CACHE_TTL_S = 300  # the shortest time for which the large providers keep a prompt


class Caller(NamedTuple):
    """Whom a request belongs to.

    Attributes:
        key: Identifies the conversation; it never spans two API keys or end users.
        source: Where `key` comes from, in the wire's words.
        thread: Like `key`, but tells apart an agent's subtasks, which share its session while
            each has a prompt and a cache of its own.
    """

    project: str
    environment: str
    key: str
    source: str
    thread: str


def identify(auth: Any, metadata: Mapping[str, Any], group: str, request: Request) -> Caller:
    """Name the caller of a request.

    The project sets a floor and consents to capture, so it comes from the API key alone.

    Args:
        auth: LiteLLM's `UserAPIKeyAuth`.
    """
    given = {**(auth.team_metadata or {}), **(auth.metadata or {})}
    project = given.get("project") or auth.team_alias or auth.team_id or DEFAULT_PROJECT
    session = metadata.get("session_id")
    source, name = ("conversation_id", session) if session else ("turn0_hash", request.opening)
    who = str(auth.api_key), str(auth.team_id), str(auth.end_user_id)
    key = f"ck_{conversation_id(group, *who, source, str(name))}" if name else ""
    environment = str(given.get("environment") or "")
    thread = conversation_id(key, request.opening) if session else key
    return Caller(str(project).strip(), environment, key, source if name else "anonymous", thread)


class Conversations:
    """The last call of each conversation."""

    def __init__(self, state: State) -> None:
        self._state = state

    def recall(self, key: str, request: Request) -> tuple[Target | None, CacheHit | None]:
        """Return who served the previous call, and the cache that it left warm."""
        stored = self._state.get(f"last:{key}") if key else None
        if stored is None:
            return None, None
        provider, model, turn, size, cached, at = msgspec.json.decode(stored)
        # Conversations that open alike share a key. This one must be able to be the next call.
        if request.input_tokens < size or (request.in_tool_loop and turn != turn_of(request)):
            return None, None
        target = Target(provider, model)
        warm = cached and time.time() - at < CACHE_TTL_S
        return target, CacheHit(target, cached) if warm else None

    def record(self, key: str, request: Request, target: Target, cached_tokens: int) -> None:
        """Note a call, with the tokens that the provider read from or wrote to its cache."""
        if key:
            call = *target, turn_of(request), request.input_tokens, cached_tokens, time.time()
            self._state.put(f"last:{key}", msgspec.json.encode(call).decode(), SERVED_TTL_S)
