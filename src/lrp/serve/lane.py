"""Run jobs within a deadline, from a bounded queue, and keep the event loop free meanwhile."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_MAX_THREADS = 4
_SLICE_S = 0.002

_T = TypeVar("_T")


class QuickLane:
    """For jobs that take less time than a trip to a thread: runs them on the loop, in slices.

    Between slices the loop answers health checks and accepts connections. It accepts one a turn,
    so with hundreds of jobs in each turn, a new caller would wait for seconds.
    """

    def __init__(self) -> None:
        self.max_queue = 0
        self._waiting: deque[tuple[asyncio.Future[Any], Callable[[], Any], float]] = deque()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def run(self, job: Callable[[], _T], deadline: float) -> _T:
        """Return the job's result, or raise `TimeoutError` if it cannot start by `deadline`."""
        if len(self._waiting) > self.max_queue:
            raise TimeoutError
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._run_slice)
        self._waiting.append((loop.create_future(), job, deadline))
        return await self._waiting[-1][0]  # type: ignore[no-any-return]

    def _run_slice(self) -> None:
        end = time.monotonic() + _SLICE_S
        while self._waiting and (now := time.monotonic()) < end:
            result, job, deadline = self._waiting.popleft()
            if result.cancelled():
                continue
            try:
                if now >= deadline:
                    raise TimeoutError
                result.set_result(job())
            except Exception as error:
                result.set_exception(error)
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._run_slice)


class SlowLane:
    """A few threads, and a queue from which the newest job goes first.

    Under steady overload, first come first served starts every job just before its deadline, and
    finishes none in time. Taking the newest finishes as many as the threads can.

    Attributes:
        slots: How many jobs may run at once. A job keeps its slot until it ends, even if late.
        max_queue: How many may wait.
    """

    def __init__(self, name: str) -> None:
        self.slots, self.max_queue = 1, 0
        self._threads = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix=name)
        self._running = 0
        self._waiting: dict[asyncio.Future[Any], Callable[[], Any]] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def run(self, job: Callable[[], _T], deadline: float) -> _T:
        """Return the job's result by `deadline`, a reading of `time.monotonic`.

        Raises:
            TimeoutError: If the deadline passes or the queue is full. A job that has not started
                by then never will.
        """
        left = deadline - time.monotonic()
        if left <= 0 or (self._running >= self.slots and self.waiting >= self.max_queue):
            raise TimeoutError
        result: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        self._waiting[result] = job
        self._start_jobs()
        try:
            async with asyncio.timeout(left):
                return await result
        finally:
            self._waiting.pop(result, None)
            del result  # an error's traceback holds this frame, and the future holds the error

    def _start_jobs(self) -> None:
        while self._waiting and self._running < self.slots:
            result, job = self._waiting.popitem()
            if not result.cancelled():
                self._start(result, job)

    def _start(self, result: asyncio.Future[_T], job: Callable[[], _T]) -> None:
        def finish(done: asyncio.Future[_T]) -> None:
            self._running -= 1
            error = done.exception()
            if result.cancelled():
                pass
            elif error is None:
                result.set_result(done.result())
            else:
                result.set_exception(error)
            self._start_jobs()

        self._running += 1
        result.get_loop().run_in_executor(self._threads, job).add_done_callback(finish)
