"""HTTP clients for one endpoint, one for each call in flight.

A shared client looks at every connection that it has on every call, so its cost grows with the
square of the concurrency.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx2

from lrp.core.hosts import is_loopback

# Many servers close an idle connection after 5 s, and a call sent just then has unknown cost.
_LIMITS = httpx2.Limits(keepalive_expiry=2)
_HEADERS = {"content-type": "application/json", "user-agent": "lrp"}


class Clients:
    """Made as they are needed, and kept for the next call."""

    def __init__(self, url: str) -> None:
        self._proxied = not is_loopback(url)  # local content never meets a proxy
        self._trust = httpx2.create_ssl_context()
        self._idle: list[httpx2.AsyncClient] = []

    @contextmanager
    def borrow(self) -> Iterator[httpx2.AsyncClient]:
        client = self._idle.pop() if self._idle else self._new()
        try:
            yield client
        finally:
            self._idle.append(client)

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    def _new(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            verify=self._trust, limits=_LIMITS, headers=_HEADERS, trust_env=self._proxied
        )
