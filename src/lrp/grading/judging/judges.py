"""The graders that ask a model: against the anchor, on the rubric, or against the expected."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from lrp.dialects.answers import MALFORMED, Answer
from lrp.dialects.to_chat import Object, present
from lrp.graders import Grade
from lrp.grading.judging import questions
from lrp.grading.judging.cache import CachedCall, NoReply
from lrp.grading.judging.cases import Case, second_sample
from lrp.grading.judging.context import CONTEXT_CHARS, context_for, tools_called
from lrp.grading.judging.questions import JudgeQuestion, read_score, read_vote, shown
from lrp.providers.endpoint import Endpoint
from lrp.providers.prompt import Prompt

Keep = Callable[[Answer], Any]
AskModel = Callable[[Endpoint, Prompt, Keep, str], Awaitable[CachedCall]]
_SWAPPED = {"A": "B", "B": "A", "TIE": "TIE"}


class _Malformed(Exception):
    """Twice, the judge's reply was no verdict."""


@dataclass(frozen=True)
class JudgeSetup:
    """The judge, the anchor if it gives second answers, and the way to call either.

    Attributes:
        ask: Returns what `Keep` makes of a reply. The last argument sets apart equal prompts.
        room: The characters of earlier turns that the judge is shown.
    """

    judge: Endpoint
    anchor: Endpoint | None
    ask: AskModel
    room: int = CONTEXT_CHARS


@dataclass
class _GradeCalls:
    """The calls made for one grade."""

    setup: JudgeSetup
    costs: list[float | None] = field(default_factory=list)

    async def ask(self, endpoint: Endpoint, prompt: Prompt, keep: Keep, salt: str = "") -> Any:
        call = await self.setup.ask(endpoint, prompt, keep, salt)
        self.costs.append(call.cost_usd)
        return call.value

    async def verdict(self, question: JudgeQuestion) -> Any:
        judge = self.setup.judge
        for again in (False, True):
            prompt = question.prompt(judge, again=again)
            verdict = await self.ask(judge, prompt, lambda said: question.read(said.content))
            if verdict is not None:
                return verdict
        raise _Malformed


@dataclass(frozen=True, repr=False)
class RubricJudge:
    """Scores an answer by itself. The other judges differ from it in their question."""

    setup: JudgeSetup

    async def __call__(self, request: Object, response: Object, /) -> Grade:
        calls, answer = (
            _GradeCalls(self.setup),
            shown(response["content"], response.get("tool_calls")),
        )
        try:
            grade = await self._grade(request, answer, calls)
        except _Malformed:
            grade = Grade(None, "malformed_verdict", detail={"parse_failed": True})
        except NoReply as failure:
            grade = Grade(None, str(failure))
        known = [cost for cost in calls.costs if cost is not None]
        return replace(grade, cost_usd=float(sum(known)) if known == calls.costs else None)

    async def _grade(self, request: Object, answer: Object, calls: _GradeCalls) -> Grade:
        if not (answer["text"].strip() or answer.get("tool_calls")):
            return Grade(0.0, "empty_reply")
        return await self._ask(request, answer, calls)

    async def _ask(self, request: Object, answer: Object, calls: _GradeCalls) -> Grade:
        room = self.setup.room
        rest = present({"tools_called": tools_called(request, [answer], room), "answer": answer})
        context = context_for(request, answer, room)
        question = JudgeQuestion(questions.RUBRIC_RULES, context, rest, read_score)
        return Grade(await calls.verdict(question) / 10)


@dataclass(frozen=True, repr=False)
class ExpectedJudge(RubricJudge):
    """Says whether an answer is the expected one, where a rule could not tell: 1 or 0."""

    expected: Any

    async def _ask(self, request: Object, answer: Object, calls: _GradeCalls) -> Grade:
        context = context_for(request, {"text": self.expected}, self.setup.room // 4)
        rest = {"expected": self.expected, "answer": answer}
        question = JudgeQuestion(questions.EXPECTED_RULES, context, rest, read_score)
        passed = await calls.verdict(question) > 5
        return Grade(float(passed), detail={"passed": passed})


@dataclass(frozen=True, repr=False)
class PairwiseJudge(RubricJudge):
    """Gives 0.5 for each of two votes that an answer wins or ties against `reference`."""

    reference: Object

    async def _ask(self, request: Object, answer: Object, calls: _GradeCalls) -> Grade:
        votes, room = ["TIE", "TIE"], self.setup.room
        if _canonical(answer) != _canonical(self.reference):
            # Chosen by the reference alone, the context is the same for every candidate.
            context = context_for(request, self.reference, room)
            called = tools_called(request, [answer, self.reference], room)
            for vote, (a, b) in enumerate([(answer, self.reference), (self.reference, answer)]):
                rest = present({"tools_called": called, "answer_a": a, "answer_b": b})
                question = JudgeQuestion(questions.PAIRWISE_RULES, context, rest, read_vote, True)
                votes[vote] = await calls.verdict(question)
        first, second = votes
        detail = {"votes": votes, "swapped_agree": _SWAPPED[first] == second}
        return Grade(0.5 * (first != "B") + 0.5 * (second != "A"), detail=detail)


@dataclass(frozen=True, repr=False)
class AnchorJudge(PairwiseJudge):
    """Grades the anchor on a second answer to `again`.

    Judged against itself it would always get 1, which no model could match.
    """

    again: Prompt
    request_id: str

    async def _grade(self, request: Object, answer: Object, calls: _GradeCalls) -> Grade:
        assert self.setup.anchor is not None
        second = await calls.ask(self.setup.anchor, self.again, _sample, self.request_id)
        grade = await super()._grade(request, second, calls) if second else Grade(0.0, "refused")
        return replace(grade, detail={"anchor_identity": True, **grade.detail})


def judge_for(case: Case, setup: JudgeSetup) -> RubricJudge:
    """Return the judge that a case's method calls for."""
    if case.method == questions.EXPECTED:
        return ExpectedJudge(setup, case.expected)
    if case.reference is None:
        return RubricJudge(setup)
    reference = shown(case.reference.content, case.reference.tool_calls)
    if case.is_anchor:
        return AnchorJudge(setup, reference, second_sample(case), case.request.request_id)
    return PairwiseJudge(setup, reference)


def _sample(answer: Answer) -> Object | None:
    return None if answer.refused else shown(answer.content, answer.tool_calls)


def _canonical(answer: Object) -> Any:
    """Return an answer without what no judge would care about: outer space, and JSON's layout."""
    calls = answer.get("tool_calls", ())
    return _tidy(answer["text"]), [(call["name"], _tidy(call["arguments"])) for call in calls]


def _tidy(text: Any) -> str:
    with suppress(*MALFORMED):
        return json.dumps(json.loads(text), sort_keys=True)
    return str(text).strip()
