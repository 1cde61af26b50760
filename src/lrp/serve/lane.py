"""Slow work off the event loop, with a bounded queue and a deadline."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_MAX_THREADS = 4

_T = TypeVar("_T")


class Lane:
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
