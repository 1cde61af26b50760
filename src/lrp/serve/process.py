"""A worker in a process of its own, called over a pipe, and the state that such workers share."""

import asyncio
import itertools
import logging
import multiprocessing
import signal
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.managers import BaseManager
from typing import Any

import uvloop

from lrp.errors import LrpError
from lrp.policy.config import Config
from lrp.policy.memory import MemoryState, State
from lrp.policy.source import Location
from lrp.runtime.monitor import RouterStatus
from lrp.runtime.shared_state import SharedState, open_state
from lrp.serve.listener import DRAIN_TIMEOUT_S
from lrp.serve.settings import ServeSettings, start_logging

_log = logging.getLogger(__name__)


class WorkerGone(LrpError):
    """The worker's process has ended."""


class _StateHost(BaseManager):
    """Serves one `MemoryState` on a private Unix socket, to this process's children only."""


_hosted: dict[None, MemoryState] = {}


def _hosted_state(max_pins: int) -> MemoryState:
    return _hosted.setdefault(None, MemoryState(max_pins))


_StateHost.register("state", _hosted_state)


def host_state() -> Any:
    """Keep pins and latency samples in this process for its workers, and return the address."""
    server = _StateHost().get_server()
    threading.Thread(target=server.serve_forever, name="state-host", daemon=True).start()
    return server.address


def _join_state(address: Any, config: Config) -> State:
    if config.state_url is not None:
        return open_state(config)
    host: Any = _StateHost(address)
    host.connect()
    return SharedState(host.state(config.max_pins), MemoryState(config.max_pins))


class WorkerProcess:
    """Stands for a `Worker` in a child process. Its coroutines may raise `WorkerGone`."""

    def __init__(self, settings: ServeSettings, sock: socket.socket, state_address: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, childs_end = context.Pipe()
        arguments = settings, sock, state_address, childs_end
        self._process = context.Process(target=_main, args=arguments, name="lrp-worker")
        self._process.start()
        childs_end.close()
        self._numbers = itertools.count()
        self._pending: dict[int, asyncio.Future[Any]] = {}
        asyncio.get_running_loop().add_reader(self._pipe.fileno(), self._receive)

    async def prepare(self, locations: Mapping[str, Location]) -> dict[str, tuple[str, str]]:
        return dict(await self._call("prepare", locations))

    async def commit(self, keep: bool = True) -> None:
        await self._call("commit", keep)

    async def status(self) -> RouterStatus | None:
        status: RouterStatus | None = await self._call("status")
        return status

    async def stop(self) -> None:
        self._hang_up()
        await asyncio.to_thread(self._process.join, DRAIN_TIMEOUT_S + 5)
        self.kill()

    def kill(self) -> None:
        """End the process at once."""
        self._hang_up()
        self._process.kill()

    async def _call(self, method: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        self._pending[number] = answer = asyncio.get_running_loop().create_future()
        try:
            self._pipe.send((number, method, arguments))
        except OSError:
            self._hang_up()
        return await answer

    def _receive(self) -> None:
        try:
            number, result = self._pipe.recv()
        except (EOFError, OSError):
            self._hang_up()
        else:
            self._settle(number, result)

    def _hang_up(self) -> None:
        if not self._pipe.closed:
            asyncio.get_running_loop().remove_reader(self._pipe.fileno())
            self._pipe.close()
        for number in list(self._pending):
            self._settle(number, WorkerGone(f"Worker {self._process.pid} has stopped."))

    def _settle(self, number: int, result: Any) -> None:
        answer = self._pending.pop(number)
        if not answer.cancelled():
            (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)


def _main(
    settings: ServeSettings, sock: socket.socket, state_address: Any, pipe: Connection
) -> None:
    # A terminal or a service manager signals the whole group; the parent decides what follows.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    start_logging()
    uvloop.run(_answer_parent(settings, sock, state_address, pipe))


async def _answer_parent(
    settings: ServeSettings, sock: socket.socket, state_address: Any, pipe: Connection
) -> None:
    """Answer the parent's calls until it hangs up or dies, then finish the requests in flight."""
    from lrp.serve.worker import Worker  # the parent has no need of the model's libraries

    worker = Worker(settings, sock, partial(_join_state, state_address))
    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    calls: set[asyncio.Task[None]] = set()

    async def answer(number: int, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            result = await getattr(worker, method)(*arguments)
        except (LrpError, OSError) as error:
            result = error
        except Exception as error:
            _log.error("A worker failed.", exc_info=error)
            result = LrpError(f"A worker failed with {type(error).__name__}; see the log.")
        with suppress(OSError):
            pipe.send((number, result))

    def receive() -> None:
        try:
            calls.add(task := loop.create_task(answer(*pipe.recv())))
            task.add_done_callback(calls.discard)
        except (EOFError, OSError):
            loop.remove_reader(pipe.fileno())
            hung_up.set()

    loop.add_reader(pipe.fileno(), receive)
    await hung_up.wait()
    await worker.stop()
