"""One request's way through its plan, for the library, the gateway and `lrp auto` alike."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lrp.core.trace import CUT_OFF, Attempt, Trace
from lrp.dialects.answers import Answer
from lrp.dialects.readable import assistant_message, readable_chat
from lrp.dialects.request import Body
from lrp.dialects.to_chat import Object
from lrp.dialects.turns import plain
from lrp.graders.own import GRADER_SECONDS, FunctionGrader
from lrp.graders.protocol import ABSTAINED, TIMED_OUT, Grade, verdict_of
from lrp.policy.cascade import ONE_CALL_NEEDS, CallResult, Step
from lrp.runtime.monitor import Counts
from lrp.runtime.router import Plan

_log = logging.getLogger(__name__)


class Obtained(NamedTuple):
    """A call that was answered. `answer` is None if the response could not be read."""

    attempt: Attempt
    answer: Answer | None
    response: Any

    def __repr__(self) -> str:
        return "Obtained()"


class TeamCheck(NamedTuple):
    """A team's own test of an answer, and the seconds that it has for one."""

    grader: Callable[[Object, Object], Awaitable[Grade]]
    seconds: float = GRADER_SECONDS


class Steps:
    """Says which offer to ask next, and whose answer is the best so far. It reads no clock.

    A cascade decides if the plan has one. Otherwise the offers are asked in order until one
    answers, and an answer that fails the check gives way to the anchor's. Either way, an answer
    that ends at an output cap which we lowered is returned only if there is no other.

    Attributes:
        judges_answers: A cascade or the check may discard a whole answer.
        reads_answers: That, or the first answer may end at such a cap.
    """

    def __init__(self, plan: Plan) -> None:
        self._cascade, self._order = plan.cascade, plan.steps
        self._results: list[CallResult] = []
        self._answered: list[int] = []
        self._cut_short: list[int] = []
        estimates = plan.decision.estimates if plan.decision and _may_ask_again(plan) else ()
        self._lowered = {each.index for each in estimates if each.max_tokens}
        self._anchor = _anchor_after_first(plan) if estimates and plan.call.checks else None
        self.judges_answers = self._cascade is not None or self._anchor is not None
        self.reads_answers = self.judges_answers or not self._lowered.isdisjoint(plan.steps[:1])

    def next(self) -> Step:
        """Return the step that follows the calls so far."""
        step = self._cascade.step(self._results) if self._cascade else self._in_order()
        return Step(step.ask, self._cut_short[0]) if step.best is None and self._cut_short else step

    def add_failure(self, offer: int) -> None:
        """Note a call that gave no answer."""
        self._results.append(CallResult(offer))

    def add_answer(self, offer: int, answer: Answer | None, check_passed: bool | None) -> None:
        """Note an answer. If it could not be read, the one-call rule takes a cascade's place."""
        lowered = self.reads_answers and offer in self._lowered
        if lowered and answer and answer.finish_reason == "length":
            self._cut_short.append(offer)
            self.add_failure(offer)
            return
        self._answered.append(offer)
        if self._cascade and answer:
            self._results.append(CallResult.of(offer, answer, check_passed=check_passed))
        elif self._cascade:
            self._order, self._cascade = self._cascade.one_call, None
        elif check_passed is False and self._anchor is not None:
            self._order = [self._anchor]

    def _in_order(self) -> Step:
        failed = {result.offer for result in self._results}.difference(self._answered)
        wanted = next((offer for offer in self._order if offer not in failed), None)
        if wanted in self._answered:
            return Step(None, wanted)
        return Step(wanted, next(iter(self._answered), None))


