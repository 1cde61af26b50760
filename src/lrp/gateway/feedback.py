"""`POST /lrp/feedback`: how a request or a conversation turned out, from the key that made it."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa
from fastapi import Depends, Request
from fastapi.routing import APIRoute
from litellm.proxy._types import LiteLLMRoutes, UserAPIKeyAuth
from litellm.proxy.auth.user_api_key_auth import user_api_key_auth
from litellm.proxy.common_utils.http_parsing_utils import safe_set_request_parsed_body
from starlette.responses import Response

from lrp.core.trace import Trace
from lrp.errors import ConfigError
from lrp.gateway.limits import error_response
from lrp.gateway.rollout import Rollout
from lrp.gateway.tracker import USAGE_WAIT_S
from lrp.ledger.database import Database
from lrp.ledger.records import conversation_hash
from lrp.ledger.schema import requests
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.messages import TaskFeedback

PATH = "/lrp/feedback"
MAX_BYTES = 16 * 2**10
MAX_RECENT, MAX_AT_ONCE, MAX_CALLS = 10_000, 256, 1000
# How long another gateway's row is awaited. An id shows that it is real, and a session does not.
ID_WAIT_S, SESSION_WAIT_S = USAGE_WAIT_S + 2, 2.0
_DATABASE_WAIT_S, _RETRY_S = 10.0, 0.1
_IDS = ("request_id", "x-lrp-request-id", "id")
_SESSIONS = ("session_id", "conversation_id", "session", "conversation", "x-litellm-session-id")
_OUTCOMES = ("outcome", "score", "success")
_WORDS = {"success": 1.0, "failure": 0.0}
_UNKNOWN = "This key has made no such request or conversation."

_T = TypeVar("_T")


class _Refused(Exception):
    """An HTTP status, and what the caller is told."""


class _Said(NamedTuple):
    request_id: str
    session: str
    whole: bool
    outcome: float


class _PastCall(NamedTuple):
    request_id: str
    at: float
    group: str
    conversation: str
    session: str | None
    policy: str | None
    arm: str | None
    has_tools: bool
    opening: bool


async def _body_for_us_alone(request: Request) -> bytes:
    """LiteLLM's check of the key would read the body as a call to a model, or as a form."""
    safe_set_request_parsed_body(request, {})
    return await request.body()


