"""Keep a site's gateway and its learner running, and let neither outlive this process."""

import asyncio
import logging
import os
import signal
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from lrp.errors import LrpError
from lrp.gateway.launch import GRACE_S, GRACE_VARIABLE, Launch

HUNG_AFTER_S = 60.0
_NICENESS = 5  # low enough to give way to requests, and not so low as to starve on a busy machine
_LONGEST_WAIT_S = 60.0
_STOP_S = 4.0  # beyond the gateway's time for requests in flight
# It sits in a child's process group, and ends that group once our end of its input has closed.
_LIFELINE = """
trap '' TERM HUP INT; read _; kill -TERM 0; kill -CONT 0
n=0; while [ $n -lt 35 ] && kill -0 $1; do n=$((n + 1)); sleep 0.2; done; kill -KILL 0
"""

log = logging.getLogger("lrp.auto")


class SiteSupervisor:
    """The two processes of one `lrp auto`.

    Args:
        address: Where the gateway will accept connections.
        setup: What the learner reads on its standard input.
        on_ready: Called when the gateway first does.
    """

    def __init__(
        self,
        gateway: Launch,
        address: tuple[str, int],
        learner: Launch,
        setup: bytes,
        on_ready: Callable[[], None],
    ) -> None:
        self._gateway, self._address, self._learner, self._setup = gateway, address, learner, setup
        self._on_ready, self._has_served = on_ready, False

    async def run(self) -> None:
        """Run both until SIGTERM or Ctrl-C.

        Raises:
            LrpError: If the gateway ends before it has ever served.
        """
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        jobs = _keep("gateway", self._serve), _keep("learner", self._learn), stop.wait()
        tasks: list[asyncio.Task[Any]] = [asyncio.create_task(job) for job in jobs]
        done, running = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in running:
            task.cancel()
        await asyncio.wait(tasks)
        for task in done:
            task.result()

    async def _serve(self) -> str:
        async with _started(self._gateway, stdin=DEVNULL) as process:
            while not self._has_served and process.returncode is None:
                await asyncio.sleep(0.2)
                with suppress(OSError):
                    _, connection = await asyncio.open_connection(*self._address)
                    connection.close()
                    self._has_served = True
                    self._on_ready()
            status = await process.wait()
        if not self._has_served:
            raise LrpError("The gateway did not start. Its last lines, above, say why.")
        return f"ended with status {status}"

    async def _learn(self) -> str:
        async with _started(self._learner, stdin=PIPE, stdout=PIPE) as process:
            assert process.stdin and process.stdout
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + _NICENESS)
            process.stdin.write(self._setup)
            process.stdin.close()
            try:
                patience = 3 * HUNG_AFTER_S  # for its imports, on a busy machine
                while await asyncio.wait_for(process.stdout.read(4096), patience):
                    patience = HUNG_AFTER_S
            except TimeoutError:
                process.kill()
                return "hung"
            return f"ended with status {await process.wait()}"


async def _keep(name: str, run: Callable[[], Awaitable[str]]) -> None:
    """Run a process again whenever it ends, and wait longer while it keeps ending soon."""
    wait_s = 0.0
    while True:
        began = time.monotonic()
        try:
            ending = await run()
        except OSError as error:  # the machine may be out of memory, for now
            ending = f"could not be started ({error.strerror})"
        brief = time.monotonic() - began < _LONGEST_WAIT_S
        wait_s = min(max(2 * wait_s * brief, 0.5), _LONGEST_WAIT_S)
        log.error("The %s %s. It starts again in %g s.", name, ending, wait_s)
        await asyncio.sleep(wait_s)


@asynccontextmanager
async def _started(launch: Launch, **streams: Any) -> AsyncIterator[Process]:
    """Yield a process in a group of its own. The whole group ends with the block, or with us."""
    process = await asyncio.create_subprocess_exec(
        *launch.command, env=launch.environment, process_group=0, **streams
    )
    lifeline = None
    try:
        lifeline = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _LIFELINE, "lifeline", str(process.pid)),
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            process_group=process.pid,
        )
        yield process
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            process.send_signal(signal.SIGCONT)
            await asyncio.wait_for(process.wait(), _grace_s(launch) + _STOP_S)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        for each in filter(None, (process, lifeline)):
            await each.wait()


def _grace_s(launch: Launch) -> float:
    with suppress(ValueError):
        return float(launch.environment.get(GRACE_VARIABLE, GRACE_S))
    return GRACE_S
