"""A worker's open requests. Each is recorded exactly once, however it ends."""

import asyncio
from collections.abc import Mapping
from typing import Any

from lrp.gateway.capture import Capture
from lrp.gateway.progress import IncompleteStream, Progress
from lrp.gateway.sampling import Sampler
from lrp.graders import FileGrader
from lrp.ledger.writer import Ledger
from lrp.runtime.router import Router
from lrp.runtime.walk import TeamCheck

# LiteLLM reports usage from a queue, after the answer has gone. For some endings it never does.
USAGE_WAIT_S = 10.0
FAILURE_WAIT_S = 1.0
GUARDRAIL_WAIT_S = 120.0
STOPPED = "GatewayStopped"


class Tracker:
    """Holds one worker's requests by a secret token, which travels in LiteLLM's metadata."""

    def __init__(
        self,
        ledger: Ledger,
        router: Router,
        capture: Capture | None,
        sampler: Sampler | None = None,
        check: TeamCheck | None = None,
    ) -> None:
        self.check = check
        self.ledger, self.router, self.capture, self.sampler = ledger, router, capture, sampler
        self._requests: dict[str, Progress] = {}
        self._chores: set[asyncio.Task[None]] = set()

    def add(self, token: str, progress: Progress) -> None:
        """Track a request whose calls the current task makes."""
        self._requests[token] = progress
        if task := asyncio.current_task():
            task.add_done_callback(lambda task: self._calls_ended(token, task.cancelled()))

    def get(self, token: str) -> Progress | None:
        """Return a request that is not yet recorded."""
        return self._requests.get(token)

    def delivered(self, token: str) -> None:
        """Note that the caller has all that it will get."""
        if (progress := self._requests.get(token)) is None:
            return
        progress.delivered = True
        if progress.trace.error_class:  # its headers and any partial usage are still to come
            self._finish_within(token, FAILURE_WAIT_S)
        elif progress.billed:
            self.finish(token)
        else:
            self._finish_within(token, USAGE_WAIT_S)

    def billed(self, token: str, logged: Mapping[str, Any]) -> None:
        """Take LiteLLM's account of a call that succeeded."""
        if progress := self._requests.get(token):
            progress.bill(logged)
            if progress.delivered:
                self.delivered(token)

    def finish(self, token: str) -> None:
        """Record a request, unless that is done."""
        if (progress := self._requests.pop(token, None)) is None:
            return
        if progress.timer:
            progress.timer.cancel()
        if not progress.delivered:
            progress.abandon()
        elif progress.streaming and not progress.billed:  # it ended with no last event
            progress.fail(IncompleteStream())
        trace = progress.close()
        self.ledger.write(trace)
        # A guardrail may still block a request while its provider answers.
        if trace.error_class is None:
            answer = None if progress.guarded else progress.answer
            if self.capture and progress.captured:
                self.capture.write(progress, answer)
            if self.sampler and progress.drawn:
                self.sampler.write(progress, progress.drawn, answer)
        chore = asyncio.create_task(self.router.arecord(progress.plan, trace))
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    def interrupt(self) -> None:
        """End the requests that still wait for a provider, as the process is about to stop."""
        for progress in self._requests.values():
            if not progress.delivered:
                progress.abandon(503, STOPPED)
                if progress.task:
                    progress.task.cancel(STOPPED)

    async def close(self) -> None:
        """Record every request, and write what waits."""
        for token in list(self._requests):
            self.finish(token)
        if self._chores:
            await asyncio.wait(self._chores, timeout=5)
        await self.router.close()
        if self.check and isinstance(self.check.grader, FileGrader):
            await self.check.grader.__aexit__()
        writers = [each for each in (self.ledger, self.capture, self.sampler) if each]
        await asyncio.gather(*(asyncio.to_thread(writer.close) for writer in writers))

    def _calls_ended(self, token: str, cancelled: bool) -> None:
        if cancelled:
            self.finish(token)
        else:  # should the caller leave just now, no hook would tell us
            self._finish_within(token, GUARDRAIL_WAIT_S, unless_streaming=True)

    def _finish_within(self, token: str, seconds: float, *, unless_streaming: bool = False) -> None:
        if (progress := self._requests.get(token)) is None:
            return

        def expire() -> None:
            if not (unless_streaming and progress.streaming):
                self.finish(token)

        if progress.timer:
            progress.timer.cancel()
        progress.timer = asyncio.get_running_loop().call_later(seconds, expire)