class FeedbackDesk:
    """Finds the arm that feedback is about, among this worker's requests or in the ledger."""

    def __init__(self, site: Site, ledger: str, rollout: Rollout) -> None:
        self._site, self._ledger = SiteDatabase(site, writable=True), Database(ledger)
        self._rollout, self._pending = rollout, 0
        self._recent: OrderedDict[str, _PastCall] = OrderedDict()
        self._thread = ThreadPoolExecutor(1, "lrp-feedback")  # so a hang holds up nothing else

    def note(self, trace: Trace, *, has_tools: bool) -> None:
        """Remember a request, whose feedback may come before the ledger has its row."""
        conversation = conversation_hash(trace.conversation_key or trace.request_id)
        self._recent[trace.request_id] = _PastCall(
            *(trace.request_id, trace.started_at, trace.group, conversation, trace.session),
            *(trace.policy_name, trace.arm, has_tools, bool(trace.opening)),
        )
        if len(self._recent) > MAX_RECENT:
            self._recent.popitem(last=False)

    def route(self) -> APIRoute:
        """Return the route, which every key that may call a model may call."""
        LiteLLMRoutes.openai_routes.value.append(PATH)
        LiteLLMRoutes.llm_api_routes.value.append(PATH)
        return APIRoute(PATH, self._receive, methods=["POST"], include_in_schema=False)

    async def _receive(
        self,
        request: Request,
        body: Annotated[bytes, Depends(_body_for_us_alone)],
        auth: Annotated[UserAPIKeyAuth, Depends(user_api_key_auth)],
    ) -> Response:
        self._pending += 1
        try:
            if self._pending > MAX_AT_ONCE:
                raise _Refused(429, "Too much feedback is waiting. Try again.")
            said = _read(body, request.headers)
            await self._record(self._rollout.key_of(auth), said)
        except _Refused as refused:
            return error_response(*refused.args)
        except (ConfigError, TimeoutError):
            return error_response(503, "Feedback cannot be stored just now. Try again.")
        finally:
            self._pending -= 1
        about = "conversation" if said.whole else "request"
        reply = {"recorded": about, "outcome": said.outcome}
        return Response(msgspec.json.encode(reply), media_type="application/json")

    async def _record(self, key: str, said: _Said) -> None:
        if not said.request_id:
            session = self._rollout.session_of(key, said.session)
            calls = await self._find("session", session, SESSION_WAIT_S)
        elif not self._rollout.is_own(key, said.request_id):
            raise _Refused(404, _UNKNOWN)
        elif known := self._recent.get(said.request_id):
            calls = [known]
        else:
            calls = await self._find("request_id", said.request_id, ID_WAIT_S)
        if said.request_id and said.whole:
            found = await self._find("session", calls[0].session or "", 0)
            calls += [call for call in found if call.conversation == calls[0].conversation]
        for conversation in {call.conversation for call in calls}:  # one for each group
            call = _telling([each for each in calls if each.conversation == conversation])
            feedback = TaskFeedback(
                at=time.time(),
                group=call.group,
                key=key,
                conversation=conversation,
                request_id=None if said.whole else call.request_id,
                policy=call.policy,
                routed=call.arm == "routed",
                outcome=said.outcome,
                tool_loop=call.has_tools,
            )
            await self._apart(self._site.add_feedback, feedback)

    async def _find(self, column: str, value: str, wait_s: float) -> list[_PastCall]:
        deadline = time.monotonic() + wait_s
        while True:
            here = [call for call in self._recent.values() if getattr(call, column) == value]
            if found := here + await self._apart(self._in_ledger, column, value):
                return found
            if time.monotonic() >= deadline:
                raise _Refused(404, _UNKNOWN)
            await asyncio.sleep(_RETRY_S)

    def _in_ledger(self, column: str, value: str) -> list[_PastCall]:
        names = "request_id started_at group_name conversation session policy_name arm"
        query = sa.select(*(requests.c[name] for name in f"{names} tool_count opening".split()))
        query = query.where(requests.c[column] == value).order_by(requests.c.started_at.desc())
        with self._ledger.transaction() as connection:
            rows = connection.execute(query.limit(MAX_CALLS)).all()
        return [
            _PastCall(
                *(name, at.replace(tzinfo=at.tzinfo or UTC).timestamp(), group),
                *(conversation or conversation_hash(name), session, policy, arm),
                *(bool(tools), bool(opening)),
            )
            for name, at, group, conversation, session, policy, arm, tools, opening in rows
        ]

    async def _apart(self, job: Callable[..., _T], *arguments: Any) -> _T:
        running = asyncio.wrap_future(self._thread.submit(job, *arguments))
        return await asyncio.wait_for(running, _DATABASE_WAIT_S)


def _telling(calls: list[_PastCall]) -> _PastCall:
    """Return the call that gives a conversation its arm: the first under its latest policy.

    Going by a later one would count the long conversations, which a rise reaches, as routed.
    """
    calls = sorted(calls, key=lambda call: call.at)
    start = max((at for at, call in enumerate(calls) if call.opening), default=0)
    calls = [call for call in calls[start:] if call.policy == calls[-1].policy]
    return next((call for call in calls if call.has_tools), calls[0])


def _read(data: bytes, headers: Mapping[str, str]) -> _Said:
    if len(data) > MAX_BYTES:
        raise _Refused(413, f"Feedback may be at most {MAX_BYTES // 2**10} KiB.")
    body = None
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        body = msgspec.json.decode(data)
    if not isinstance(body, dict):
        raise _Refused(400, 'Send a JSON object, such as {"request_id": "lrp_...", "outcome": 1}.')
    request_id, session = _name(body, _IDS), _name(body, _SESSIONS)
    if not (request_id or session):
        request_id, session = _name(headers, _IDS), _name(headers, _SESSIONS)
    if not (request_id or session):
        raise _Refused(400, "Give `request_id` or `session_id`, as a string.")
    if (scope := body.get("scope")) not in (None, "conversation", "session", "request"):
        raise _Refused(400, "`scope` must be `request` or `conversation`.")
    if scope == "request" and not request_id:
        raise _Refused(400, "Feedback on one request needs its `request_id`.")
    whole = not request_id or scope not in (None, "request") or body.get("conversation") is True
    return _Said(request_id, session, whole, _outcome(body))


def _name(values: Mapping[str, Any], spellings: tuple[str, ...]) -> str:
    given = (values.get(name) for name in spellings)
    return next((str(each).strip() for each in given if type(each) in (str, int)), "")


def _outcome(body: Mapping[str, Any]) -> float:
    value = next((body[name] for name in _OUTCOMES if body.get(name) is not None), None)
    value = _WORDS.get(value.lower()) if isinstance(value, str) else value
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise _Refused(400, "`outcome` must be true, false, or a number from 0 to 1.")
    return float(value)
