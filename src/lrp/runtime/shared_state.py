"""A `State` that several processes or replicas share, and that routing can do without."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from lrp.core.passwords import with_password
from lrp.errors import ConfigError
from lrp.install import explain_missing
from lrp.policy.config import Config
from lrp.policy.memory import LATENCY_WINDOW, MemoryState, State

RETRY_AFTER_S = 1.0
# A decision still has to read its pin when the prediction has used up the deadline.
GRACE_S = 0.1
_THREADS = 4
_TIMEOUT_S = 0.1
_SERIES_TTL_S = 86_400
_PREFIX = "lrp:v1:"

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


def open_state(config: Config) -> State:
    """Return the store that `state_url` names, or else this process's memory."""
    return state_at(config.state_url, config.max_pins)


def state_at(url: str | None, max_entries: int) -> State:
    """Return the store at a Redis address or, with none, this process's memory."""
    local = MemoryState(max_entries)
    return SharedState(_Redis(with_password(url)), local) if url else local


class SharedState:
    """A remote store, with a local copy of this process's writes to use while it is away.

    After a failure the store is left alone for `RETRY_AFTER_S`, so that an outage costs one
    timeout a second and not one a request.

    Attributes:
        up: Whether the last call to the store succeeded.
        failures: How many reads and writes did not reach the store.
    """

    def __init__(self, remote: State, local: MemoryState) -> None:
        self.up = True
        self.failures = 0
        self._remote, self._local = remote, local
        self._retry_at = 0.0
        self._lock = threading.Lock()
        self._here = threading.local()
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="lrp-state")

    async def run(self, job: Callable[[], _T], deadline: float) -> _T:
        """Run a job that uses this state, off the event loop. If it is slow, use the local copy."""
        if self.up:
            running = self._threads.submit(job)
            try:
                async with asyncio.timeout(max(deadline - time.monotonic(), GRACE_S)):
                    return await asyncio.wrap_future(running)
            except TimeoutError:
                # On a busy loop the timer can fire before news of a finished job arrives.
                if not running.cancel() and running.done():
                    return running.result()
        elif time.monotonic() >= self._retry_at:
            self.probe()
        self._here.hurried = True
        try:
            return job()
        finally:
            self._here.hurried = False

    def probe(self) -> None:
        """Try the store, to notice an outage without traffic, and the end of one."""
        self._threads.submit(self.get, "probe")

    def get(self, key: str) -> str | None:
        return self._ask(lambda state: state.get(key))

    def samples(self, keys: Sequence[str]) -> list[list[float]]:
        return self._ask(lambda state: state.samples(keys))

    def put(self, key: str, value: str, ttl_s: float) -> None:
        self._tell(lambda state: state.put(key, value, ttl_s))

    def add_sample(self, key: str, value: float) -> None:
        self._tell(lambda state: state.add_sample(key, value))

    def _tell(self, write: Callable[[State], None]) -> None:
        write(self._local)
        self._ask(lambda state: None if state is self._local else write(state))

    def _ask(self, call: Callable[[State], _T]) -> _T:
        if not getattr(self._here, "hurried", False) and (self.up or self._claim_retry()):
            try:
                result = call(self._remote)
            except Exception as error:  # whatever is wrong with the store, routing goes on
                self._note_failure(error)
            else:
                if not self.up:
                    _log.warning("The shared state is back.")
                self.up = True
                return result
        with self._lock:
            self.failures += 1
        return call(self._local)

    def _claim_retry(self) -> bool:
        with self._lock:
            if (now := time.monotonic()) < self._retry_at:
                return False
            self._retry_at = now + RETRY_AFTER_S
            return True

    def _note_failure(self, error: Exception) -> None:
        with self._lock:
            was_up, self.up = self.up, False
            self._retry_at = time.monotonic() + RETRY_AFTER_S
        if was_up:  # the error's own text may hold the address and its password
            _log.warning(
                "The shared state cannot be used (%s). Until it is back, each process keeps its "
                "own pins and latency samples. Check state_url and the server.",
                type(error).__name__,
            )


class _Redis:
    """The operations of `State` on Redis. Unlike a `State`, it raises when they fail."""

    def __init__(self, url: str) -> None:
        with explain_missing():
            import redis
        try:
            # A client made from a URL does not retry. Options in the URL win over these.
            self._client = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_S,
                socket_connect_timeout=_TIMEOUT_S,
                decode_responses=True,
            )
            self._client.connection_pool.make_connection()  # checks the options; opens nothing
        except (ValueError, TypeError, redis.RedisError):
            raise ConfigError(
                "state_url is not a Redis address, such as redis://:PASSWORD@HOST:6379/0."
            ) from None

    def get(self, key: str) -> str | None:
        value = self._client.get(_PREFIX + key)
        return None if value is None else str(value)

    def put(self, key: str, value: str, ttl_s: float) -> None:
        self._client.set(_PREFIX + key, value, px=max(1, round(ttl_s * 1000)))

    def add_sample(self, key: str, value: float) -> None:
        name, steps = _PREFIX + key, self._client.pipeline()
        steps.rpush(name, value)
        steps.ltrim(name, -LATENCY_WINDOW, -1)
        steps.expire(name, _SERIES_TTL_S)
        steps.execute()

    def samples(self, keys: Sequence[str]) -> list[list[float]]:
        steps = self._client.pipeline(transaction=False)
        for key in keys:
            steps.lrange(_PREFIX + key, 0, -1)
        return [[float(value) for value in series] for series in steps.execute()]
