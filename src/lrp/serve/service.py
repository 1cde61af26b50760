"""Start the service, obey signals, and stop it cleanly."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import uvloop

from lrp.errors import LrpError
from lrp.serve.admin import admin_app
from lrp.serve.listener import Listener, bind
from lrp.serve.process import WorkerProcess, host_state
from lrp.serve.settings import ServeSettings, start_logging
from lrp.serve.supervisor import AnyWorker, Supervisor

_log = logging.getLogger(__name__)


def serve(settings: ServeSettings) -> None:
    """Serve until SIGTERM or SIGINT. Call it from the main thread.

    Raises:
        LrpError: If a port, the bundle or the configuration cannot be used. Nothing has listened.
    """
    start_logging()
    with (
        bind(settings.host, settings.port, "") as routing,
        bind(settings.admin_host, settings.admin_port, "admin-") as admin,
    ):
        if routing.getsockname()[1] == admin.getsockname()[1]:
            raise LrpError("--port and --admin-port must differ.")
        uvloop.run(_serve(settings, routing, admin))


async def _serve(settings: ServeSettings, routing: socket.socket, admin: socket.socket) -> None:
    loop, stop, hangup = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    for number, event in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, hangup)):
        loop.add_signal_handler(number, event.set)
    addresses = _address(routing), _address(admin)
    supervisor, listener = Supervisor(settings, _worker_maker(settings, routing)), None
    try:
        version = ", ".join((await supervisor.start()).values())
        listener = Listener(admin_app(settings, supervisor), admin)
        _log.info("Serving bundle %s on %s; health and metrics on %s", version, *addresses)
        async with asyncio.TaskGroup() as group:
            duties = [supervisor.find_lost_workers(), supervisor.start_new_workers()]
            duties.append(_reload_on(hangup, settings, supervisor))
            tasks = [group.create_task(duty) for duty in duties]
            await stop.wait()
            _log.info("Finishing the requests in flight.")
            for task in tasks:
                task.cancel()
    finally:
        if settings.workers > 1:  # or connections that no worker will take would pile up on it
            routing.close()
        await supervisor.stop()
        if listener:
            await listener.stop(linger=False)


def _worker_maker(settings: ServeSettings, routing: socket.socket) -> Callable[[], AnyWorker]:
    if settings.workers > 1:
        return partial(WorkerProcess, settings, routing, host_state())
    from lrp.serve.worker import Worker  # a parent of several has no need of the model's libraries

    return partial(Worker, settings, routing)


async def _reload_on(
    hangup: asyncio.Event, settings: ServeSettings, supervisor: Supervisor
) -> None:
    while await hangup.wait():
        hangup.clear()
        if settings.enable_admin:
            with suppress(LrpError):  # it has been logged
                await supervisor.areload()
        else:
            _log.warning("SIGHUP is ignored: reloading needs --enable-admin.")


def _address(sock: socket.socket) -> str:
    host, port = sock.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
