"""Keep all workers on one policy: reload them together, follow a store, replace the dead."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from lrp.errors import BundleError, LrpError
from lrp.policy.source import Location, locate
from lrp.serve.metrics import Exposition, Status, Tally
from lrp.serve.process import WorkerGone, WorkerProcess
from lrp.serve.settings import Settings

POLL_S = 0.5
HUNG_AFTER_S = 30
_RETRY_S = 10
_STATUS_WAIT_S = 0.5

_log = logging.getLogger(__name__)


class Member(Protocol):
    """A `Worker`, here or in another process."""

    async def prepare(self, location: Location) -> tuple[str, str]: ...
    async def commit(self, keep: bool = True) -> None: ...
    async def status(self) -> Status | None: ...
    async def stop(self) -> None: ...


class _Seat:
    """A worker, and the last that was heard of it."""

    def __init__(self, worker: Member) -> None:
        self.worker = worker
        self.status: Status | None = None
        self.gone = False
        self.heard_at = time.monotonic()
        self._asking: asyncio.Task[None] | None = None

    def ask(self) -> asyncio.Task[None]:
        """Ask for its status, unless it still owes an answer."""
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask())
        return self._asking

    async def _ask(self) -> None:
        try:
            self.status, self.heard_at = await self.worker.status(), time.monotonic()
        except WorkerGone:
            self.gone = True


class Fleet:
    """All workers of one service.

    Attributes:
        tally: What the fleet itself, and the workers that are gone, have counted.
    """

    def __init__(self, settings: Settings, make_worker: Callable[[], Member]) -> None:
        self.tally = Tally()
        self.stopping = False
        self._settings, self._make_worker = settings, make_worker
        self._seats = [_Seat(make_worker()) for _ in range(settings.workers)]
        self._switching = asyncio.Lock()
        self._live: tuple[Location, tuple[str, str]] | None = None

    async def start(self) -> str:
        """Load the policy and begin to serve; return the bundle's version."""
        return await self._switch(self._seats, self._locate())

    async def reload(self) -> str:
        """Read the bundle and the configuration again. All workers switch, or none does.

        Raises:
            LrpError: With the reason, which is also logged.
        """
        async with self._switching:
            try:
                seats = [seat for seat in self._seats if not seat.gone]
                version = await self._switch(seats, await asyncio.to_thread(self._locate))
            except Exception as error:  # nothing about a new policy may stop the old one
                known = isinstance(error, LrpError | OSError)
                reason = str(error) if known else f"Unexpected {type(error).__name__}."
                _log.error("Reload failed; the old policy stays. %s", reason, exc_info=not known)
                self.tally.count("lrp_reload_total", "failed")
                raise LrpError(reason) from None
        self.tally.count("lrp_reload_total", "ok")
        _log.info("Now serving bundle %s.", version)
        return version

    async def survey(self) -> Exposition:
        """Return the latest counts. A worker too busy to answer is shown as it last was."""
        await self._hear(self._seats)
        total = Tally()
        for tally in (self.tally, *(seat.status.tally for seat in self._seats if seat.status)):
            total.add(tally)
        return Exposition(total, [s.status for s in self._seats if s.status and not s.gone])

    async def follow_store(self) -> None:
        """Reload whenever the path leads to another policy, as a store's does on promotion."""
        refused, retry_at = None, 0.0
        while True:
            await asyncio.sleep(POLL_S)
            try:
                location = await asyncio.to_thread(self._locate)
            except (LrpError, OSError, ValueError):
                continue  # nothing is there to switch to, so the live policy stays
            if self._live and location == self._live[0]:
                continue
            if location != refused or time.monotonic() >= retry_at:
                try:
                    await self.reload()
                except LrpError:
                    refused, retry_at = location, time.monotonic() + _RETRY_S

    async def find_lost_workers(self) -> None:
        """Replace each worker that dies, or answers nothing for `HUNG_AFTER_S`."""
        while True:
            await asyncio.sleep(POLL_S)
            await self._hear(self._seats)
            for place, seat in enumerate(self._seats):
                silent = time.monotonic() - seat.heard_at > HUNG_AFTER_S
                if (seat.gone or silent) and isinstance(seat.worker, WorkerProcess):
                    _log.error(
                        "A worker has %s; starting another.", "died" if seat.gone else "hung"
                    )
                    seat.worker.kill()
                    if seat.status:
                        self.tally.add(seat.status.tally)
                    self.tally.count("lrp_worker_restarts_total")
                    self._seats[place] = _Seat(self._make_worker())

    async def start_new_workers(self) -> None:
        """Give the live policy to each worker that has none."""
        while True:
            await asyncio.sleep(POLL_S)
            for seat in self._seats:
                if seat.status is None and not seat.gone:
                    try:
                        await self._catch_up(seat)
                    except (LrpError, OSError) as error:
                        _log.error("A new worker cannot start yet. %s", error)
                        await asyncio.sleep(_RETRY_S)

    async def stop(self) -> None:
        """Finish the requests in flight, and end all workers."""
        self.stopping = True
        await asyncio.gather(*(seat.worker.stop() for seat in self._seats))

    async def _hear(self, seats: Sequence[_Seat]) -> None:
        await asyncio.wait([seat.ask() for seat in seats], timeout=_STATUS_WAIT_S)

    def _locate(self) -> Location:
        location = locate(self._settings.path)
        return location._replace(config=self._settings.config or location.config)

    async def _switch(self, seats: Sequence[_Seat], location: Location) -> str:
        preparing = (seat.worker.prepare(location) for seat in seats)
        results = await asyncio.gather(*preparing, return_exceptions=True)
        loaded = [result for result in results if isinstance(result, tuple)]
        agreed = len(loaded) == len(seats) and len(set(loaded)) == 1
        for seat in seats:
            with suppress(WorkerGone):
                await seat.worker.commit(agreed)
        if not agreed:
            errors = (result for result in results if isinstance(result, BaseException))
            raise next(errors, BundleError("The workers did not load the same files. Try again."))
        self._live = location, loaded[0]
        await self._hear(seats)
        return loaded[0][0]

    async def _catch_up(self, seat: _Seat) -> None:
        async with self._switching:
            assert self._live is not None
            location, fingerprint = self._live
            same = await seat.worker.prepare(location) == fingerprint
            await seat.worker.commit(same)
        if not same:  # the files have changed, and one service must not run two policies
            await self.reload()
        await seat.ask()
