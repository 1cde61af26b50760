"""The providers' SDK clients, held to one URL and one key, with no retries of their own.

Left to themselves the SDKs take keys, organisations and further headers from the environment, and
send them to any URL. So every request leaves with the headers that are written here, and no others.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import httpx2

from lrp.core.hosts import is_loopback
from lrp.dialects.to_chat import MESSAGES
from lrp.providers.endpoint import Endpoint

# Many servers close an idle connection after 5 s, and a call sent just then has unknown cost.
_LIMITS = httpx2.Limits(keepalive_expiry=2)
_HEADERS = {"accept": "application/json", "content-type": "application/json", "user-agent": "lrp"}

# At debug level, Anthropic's client logs each body. Other users of it in this process are left be.
_calling = ContextVar("calling", default=False)
logging.getLogger("anthropic._base_client").addFilter(lambda record: not _calling.get())


class Clients:
    """The clients of one endpoint in one dialect: one for each call in flight, kept for the next.

    A shared client looks at every connection that it has on every call, so its cost would grow
    with the square of the concurrency.

    Attributes:
        sdk: The `openai` or the `anthropic` package. Each takes a second to import.
    """

    def __init__(self, endpoint: Endpoint, dialect: str, timeout: float) -> None:
        self.sdk: Any = import_module("anthropic" if dialect == MESSAGES else "openai")
        self._url, self._dialect, self.timeout = endpoint.base_url, dialect, timeout
        self._headers = _HEADERS | _identity(endpoint, dialect)
        self._trust = httpx2.create_ssl_context()
        self._idle: list[Any] = []

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Any]:
        client, token = self._idle.pop() if self._idle else self._new(), _calling.set(True)
        try:
            yield client
        finally:
            _calling.reset(token)
            self._idle.append(client)

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    def _new(self) -> Any:
        http = httpx2.AsyncClient(
            verify=self._trust,
            limits=_LIMITS,
            trust_env=not is_loopback(self._url),  # local content never meets a proxy
            event_hooks={"request": [self._replace_headers]},
        )
        options = {"base_url": self._url, "api_key": "unused", "http_client": http}
        options |= {"max_retries": 0, "timeout": self.timeout}
        if self._dialect == MESSAGES:
            return self.sdk.AsyncAnthropic(**options, open_telemetry=False)
        return self.sdk.AsyncOpenAI(**options)

    async def _replace_headers(self, request: httpx2.Request) -> None:
        framing = {"host": request.url.netloc.decode(), "content-length": str(len(request.content))}
        request.headers = httpx2.Headers(framing | self._headers)


def _identity(endpoint: Endpoint, dialect: str) -> dict[str, str]:
    key = endpoint.key()
    headers = {"authorization": f"Bearer {key}"} if key else {}
    if dialect == MESSAGES:
        headers["anthropic-version"] = "2023-06-01"
        if endpoint.dialect == MESSAGES and key:  # a gateway wants the bearer form
            headers["x-api-key"] = key
            if endpoint.host == "api.anthropic.com":
                del headers["authorization"]
    return headers
