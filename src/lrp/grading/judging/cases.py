"""Decide how each response is graded. Nothing here calls a model."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lrp.core.targets import Target
from lrp.dialects.readable import assistant_message, readable_chat
from lrp.dialects.to_chat import Object
from lrp.errors import InputError
from lrp.graders import FileGrader, FunctionGrader, Grade
from lrp.graders.protocol import ABSTAINED
from lrp.grading.judging.questions import EXPECTED, PAIRWISE, RUBRIC, shown
from lrp.outcomes.rows import JudgmentDetail, JudgmentRow, RequestRow, ResponseRow, now
from lrp.providers.prompt import Prompt, digest, is_of_another

STATUS, OWN = "upstream_status:v1", "grader:"
# Raise a rule's revision when its verdicts change, and the grades that it gave are made again.
_REVISIONS = dict.fromkeys(("answer", "math", "literal", "numeric_equals_v1", "pytest"), 1)


@dataclass(frozen=True, repr=False)
class Case:
    """One response to grade.

    Attributes:
        reference: The anchor's answer, for a pairwise case.
        fingerprint: That of the team's own grader, if it grades this case.
    """

    request: RequestRow
    response: ResponseRow
    method: str
    judge: str | None
    reference: ResponseRow | None = None
    fingerprint: str | None = None

    @property
    def is_anchor(self) -> bool:
        return self.reference is self.response

    @property
    def expected(self) -> Any:
        """The answer that the request's verifier looks for."""
        spec = self.request.verifier.spec if self.request.verifier else {}
        return spec.get("params", spec).get("expected")

    @property
    def cache_key(self) -> str:
        """A hash of everything on which the grade depends."""
        if self.method == EXPECTED:  # it is the verifier's case, whoever settled it
            return replace(self, method=_rule_method(self.request), judge=None).cache_key
        return self._key(self.judge or self.fingerprint or self._revision)

    def supersedes(self, row: JudgmentRow) -> bool:
        """Say whether another version of this case's rule, or of the team's grader, gave `row`."""
        if self.fingerprint:
            return row.method.startswith(OWN) and row.cache_key != self.cache_key
        return any(row.cache_key == self._key(earlier) for earlier in range(self._revision))

    @property
    def _revision(self) -> int:
        rule = self.request.verifier
        if rule and self.method == _rule_method(self.request):
            return _REVISIONS.get(rule.spec.get("plugin_id", rule.kind), 0)
        return 0

    def _key(self, grader: str | int) -> str:
        answers = [shown(r.content, r.tool_calls) for r in (self.response, self.reference) if r]
        rule = self.request.verifier if self.request.verified else None
        request = self.request.body(), rule and (rule.kind, rule.spec)
        return digest(self.method, grader or None, request, self.response.status, answers)

    def in_chat_form(self) -> tuple[Object, Object]:
        """Return the two arguments of a `Grader`."""
        answer = assistant_message(self.response.content, self.response.tool_calls)
        return readable_chat(self.request.body()), answer

    def referred_to(self, judge: str) -> "Case":
        """Return the case in which a judge settles what the verifier could not."""
        return replace(self, method=EXPECTED, judge=judge)

    def judgment(self, grade: Grade) -> JudgmentRow:
        return JudgmentRow(
            request_id=self.response.request_id,
            source=self.response.source,
            target=self.response.target,
            method=self.method,
            quality=grade.quality,
            detail=JudgmentDetail(error_class=grade.error_class, **grade.detail),
            judge_model=self.judge,
            judge_cost_usd=grade.cost_usd,
            judged_at=now(),
            cache_key=self.cache_key,
        )


def pair_up(
    requests: list[tuple[int, RequestRow]], responses: list[tuple[int, ResponseRow]], path: Path
) -> list[tuple[RequestRow, list[ResponseRow]]]:
    """Return each request that has responses, with them."""
    by_id = {row.request_id: row for _, row in requests}
    grouped: dict[str, list[ResponseRow]] = defaultdict(list)
    for number, response in responses:
        if response.request_id not in by_id:
            raise InputError(
                f"{path}, line {number}, field request_id: no request has this id. Pass the "
                "--requests that the fanout had."
            )
        asked = by_id[response.request_id].body()
        if response.final and is_of_another(response.request_hash, asked):
            raise InputError(
                f"{path}, line {number}, field request_hash: the request has changed since this "
                "answer was given. Undo that, or give it a new request_id and run `lrp fanout`."
            )
        grouped[response.request_id].append(response)
    return [(row, grouped[name]) for name, row in by_id.items() if name in grouped]


def cases_of(
    request: RequestRow,
    responses: list[ResponseRow],
    done: Mapping[Hashable, JudgmentRow],
    *,
    anchor: Target | None,
    judge: str,
    own: FileGrader | FunctionGrader | None,
) -> list[Case]:
    """Return the case of each response to one request: the first rule that applies."""
    usable = (r for r in responses if r.status == "ok" and (r.content.strip() or r.tool_calls))
    reference = next((row for row in usable if row.target.identity == anchor), None)
    # If the anchor's answer came late, it joins the others: one request, one method.
    earlier = [done.get(response.key) for response in responses]
    if any(row and row.final and row.method == RUBRIC for row in earlier):
        reference = None
    cases = []
    for response in sorted(responses, key=lambda row: row.target.identity):
        if response.status != "ok":
            cases.append(Case(request, response, STATUS, None))
        elif own:
            method = f"{OWN}{own.name}:v1"
            cases.append(Case(request, response, method, None, fingerprint=own.fingerprint))
        elif request.verified:
            cases.append(Case(request, response, _rule_method(request), None))
        else:
            cases.append(
                Case(request, response, PAIRWISE if reference else RUBRIC, judge, reference)
            )
    return cases


def outdated(cases: list[Case], done: Mapping[Hashable, JudgmentRow]) -> set[Hashable]:
    """Return the keys of the grades that another version of a rule or a team's grader gave."""
    rows = ((case, done.get(case.response.key)) for case in cases)
    return {row.key for case, row in rows if row and case.supersedes(row)}


def pending(cases: list[Case], done: Mapping[Hashable, JudgmentRow], out: Path) -> list[Case]:
    """Return the cases that have no grade yet.

    Raises:
        InputError: If a grade was given on other inputs.
    """
    left = []
    for case in cases:
        row = done.get(case.response.key)
        same = row is not None and row.cache_key in (None, case.cache_key)
        if row and row.final and not same:
            raise InputError(
                f"Request '{row.request_id}' was graded in {out} with another verifier, answer, "
                "anchor or judge, or by a --grader. Use a new --out; in the same folder, no call "
                "is paid for twice."
            )
        settled = row and (row.final or row.method == STATUS or row.detail.error_class == ABSTAINED)
        if not (same and settled):
            left.append(case)
    return left


def second_sample(case: Case) -> Prompt:
    """Return the anchor's request again, with the room that its first answer had."""
    written = case.response.usage.output_tokens if case.response.usage else 0
    cut = case.response.finish_reason == "length" and written
    return Prompt.of(case.request, written if cut else max(2 * written, 4096))


def _rule_method(request: RequestRow) -> str:
    assert request.verifier is not None
    return f"verifier:{request.verifier.kind}:v1"
