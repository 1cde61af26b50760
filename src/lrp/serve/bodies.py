"""Receive request bodies within limits of size, time and memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request

from lrp.policy.config import Config
from lrp.serve.web import Refusal

SMALL_BODY_BYTES = 2**18


class Bodies:
    """Counts the bytes of the large bodies that one worker holds.

    Bytes count as they arrive, so announcing a large body and stalling takes nothing from others.
    Small bodies are never refused for want of room, and neither is a large one that is alone.
    """

    def __init__(self) -> None:
        self._in_flight = 0

    @asynccontextmanager
    async def receive(
        self, request: Request, config: Config, limit: int
    ) -> AsyncIterator[bytearray]:
        """Yield the whole body, which counts as in flight until the block ends."""
        if int(request.headers.get("content-length", 0)) > limit:
            raise _too_large(limit)
        body, held, more = bytearray(), 0, True
        try:
            try:
                async with asyncio.timeout(config.body_timeout_ms / 1000):
                    while more:
                        message = await request.receive()
                        if message["type"] == "http.disconnect":
                            raise Refusal(400, "invalid_request", "The body was cut short.")
                        body += message.get("body", b"")
                        more = message.get("more_body", False)
                        if len(body) > limit:
                            raise _too_large(limit)
                        if len(body) > SMALL_BODY_BYTES:
                            self._in_flight += len(body) - held
                            held = len(body)
                            if self._in_flight > max(config.max_bytes_in_flight, held):
                                raise Refusal(429, "overloaded", "Past max_bytes_in_flight.")
            except TimeoutError:
                raise Refusal(408, "body_timeout", "Slower than body_timeout_ms.") from None
            yield body
        finally:
            self._in_flight -= held


def _too_large(limit: int) -> Refusal:
    return Refusal(413, "body_too_large", f"The limit is {limit} bytes.")
