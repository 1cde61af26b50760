"""What each target's prompt cache holds. Decisions, evaluation and the spend report all go by it.

A target holds the last prompt of a conversation that it was sent, for five minutes, and each call
extends the one before. It also holds the setup, which is the system prompt and the tools, if any
conversation sent it that. Sizes are our own estimates of tokens.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lrp.core.prices import Price, Usage
from lrp.core.targets import Target
from lrp.dialects.request import BYTES_PER_TOKEN, Request, split_context

CACHE_TTL_S = 300  # the shortest time for which the large providers keep a prompt
MIN_CACHED_TOKENS = 1024
_MAX_SETUPS = 4096


class CachedPrompt(NamedTuple):
    """The start of a prompt that a target was sent at some time."""

    target: Target
    tokens: int
    at: float


class WarmCaches(NamedTuple):
    """What is cached of one request.

    Attributes:
        shared_tokens: The size of its setup, if other conversations have that too. Writing it to
            one more cache serves them all, so it is not held against a switch.
    """

    prompts: Sequence[CachedPrompt] = ()
    shared_tokens: int = 0

    def tokens_on(self, target: Target) -> int:
        """Return how much of the request a target can read from its cache."""
        return max((p.tokens for p in self.prompts if p.target.matches(target)), default=0)

    def lost_share(self, request: Request, target: Target) -> float:
        """Return the share of the input that a target lacks only because others served before."""
        most = max((prompt.tokens for prompt in self.prompts), default=0)
        return (most - self.tokens_on(target)) / max(request.input_tokens, 1)


class _Setup(NamedTuple):
    prompts: Sequence[CachedPrompt]
    only_conversation: str | None


class PromptCaches:
    """The setups that this process has seen sent. A conversation keeps its own prompts.

    Attributes:
        in_use: Whether providers are known to cache this traffic. Until then none is assumed to.
    """

    def __init__(self) -> None:
        self.in_use = False
        self._setups: dict[int, _Setup] = {}

    def before(
        self, own: Sequence[CachedPrompt], conversation: str, request: Request, now: float
    ) -> WarmCaches:
        """Return what is cached of a request, given its conversation's `own` prompts."""
        key, size = _setup_of(request)
        setup = self._setups.get(key, _Setup((), conversation))
        prompts = [
            prompt
            for prompt in (*own, *setup.prompts)
            if prompt.tokens <= request.input_tokens and now - prompt.at < CACHE_TTL_S
        ]
        return WarmCaches(prompts, 0 if setup.only_conversation == conversation else size)

    def after(
        self, own: Sequence[CachedPrompt], conversation: str, request: Request, sent: CachedPrompt
    ) -> list[CachedPrompt]:
        """Take note of a call, and return its conversation's prompts."""
        key, size = _setup_of(request)
        if (size := min(size, sent.tokens)) >= MIN_CACHED_TOKENS:
            prompts, only = self._setups.get(key, _Setup((), conversation))
            if len(self._setups) >= _MAX_SETUPS:
                self._setups = {}  # those that are in use come back with their next call
            prompts = _with(prompts, sent._replace(tokens=size))
            self._setups[key] = _Setup(prompts, only if only == conversation else None)
        return _with(own, sent)


def cacheable_share(usage: Usage, price: Price | None) -> float:
    """Return how much of a finished call's input its provider now holds.

    One that bills writes says so. The others cache all of it, unasked and without a word.
    """
    if not usage.cache_write_tokens and (price is None or price.cache_write is None):
        return 1.0
    held = (usage.cached_input_tokens or 0) + (usage.cache_write_tokens or 0)
    return min(held / max(usage.input_tokens, 1), 1.0)


def calls_a_turn(request: Request) -> float:
    """Return how many calls each earlier user turn took, with its tool loop."""
    earlier = request.user_turns - 1
    return max((request.message_count - 1) / 2 / earlier, 1.0) if earlier > 0 else 1.0


def _with(prompts: Sequence[CachedPrompt], sent: CachedPrompt) -> list[CachedPrompt]:
    others = [p for p in prompts if p.target != sent.target and sent.at - p.at < CACHE_TTL_S]
    return [sent, *others] if sent.tokens >= MIN_CACHED_TOKENS else others


def _setup_of(request: Request) -> tuple[int, int]:
    """Return a hash that tells one setup from another, and its size."""
    sizes = request.system_bytes, request.tool_bytes
    return hash((*sizes, split_context(request.context)[0])), sum(sizes) // BYTES_PER_TOKEN
