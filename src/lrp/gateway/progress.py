"""One routed request on its way through LiteLLM, from its plan to its trace."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from lrp.core.decision import Offer
from lrp.core.prices import Price, Usage
from lrp.core.targets import Target
from lrp.core.trace import Attempt, ResponseStatus, Trace, failure_of
from lrp.gateway.groups import Deployment, info_of, order_of
from lrp.runtime.router import Plan

CLIENT_LEFT = 499


class IncompleteStream(Exception):
    """A stream ended before its answer did."""


class Progress:
    """The state of a request, which LiteLLM's hooks reach in no fixed order and some twice.

    Attributes:
        key_source: Where the conversation's key comes from.
        ranking: The rank of each deployment that may serve, by its id. Replicas share a rank.
        prices: The price of each of those deployments.
        refusal: The error that ends this request, whichever fallback LiteLLM tries next.
        failure: The latest error of a provider.
        captured: The body as JSON, if this request is in the sample.
        streaming: The answer is on its way to the caller.
        guarded: A guardrail reads that stream, and LiteLLM may log it as it was before.
    """

    def __init__(self, plan: Plan, dialect: str, mode: str, key_source: str) -> None:
        self.plan, self.trace, self.key_source = plan, plan.trace(), key_source
        self.trace.dialect, self.trace.mode, self.trace.outcome = dialect, mode, None
        self.ranking: dict[str, int] = {}
        self.prices: dict[str, Price | None] = {}
        self.refusal: Exception | None = None
        self.failure: Exception | None = None
        self.captured: bytes | None = None
        self.streaming = self.guarded = False
        self._began = time.perf_counter()
        self._attempt_began = 0.0
        self._tried: set[str] = set()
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
                self.prices[name] = offer.price or plan.offers[index].price
        distinct = sorted(set(places.values()))
        self.ranking = {name: distinct.index(place) + 1 for name, place in places.items()}

    def remaining(self, deployments: Sequence[Deployment], picked: str | None) -> list[Deployment]:
        """Return copies of the untried deployments; LiteLLM picks among the lowest `order`.

        Args:
            picked: LiteLLM's previous pick, which may have failed before any call was made.
        """
        if picked is not None:
            self._tried.add(picked)
        self._end_attempt("upstream_error", None, "NoAnswer")
        return [
            {**each, "litellm_params": {**each["litellm_params"], "order": self.ranking[name]}}
            for each in deployments
            if (name := info_of(each)["id"]) in self.ranking and name not in self._tried
        ]

    def begin_attempt(self, deployment_id: str, target: Target) -> None:
        """Note a call to a provider. A dialect's bridge reports the same call again."""
        if self._open is not None and self._open.deployment == deployment_id:
            return
        self._end_attempt("upstream_error", None, "NoAnswer")
        self._tried.add(deployment_id)
        self._attempt_began = time.perf_counter()
        self._open = self.trace.add_attempt(target, deployment_id)

    def fail_attempt(self, error: Exception) -> None:
        """Note that the call under way failed."""
        if self._open is not None:
            self.failure = error
            self._end_attempt(*failure_of(error))

    def sent(self) -> None:
        """Note that the answer, or a piece of it, goes to the caller."""
        self._last_sent_ms = _since(self._began)
        if self.trace.http_status is None and (attempt := self._open) is not None:
            self.trace.http_status, self.trace.target = 200, attempt.target
        if self.streaming and self.trace.ttfb_ms is None and self._open is not None:
            self.trace.ttfb_ms, self._open.ttfb_ms = self._last_sent_ms, _since(self._attempt_began)
            self.trace.target = self._open.target

    def bill(self, logged: Mapping[str, Any]) -> None:
        """Take usage and cost from LiteLLM's `standard_logging_object` for the last call."""
        if not self.trace.attempts:
            return
        attempt = self.trace.attempts[-1]
        if logged.get("cache_hit"):  # LiteLLM's own cache answered, which is no saving of ours
            attempt.usage, attempt.cost_usd = Usage(0, 0, 0), 0.0
            return
        reported = (logged.get("metadata") or {}).get("usage_object") or {}
        details = reported.get("prompt_tokens_details") or {}
        cached = details.get("cached_tokens") or reported.get("cache_read_input_tokens") or 0
        read, written = logged.get("prompt_tokens") or 0, logged.get("completion_tokens") or 0
        if read or written:
            attempt.usage = Usage(
                read, written, cached, reported.get("cache_creation_input_tokens")
            )
        price = self.prices.get(attempt.deployment or "") or Price()
        own = price.cost(read, written, cached) if read or written else None
        theirs = logged.get("response_cost")
        # LiteLLM's figure knows tiers and providers' own bills. But it says 0 for a model
        # with no price, and takes cached tokens to be free where they have none.
        trusted = theirs and not (cached and price.cached_input is None and own is not None)
        attempt.cost_usd = theirs if trusted else own

    def fail(self, error: Exception) -> None:
        """Note that the caller gets an error, in place of an answer or in the middle of one."""
        self.fail_attempt(error)
        self.trace.error_class = self.trace.error_class or type(error).__name__
        self.trace.duration_ms = self.trace.duration_ms or _since(self._began)
        if self.trace.ttfb_ms is None:
            self.trace.http_status, self.trace.target = failure_of(error)[1] or 500, None

    def abandon(self) -> None:
        """Note that the caller hung up before the end of the answer."""
        if self.trace.error_class is None:
            self.trace.http_status, self.trace.error_class = CLIENT_LEFT, "ClientDisconnected"
            self.trace.duration_ms = _since(self._began)
            self._end_attempt("upstream_error", CLIENT_LEFT, "ClientDisconnected")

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
