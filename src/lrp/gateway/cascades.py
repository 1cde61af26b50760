"""Follow a cascade inside one LiteLLM request, between its pre-call and post-call guardrails.

Each later step is a new call of the proxy's router, so the hooks and the key's limits apply to it.
LiteLLM logs the request once, with the accepted answer and the cost of every call.
"""

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import msgspec
from litellm.constants import RETURN_RAW_MODEL_NAME_METADATA_KEY
from litellm.litellm_core_utils.request_timeout_resolver import get_configured_request_timeout
from litellm.proxy import common_request_processing, proxy_server

from lrp.dialects.answers import MALFORMED, Answer, ReportedError, read_answer
from lrp.dialects.turns import plain
from lrp.gateway.body import metadata_of
from lrp.gateway.limits import MINUTE_S
from lrp.gateway.progress import Progress
from lrp.gateway.route_body import to_json
from lrp.gateway.tracker import Tracker
from lrp.gateway.withheld import WithheldLogs, withhold_on_request
from lrp.runtime.walk import Obtained, Steps, Walk

_ROUTES = ("acompletion", "aresponses", "anthropic_messages")
_METADATA = ("metadata", "litellm_metadata")
# The SDKs say when they will hang up. Both wait for ten minutes by default.
_TIMEOUT_HEADERS = ("x-stainless-timeout", "x-stainless-read-timeout")
_MOST_MINUTES = 10
_USED_SHARE = 0.9  # of a timeout; the rest is for guardrails, and for sending the answer

_whole: ContextVar["WholeRequest | None"] = ContextVar("whole_request", default=None)

_Route = Callable[..., Awaitable[Any]]


def follow_cascades(tracker: Tracker) -> None:
    """Wrap the function by which the proxy hands a request to its router. No hook stands there."""
    proxy: Any = common_request_processing
    route_request = proxy.route_request

    async def route_and_follow(data: dict[str, Any], **rest: Any) -> Any:
        first_call = await route_request(data=data, **rest)
        if rest.get("route_type") not in _ROUTES or data.get("stream"):
            return first_call
        return WholeRequest(tracker, data, partial(route_request, **rest)).serve(first_call)

    proxy.route_request = route_and_follow
    withhold_on_request()


def whole_request(call: Mapping[str, Any]) -> "WholeRequest | None":
    """Return the request of which this is the first call, if it could make further ones."""
    request = _whole.get()
    own = request and request.data.get("litellm_logging_obj") is call.get("litellm_logging_obj")
    return request if own else None


class WholeRequest:
    """A request that is not streamed. Unless `expect` finds a reason, it takes one call."""

    def __init__(self, tracker: Tracker, data: dict[str, Any], route: _Route) -> None:
        self.data, self._tracker, self._route = data, tracker, route
        self._logs: WithheldLogs | None = None

    def expect(self, progress: Progress, body: Mapping[str, Any]) -> None:
        """Keep what later steps need, if the plan may have any. Call it before the first call."""
        if progress.held is not None or not Steps(progress.plan).reads_answers:
            return
        self._progress, self._body = progress, to_json(body)  # LiteLLM changes it in place
        self._metadata = {n: dict(v) for n in _METADATA if isinstance(v := self.data.get(n), dict)}
        self._logs = WithheldLogs(self.data["litellm_logging_obj"])
        self._ends: dict[int, tuple[bytes | None, dict[str, Any]]] = {}

    async def serve(self, first_call: Awaitable[Any]) -> Any:
        """Return the one response that the guardrails, the logs and the caller get."""
        _whole.set(self)
        response = await first_call
        if (logs := self._logs) is None:
            return response
        progress, tracker = self._progress, self._tracker
        first = progress.open_offer()
        # LiteLLM's cache holds only answers that were returned. Another group's is the last resort.
        if logs.from_cache or first is None:
            if logs.from_cache:
                progress.name_author(str(plain(response).get("model")))
                metadata_of(self.data)[RETURN_RAW_MODEL_NAME_METADATA_KEY] = True
            await logs.release(logs.answered())
            return response
        given = {first: self._obtain(logs, first, response, self.data)}
        progress.ranks, untried = {}, progress.ranks

        async def ask(offer: int) -> Obtained | None:
            if given:  # until the first answer, LiteLLM's own fallbacks have followed the steps
                return given.pop(offer, None)
            return await self._ask(logs, offer, untried)

        body, counts = msgspec.json.decode(self._body), tracker.router.counts
        walk = Walk(progress.plan, progress.trace, counts, body, tracker.check, self._seconds())
        try:
            accepted = await walk.afollow(ask)
        except BaseException:
            logs.discard_all()
            raise
        assert accepted is not None
        progress.accept(walk.discarded)
        progress.asked, metadata = self._ends[accepted.attempt.sequence]
        self._adopt(metadata)
        await logs.release(list(self._ends).index(accepted.attempt.sequence))
        return accepted.response

    async def _ask(self, logs: WithheldLogs, offer: int, ranks: dict[str, int]) -> Obtained | None:
        replicas = self._progress.narrow(offer, ranks)
        call = self.data | {name: dict(values) for name, values in self._metadata.items()}
        call |= msgspec.json.decode(self._body)
        call["fallbacks"] = (call.get("fallbacks") or [])[: max(replicas - 1, 0)]
        call["cache"] = {**(call.get("cache") or {}), "no-cache": True}
        logs.begin_call()
        try:
            response = await (await self._route(data=call))
        except Exception as error:  # it may quote an answer, and there is one to return
            self._progress.fail_attempt(error)
            return None
        return self._obtain(logs, offer, response, call)

    def _obtain(
        self, logs: WithheldLogs, offer: int, response: Any, call: Mapping[str, Any]
    ) -> Obtained:
        attempt = self._progress.answered(*logs.bill_of(logs.answered(response)))
        self._ends[attempt.sequence] = self._progress.asked, metadata_of(call)
        answer: Answer | None = None
        with suppress(ReportedError, *MALFORMED):
            answer = read_answer(plain(response))
            attempt.status = "refused" if answer.refused else "ok"
        return Obtained(attempt, answer, response)

    def _adopt(self, accepted: Mapping[str, Any]) -> None:
        """Make the request's metadata name the deployment whose answer is returned."""
        before, own = metadata_of(self._metadata), metadata_of(self.data)
        own.update({k: v for k, v in accepted.items() if before.get(k) is not v})
        if self._progress.trace.added_ms is not None:
            own[RETURN_RAW_MODEL_NAME_METADATA_KEY] = True

    def _seconds(self) -> float:
        """Return the time that all the calls have: most of the shortest timeout that applies."""
        router: Any = proxy_server.llm_router
        headers = metadata_of(self.data).get("headers") or {}
        given = [value for name, value in headers.items() if name.lower() in _TIMEOUT_HEADERS]
        given += [self.data.get("timeout"), self.data.get("request_timeout")]
        given += [router._explicit_timeout, router.default_litellm_params.get("timeout")]
        given.append(get_configured_request_timeout())
        limits = []
        for value in given:
            with suppress(TypeError, ValueError):
                limits += [float(value)] if 0 < float(value) < math.inf else []
        return _USED_SHARE * min(limits, default=_MOST_MINUTES * MINUTE_S)
