"""Make a plan's calls through the `ask` that a program gives to `Policy.run`, and trace them."""

import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lrp.core.trace import Attempt, Trace, failure_of
from lrp.dialects.answers import MALFORMED, Answer, ReportedError, read_answer, read_usage
from lrp.dialects.request import with_cap
from lrp.dialects.turns import plain
from lrp.errors import InputError, NoAnswer
from lrp.runtime.router import Plan
from lrp.runtime.walk import Obtained


class NoChoices(ReportedError):
    """A Chat response holds no message."""


class LibraryCalls:
    """The calls for one request. Offers are given by their positions in the plan."""

    def __init__(self, plan: Plan, body: Any, ask: Callable[..., Any]) -> None:
        if not callable(ask):
            raise InputError("`ask` must be a function of a target and the body.")
        self.plan, self.body, self.trace, self._ask = plan, body, plan.trace(), ask
        self._failure: Exception | None = None
        self._began = self._call_began = time.perf_counter()

    def make(self, offer: int) -> Obtained | None:
        """Ask one offer. None says that the call failed."""
        attempt, sent = self._begin(offer)
        try:
            response = self._ask(attempt.target, sent)
        except Exception as error:
            self._fail(attempt, error)
            return None
        return self._end(offer, attempt, response)

    async def amake(self, offer: int) -> Obtained | None:
        """Do as `make`, with an `ask` that may be async."""
        attempt, sent = self._begin(offer)
        try:
            asked = self._ask(attempt.target, sent)
            response = await asked if inspect.isawaitable(asked) else asked
        except Exception as error:
            self._fail(attempt, error)
            return None
        return self._end(offer, attempt, response)

    def close(self, accepted: Obtained | None) -> Trace:
        """Complete the trace."""
        self.trace.duration_ms = (time.perf_counter() - self._began) * 1000
        if accepted:
            self.trace.target, self.trace.response = accepted.attempt.target, accepted.response
        return self.trace

    def result(self) -> Trace:
        """Return the trace, or raise `NoAnswer` with it."""
        if self.trace.target is not None:
            return self.trace
        self.trace.error_class = type(self._failure).__name__
        failures = ", ".join(f"{a.target} ({a.error_class})" for a in self.trace.attempts)
        error = NoAnswer(f"Every target failed: {failures}.")
        error.trace = self.trace
        raise error from self._failure

    def _begin(self, offer: int) -> tuple[Attempt, Any]:
        decision, self._call_began = self.plan.decision, time.perf_counter()
        cap = decision.estimates[offer].max_tokens if decision else None
        attempt = self.trace.add_attempt(self.plan.offers[offer].target)
        return attempt, with_cap(self.body, cap) if cap else self.body

    def _end(self, offer: int, attempt: Attempt, response: Any) -> Obtained | None:
        _check_response(response)
        price = self.plan.offers[offer].price
        try:
            answer = _read(response)
        except ReportedError as error:  # it may have failed after tokens were paid for
            attempt.charge(error.usage, price, None)
            self._fail(attempt, error)
            return None
        attempt.duration_ms = (time.perf_counter() - self._call_began) * 1000
        if answer:
            attempt.charge(answer.usage, price, answer.billed_usd)
            attempt.status = "refused" if answer.refused else "ok"
        return Obtained(attempt, answer, response)

    def _fail(self, attempt: Attempt, error: Exception) -> None:
        self._failure = error
        attempt.status, attempt.http_status, attempt.error_class = failure_of(error)
        attempt.duration_ms = (time.perf_counter() - self._call_began) * 1000


def _check_response(response: Any) -> None:
    if inspect.iscoroutine(response):
        response.close()
        raise InputError("`ask` is async. Use `await policy.arun(body, ask)`.")
    if response is None:
        raise InputError("`ask` returned None. Return the answer, or raise to try the next target.")


def _read(response: Any) -> Answer | None:
    """Read text, a provider's response or its message; None for anything else, such as a stream."""
    if isinstance(response, str):
        return Answer(response)
    with suppress(*MALFORMED):
        if not (body := plain(response)).get("choices", True):
            usage = body.get("usage")
            raise NoChoices({}, read_usage(usage) if isinstance(usage, dict) else None)
        if body.get("role") == "assistant" and not isinstance(body.get("content"), list):
            body = {"choices": [{"message": body}]}
        return read_answer(body)
    return None
