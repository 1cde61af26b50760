"""What is remembered between requests: pins, each conversation's last call, and latencies."""

import hashlib
import math
import threading
import time
import zlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec

from lrp.core.decision import CacheHit, Call
from lrp.core.targets import Target
from lrp.core.trace import Attempt
from lrp.dialects.request import Request
from lrp.policy.config import GroupConfig, by_name

LATENCY_WINDOW = 64
MAX_SERIES = 4096
LAST_CALL_TTL_S = 3600
CACHE_TTL_S = 300  # the shortest time for which the large providers keep a prompt
_MAX_THREADS = 16
# A router that serves its first target in place of this many choices in a row is in shadow.
_IGNORED_CHOICES = 2


class State(Protocol):
    """A small store. Keys are hashes or target names, never content. Methods are thread-safe.

    A store that cannot be reached answers as if it were empty; it never raises.
    """

    def get(self, key: str) -> str | None:
        """Return the value, unless it has expired."""

    def put(self, key: str, value: str, ttl_s: float) -> None:
        """Store a value for `ttl_s` seconds."""

    def add_sample(self, key: str, value: float) -> None:
        """Append to a series, which keeps its last `LATENCY_WINDOW` values."""

    def samples(self, keys: Sequence[str]) -> list[list[float]]:
        """Return the series of each key."""