class Walk:
    """Makes the calls that `Steps` asks for, checks their answers, and keeps the time.

    Args:
        body: The request, for the check. It must not change meanwhile.
        seconds: From the start of the request. After them, an answer in hand is returned.
    """

    def __init__(
        self,
        plan: Plan,
        trace: Trace,
        counts: Counts,
        body: Body,
        check: TeamCheck | None = None,
        seconds: float = math.inf,
    ) -> None:
        self._steps, self._trace, self._counts = Steps(plan), trace, counts
        self._body, self._judges = body, self._steps.judges_answers
        self._check = check if self._judges else None
        self._began = time.monotonic() - (time.time() - trace.started_at)
        self._deadline = self._began + seconds
        self._obtained: dict[int, Obtained] = {}
        self._step = Step(None, None)

    @property
    def discarded(self) -> list[Obtained]:
        """The answers beside the accepted one."""
        return [each for offer, each in self._obtained.items() if offer != self._step.best]

    def follow(self, ask: Callable[[int], Obtained | None]) -> Obtained | None:
        """Return the accepted answer, or None if every call failed, for which `ask` gives None."""
        while (offer := self._next()) is not None:
            grade = None
            if (obtained := ask(offer)) and self._check and (shown := self._for_check(obtained)):
                assert isinstance(self._check.grader, FunctionGrader)
                grade = self._check.grader.wait_for(*shown, self._check_seconds(self._check))
            self._add(offer, obtained, grade)
        return self._accept()

    async def afollow(self, ask: Callable[[int], Awaitable[Obtained | None]]) -> Obtained | None:
        """Do as `follow`. A call is cancelled if the time runs out with an answer in hand."""
        while (offer := self._next()) is not None:
            grade, made = None, len(self._trace.attempts)
            try:
                async with _within(self._left() if self._obtained else math.inf):
                    obtained = await ask(offer)
            except TimeoutError:
                self._cut_off(self._trace.attempts[made:])
                break
            if obtained and self._check and (shown := self._for_check(obtained)):
                try:
                    async with _within(self._check_seconds(self._check)):
                        grade = await self._check.grader(*shown)
                except TimeoutError:
                    grade = Grade(None, TIMED_OUT)
            self._add(offer, obtained, grade)
        return self._accept()

    def _next(self) -> int | None:
        self._step = self._steps.next()
        if self._step.ask is not None and self._obtained and self._left() <= 0:
            self._cut_off(())
            return None
        return self._step.ask

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _check_seconds(self, check: TeamCheck) -> float:
        return min(check.seconds, self._left())

    def _for_check(self, obtained: Obtained) -> tuple[Object, Object] | None:
        if (answer := obtained.answer) is None or answer.refused or self._left() <= 0:
            return None
        return _as_chat(self._body), assistant_message(answer.content, answer.tool_calls)

    def _add(self, offer: int, obtained: Obtained | None, grade: Grade | None) -> None:
        if obtained is None:
            return self._steps.add_failure(offer)
        if grade:
            self._count(grade)
            if grade.error_class == TIMED_OUT:  # the caller is not kept waiting for it twice
                self._check = None
        if obtained.answer is None and self._judges:
            self._complain("unreadable", "`ask` must return text or the provider's response")
        self._obtained[offer] = obtained
        return self._steps.add_answer(offer, obtained.answer, verdict_of(grade) if grade else None)

    def _count(self, grade: Grade) -> None:
        if (passed := verdict_of(grade)) is not None:
            self._counts.count("lrp_check_total", "passed" if passed else "failed")
        elif (kind := grade.error_class or ABSTAINED) == ABSTAINED:
            self._counts.count("lrp_check_total", "abstained")
        else:
            self._complain(kind.removeprefix("grader_"), grade.cause)

    def _complain(self, kind: str, cause: str) -> None:
        self._counts.count("lrp_check_total", kind)
        total = self._counts.totals["lrp_check_total", kind]
        if total.bit_count() == 1:  # at each doubling
            latest = f"{kind}: {cause}" if cause else kind
            _log.warning("Answers with no verdict so far: %d (%s).", total, latest)

    def _cut_off(self, attempts: Sequence[Attempt]) -> None:
        self._counts.count("lrp_cascade_timeouts_total")
        for attempt in attempts:
            if attempt.answered:  # it counts as that until it is known to have failed
                attempt.status, attempt.error_class = "timeout", CUT_OFF
                attempt.duration_ms = (time.time() - (attempt.started_at or 0)) * 1000

    def _accept(self) -> Obtained | None:
        if self._step.best is None:
            return None
        trace, accepted = self._trace, self._obtained[self._step.best]
        trace.accepted = accepted.attempt
        if self._judges or len(self._obtained) > 1:
            took = (time.monotonic() - self._began) * 1000
            trace.added_ms = max(took - (accepted.attempt.duration_ms or 0), 0)
            for attempt in trace.attempts:
                fate = "discarded" if attempt.answered else "failed"
                fate = "accepted" if attempt is accepted.attempt else fate
                self._counts.count("lrp_cascade_calls_total", fate)
        return accepted


def wants_one_answer(body: Body) -> bool:
    """Say whether a request asks for one answer, and waits for it."""
    if not isinstance(body, Mapping):
        return True
    return body.get("n") in (None, 1) and not body.get("background")


def _may_ask_again(plan: Plan) -> bool:
    """Say whether an answer could be discarded unseen, with nothing done at its provider."""
    request = plan.request
    bound = request.stream or request.in_tool_loop or request.needs & ONE_CALL_NEEDS
    return plan.call.cascades and plan.mode == "enforce" and not bound


def _anchor_after_first(plan: Plan) -> int | None:
    offers, anchor = plan.offers, plan.anchor
    return next((at for at in plan.steps[1:] if anchor and offers[at].target.matches(anchor)), None)


def _within(seconds: float) -> asyncio.Timeout:
    return asyncio.timeout(None if seconds == math.inf else seconds)


def _as_chat(body: Any) -> Object:
    """Return any body that the library takes as a grader's first argument."""
    if isinstance(body, Mapping) and {"targets", "group"} <= {*body}:
        body = body.get("request") or body.get("text") or ""
    fields = dict(body) if isinstance(body, Mapping) else {"messages": body}
    if not (fields.get("messages") or fields.get("input")):
        fields["messages"] = fields.get("prompt")
    for name in ("messages", "input"):
        if isinstance(said := fields.get(name), list | tuple):
            fields[name] = [plain(item) for item in said]
    return readable_chat(fields)
