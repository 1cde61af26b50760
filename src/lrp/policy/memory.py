"""What is remembered between requests: pins, each conversation's last call, and latencies."""

import hashlib
import math
import threading
import time
import zlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import msgspec

from lrp.core.decision import CacheHit, Call
from lrp.core.targets import Target
from lrp.core.trace import Attempt
from lrp.dialects.needs import Need
from lrp.dialects.request import Request, split_context
from lrp.policy.caches import CACHE_TTL_S, CachedPrompt, PromptCaches, WarmCaches
from lrp.policy.config import GroupConfig, by_name

LATENCY_WINDOW = 64
MAX_SERIES = 4096
LAST_CALL_TTL_S = 3600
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
        thread: A hash of its user turns; None if only feedback told of the call.
        turn: Tells one user turn from another, alike at every step of its tool loop.
        passed_over: The first target on offer, if the policy chose another.
        before: What `thread` was a user turn earlier.
        prompts: What the targets that have served the thread hold of it.
        cacheable: The share of its input that providers cache.
    """

    target: Target
    thread: int | None = None
    turn: tuple[int, int] | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    at: float = 0.0
    passed_over: Target | None = None
    before: int | None = None
    prompts: list[CachedPrompt] = []
    cacheable: float = 1.0


class _Pin(msgspec.Struct, array_like=True):
    """The target of one thread of a conversation, and hashes that tell the thread from others.

    Attributes:
        setup: Of its system prompt and tools. A side call or a sub-agent has its own.
    """

    target: Target
    opening: int
    setup: int
    has_tools: bool


class PinPlace(NamedTuple):
    """Where a request's pin is kept: its own, if it has one, and those of the other threads."""

    key: str
    marks: tuple[int, int, bool]
    own: _Pin | None
    others: list[_Pin]

    @property
    def target(self) -> Target | None:
        return self.own.target if self.own else None


_last_calls = msgspec.json.Decoder(list[_LastCall])
_pins = msgspec.json.Decoder(list[_Pin])


class Memory:
    """Typed access to the records in a `State`."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.caches = PromptCaches()

    def pin(self, conversation: str, request: Request, call: Call) -> PinPlace:
        """Find the live pin of the request's thread.

        With no key, a conversation goes on from a request that we have seen. Worked examples were
        never sent alone, so requests that share only those do not share a pin.
        """
        keys = [_key("pins", conversation)]
        if call.key_from_opening or not call.conversation_key:
            first, *later = _prefixes_of(conversation, request)
            keys = [f"{keys[0]}:{prefix}" for prefix in (first, *later[::-1][:3])]
        latest, marks = keys[:2][-1], _marks_of(conversation, request)
        for key in keys:
            if stored := self.state.get(key):
                pins = _pins.decode(stored)
                own = _pin_of(request, marks, pins)
                others = [pin for pin in pins if pin is not own]
                return PinPlace(key if key == keys[0] else latest, marks, own, others)
        return PinPlace(latest, marks, None, [])

    def set_pin(self, place: PinPlace, target: Target, ttl_s: float) -> None:
        """Pin the request's thread, or renew its pin."""
        pins = [_Pin(target, *place.marks), *place.others][:_MAX_THREADS]
        self.state.put(place.key, msgspec.json.encode(pins).decode(), ttl_s)

    def recall(self, conversation: str, request: Request, call: Call) -> Call:
        """Complete a call with who served before it, and whose prompt cache is warm."""
        calls = self._calls(conversation)
        if not calls and not call.cache:
            return call
        threads = {None, *_threads_of(conversation, request)}
        last = next((each for each in calls if each.thread in threads), None)
        served, cache = call.served, call.cache
        continues = not request.user_turns or Need.PREVIOUS_RESPONSE in request.needs
        if calls and continues:  # its history is in a stored response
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

    def warm_caches(self, conversation: str, request: Request) -> WarmCaches:
        """Return what each target's prompt cache holds of a request."""
        threads = _threads_of(conversation, request)
        own = next((c.prompts for c in self._calls(conversation) if c.thread in threads), [])
        return self.caches.before(own, conversation, request, time.time())

    def note_call(
        self,
        conversation: str,
        request: Request,
        target: Target,
        *,
        cached_tokens: int = 0,
        cacheable: float | None = None,
        passed_over: Target | None = None,
        began: float = math.inf,
    ) -> None:
        """Record who serves a request, and the tokens that its prompt cache read or wrote.

        Args:
            cacheable: The share of the input that its provider now holds, if usage has told.
            began: When it did. Its usage may be known only after the next request has begun.
        """
        calls, threads, size = (
            self._calls(conversation),
            _threads_of(conversation, request),
            request.input_tokens,
        )
        self.caches.in_use |= cached_tokens > 0
        own = (c for c in calls if threads[-1] in (c.thread, c.before))
        if not any(c.at > began and c.input_tokens != size for c in own):
            turn, now = _turn_of(request), time.time()
            last = _LastCall(target, threads[-1], turn, size, cached_tokens, now, passed_over)
            last.before = threads[-2] if len(threads) > 1 else None
            if cacheable is not None or self.caches.in_use:
                earlier = next((c for c in calls if c.thread in threads), last)
                last.cacheable = earlier.cacheable if cacheable is None else cacheable
                sent = CachedPrompt(target, round(size * last.cacheable), now)
                last.prompts = self.caches.after(earlier.prompts, conversation, request, sent)
            others = (c for c in calls if c.thread is not None and c.thread not in threads)
            self._store(conversation, [last, *others])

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
        stored = self.state.get(_key("calls", conversation)) if conversation else None
        return _last_calls.decode(stored) if stored else []

    def _store(self, conversation: str, calls: list[_LastCall]) -> None:
        value = msgspec.json.encode(calls[:_MAX_THREADS]).decode()
        self.state.put(_key("calls", conversation), value, LAST_CALL_TTL_S)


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


