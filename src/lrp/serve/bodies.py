"""Receive request bodies within limits of size, time and memory."""

import asyncio

from starlette.requests import Request

from lrp.policy.config import Config
from lrp.serve.listener import RECEIVED
from lrp.serve.web import Refusal

SMALL_BODY_BYTES = 2**18


class Bodies:
    """Counts the bytes of the large bodies that one worker holds.

    Bytes count as they arrive, so announcing a large body and stalling takes nothing from others.
    Small bodies are never refused for want of room, and neither is a large one that is alone.
    """

    def __init__(self) -> None:
        self._in_flight = 0

    async def receive(self, request: Request, config: Config, limit: int) -> bytearray:
        """Return the whole body. A large one counts as in flight until its `release`."""
        body = bytearray()
        try:
            if RECEIVED in request.scope:  # the usual case, which needs no timer
                await self._fill(body, request, config, limit)
            elif int(request.headers.get("content-length", 0)) > limit:
                raise _too_large(limit)
            else:
                async with asyncio.timeout(config.body_timeout_ms / 1000):
                    await self._fill(body, request, config, limit)
        except BaseException as error:
            self.release(body)
            if isinstance(error, TimeoutError):
                raise Refusal(408, "body_timeout", "Slower than body_timeout_ms.") from None
            raise
        return body

    def release(self, body: bytearray) -> None:
        """Stop counting a body."""
        self._in_flight -= _counted(body)

    async def _fill(self, body: bytearray, request: Request, config: Config, limit: int) -> None:
        while True:
            message = await request.receive()
            if message["type"] == "http.disconnect":
                raise Refusal(400, "invalid_request", "The body was cut short.")
            self.release(body)
            body += message["body"]
            self._in_flight += (held := _counted(body))
            if len(body) > limit:
                raise _too_large(limit)
            if held and self._in_flight > max(config.max_bytes_in_flight, held):
                raise Refusal(429, "overloaded", "Past max_bytes_in_flight.")
            if not message["more_body"]:
                return


def _counted(body: bytearray) -> int:
    return len(body) if len(body) > SMALL_BODY_BYTES else 0


def _too_large(limit: int) -> Refusal:
    return Refusal(413, "body_too_large", f"The limit is {limit} bytes.")
