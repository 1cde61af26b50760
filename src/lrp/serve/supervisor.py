"""Keep all workers on the same policies: reload them together, follow a store, replace the dead."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from lrp.errors import BundleError, LrpError
from lrp.policy.source import Location
from lrp.runtime.loading import POLL_S, follow
from lrp.runtime.metrics import Exposition
from lrp.runtime.monitor import Counts, RouterStatus
from lrp.serve.process import WorkerGone, WorkerProcess
from lrp.serve.settings import ServeSettings

HUNG_AFTER_S = 30
_RETRY_S = 10
_STATUS_WAIT_S = 0.5

_log = logging.getLogger(__name__)


class AnyWorker(Protocol):
    """A `Worker`, here or in another process."""

    async def prepare(self, locations: Mapping[str, Location]) -> dict[str, tuple[str, str]]: ...
    async def commit(self, keep: bool = True) -> None: ...
    async def status(self) -> RouterStatus | None: ...
    async def stop(self) -> None: ...


class _WatchedWorker:
    """A worker, and the last that was heard of it."""

    def __init__(self, worker: AnyWorker) -> None:
        self.worker = worker
        self.status: RouterStatus | None = None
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


class Supervisor:
    """All workers of one service.

    Attributes:
        counts: What the supervisor itself, and the workers that are gone, have counted.
    """

    def __init__(self, settings: ServeSettings, make_worker: Callable[[], AnyWorker]) -> None:
        self.counts = Counts()
        self.stopping = False
        self._sources, self._make_worker = settings.sources, make_worker
        self._watched = [_WatchedWorker(make_worker()) for _ in range(settings.workers)]
        self._loop, self._switching = asyncio.get_running_loop(), asyncio.Lock()
        self._locations: dict[str, Location] = {}
        self._fingerprints: dict[str, tuple[str, str]] = {}

    async def start(self) -> dict[str, str]:
        """Load the policies, begin to serve, and follow their stores. Return their versions."""
        versions = await self._switch(self._watched, self._sources)
        for group, source in self._sources.items():
            follow(self, group, source)
        return versions

    def location(self, group: str) -> Location | None:
        """Return where the group's live policy came from."""
        return self._locations[group]

    def reload(self, group: str) -> None:
        """Do as `areload` for one group, from another thread."""
        if not self.stopping:
            asyncio.run_coroutine_threadsafe(self.areload([group]), self._loop).result()

    async def areload(self, groups: Iterable[str] = ()) -> dict[str, str]:
        """Read the policies of some groups, or of all, again. All workers switch, or none does.

        Raises:
            LrpError: With the reason, which is also logged.
        """
        async with self._switching:
            with self.counts.reloading():
                alive = [each for each in self._watched if not each.gone]
                versions = await self._switch(alive, groups or self._sources)
        _log.info("Now serving bundle %s.", ", ".join(versions.values()))
        return versions

    async def survey(self) -> Exposition:
        """Return the latest counts. A worker too busy to answer is shown as it last was."""
        await self._ask_statuses(self._watched)
        total = Counts()
        for counts in (self.counts, *(each.status.counts for each in self._watched if each.status)):
            total.add(counts)
        return Exposition(total, [s.status for s in self._watched if s.status and not s.gone])

    async def find_lost_workers(self) -> None:
        """Replace each worker that dies, or answers nothing for `HUNG_AFTER_S`."""
        while True:
            await asyncio.sleep(POLL_S)
            await self._ask_statuses(self._watched)
            for place, each in enumerate(self._watched):
                silent = time.monotonic() - each.heard_at > HUNG_AFTER_S
                if (each.gone or silent) and isinstance(each.worker, WorkerProcess):
                    _log.error(
                        "A worker has %s; starting another.", "died" if each.gone else "hung"
                    )
                    each.worker.kill()
                    if each.status:
                        self.counts.add(each.status.counts)
                    self.counts.count("lrp_worker_restarts_total")
                    self._watched[place] = _WatchedWorker(self._make_worker())

    async def start_new_workers(self) -> None:
        """Give the live policy to each worker that has none."""
        while True:
            await asyncio.sleep(POLL_S)
            for each in self._watched:
                if each.status is None and not each.gone:
                    try:
                        await self._catch_up(each)
                    except (LrpError, OSError) as error:
                        _log.error("A new worker cannot start yet. %s", error)
                        await asyncio.sleep(_RETRY_S)

    async def stop(self) -> None:
        """Finish the requests in flight, and end all workers."""
        self.stopping = True
        await asyncio.gather(*(each.worker.stop() for each in self._watched))

    async def _ask_statuses(self, watched: Sequence[_WatchedWorker]) -> None:
        await asyncio.wait([each.ask() for each in watched], timeout=_STATUS_WAIT_S)

    async def _switch(
        self, watched: Sequence[_WatchedWorker], groups: Iterable[str]
    ) -> dict[str, str]:
        locations = {g: await asyncio.to_thread(self._sources[g].locate) for g in groups}
        preparing = (each.worker.prepare(locations) for each in watched)
        results = await asyncio.gather(*preparing, return_exceptions=True)
        loaded = [result for result in results if isinstance(result, dict)]
        agreed = bool(loaded) and loaded.count(loaded[0]) == len(watched)
        for each in watched:
            with suppress(WorkerGone):
                await each.worker.commit(agreed)
        if not agreed:
            errors = (result for result in results if isinstance(result, BaseException))
            raise next(errors, BundleError("The workers did not load the same files. Try again."))
        self._locations |= locations
        self._fingerprints |= loaded[0]
        await self._ask_statuses(watched)
        return {group: version for group, (version, _) in loaded[0].items()}

    async def _catch_up(self, each: _WatchedWorker) -> None:
        async with self._switching:
            same = await each.worker.prepare(self._locations) == self._fingerprints
            await each.worker.commit(same)
        if not same:  # the files have changed, and one service must not run two policies
            await self.areload()
        await each.ask()
