"""What the calls of one run share: the budget, the progress report, and a way to stop.

A run never drops a call in flight, since that call is already being paid for. A full disk, a
revoked key or Ctrl-C stops new calls, and the error is raised once the others are stored.
"""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lrp.errors import InputError, LrpError
from lrp.outcomes.journal import Journal
from lrp.outcomes.rowfile import R
from lrp.providers.budget import Budget, Charge

T = TypeVar("T")
Task = Callable[[], Awaitable[None]]
# Calls that start together end together, and each then waits while the others are handled.
_STAGGER_SECONDS = 0.004


class Stopped(Exception):
    """The run is ending, so this call was not sent."""


class Observer:
    """Hears how a stage is getting on. This one ignores it all; no message holds content."""

    def notice(self, message: str) -> None:
        """Take something that the user should know."""

    def progress(self, done: int, total: int, spent_usd: float) -> None:
        """Take the count of finished rows, and the spend so far."""


@dataclass(frozen=True)
class Limits:
    """What a stage may spend, and how hard it may press its endpoints.

    Attributes:
        max_total_cost_usd: For the output file, over all the runs that write it.
        concurrency: Calls in flight for each target.
        timeout: Seconds for which a call may stay silent.
    """

    max_total_cost_usd: float | None = None
    concurrency: int = 4
    timeout: float = 120.0
    preflight: bool = True

    def __post_init__(self) -> None:
        if self.max_total_cost_usd is not None and not 0 <= self.max_total_cost_usd < 1e12:
            raise InputError("--max-total-cost-usd must be an amount of dollars, 0 or more.")
        if self.concurrency < 1 or not 0 < self.timeout < 1e6:
            raise InputError("--concurrency and --timeout must be numbers above 0.")


class Run:
    """The calls of one stage, on one event loop."""

    def __init__(self, budget: Budget, timeout: float, observer: Observer) -> None:
        self.budget, self.timeout, self.observer = budget, timeout, observer
        self._stop = asyncio.Event()
        self._reason: Exception | None = None
        self._closing = AsyncExitStack()

    @property
    def stopped(self) -> bool:
        return self._stop.is_set()

    def stop(self, reason: Exception) -> None:
        """Send nothing more, and raise `reason` when the calls in flight have ended."""
        self._reason = self._reason or reason
        self._stop.set()

    def on_close(self, close: Task) -> None:
        self._closing.push_async_callback(close)

    async def sleep(self, seconds: float) -> None:
        """Wait, but no longer than until the run stops."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop.wait(), seconds)

    def complete(self, work: Task) -> None:
        """Run `work` to its end, and raise whatever stopped the run."""
        run_to_end(self.acomplete(work, signals=True))

    async def acomplete(self, work: Task, *, signals: bool = False) -> None:
        """Do as `complete` does, on the caller's loop. Only a loop of our own takes `signals`."""
        async with self._closing, self._catching_signals() if signals else nullcontext():
            await self.guarded(work)
        if self._reason is not None:
            raise self._reason

    async def work_through(
        self, tasks: Iterable[tuple[T, Task]], concurrency: dict[T, int]
    ) -> None:
        """Run each task in the queue of its key, `concurrency[key]` at a time.

        The queues are short, so they keep in step. A run that is cut short then leaves
        requests that every target has answered, which are the ones that teach the most.
        """
        queues = {key: asyncio.Queue[Task | None](2 * count) for key, count in concurrency.items()}
        per_worker = [queues[key] for key, count in concurrency.items() for _ in range(count)]
        async with asyncio.TaskGroup() as group:
            for number, queue in enumerate(per_worker):
                group.create_task(self._drain(queue, number * _STAGGER_SECONDS))
            for key, task in tasks:
                if self.stopped:
                    break
                await queues[key].put(task)
            for queue in per_worker:
                await queue.put(None)

    async def guarded(self, task: Task) -> None:
        """Run a task. If it fails, stop the run without cancelling the tasks beside it."""
        try:
            await task()
        except Stopped:
            pass
        except Exception as error:
            self.stop(error)

    async def _drain(self, queue: asyncio.Queue[Task | None], delay: float) -> None:
        await self.sleep(delay)
        while task := await queue.get():
            if not self.stopped:
                await self.guarded(task)

    @asynccontextmanager
    async def _catching_signals(self) -> AsyncIterator[None]:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()

        def interrupt() -> None:
            if self.stopped and task is not None:
                task.cancel()
                return
            self.observer.notice("Waiting for the calls in flight. Ctrl-C again drops them.")
            self.stop(LrpError("Interrupted. Run the same command again to go on from here."))

        for number in (signal.SIGINT, signal.SIGTERM):
            with suppress(RuntimeError, ValueError):  # only the main thread gets signals
                loop.add_signal_handler(number, interrupt)
        with suppress(asyncio.CancelledError):
            yield


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine for plain code, even in a notebook, whose thread already has a loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, work).result()
    return asyncio.run(work)


@contextmanager
def paid_journal(
    out: Path, kind: type[R], limit: float | None, paid: Callable[[R], float] | None = None
) -> Iterator[tuple[Journal[R], Budget]]:
    """Open an output file with its budget. A new file starts with no charges."""
    fresh = not out.exists()
    with Journal(out, kind) as journal:
        path = journal.state / "spend.jsonl"
        if fresh:
            path.unlink(missing_ok=True)
        with Journal(path, Charge) as charges:
            shown = sum(map(paid, journal.rows.values())) if paid else 0.0
            yield journal, Budget(charges, limit, shown)