class MemoryState:
    """A `State` for one process.

    Keys are grouped by what stands before their first colon, and each kind keeps its
    `max_entries` most recently used, so that other records never push out a pin.
    """

    def __init__(self, max_entries: int, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._max_entries = max_entries
        self._clock = clock
        self._lock = threading.Lock()
        self._values: dict[str, OrderedDict[str, tuple[str, float]]] = defaultdict(OrderedDict)
        self._series: OrderedDict[str, deque[float]] = OrderedDict()

    def get(self, key: str) -> str | None:
        with self._lock:
            values = self._kind(key)
            value, expires = values.get(key, (None, 0.0))
            if value is None or expires <= self._clock():
                return None
            values.move_to_end(key)
            return value

    def put(self, key: str, value: str, ttl_s: float) -> None:
        with self._lock:
            values = self._kind(key)
            values[key] = value, self._clock() + ttl_s
            values.move_to_end(key)
            if len(values) > self._max_entries:
                values.popitem(last=False)

    def add_sample(self, key: str, value: float) -> None:
        with self._lock:
            self._series.setdefault(key, deque(maxlen=LATENCY_WINDOW)).append(value)
            self._series.move_to_end(key)
            if len(self._series) > MAX_SERIES:
                self._series.popitem(last=False)

    def samples(self, keys: Sequence[str]) -> list[list[float]]:
        with self._lock:
            return [list(self._series.get(key, ())) for key in keys]

    def _kind(self, key: str) -> OrderedDict[str, tuple[str, float]]:
        return self._values[key.partition(":")[0]]


class _LastCall(msgspec.Struct, array_like=True):
    """The latest call of one thread of a conversation. An agent's subtasks are threads.

    Attributes:
        thread: A hash of its first user turn; None if only feedback told of the call.
        turn: Tells one user turn from another, alike at every step of its tool loop.
        passed_over: The first target on offer, if the policy chose another.
    """

    target: Target
    thread: int | None = None
    turn: tuple[int, int] | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    at: float = 0.0
    passed_over: Target | None = None


_last_calls = msgspec.json.Decoder(list[_LastCall])


class Memory:
    """Typed access to the records in a `State`."""

    def __init__(self, state: State) -> None:
        self.state = state

    def pin(self, conversation: str) -> Target | None:
        """Return the conversation's live pin."""
        value = self.state.get(f"pin:{conversation}")
        return None if value is None else Target(*msgspec.json.decode(value)[:2])

    def set_pin(self, conversation: str, target: Target, ttl_s: float) -> None:
        """Pin a conversation, or renew its pin."""
        self.state.put(f"pin:{conversation}", msgspec.json.encode(target).decode(), ttl_s)

    def recall(self, conversation: str, request: Request, call: Call) -> Call:
        """Complete a call with who served before it, and whose prompt cache is warm."""
        calls, thread = self._calls(conversation), _thread_of(request)
        if not calls and not call.cache:
            return call
        last = next((each for each in calls if each.thread in (thread, None)), None)
        served, cache = call.served, call.cache
        if calls and not request.user_turns:  # its history is in a stored response
            served = served or calls[0].target
        elif last and (last.turn in (None, _turn_of(request)) or not request.in_tool_loop):
            served = served or last.target
            # Conversations that open alike share a key. This one must be able to be the next call.
            fresh = (
                request.input_tokens >= last.input_tokens and time.time() - last.at < CACHE_TTL_S
            )
            if cache is None and last.cached_tokens and fresh:
                cache = CacheHit(last.target, last.cached_tokens)
        if cache and cache.target is None:
            cache = CacheHit(served or (calls[0].target if calls else None), cache.tokens)
        return msgspec.structs.replace(call, served=served, cache=cache)

    def note_call(
        self,
        conversation: str,
        request: Request,
        target: Target,
        *,
        cached_tokens: int = 0,
        passed_over: Target | None = None,
        began: float = math.inf,
    ) -> None:
        """Record who serves a request, and the tokens that its prompt cache read or wrote.

        Args:
            began: When it did. Its usage may be known only after the next request has begun.
        """
        calls, thread, size = self._calls(conversation), _thread_of(request), request.input_tokens
        if not any(c.thread == thread and c.at > began and c.input_tokens != size for c in calls):
            turn, now = _turn_of(request), time.time()
            last = _LastCall(target, thread, turn, size, cached_tokens, now, passed_over)
            self._store(conversation, [last, *(c for c in calls if c.thread not in (thread, None))])

    def note_feedback(self, group: str, conversation: str, target: Target, served: bool) -> None:
        """Take a router's word on who was called for the conversation's latest request.

        Feedback does not say whether the router obeys. In shadow it always serves its first
        target, and following that would hide what the policy does in charge.
        """
        calls = self._calls(conversation) or [_LastCall(target)]
        last, key = calls[0], f"ignored:{conversation_id(group)}"
        if last.passed_over and target.matches(last.target):
            self.state.put(key, "0", LAST_CALL_TTL_S)
        elif last.passed_over and target.matches(last.passed_over):
            ignored = int(self.state.get(key) or 0) + 1
            self.state.put(key, str(ignored), LAST_CALL_TTL_S)
            served = served and ignored < _IGNORED_CHOICES
        if served:
            last.target, last.passed_over = target, None
            self._store(conversation, calls)

    def add_latency(self, group: str, rules: GroupConfig, call: Attempt) -> None:
        """Record a finished call's sample of the group's latency metric."""
        sample = call.ttfb_ms if rules.latency_metric == "ttfb" else call.duration_ms
        # A slow failure shows that a target is slow; a quick one does not show that it is quick.
        least = 0 if call.answered else rules.latency_p95_ms_max
        if sample is not None and least is not None and least <= sample < math.inf:
            self.state.add_sample(_series(group, rules, call.target), sample)

    def latency_p95(
        self, group: str, rules: GroupConfig, targets: Sequence[Target]
    ) -> list[float | None]:
        """Return each target's nearest-rank p95; one live sample supersedes the configured one."""
        series = self.state.samples([_series(group, rules, target) for target in targets])
        return [
            sorted(samples)[math.ceil(0.95 * len(samples)) - 1]
            if samples
            else by_name(rules.latency_evidence, target)
            for target, samples in zip(targets, series, strict=True)
        ]

    def _calls(self, conversation: str) -> list[_LastCall]:
        """Return the last call of each thread, the latest first."""
        stored = self.state.get(f"calls:{conversation}") if conversation else None
        return _last_calls.decode(stored) if stored else []

    def _store(self, conversation: str, calls: list[_LastCall]) -> None:
        value = msgspec.json.encode(calls[:_MAX_THREADS]).decode()
        self.state.put(f"calls:{conversation}", value, LAST_CALL_TTL_S)


def conversation_id(group: str, *identity: str) -> str:
    """Return the hash under which a conversation is remembered."""
    text = "\0".join((group, *identity)).encode("utf-8", "replace")
    return hashlib.blake2b(text, digest_size=16).hexdigest()


def conversation_of(request: Request, call: Call) -> str:
    """Identify a conversation by its key, or else by its opening; empty if it has neither."""
    if call.conversation_key:
        return conversation_id(call.group, call.conversation_key)
    if request.opening:
        return conversation_id(call.group, call.project.strip(), call.environment, request.opening)
    return ""


def _thread_of(request: Request) -> int:
    return zlib.crc32(request.opening.encode())


def _turn_of(request: Request) -> tuple[int, int]:
    return request.user_turns, request.turn_tokens


def _series(group: str, rules: GroupConfig, target: Target) -> str:
    return f"{rules.latency_metric}:{conversation_id(group, *target)}"
