"""What a policy remembers between requests: pins, who served, and latency samples."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from typing import Protocol

LATENCY_WINDOW = 64
MAX_SERIES = 4096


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
        self._values: dict[str, OrderedDict[str, tuple[str, float]]] = {}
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
        return self._values.setdefault(key.partition(":")[0], OrderedDict())
