"""Decide how each response is graded. Nothing here calls a model."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lrp.core.targets import Target, find_target
from lrp.errors import InputError
from lrp.grading.judging.questions import PAIRWISE, RUBRIC, shown
from lrp.outcomes.rows import JudgmentDetail, JudgmentRow, RequestRow, ResponseRow, now
from lrp.providers.prompt import Prompt, digest, is_of_another

STATUS = "upstream_status:v1"


@dataclass(frozen=True, repr=False)
class Case:
    """One response to grade. `reference` is the anchor's answer, for a pairwise case."""

    request: RequestRow
    response: ResponseRow
    method: str
    judge: str | None
    reference: ResponseRow | None = None

    @property
    def is_anchor(self) -> bool:
        return self.reference is self.response

    @property
    def cache_key(self) -> str:
        """A hash of everything on which the grade depends."""
        answers = [shown(r.content, r.tool_calls) for r in (self.response, self.reference) if r]
        rule = self.request.verifier if self.request.verified else None
        request = self.request.body(), rule and (rule.kind, rule.spec)
        return digest(self.method, self.judge, request, self.response.status, answers)

    def judgment(
        self, quality: float | None, cost: float | None = None, **detail: Any
    ) -> JudgmentRow:
        return JudgmentRow(
            request_id=self.response.request_id,
            source=self.response.source,
            target=self.response.target,
            method=self.method,
            quality=quality,
            detail=JudgmentDetail(**detail),
            judge_model=self.judge,
            judge_cost_usd=cost,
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


def find_anchor(wanted: Target, responses: list[ResponseRow]) -> Target:
    """Return the one target among the responses that `wanted` names."""
    targets = sorted({row.target.identity for row in responses})
    for meant in (wanted, Target(wanted.provider or "openrouter", wanted.model)):
        if (found := find_target(meant, targets)) is not None:
            return targets[found]
    if named := [target for target in targets if str(target) == wanted.model]:
        return named[0]
    raise InputError(
        f"The anchor '{wanted}' is not exactly one of the targets in the responses: "
        f"{', '.join(map(str, targets))}. Check --anchor and --anchor-provider."
    )


def cases_of(
    request: RequestRow,
    responses: list[ResponseRow],
    done: Mapping[Hashable, JudgmentRow],
    *,
    anchor: Target | None,
    judge: str,
) -> list[Case]:
    """Return the case of each response to one request: the first rule that applies."""
    usable = (r for r in responses if r.status == "ok" and (r.content.strip() or r.tool_calls))
    reference = next((row for row in usable if row.target.identity == anchor), None)
    # If the anchor's answer came late, it joins the others: one request, one method.
    earlier = [done.get(response.key) for response in responses]
    if any(row and row.final and row.method == RUBRIC for row in earlier):
        reference = None
    cases = []
    for response in responses:
        if response.status != "ok":
            cases.append(Case(request, response, STATUS, None))
        elif request.verifier and request.verified:
            cases.append(Case(request, response, f"verifier:{request.verifier.kind}:v1", None))
        else:
            cases.append(
                Case(request, response, PAIRWISE if reference else RUBRIC, judge, reference)
            )
    return cases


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
                "anchor or judge. Use a new --out; in the same folder, no call is paid for twice."
            )
        if not (row and same and (row.final or row.method == STATUS)):
            left.append(case)
    return left


def second_sample(case: Case) -> Prompt:
    """Return the anchor's request again, with the room that its first answer had."""
    written = case.response.usage.output_tokens if case.response.usage else 0
    cut = case.response.finish_reason == "length" and written
    return Prompt.of(case.request, written if cut else max(2 * written, 4096))
