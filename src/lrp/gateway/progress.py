"""One routed request on its way through LiteLLM: its plan, its attempts and their bill."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from lrp.core.decision import Offer
from lrp.core.litellm_config import Deployment, info_of, order_of
from lrp.core.prices import Usage
from lrp.core.targets import Target
from lrp.core.trace import Attempt, ResponseStatus, Trace, failure_of
from lrp.dialects.answers import read_bill, read_usage
from lrp.policy.eligibility import lowered_cap
from lrp.runtime.router import Plan
from lrp.runtime.walk import Obtained

CLIENT_LEFT = 499


class IncompleteStream(Exception):
    """A stream ended before its answer did."""

    status_code = 502

    def __str__(self) -> str:
        return "The provider's stream ended before its answer did."


class Draw(NamedTuple):
    """A request that is drawn for a site's learner: its body as JSON, and who may answer it."""

    body: bytes
    key: str
    allowed: tuple[Target, ...]
    audit: bool
    chance: float

    def __repr__(self) -> str:
        return "Draw()"


class Progress:
    """The state of a request, which LiteLLM's hooks reach in no fixed order and some twice.

    Attributes:
        key_source: Where the conversation's key comes from.
        members: The ids of the group's deployments.
        ranks: Of each deployment that may serve and is untried, by its id. Replicas share a rank.
        offers: What each deployment that may serve takes and costs.
        caps: The lower output cap that a deployment is to be sent, if it needs one.
        held: The only deployments that may serve, if the policy may not choose.
        narrowed: A cascade has an answer, and asks one more target: no other may stand in.
        discarded: The answers that it did not return, if this request is drawn for a learner.
        refusal: The error that ends this request, whichever fallback LiteLLM tries next.
        failure: The latest error of a provider.
        captured: The body as JSON, if this request is to be captured.
        drawn: The same for a site's learner.
        asked: The whole input as JSON, if no provider will store the answer and we must.
        streaming: The answer is on its way to the caller.
        guarded: A guardrail reads that stream, and LiteLLM may log it as it was before.
        counted: The provider's own count of a Chat stream, which LiteLLM goes on to alter.
        task: The one that serves the caller.
    """

    def __init__(self, plan: Plan, dialect: str, mode: str, key_source: str) -> None:
        self.plan, self.trace, self.key_source = plan, plan.trace(), key_source
        self.trace.dialect, self.trace.mode, self.trace.outcome = dialect, mode, None
        self.members: set[str] = set()
        self.ranks: dict[str, int] = {}
        self.offers: dict[str, Offer] = {}
        self.caps: dict[str, int | None] = {}
        self.held: list[Deployment] | None = None
        self.narrowed = False
        self.discarded: Sequence[Obtained] = ()
        self.refusal: Exception | None = None
        self.failure: Exception | None = None
        self.captured: bytes | None = None
        self.drawn: Draw | None = None
        self.asked: bytes | None = None
        self.counted: dict[str, Any] | None = None
        self.answer: Any = None
        self.streaming = self.guarded = self.delivered = self.billed = False
        self.task: asyncio.Task[Any] | None = None
        self.timer: asyncio.TimerHandle | None = None
        self._began = time.perf_counter()
        self._attempt_began = 0.0
        self._open: Attempt | None = None
        self._last_sent_ms: float | None = None

    def follow(self, plan: Plan, eligible: Sequence[tuple[Deployment, Offer]]) -> None:
        """Rank deployments by their target's step, then by the configured `order`."""
        self.plan = plan
        plan.describe(self.trace)
        steps = {plan.offers[index].target: (step, index) for step, index in enumerate(plan.steps)}
        places = {}
        for deployment, offer in eligible:
            if offer.target in steps:
                name, (step, index) = info_of(deployment)["id"], steps[offer.target]
                places[name] = step, order_of(deployment)
                known = plan.offers[index].price  # the policy's, if the deployment has none
                self.offers[name] = offer if offer.price else replace(offer, price=known)
                self.caps[name] = lowered_cap(plan.offers[index], plan.request, 0)
        distinct = sorted(set(places.values()))
        self.ranks = {name: distinct.index(place) + 1 for name, place in places.items()}

    def hold(self, anchors: Sequence[tuple[Deployment, Offer]]) -> None:
        """Send the request as it came to these deployments, and to no other, whatever the plan."""
        self.held, planned = [deployment for deployment, _ in anchors], self.offers
        self.ranks, self.offers, self.caps = {}, {}, {}
        orders = sorted(set(map(order_of, self.held)))
        for deployment, offer in anchors:
            name = info_of(deployment)["id"]
            self.ranks[name] = orders.index(order_of(deployment)) + 1
            self.offers[name] = planned.get(name, offer)

    def move_on(self, picked: str | None) -> None:
        """Leave LiteLLM's previous pick, which may have failed before any call was made."""
        self.ranks.pop(picked or "", None)
        self._end_attempt("upstream_error", None, "NoAnswer")

    def begin_attempt(self, deployment_id: str, target: Target) -> None:
        """Note a call to a provider. A dialect's bridge reports the same call again."""
        if self._open is not None and self._open.deployment == deployment_id:
            return
        self.move_on(deployment_id)
        self._attempt_began, self.counted = time.perf_counter(), None
        self._open = self.trace.add_attempt(target, deployment_id)

    def fail_attempt(self, error: Exception) -> None:
        """Note that the call under way failed."""
        if self._open is not None:
            self.failure = error
            status, code, error_class = failure_of(error)
            # A reply that held no answer may have come with a 200.
            self._end_attempt(status, 502 if code and code < 400 else code, error_class)

    def open_offer(self) -> int | None:
        """Return the offer of the call under way, unless that is to another group."""
        if self._open is None or self._open.deployment not in self.members:
            return None
        return [offer.target for offer in self.plan.offers].index(self._open.target)

    def name_author(self, model: str) -> None:
        """Note who wrote a cached answer, by its `model`. It need not be the target just asked."""
        named = [offer.target for offer in self.plan.offers if offer.target.model in model]
        if named and self._open is not None:
            self._open.target = max(named, key=lambda target: len(target.model))

    def answered(self, counts: dict[str, Any], cost_usd: float) -> Attempt:
        """End and bill a call whose answer may yet be discarded."""
        attempt, self._open = self._open, None
        assert attempt is not None
        attempt.http_status, attempt.duration_ms = 200, _since(self._attempt_began)
        self._charge(attempt, counts, cost_usd)
        return attempt

    def narrow(self, offer: int, ranks: Mapping[str, int]) -> int:
        """Let only the replicas of one offer take the next call, and count them."""
        target, self.narrowed, self.failure = self.plan.offers[offer].target, True, None
        self.ranks = {name: at for name, at in ranks.items() if self.offers[name].target == target}
        return len(self.ranks)

    def accept(self, discarded: Sequence[Obtained]) -> None:
        """Note that a cascade has ended. A call that it cut off is no longer under way."""
        self._open, self.discarded = None, discarded if self.drawn else ()

    def sent(self) -> None:
        """Note that the answer, or a piece of it, goes to the caller."""
        self._last_sent_ms = _since(self._began)
        if self.trace.http_status is None and (attempt := self.trace.accepted or self._open):
            self.trace.http_status, self.trace.target = 200, attempt.target
        if self.streaming and self.trace.ttfb_ms is None and self._open is not None:
            self.trace.ttfb_ms, self._open.ttfb_ms = self._last_sent_ms, _since(self._attempt_began)
            self.trace.target = self._open.target

    def bill(self, logged: Mapping[str, Any]) -> None:
        """Take the answer and its usage from LiteLLM's `standard_logging_object`."""
        self.billed, self.answer = True, logged.get("response")
        if self.trace.accepted or not self.trace.attempts:  # a cascade has billed each call apart
            return
        attempt = self.trace.attempts[-1]
        if logged.get("cache_hit"):  # LiteLLM's own cache answered, which is no saving of ours
            attempt.usage, attempt.cost_usd = Usage(0, 0, 0), 0.0
            return
        if (counts := self.counted) is None:
            counts = (logged.get("metadata") or {}).get("usage_object") or {}
        self._charge(attempt, counts, logged.get("response_cost"))

    def _charge(self, attempt: Attempt, counts: dict[str, Any], cost_usd: float | None) -> None:
        offer = self.offers.get(attempt.deployment or "")
        attempt.charge(read_usage(counts), offer.price if offer else None, read_bill(counts))
        if attempt.usage and attempt.cost_usd is None:  # LiteLLM says 0 where it has no price
            attempt.cost_usd = cost_usd or None

    def fail(self, error: Exception) -> None:
        """Note that the caller gets an error, in place of an answer or in the middle of one."""
        self.fail_attempt(error)
        self.trace.error_class = self.trace.error_class or type(error).__name__
        self.trace.duration_ms = self.trace.duration_ms or _since(self._began)
        if self.trace.ttfb_ms is None:
            self.trace.http_status, self.trace.target = failure_of(error)[1] or 500, None

    def abandon(self, status: int = CLIENT_LEFT, cause: str = "ClientDisconnected") -> None:
        """Note that the request ends before its answer does, through no fault of a provider."""
        if self.trace.error_class is None:
            self.trace.http_status, self.trace.error_class = status, cause
            self.trace.duration_ms = _since(self._began)
            self._end_attempt("upstream_error", status, cause)

    def close(self) -> Trace:
        """Complete the trace."""
        trace = self.trace
        if trace.duration_ms is None:
            trace.duration_ms = self._last_sent_ms
        if (attempt := self._open) is not None and trace.duration_ms is not None:
            attempt.http_status = 200
            attempt.duration_ms = trace.duration_ms - (self._attempt_began - self._began) * 1000
        return trace

    def _end_attempt(self, status: ResponseStatus, code: int | None, error_class: str) -> None:
        if (attempt := self._open) is not None:
            attempt.status, attempt.http_status, attempt.error_class = status, code, error_class
            attempt.duration_ms, self._open = _since(self._attempt_began), None


def _since(began: float) -> float:
    return (time.perf_counter() - began) * 1000
