"""Grade cases with a model: two votes against the anchor, or a score on the rubric."""

from typing import Any

from lrp.dialects.answers import Answer
from lrp.dialects.to_chat import Object
from lrp.grading.judging import questions
from lrp.grading.judging.cache import Cache, NoReply
from lrp.grading.judging.cases import Case, second_sample
from lrp.grading.judging.questions import JudgeQuestion, shown
from lrp.outcomes.rows import JudgmentRow
from lrp.providers.channel import Channel
from lrp.providers.prompt import Prompt

_SWAPPED = {"A": "B", "B": "A", "TIE": "TIE"}


class _Malformed(Exception):
    """Twice, the judge's reply was no verdict."""


class CaseGrader:
    """The calls that one case needs. `anchor` is where a second sample comes from."""

    def __init__(self, case: Case, cache: Cache, judge: Channel, anchor: Channel | None) -> None:
        self.case, self.cache, self.judge, self.anchor = case, cache, judge, anchor
        self.costs: list[float | None] = []

    async def judgment(self) -> JudgmentRow:
        """Return the grade, or a row with no evidence that says why."""
        quality = None
        try:
            quality, detail = await self._grade()
        except _Malformed:
            detail = {"parse_failed": True, "error_class": "malformed_verdict"}
        except NoReply as failure:
            detail = {"error_class": str(failure)}
        known = [cost for cost in self.costs if cost is not None]
        cost = float(sum(known)) if len(known) == len(self.costs) else None
        return self.case.judgment(quality, cost, **detail)

    async def _grade(self) -> tuple[float, dict[str, Any]]:
        request, response, reference = self.case.request, self.case.response, self.case.reference
        answer: Object | None = shown(response.content, response.tool_calls)
        if self.case.is_anchor:
            # Judged against itself the anchor would always get 1, which no model could match.
            assert self.anchor is not None
            prompt = second_sample(self.case)
            answer = await self._ask(self.anchor, prompt, _sample, salt=request.request_id)
        detail: dict[str, Any] = {"anchor_identity": True} if self.case.is_anchor else {}
        if answer is None or not (answer["text"].strip() or answer.get("tool_calls")):
            return 0.0, detail | {"error_class": "empty_reply" if answer else "refused"}
        if reference is None:
            return await self._verdict(questions.rubric(request, answer)) / 10, detail
        other = shown(reference.content, reference.tool_calls)
        first = second = "TIE"
        if answer != other:
            first = await self._verdict(questions.pairwise(request, answer, other))
            second = await self._verdict(questions.pairwise(request, other, answer))
        quality = 0.5 * (first != "B") + 0.5 * (second != "A")
        return quality, detail | {
            "votes": [first, second],
            "swapped_agree": _SWAPPED[first] == second,
        }

    async def _verdict(self, question: JudgeQuestion) -> Any:
        for again in (False, True):
            prompt = question.prompt(again=again)
            verdict = await self._ask(self.judge, prompt, lambda said: question.read(said.content))
            if verdict is not None:
                return verdict
        raise _Malformed

    async def _ask(self, channel: Channel, prompt: Prompt, keep: Any, salt: str = "") -> Any:
        call = await self.cache.ask(channel, prompt, keep, salt)
        self.costs.append(call.cost_usd)
        return call.value


def _sample(answer: Answer) -> Object | None:
    return None if answer.refused else shown(answer.content, answer.tool_calls)
