"""The judge's paid calls, kept by what was asked, so that none is made twice."""

import asyncio
from collections.abc import Callable
from typing import Any

from lrp.dialects.answers import Answer
from lrp.dialects.to_chat import Untranslatable
from lrp.outcomes.journal import Journal
from lrp.outcomes.rows import UNSUPPORTED, Row
from lrp.providers.budget import NotSent
from lrp.providers.channel import Channel, row_bytes
from lrp.providers.endpoint import Endpoint
from lrp.providers.prompt import Prompt, digest
from lrp.providers.run import Task

CACHE_FOLDER, CACHE_FILE = ".lrp-judge-cache", "calls.jsonl"


class CachedCall(Row, frozen=True, tag="lrp.judge-call.v1"):
    """What was kept of a reply: a verdict, a second answer, or None if it was neither."""

    call: str
    value: Any = None
    cost_usd: float | None = None

    @property
    def key(self) -> str:
        return self.call


class NoReply(Exception):
    """A call failed or was not sent. The argument is the judgment's `error_class`."""


def call_key(endpoint: Endpoint, prompt: Prompt, salt: str) -> str:
    """Return the name under which a call is kept."""
    asked = prompt.fingerprint(endpoint.target.provider)
    settings = endpoint.defaults | endpoint.extra_body
    return digest(endpoint.target.model, endpoint.model, settings, asked, salt)


class Cache:
    """Answers a call from the journal, from the same call in flight, or by making it.

    Args:
        channels: One for each endpoint that will be asked.
        prepare: Run before the first call that has to be made, if any has.
    """

    def __init__(
        self, journal: Journal[CachedCall], channels: list[Channel], prepare: Task
    ) -> None:
        self._journal, self._channels, self._prepare = journal, channels, prepare
        self._used: set[str] = set()
        self._prepared: asyncio.Future[None] | None = None
        self._in_flight: dict[str, asyncio.Lock] = {}

    async def ask(
        self, endpoint: Endpoint, prompt: Prompt, keep: Callable[[Answer], Any], salt: str
    ) -> CachedCall:
        """Return what `keep` makes of the reply. `salt` sets apart calls that must each be made.

        A call that serves several grades shows its cost to the first, so that the costs add up.

        Raises:
            NoReply: If there is none, so that a later run tries again.
        """
        channel = next(one for one in self._channels if one.endpoint is endpoint)
        key = call_key(endpoint, prompt, salt)
        async with self._in_flight.setdefault(key, asyncio.Lock()):
            if key not in self._journal.rows:
                await self._call(channel, prompt, keep, key)
        self._in_flight.pop(key, None)
        call, first = self._journal.rows[key], key not in self._used
        self._used.add(key)
        return call if first else CachedCall(key, call.value, 0.0)

    async def _call(
        self, channel: Channel, prompt: Prompt, keep: Callable[[Answer], Any], key: str
    ) -> None:
        self._prepared = self._prepared or asyncio.ensure_future(self._prepare())
        await self._prepared
        with self._journal.room(row_bytes(prompt.cap)):
            try:
                completion = await channel.ask(prompt)
            except Untranslatable:
                raise NoReply(UNSUPPORTED) from None
            except NotSent as refusal:
                raise NoReply(str(refusal)) from None
            if (answer := completion.last.answer) is None:
                channel.stop_if_fatal(completion.last)
                raise NoReply(completion.last.error_class)
            self._journal.append(CachedCall(key, keep(answer), completion.cost_usd))
