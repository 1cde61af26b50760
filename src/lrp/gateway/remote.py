"""A policy behind HTTP: `lrp serve`, or any service that answers the same `/route` body."""

import asyncio
import logging
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec

from lrp.core.decision import Estimate, Offer, Signals
from lrp.core.targets import Target
from lrp.errors import ConfigError
from lrp.gateway.advice import Advice, PolicyError, Question
from lrp.gateway.body import to_json
from lrp.gateway.route_body import feedback_bodies, route_body
from lrp.gateway.settings import Settings
from lrp.ledger.rows import Entry
from lrp.policy.state import MemoryState
from lrp.policy.wire import AUTH_HEADER, AUTH_VARIABLE

MAX_REPLY_BYTES = 65_536
MAX_CONVERSATIONS = 10_000
_SAFE_LABEL = re.compile(r"[A-Za-z0-9_.:-]{1,64}")

log = logging.getLogger("lrp.gateway")


class _Selector(msgspec.Struct):
    model: str
    provider: str = ""


class _Reply(msgspec.Struct, rename="camel"):
    target_index: int | None = None
    target: _Selector | None = None
    fallback_indexes: list[int] | None = None
    fallbacks: list[_Selector] | None = None
    class_label: str | None = None


class _Detail(msgspec.Struct, rename="camel"):
    recommended_index: int | None = None
    probability: float | None = None
    bundle_version: str | None = None
    estimates: list[Estimate] = []
    signals: Signals | None = None


class RemotePolicy:
    """An `Adviser` that makes one call for a request, and never retries it."""

    def __init__(self, settings: Settings, token: str) -> None:
        if not (token.isascii() and token.isprintable() and token):
            raise ConfigError(f"Set {AUTH_VARIABLE} to the token that the policy service expects.")
        url = settings.policy_url.rstrip("/")
        self._route_url = url if urlsplit(url).path else f"{url}/route"
        self._feedback_url = f"{self._route_url.rpartition('/')[0]}/feedback"
        self.epoch = 0
        self.state = MemoryState(MAX_CONVERSATIONS)
        self._settings = settings
        self._timeout_s = settings.policy_timeout_ms / 1000
        # A proxy from the environment or a redirect would lead past the list of allowed hosts.
        self._client = httpx.AsyncClient(
            headers={
                AUTH_HEADER: token,
                "Content-Type": "application/json",
                "Accept-Encoding": "identity",
            },
            transport=httpx.AsyncHTTPTransport(limits=httpx.Limits(keepalive_expiry=2)),
            timeout=None,
            follow_redirects=False,
        )

    def complete(self, group: str, offer: Offer) -> Offer:
        return offer

    def anchor(self, offered: Sequence[Target]) -> Target:
        return offered[0]

    async def advise(self, question: Question) -> Advice:
        reply = await self._post(self._route_url, route_body(question))
        return read_reply(reply, [offer.target for offer in question.call.offers or ()])

    def wants_feedback(self) -> bool:
        return self._settings.feedback

    async def observe(self, entry: Entry, conversation_key: str) -> None:
        for body in feedback_bodies(entry, conversation_key):
            try:
                await self._post(self._feedback_url, body)
            except PolicyError as error:
                log.debug("Feedback was not delivered: %s", error)

    async def close(self) -> None:
        await self._client.aclose()

    async def _post(self, url: str, body: dict[str, Any]) -> bytes:
        content, reply = to_json(body), b""
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                self._client.stream("POST", url, content=content) as response,
            ):
                if not response.is_success:
                    raise PolicyError(f"The policy answered with status {response.status_code}.")
                async for chunk in response.aiter_raw():
                    if len(reply := reply + chunk) > MAX_REPLY_BYTES:
                        raise PolicyError(f"The policy's reply is over {MAX_REPLY_BYTES:,} bytes.")
        except TimeoutError:
            limit = self._settings.policy_timeout_ms
            raise PolicyError(f"The policy did not answer within {limit} ms.") from None
        except httpx.HTTPError as error:
            raise PolicyError(f"The policy cannot be reached ({type(error).__name__}).") from None
        return reply


def read_reply(data: bytes, offered: Sequence[Target]) -> Advice:
    """Read a `/route` reply.

    Raises:
        PolicyError: If it is not JSON, is mistyped, or names a target that was not offered.
    """
    try:
        reply = msgspec.json.decode(data, type=_Reply)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise PolicyError("The policy's reply is not a decision in JSON.") from None
    first = reply.target if reply.target_index is None else reply.target_index
    if first is None:
        raise PolicyError("The policy's reply names no target.")
    rest = reply.fallbacks if reply.fallback_indexes is None else reply.fallback_indexes
    named: list[int | _Selector] = [first, *(range(len(offered)) if rest is None else rest)]
    order = list(dict.fromkeys(_position(name, offered) for name in named))
    try:
        detail = msgspec.json.decode(data, type=_Detail)
    except msgspec.ValidationError:  # another service may use these names for other things
        detail = _Detail()
    label, version = reply.class_label, detail.bundle_version
    return Advice(
        order=order,
        withheld=detail.recommended_index if detail.recommended_index in order else None,
        label="unsafe_class_label" if label and not _SAFE_LABEL.fullmatch(label) else label,
        probability=detail.probability if 0 < (detail.probability or 0) <= 1 else None,
        version=version if version and _SAFE_LABEL.fullmatch(version) else None,
        estimates=detail.estimates,
        signals=detail.signals,
    )


def _position(name: int | _Selector, offered: Sequence[Target]) -> int:
    if isinstance(name, _Selector):
        wanted = Target(name.provider, name.model)
        name = next((at for at, target in enumerate(offered) if target.matches(wanted)), -1)
    if not 0 <= name < len(offered):
        raise PolicyError("The policy's reply names a target that was not offered.")
    return name