def _key(kind: str, conversation: str) -> str:
    """A conversation's id is never stored, so that it can salt the hashes that are."""
    return f"{kind}:{conversation_id(kind, conversation)}"


def _salted(conversation: str, text: str) -> int:
    return int(conversation_id(conversation, text)[:12], 16)


def _prefixes_of(conversation: str, request: Request) -> list[int]:
    """Return a hash of the conversation as it stood at each user turn."""
    hashes = request.turn_hashes or (zlib.crc32(request.opening.encode()),)
    prefixes = accumulate(hashes, lambda before, turn: zlib.crc32(turn.to_bytes(4), before))
    return [_salted(conversation, str(prefix)) for prefix in prefixes]


def _threads_of(conversation: str, request: Request) -> list[int]:
    # A call for a title may open with the very words of the task, but it offers no tools.
    return [prefix + (request.tool_count > 0) for prefix in _prefixes_of(conversation, request)]


def _marks_of(conversation: str, request: Request) -> tuple[int, int, bool]:
    opening, setup = request.opening, split_context(request.context)[0]
    return _salted(conversation, opening), _salted(conversation, setup), request.tool_count > 0


def _pin_of(request: Request, marks: tuple[int, int, bool], pins: list[_Pin]) -> _Pin | None:
    """Return the pin of the thread that a request belongs to, by the surest sign first."""
    opening, setup, has_tools = marks
    alike = [pin for pin in pins if pin.has_tools == has_tools]
    goes_on = request.message_count > 1 or request.in_tool_loop
    found = [pin for pin in alike if (pin.opening, pin.setup) == (opening, setup)]
    if goes_on:  # a system prompt may change from turn to turn
        found += [pin for pin in alike if pin.opening == opening]
    if goes_on or not has_tools:  # a caller may cut its history; an agent with none is a new one
        found += [pin for pin in alike if pin.setup == setup]
    return found[0] if found else None


def _turn_of(request: Request) -> tuple[int, int]:
    return request.user_turns, request.turn_tokens


def _series(group: str, rules: GroupConfig, target: Target) -> str:
    return f"{rules.latency_metric}:{conversation_id(group, *target)}"
