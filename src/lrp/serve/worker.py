"""One process that routes. The supervisor drives it through its four coroutines."""

import asyncio
import ctypes
import gc
import hashlib
import platform
import socket
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from threadpoolctl import threadpool_limits

from lrp.policy.config import Config
from lrp.policy.memory import State
from lrp.policy.source import Location
from lrp.runtime.loading import LoadedPolicy
from lrp.runtime.monitor import RouterStatus
from lrp.runtime.queues import LoopQueue
from lrp.runtime.router import Router
from lrp.runtime.shared_state import open_state
from lrp.serve.listener import Listener
from lrp.serve.routing import Endpoints
from lrp.serve.settings import ServeSettings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Worker:
    """Serves a router. It accepts no connection until every policy has had its `commit`."""

    def __init__(
        self,
        settings: ServeSettings,
        sock: socket.socket,
        make_state: Callable[[Config], State] = open_state,
    ) -> None:
        _return_large_blocks()
        self._router = Router(
            settings.sources,
            make_state=make_state,
            deadline_ms=settings.deadline_ms,
            loop_queue=LoopQueue(),
        )
        self._endpoints, self._sock = Endpoints(settings, self._router), sock
        # Always the same thread, so that each load reuses the memory that the last one freed.
        self._loader = ThreadPoolExecutor(1, thread_name_prefix="lrp-load")
        self._prepared: dict[str, LoadedPolicy] = {}
        self._listener: Listener | None = None

    async def prepare(self, locations: Mapping[str, Location]) -> dict[str, tuple[str, str]]:
        """Load some groups' policies. Return each one's version and a hash of its configuration."""
        self._prepared = {}
        for group, location in locations.items():
            loading = self._loader.submit(self._router.load, group, location)
            self._prepared[group] = await asyncio.wrap_future(loading)
        return {
            group: (
                each.version,
                hashlib.sha256(each.config.model_dump_json().encode()).hexdigest(),
            )
            for group, each in self._prepared.items()
        }

    async def commit(self, keep: bool = True) -> None:
        """Switch to the prepared policies, or drop them."""
        prepared, self._prepared = self._prepared, {}
        for group, policy in prepared.items() if keep else ():
            self._router.use(group, policy)
        if not self._listener and len(self._router.policies) == len(self._router.sources):
            _keep_pauses_short()
            self._listener = Listener(self._endpoints.app(), self._sock)

    async def status(self) -> RouterStatus | None:
        """Report what this worker serves and has counted; None before it serves."""
        if self._listener is None:
            return None
        status = self._router.status()
        return replace(status, queued=status.queued + self._endpoints.reading.waiting)

    async def stop(self) -> None:
        """Finish the requests in flight."""
        if self._listener:
            await self._listener.stop()


def _keep_pauses_short() -> None:
    threadpool_limits(1)  # the matrices are small; more threads only take cores from others
    gc.freeze()  # or every full collection would walk all that was imported
    # A prediction lets go of the interpreter lock a dozen times. While another thread reads a huge
    # body or loads a bundle, it waits this long for it each time; the default is 5 ms.
    sys.setswitchinterval(0.0002)


def _return_large_blocks() -> None:
    """Make glibc give back the memory of a large body or an old bundle, which it would keep."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 8 * 2**20)
