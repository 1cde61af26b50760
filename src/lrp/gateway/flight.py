"""One routed request from its decision to its ledger entry."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.dialects.request import Request
from lrp.gateway.conversations import Caller
from lrp.gateway.groups import Deployment, info_of
from lrp.ledger.rows import Attempt, Entry, Usage

CLIENT_LEFT = 499


class IncompleteStream(Exception):
    """A stream ended before its answer did."""


class Flight:
    """The state of a request, which LiteLLM's hooks reach in no fixed order and some twice.

    Attributes:
        ranking: The rank of each deployment that may serve, by its id. Replicas share a rank.
        prices: The price of each of those deployments.
        refusal: The error that ends this request, whichever fallback LiteLLM tries next.
        failure: The latest error of a provider.
        captured: The body as JSON, if this request is in the sample.
        streaming: The answer is on its way to the caller.
        guarded: A guardrail reads that stream, and LiteLLM may log it as it was before.
        cache_tokens: What the provider read from its prompt cache, or wrote to it.
    """

    def __init__(self, entry: Entry, request: Request, caller: Caller) -> None:
        self.entry, self.request, self.caller = entry, request, caller
        self.ranking: dict[str, int] = {}
        self.prices: dict[str, Price | None] = {}
        self.refusal: Exception | None = None
        self.failure: Exception | None = None
        self.captured: bytes | None = None
        self.streaming = self.guarded = False
        self.cache_tokens = 0
        self._began = time.perf_counter()
        self._attempt_began = 0.0
        self._tried: set[str] = set()
        self._open: Attempt | None = None
        self._last_sent_ms: float | None = None

    def remaining(self, deployments: Sequence[Deployment], picked: str | None) -> list[Deployment]:
        """Return copies of the untried deployments; LiteLLM picks among the lowest `order`.

        Args:
            picked: LiteLLM's previous pick, which may have failed before any call was made.
        """
        if picked is not None:
            self._tried.add(picked)
        self._end_attempt(None, "NoAnswer")
        return [
            {**each, "litellm_params": {**each["litellm_params"], "order": self.ranking[name]}}
            for each in deployments
            if (name := info_of(each)["id"]) in self.ranking and name not in self._tried
        ]

    def begin_attempt(self, deployment_id: str, target: Target) -> None:
        """Note a call to a provider. A dialect's bridge reports the same call again."""
        if self._open is not None and self._open.deployment == deployment_id:
            return
        self._end_attempt(None, "NoAnswer")
        self._tried.add(deployment_id)
        self._attempt_began = time.perf_counter()
        self._open = Attempt(target=target, started_at=time.time(), deployment=deployment_id)
        self.entry.attempts.append(self._open)

    def fail_attempt(self, error: Exception) -> None:
        """Note that the call under way failed."""
        if self._open is not None:
            self.failure = error
            self._end_attempt(_status_of(error), type(error).__name__)

    def sent(self) -> None:
        """Note that the answer, or a piece of it, goes to the caller."""
        self._last_sent_ms = _since(self._began)
        if self.entry.status is None and (attempt := self._open) is not None:
            self.entry.status, self.entry.served = 200, attempt.target
        if self.streaming and self.entry.ttfb_ms is None and self._open is not None:
            self.entry.ttfb_ms, self._open.ttfb_ms = self._last_sent_ms, _since(self._attempt_began)
            self.entry.served = self._open.target

    def bill(self, logged: Mapping[str, Any]) -> None:
        """Take usage and cost from LiteLLM's `standard_logging_object` for the last call."""
        if not self.entry.attempts:
            return
        attempt = self.entry.attempts[-1]
        if logged.get("cache_hit"):  # LiteLLM's own cache answered, which is no saving of ours
            attempt.usage, attempt.cost_usd = Usage(0, 0, 0), 0.0
            return
        reported = (logged.get("metadata") or {}).get("usage_object") or {}
        details = reported.get("prompt_tokens_details") or {}
        cached = details.get("cached_tokens") or reported.get("cache_read_input_tokens") or 0
        self.cache_tokens = cached + (reported.get("cache_creation_input_tokens") or 0)
        read, written = logged.get("prompt_tokens") or 0, logged.get("completion_tokens") or 0
        if read or written:
            attempt.usage = Usage(read, written, cached)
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
        self.entry.error_class = self.entry.error_class or type(error).__name__
        self.entry.latency_ms = self.entry.latency_ms or _since(self._began)
        if self.entry.ttfb_ms is None:
            self.entry.status, self.entry.served = _status_of(error) or 500, None

    def abandon(self) -> None:
        """Note that the caller hung up before the end of the answer."""
        if self.entry.error_class is None:
            self.entry.status, self.entry.error_class = CLIENT_LEFT, "ClientDisconnected"
            self.entry.latency_ms = _since(self._began)
            self._end_attempt(CLIENT_LEFT, "ClientDisconnected")

    def close(self) -> Entry:
        """Complete the entry."""
        entry = self.entry
        if entry.latency_ms is None:
            entry.latency_ms = self._last_sent_ms
        if (attempt := self._open) is not None and entry.latency_ms is not None:
            attempt.status = 200
            attempt.latency_ms = entry.latency_ms - (self._attempt_began - self._began) * 1000
        if entry.attempts and (entry.served or entry.attempts[-1].cost_usd):
            entry.usage, entry.cost_usd = entry.attempts[-1].usage, entry.attempts[-1].cost_usd
        return entry

    def _end_attempt(self, status: int | None, error_class: str) -> None:
        if (attempt := self._open) is not None:
            attempt.status, attempt.error_class = status, error_class
            attempt.latency_ms, self._open = _since(self._attempt_began), None


def _since(began: float) -> float:
    return (time.perf_counter() - began) * 1000


def _status_of(error: Exception) -> int | None:
    status = str(getattr(error, "status_code", None) or getattr(error, "code", None))
    return int(status) if status.isdecimal() else None
