"""One process that routes. The fleet drives it through its four coroutines."""

import asyncio
import ctypes
import gc
import hashlib
import logging
import platform
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from lrp.policy.config import Config
from lrp.policy.policy import Policy
from lrp.policy.shared_state import SharedState, open_state
from lrp.policy.source import Location
from lrp.policy.state import State
from lrp.serve.listener import Listener
from lrp.serve.metrics import Status, Tally
from lrp.serve.routing import Routing
from lrp.serve.settings import Settings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_log = logging.getLogger(__name__)


class Worker:
    """Holds a policy and serves it. It accepts no connection before its first `commit`."""

    def __init__(
        self,
        settings: Settings,
        sock: socket.socket,
        make_state: Callable[[Config], State] = open_state,
    ) -> None:
        _return_large_blocks()
        self._settings, self._sock, self._make_state = settings, sock, make_state
        # Always the same thread, so that each load reuses the memory that the last one freed.
        self._loader = ThreadPoolExecutor(1, thread_name_prefix="load")
        self._state: tuple[Config, State] | None = None
        self._prepared: Policy | None = None
        self._serving: tuple[Routing, Listener] | None = None

    async def prepare(self, location: Location) -> tuple[str, str]:
        """Load, check and warm a policy. Return its version, and a hash of its configuration."""
        self._prepared = None
        self._prepared = policy = await asyncio.wrap_future(
            self._loader.submit(
                Policy.load,
                location.bundle,
                config=location.config,
                trust=self._settings.trust,
                require_signed=self._settings.require_signed,
                state=self._state_for,
            )
        )
        return policy.version, hashlib.sha256(policy.config.model_dump_json().encode()).hexdigest()

    async def commit(self, keep: bool = True) -> None:
        """Switch to the prepared policy, or drop it."""
        policy, self._prepared = self._prepared, None
        if policy is None or not keep:
            return
        if self._serving:
            self._serving[0].use(policy)
            return
        if isinstance(policy.state, SharedState):
            policy.state.never_wait_here()
        _keep_pauses_short()
        routing = Routing(self._settings, policy)
        self._serving = routing, Listener(routing.app(), self._sock)

    async def status(self) -> Status | None:
        """Report what this worker serves and has counted; None before it serves."""
        if self._serving is None:
            return None
        routing = self._serving[0]
        policy, tally, state_up = routing.policy, Tally(), None
        tally.add(routing.tally)
        if isinstance(policy.state, SharedState):
            routing.probe_state()
            state_up = policy.state.up
            tally.counts["lrp_state_errors_total", ""] = policy.state.failures
        monitors = policy.drift.items()
        return Status(
            tally=tally,
            version=policy.version,
            uncertainty=policy.uncertainty,
            queued=routing.queued,
            state_up=state_up,
            drifted={(group,): float(monitor.drifted) for group, monitor in monitors},
            drift_scores={
                (group, signal): score
                for group, monitor in monitors
                for signal, score in monitor.scores().items()
            },
        )

    async def stop(self) -> None:
        """Finish the requests in flight."""
        if self._serving:
            await self._serving[1].stop()

    def _state_for(self, config: Config) -> State:
        """Return the one state of this process, which outlives every reload."""
        if self._state is None:
            self._state = config, self._make_state(config)
        first, state = self._state
        for key in ("state_url", "max_pins"):
            if getattr(config, key) != getattr(first, key):
                _log.warning("%s has changed, and takes effect only at the next restart.", key)
        return state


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
