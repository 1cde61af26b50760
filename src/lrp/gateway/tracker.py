"""The flights under way in one worker: each is planned once, and recorded exactly once."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import Any

from lrp.gateway.advice import Adviser, with_state
from lrp.gateway.capture import Capture
from lrp.gateway.conversations import Conversations
from lrp.gateway.flight import Flight, IncompleteStream
from lrp.ledger.writer import Ledger

# LiteLLM reports usage from a queue, after the answer has gone. For some endings it never does.
USAGE_WAIT_S = 10.0
FAILURE_WAIT_S = 1.0
GUARDRAIL_WAIT_S = 120.0


class Tracker:
    """Holds flights by a secret token, which travels in LiteLLM's metadata."""

    def __init__(self, ledger: Ledger, adviser: Adviser | None, capture: Capture | None) -> None:
        self.ledger, self.adviser, self.capture = ledger, adviser, capture
        self._flights: dict[str, _Tracked] = {}
        self._chores: set[asyncio.Task[None]] = set()

    def add(self, token: str, flight: Flight) -> None:
        """Track a flight whose calls the current task makes."""
        self._flights[token] = _Tracked(flight)
        if task := asyncio.current_task():
            task.add_done_callback(lambda task: self._calls_ended(token, task.cancelled()))

    def get(self, token: str) -> Flight | None:
        """Return a flight that is not yet recorded."""
        tracked = self._flights.get(token)
        return tracked.flight if tracked else None

    async def answering(self, token: str) -> None:
        """Note that a provider answered. The next turn may come before its usage is known."""
        if tracked := self._flights.get(token):
            tracked.flight.sent()
            await self._remember(tracked.flight)

    def delivered(self, token: str) -> None:
        """Note that the caller has all that it will get."""
        if (tracked := self._flights.get(token)) is None:
            return
        tracked.delivered = True
        if tracked.flight.entry.error_class:  # its headers and any partial usage are still to come
            self._finish_within(token, FAILURE_WAIT_S)
        elif tracked.billed:
            self.finish(token)
        else:
            self._finish_within(token, USAGE_WAIT_S)

    def billed(self, token: str, logged: Mapping[str, Any]) -> None:
        """Take LiteLLM's account of a call that succeeded."""
        if (tracked := self._flights.get(token)) is None:
            return
        tracked.flight.bill(logged)
        tracked.billed, tracked.answer = True, logged.get("response")
        if tracked.delivered:
            self.delivered(token)

    def finish(self, token: str) -> None:
        """Record a flight, unless that is done."""
        if (tracked := self._flights.pop(token, None)) is None:
            return
        if tracked.timer:
            tracked.timer.cancel()
        flight = tracked.flight
        if not tracked.delivered:
            flight.abandon()
        elif flight.streaming and not tracked.billed:  # it ended with no last event
            flight.fail(IncompleteStream())
        entry = flight.close()
        self.ledger.write(entry)
        # A guardrail may still block a request while its provider answers.
        if self.capture and flight.captured and entry.error_class is None:
            self.capture.write(flight, None if flight.guarded else tracked.answer)
        if flight.cache_tokens or len(entry.attempts) > 1:  # known only now
            self._start(self._remember(flight))
        if self.adviser and self.adviser.wants_feedback() and entry.outcome != "baseline":
            key = flight.caller.key if entry.mode == "enforce" else ""
            self._start(self.adviser.observe(entry, key))

    async def close(self) -> None:
        """Record every flight, and write what waits."""
        for token in list(self._flights):
            self.finish(token)
        if self._chores:
            await asyncio.wait(self._chores, timeout=5)
        if self.adviser:
            await self.adviser.close()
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
            if tracked and not (unless_streaming and tracked.flight.streaming):
                self.finish(token)

        if (tracked := self._flights.get(token)) is not None:
            if tracked.timer:
                tracked.timer.cancel()
            tracked.timer = asyncio.get_running_loop().call_later(seconds, expire)

    async def _remember(self, flight: Flight) -> None:
        target, key = flight.entry.served, flight.caller.thread
        if self.adviser and target and flight.entry.mode == "enforce":
            record = Conversations(self.adviser.state).record
            await with_state(
                self.adviser.state,
                lambda: record(key, flight.request, target, flight.cache_tokens),
            )

    def _start(self, chore: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)


class _Tracked:
    def __init__(self, flight: Flight) -> None:
        self.flight = flight
        self.delivered = self.billed = False
        self.answer: Any = None
        self.timer: asyncio.TimerHandle | None = None
