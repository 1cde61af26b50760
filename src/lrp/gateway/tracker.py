"""The requests under way in one worker: each is planned once, and recorded exactly once."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any

from lrp.gateway.capture import Capture
from lrp.gateway.progress import IncompleteStream, Progress
from lrp.ledger.writer import Ledger
from lrp.runtime.router import Router

# LiteLLM reports usage from a queue, after the answer has gone. For some endings it never does.
USAGE_WAIT_S = 10.0
FAILURE_WAIT_S = 1.0
GUARDRAIL_WAIT_S = 120.0


class Tracker:
    """Holds requests by a secret token, which travels in LiteLLM's metadata."""

    def __init__(self, ledger: Ledger, router: Router, capture: Capture | None) -> None:
        self.ledger, self.router, self.capture = ledger, router, capture
        self._requests: dict[str, _Tracked] = {}
        self._chores: set[asyncio.Task[None]] = set()

    def add(self, token: str, progress: Progress) -> None:
        """Track a request whose calls the current task makes."""
        self._requests[token] = _Tracked(progress)
        if task := asyncio.current_task():
            task.add_done_callback(lambda task: self._calls_ended(token, task.cancelled()))

    def get(self, token: str) -> Progress | None:
        """Return a request that is not yet recorded."""
        tracked = self._requests.get(token)
        return tracked.progress if tracked else None

    async def answering(self, token: str) -> None:
        """Note that a provider answered. The next turn may come before its usage is known."""
        if tracked := self._requests.get(token):
            tracked.progress.sent()
            await self.router.arecord(tracked.progress.plan, tracked.progress.trace, finished=False)

    def delivered(self, token: str) -> None:
        """Note that the caller has all that it will get."""
        if (tracked := self._requests.get(token)) is None:
            return
        tracked.delivered = True
        if (
            tracked.progress.trace.error_class
        ):  # its headers and any partial usage are still to come
            self._finish_within(token, FAILURE_WAIT_S)
        elif tracked.billed:
            self.finish(token)
        else:
            self._finish_within(token, USAGE_WAIT_S)

    def billed(self, token: str, logged: Mapping[str, Any]) -> None:
        """Take LiteLLM's account of a call that succeeded."""
        if (tracked := self._requests.get(token)) is None:
            return
        tracked.progress.bill(logged)
        tracked.billed, tracked.answer = True, logged.get("response")
        if tracked.delivered:
            self.delivered(token)

    def finish(self, token: str) -> None:
        """Record a request, unless that is done."""
        if (tracked := self._requests.pop(token, None)) is None:
            return
        if tracked.timer:
            tracked.timer.cancel()
        progress = tracked.progress
        if not tracked.delivered:
            progress.abandon()
        elif progress.streaming and not tracked.billed:  # it ended with no last event
            progress.fail(IncompleteStream())
        trace = progress.close()
        self.ledger.write(trace)
        # A guardrail may still block a request while its provider answers.
        if self.capture and progress.captured and trace.error_class is None:
            self.capture.write(progress, None if progress.guarded else tracked.answer)
        self._start(self.router.arecord(progress.plan, trace))

    async def close(self) -> None:
        """Record every request, and write what waits."""
        for token in list(self._requests):
            self.finish(token)
        if self._chores:
            await asyncio.wait(self._chores, timeout=5)
        await self.router.close()
        if self.capture:
            await asyncio.to_thread(self.capture.close)
        await asyncio.to_thread(self.ledger.close)

    def _calls_ended(self, token: str, cancelled: bool) -> None:
        if cancelled:
            self.finish(token)
        else:  # should the caller leave just now, no hook would tell us
            self._finish_within(token, GUARDRAIL_WAIT_S, unless_streaming=True)

    def _finish_within(self, token: str, seconds: float, *, unless_streaming: bool = False) -> None:
        def expire() -> None:
            if tracked and not (unless_streaming and tracked.progress.streaming):
                self.finish(token)

        if (tracked := self._requests.get(token)) is not None:
            if tracked.timer:
                tracked.timer.cancel()
            tracked.timer = asyncio.get_running_loop().call_later(seconds, expire)

    def _start(self, chore: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)


class _Tracked:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.delivered = self.billed = False
        self.answer: Any = None
        self.timer: asyncio.TimerHandle | None = None
