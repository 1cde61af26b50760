"""Run jobs within a deadline, from a bounded queue, and keep the event loop free meanwhile."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

_SLICE_S = 0.002

_T = TypeVar("_T")


class LoopQueue:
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

    async def arun(self, job: Callable[[], _T], deadline: float) -> _T:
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


class ThreadQueue:
    """For slow jobs: a few threads, and a queue from which the newest job goes first.

    Under steady overload, first come first served starts every job just before its deadline, and
    finishes none in time. Taking the newest finishes as many as the threads can. A thread lives
    only while there is work, so a process that forks loses none.

    Attributes:
        slots: How many jobs may run at once. A job keeps its slot until it ends, even if late.
        max_queue: How many may wait.
    """

    def __init__(self, name: str) -> None:
        self.slots, self.max_queue = 1, 0
        self._name, self._lock, self._running = name, threading.Lock(), 0
        self._waiting: dict[Future[Any], Callable[[], Any]] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def run(self, job: Callable[[], _T], deadline: float) -> _T:
        """Return the job's result by `deadline`, a reading of `time.monotonic`.

        Raises:
            TimeoutError: If the deadline passes or the queue is full. A job that has not started
                by then never will.
        """
        with self._submitted(job, deadline) as result:
            return result.result(deadline - time.monotonic())

    async def arun(self, job: Callable[[], _T], deadline: float) -> _T:
        """Do as `run`, without holding up the event loop."""
        with self._submitted(job, deadline) as result:
            async with asyncio.timeout(deadline - time.monotonic()):
                return await asyncio.wrap_future(result)

    @contextmanager
    def _submitted(self, job: Callable[[], _T], deadline: float) -> Iterator[Future[_T]]:
        result: Future[_T] = Future()
        with self._lock:
            free = self._running < self.slots
            if deadline <= time.monotonic() or not (free or self.waiting < self.max_queue):
                raise TimeoutError
            if free:
                threading.Thread(
                    target=self._work, args=([(result, job)],), name=self._name
                ).start()
                self._running += 1
            else:
                self._waiting[result] = job
        try:
            yield result
        finally:
            with self._lock:
                self._waiting.pop(result, None)

    def _work(self, jobs: list[tuple[Future[Any], Callable[[], Any]]]) -> None:
        while jobs:
            result, job = jobs.pop()
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(job())
                except Exception as error:  # its traceback would keep the job's request alive
                    result.set_exception(error.with_traceback(None))
            with self._lock:
                if self._waiting:
                    jobs.append(self._waiting.popitem())
                else:
                    self._running -= 1
