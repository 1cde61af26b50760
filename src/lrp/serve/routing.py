"""The routing listener: `/route`, `/feedback` and `/explain`, translated for the router.

The event loop does only what takes about a millisecond. Reading a large body, a transformer
embedding and a shared state each have threads of their own, so none holds up the others.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from lrp.core.decision import Call
from lrp.dialects.request import Request
from lrp.policy.config import Config
from lrp.policy.wire import (
    WORKLOAD_HEADER,
    RouteBody,
    read_feedback,
    read_workload_header,
    reply_of,
)
from lrp.runtime.queues import ThreadQueue
from lrp.runtime.router import Router
from lrp.serve.bodies import SMALL_BODY_BYTES, Bodies
from lrp.serve.listener import ARRIVED
from lrp.serve.settings import ServeSettings
from lrp.serve.web import json_response, make_app, protected

MAX_FEEDBACK_BYTES = SMALL_BODY_BYTES // 4  # small, so it never counts as in flight


class Endpoints:
    """One worker's endpoints.

    Attributes:
        reading: Where large bodies wait to be read.
    """

    def __init__(self, settings: ServeSettings, router: Router) -> None:
        self.reading = ThreadQueue("lrp-read")
        self._settings, self._router, self._bodies = settings, router, Bodies()
        self._first_group = next(iter(settings.sources))
        self._explaining = ThreadPoolExecutor(1, thread_name_prefix="lrp-explain")

    def app(self) -> Starlette:
        """Return the application to put on the routing port."""
        handlers = {"/route": self._route, "/feedback": self._feedback}
        if self._settings.enable_admin:
            handlers["/explain"] = self._explain
        token, count = self._settings.token, self._router.counts.count_error
        return make_app([protected(path, run, token, count) for path, run in handlers.items()])

    @property
    def _limits(self) -> Config:
        return self._router.policies[self._first_group].config

    async def _route(self, http: HttpRequest) -> Response:
        request, call, detail = await self._read(http)
        plan = await self._router.aplan(request, call, http.scope[ARRIVED])
        assert plan.decision is not None
        return json_response(reply_of(plan.decision, plan.bundle_version, detail=detail))

    async def _explain(self, http: HttpRequest) -> Response:
        request, call, _ = await self._read(http)
        version = self._router.policy_of(call.group).version
        explaining = self._explaining.submit(self._router.explain, request, call)
        _, explanation = await asyncio.wrap_future(explaining)
        return json_response({**explanation, "bundleVersion": version})

    async def _feedback(self, http: HttpRequest) -> Response:
        feedback = read_feedback(await self._bodies.receive(http, self._limits, MAX_FEEDBACK_BYTES))
        if attempt := feedback.attempt:
            group, key = feedback.group or "", feedback.conversation_key or ""
            await self._router.aobserve(group, attempt, key, feedback.request_id)
        else:
            self._router.counts.count("lrp_feedback_total", "accepted")
        return Response(status_code=204)

    async def _read(self, http: HttpRequest) -> tuple[Request, Call, bool]:
        """Read a `/route` body. Its bytes are let go before the wait for a prediction."""
        limits = self._limits
        data = await self._bodies.receive(http, limits, limits.max_body_bytes)
        try:
            body = RouteBody(data)
            if claimed := http.headers.get(WORKLOAD_HEADER):
                body.call = replace(body.call, claimed_workload=read_workload_header(claimed))
            if len(data) <= SMALL_BODY_BYTES:
                return body.read(), body.call, body.detail
            policy = self._router.policy_of(body.call.group)
            policy.config.group_name(body.call.group)  # refuse an unknown group before any work
            self.reading.max_queue = limits.max_queue
            deadline = self._router.deadline(policy, http.scope[ARRIVED])
            return await self.reading.arun(body.read, deadline), body.call, body.detail
        except TimeoutError:
            return body.unread(), body.call, body.detail
        finally:
            self._bodies.release(data)
