"""A policy behind HTTP: `lrp serve`, or any service that answers the same `/route` body."""

import asyncio
import logging
import math
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec

from lrp.core.decision import Decision, Estimate, Signals
from lrp.core.targets import Target
from lrp.core.trace import Trace
from lrp.errors import ConfigError, LrpError
from lrp.gateway.route_body import RouteQuery, feedback_bodies, route_body, to_json
from lrp.gateway.settings import GatewaySettings
from lrp.policy.memory import Memory, MemoryState, conversation_of
from lrp.policy.wire import AUTH_HEADER, AUTH_VARIABLE
from lrp.runtime.router import Plan, Router

MAX_REPLY_BYTES = 65_536
MAX_CONVERSATIONS = 10_000
_SAFE_LABEL = re.compile(r"[A-Za-z0-9_.:-]{1,64}")

log = logging.getLogger("lrp.gateway")


class PolicyError(LrpError):
    """The policy gave no usable answer."""


class _Selector(msgspec.Struct):
    model: str
    provider: str = ""


class _RemoteDecision(msgspec.Struct, rename="camel"):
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


class RemoteRouter(Router):
    """Has a service decide, in one call that is never retried, and tells it who served last."""

    def __init__(self, settings: GatewaySettings, token: str) -> None:
        if not (token.isascii() and token.isprintable() and token):
            raise ConfigError(f"Set {AUTH_VARIABLE} to the token that the policy service expects.")
        url = settings.policy_url.rstrip("/")
        self._route_url = url if urlsplit(url).path else f"{url}/route"
        self._feedback_url = f"{self._route_url.rpartition('/')[0]}/feedback"
        super().__init__({})
        self._memory = Memory(MemoryState(MAX_CONVERSATIONS))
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

    def memory_of(self, group: str) -> Memory:
        return self._memory

    async def ask(self, query: RouteQuery) -> Plan:
        """Do as `aplan`, with what only the wire needs."""
        request, call, offers = query.request, query.call, query.call.offers or ()
        conversation = conversation_of(request, call)
        if not call.shadow:
            query = query._replace(call=self._memory.recall(conversation, request, call))
        reply = await self._post(self._route_url, route_body(query))
        decision, version = read_reply(reply, [offer.target for offer in offers])
        if self._memory.caches.in_use:
            warm = self._memory.warm_caches(conversation, request)
            decision.lost_cache_share = warm.lost_share(request, decision.own_target)
        steps = range(len(offers)) if call.shadow else [decision.index, *decision.fallback_indexes]
        return Plan(request, call, offers, steps, decision, version)

    async def arecord(self, plan: Plan, trace: Trace, *, finished: bool = True) -> None:
        self.record(plan, trace)
        told = finished and self._settings.feedback and trace.mode != "baseline"
        for body in feedback_bodies(trace) if told else ():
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


def read_reply(data: bytes, offered: Sequence[Target]) -> tuple[Decision, str | None]:
    """Read a `/route` reply: the decision, and the version of the bundle if it gives one.

    Raises:
        PolicyError: If it is not JSON, is mistyped, or names a target that was not offered.
    """
    try:
        reply = msgspec.json.decode(data, type=_RemoteDecision)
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
    estimates = detail.estimates
    if [estimate.target for estimate in estimates] != list(offered):
        estimates = [Estimate(at, *target, None, None, None) for at, target in enumerate(offered)]
    chance = detail.probability or 0
    decision = Decision(
        index=order[0],
        label="unsafe_class_label" if label and not _SAFE_LABEL.fullmatch(label) else label or "",
        fallback_indexes=order[1:],
        estimates=estimates,
        probability=chance if 0 < chance <= 1 else math.nan,
        signals=detail.signals,
        recommended_index=detail.recommended_index if detail.recommended_index in order else None,
    )
    return decision, version if version and _SAFE_LABEL.fullmatch(version) else None


def _position(name: int | _Selector, offered: Sequence[Target]) -> int:
    if isinstance(name, _Selector):
        wanted = Target(name.provider, name.model)
        name = next((at for at, target in enumerate(offered) if target.matches(wanted)), -1)
    if not 0 <= name < len(offered):
        raise PolicyError("The policy's reply names a target that was not offered.")
    return name
