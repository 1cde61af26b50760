"""The routing listener: `/route`, `/feedback` and `/explain`.

The event loop does only what takes about a millisecond. Reading a large body, a transformer
embedding and a shared state each have threads of their own, so none holds up the others.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

from starlette.applications import Starlette
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from lrp.core.decision import UNTRAINED, Call, Decision, Label
from lrp.dialects.request import Request
from lrp.model.predictions import Prediction
from lrp.policy.decider import passthrough_label
from lrp.policy.memory import conversation_id
from lrp.policy.policy import Policy
from lrp.policy.shared_state import SharedState
from lrp.policy.wire import Feedback, RouteBody, read_feedback, reply_of
from lrp.serve.bodies import SMALL_BODY_BYTES, Bodies
from lrp.serve.lane import QuickLane, SlowLane
from lrp.serve.listener import ARRIVED
from lrp.serve.metrics import Tally
from lrp.serve.settings import Settings
from lrp.serve.web import json_response, make_app, protected

MAX_FEEDBACK_BYTES = SMALL_BODY_BYTES // 4  # small, so it never counts as in flight
# A decision still has to read its pin when the prediction has used up the deadline.
STATE_GRACE_S = 0.1
_FEEDBACK_WAIT_S = 1.0
_RETRY_WINDOW_S = 300
_STATE_THREADS = 4

_DEGRADED = {
    Label.NO_REQUEST_CONTENT: "no_request",
    Label.LATENCY_FALLBACK: "latency",
    Label.EMBEDDING_FALLBACK: "embedding",
    Label.UNCERTAIN_UNAVAILABLE: "uncertainty_unavailable",
}

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class _Evidence(NamedTuple):
    """What was learned of a request in time. `degraded` says why a prediction is missing."""

    call: Call
    detail: bool
    request: Request
    prediction: Prediction | None = None
    degraded: Label | None = None


class Routing:
    """One worker's endpoints. A request keeps the policy that it started with."""

    def __init__(self, settings: Settings, policy: Policy) -> None:
        self.tally = Tally()
        self._settings = settings
        self._bodies = Bodies()
        self._reading, self._slow, self._quick = SlowLane("read"), SlowLane("predict"), QuickLane()
        self._state_threads = ThreadPoolExecutor(_STATE_THREADS, thread_name_prefix="state")
        self._explaining = ThreadPoolExecutor(1, thread_name_prefix="explain")
        self.use(policy)

    def use(self, policy: Policy) -> None:
        """Decide by `policy` from the next request on."""
        self.policy = policy
        self._deadline_s = (self._settings.deadline_ms or policy.config.deadline_ms) / 1000
        self._slow.slots = policy.config.inference_workers
        for lane in (self._reading, self._slow, self._quick):
            lane.max_queue = policy.config.max_queue
        self._qualities = [self.tally.quality(target) for target in policy.bundle.targets]
        self._logged_failures: set[type] = set()

    @property
    def queued(self) -> int:
        return self._reading.waiting + self._slow.waiting + self._quick.waiting

    def app(self) -> Starlette:
        """Return the application to put on the routing port."""
        handlers = {"/route": self._route, "/feedback": self._feedback}
        if self._settings.enable_admin:
            handlers["/explain"] = self._explain
        token, count = self._settings.token, self.tally.count_error
        return make_app([protected(path, run, token, count) for path, run in handlers.items()])

    def probe_state(self) -> None:
        """Try the shared state, to notice an outage without traffic, and the end of one."""
        self._state_threads.submit(self.policy.state.get, "probe")

    async def _route(self, http: HttpRequest) -> Response:
        policy, qualities = self.policy, self._qualities
        arrived = http.scope[ARRIVED]
        deadline = arrived + self._deadline_s
        call, detail, request, prediction, degraded = await self._gather(policy, http, deadline)
        decide = partial(policy.decide, request, call, prediction, degraded=degraded)
        decision = await self._with_state(decide, deadline)
        self._count(decision)
        if prediction is not None:
            for histogram, quality in zip(qualities, prediction.quality, strict=True):
                histogram.observe(quality)
        self.tally.latency.observe(time.monotonic() - arrived)
        return json_response(reply_of(decision, policy.version, detail=detail))

    async def _explain(self, http: HttpRequest) -> Response:
        policy, deadline = self.policy, http.scope[ARRIVED] + self._deadline_s
        call, _, request, prediction, degraded = await self._gather(policy, http, deadline)
        explain = partial(policy.explanation, request, call, prediction, degraded=degraded)
        explanation = await asyncio.wrap_future(self._explaining.submit(explain))
        return json_response({**explanation, "bundleVersion": policy.version})

    async def _feedback(self, http: HttpRequest) -> Response:
        policy = self.policy
        feedback = read_feedback(
            await self._bodies.receive(http, policy.config, MAX_FEEDBACK_BYTES)
        )
        observe = partial(_observe_once, policy, feedback)
        new = await self._with_state(observe, time.monotonic() + _FEEDBACK_WAIT_S)
        self.tally.count("lrp_feedback_total", "accepted" if new else "repeated")
        return Response(status_code=204)

    async def _gather(self, policy: Policy, http: HttpRequest, deadline: float) -> _Evidence:
        # Two steps, so that the body's bytes are let go before the wait for a prediction.
        call, detail, request, _, late = evidence = await self._read(policy, http, deadline)
        if late or passthrough_label(request):
            return evidence
        lane = self._quick if policy.bundle.featurizer.fast else self._slow
        try:
            prediction = await lane.run(partial(policy.predict, request, call), deadline)
        except TimeoutError:
            return evidence._replace(degraded=Label.LATENCY_FALLBACK)
        except Exception as error:  # whatever a backend raises, traffic must still be served
            if type(error) not in self._logged_failures:
                self._logged_failures.add(type(error))
                _log.error("Prediction failed; using the strongest target.", exc_info=error)
            return evidence._replace(degraded=Label.EMBEDDING_FALLBACK)
        return _Evidence(call, detail, request, prediction)

    async def _read(self, policy: Policy, http: HttpRequest, deadline: float) -> _Evidence:
        data = await self._bodies.receive(http, policy.config, policy.config.max_body_bytes)
        try:
            body = RouteBody(data)
            policy.config.group_name(body.call.group)  # refuse an unknown group before any work
            small = len(data) <= SMALL_BODY_BYTES
            request = body.read() if small else await self._reading.run(body.read, deadline)
        except TimeoutError:
            return _Evidence(body.call, body.detail, body.unread(), None, Label.LATENCY_FALLBACK)
        finally:
            self._bodies.release(data)
        return _Evidence(body.call, body.detail, request)

    async def _with_state(self, job: Callable[[], _T], deadline: float) -> _T:
        """Run a job that uses the state. If a shared state is too slow, use the local copy."""
        state = self.policy.state
        if not isinstance(state, SharedState) or not state.up:
            return job()
        running = self._state_threads.submit(job)
        try:
            async with asyncio.timeout(max(deadline - time.monotonic(), STATE_GRACE_S)):
                return await asyncio.wrap_future(running)
        except TimeoutError:
            # On a busy loop the timer can fire before news of a finished job arrives.
            return job() if running.cancel() or not running.done() else running.result()

    def _count(self, decision: Decision) -> None:
        self.tally.count("lrp_route_total", decision.label.value)
        if reason := _DEGRADED.get(decision.label):
            self.tally.count("lrp_route_degraded_total", reason)
        if UNTRAINED in [estimate.excluded_reason for estimate in decision.estimates]:
            self.tally.count("lrp_route_degraded_total", "undertrained")


def _observe_once(policy: Policy, feedback: Feedback) -> bool:
    """Pass feedback on, and return True, unless it is a retry of one that already arrived."""
    if feedback.selected_target is None:
        return True
    group, target = feedback.group or "", feedback.selected_target.target
    key = "feedback:" + conversation_id(group, feedback.request_id, *target, str(feedback.status))
    if policy.state.get(key):
        return False
    policy.state.put(key, "1", _RETRY_WINDOW_S)
    policy.observe(
        group=group,
        target=target,
        status=feedback.status,
        latency_ms=feedback.latency_ms,
        ttfb_ms=feedback.ttfb_ms,
        conversation_key=feedback.conversation_key or "",
    )
    return True
