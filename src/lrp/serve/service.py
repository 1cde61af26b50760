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
from lrp.serve.fleet import Fleet, Member
from lrp.serve.listener import Listener, bind
from lrp.serve.process import WorkerProcess, host_state
from lrp.serve.settings import Settings, start_logging

_log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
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


async def _serve(settings: Settings, routing: socket.socket, admin: socket.socket) -> None:
    loop, stop, hangup = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    for number, event in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, hangup)):
        loop.add_signal_handler(number, event.set)
    addresses = _address(routing), _address(admin)
    fleet, listener = Fleet(settings, _worker_maker(settings, routing)), None
    try:
        version = await fleet.start()
        listener = Listener(admin_app(settings, fleet), admin)
        _log.info("Serving bundle %s on %s; health and metrics on %s", version, *addresses)
        async with asyncio.TaskGroup() as group:
            duties = [fleet.follow_store(), fleet.find_lost_workers(), fleet.start_new_workers()]
            duties.append(_reload_on(hangup, settings, fleet))
            tasks = [group.create_task(duty) for duty in duties]
            await stop.wait()
            _log.info("Finishing the requests in flight.")
            for task in tasks:
                task.cancel()
    finally:
        if settings.workers > 1:  # or connections that no worker will take would pile up on it
            routing.close()
        await fleet.stop()
        if listener:
            await listener.stop(linger=False)


def _worker_maker(settings: Settings, routing: socket.socket) -> Callable[[], Member]:
    if settings.workers > 1:
        return partial(WorkerProcess, settings, routing, host_state())
    from lrp.serve.worker import Worker  # a parent of several has no need of the model's libraries

    return partial(Worker, settings, routing)


async def _reload_on(hangup: asyncio.Event, settings: Settings, fleet: Fleet) -> None:
    while await hangup.wait():
        hangup.clear()
        if settings.enable_admin:
            with suppress(LrpError):  # it has been logged
                await fleet.reload()
        else:
            _log.warning("SIGHUP is ignored: reloading needs --enable-admin.")


def _address(sock: socket.socket) -> str:
    host, port = sock.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
