"""Uvicorn on a socket of ours, with the limits that it lacks."""

import asyncio
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from lrp.errors import ConfigError

# Keys of a request's scope: when its head arrived, and that all of its body has.
ARRIVED, RECEIVED = "lrp.arrived", "lrp.received"
BACKLOG = 2048
MAX_HEAD_BYTES = 65_536
HEAD_TIMEOUT_S = 10
DRAIN_TIMEOUT_S = 15
# Longer than routers keep an idle connection (90 s in Go), so that they close it and not we.
_KEEP_ALIVE_S = 120


def bind(host: str, port: int, flag: str) -> socket.socket:
    """Claim an address. Connections are refused until something listens on the socket."""
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        sock.bind((host, port))
    except OSError as error:
        sock.close()
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error.strerror}. "
            f"Change --{flag}host or --{flag}port."
        ) from None
    return sock


class Listener(uvicorn.Server):
    """A server that leaves signals to its owner."""

    def __init__(self, app: ASGIApp, sock: socket.socket) -> None:
        config = uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=DRAIN_TIMEOUT_S,
        )
        super().__init__(config)
        sock.listen(BACKLOG)
        self._serving = asyncio.create_task(self.serve([sock]))

    async def stop(self, *, linger: bool = True) -> None:
        """Finish the requests in flight, then close."""
        # Closing a kept-alive connection could cut off a request that is on its way. For a second
        # we go on answering, and each answer tells the caller to close.
        self.config.timeout_lame_duck = 1 if linger and self.server_state.connections else 0
        self.should_exit = True
        await self._serving

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class _Protocol(HttpToolsProtocol):
    """Bounds the size of a request's head and the wait for it, and notes when it arrived."""

    _head_bytes = 0
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Uvicorn times an idle connection only once it has answered on it.
        self.timeout_keep_alive_task = self.loop.call_later(_KEEP_ALIVE_S, transport.close)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")
        elif self.cycle is None or self.cycle.response_complete:
            self._start_head_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and self.cycle.more_body:
            self._start_head_timer()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._stop_head_timer()
        # The deadline runs from here, so it counts the wait behind other requests.
        self.scope[ARRIVED] = time.monotonic()  # type: ignore[literal-required]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.scope[RECEIVED] = True  # type: ignore[literal-required]
        super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_head_timer()
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def _start_head_timer(self) -> None:
        """Bound the wait for the rest of a head or of a refused body, which no handler times."""
        if self._head_timer is None and not self.transport.is_closing():
            self._head_timer = self.loop.call_later(HEAD_TIMEOUT_S, self.transport.close)

    def _stop_head_timer(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None
