"""Replay a cascade on the answers that were bought, as the gateway would follow it."""

import asyncio
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from lrp.core.targets import Target
from lrp.dialects.answers import Answer
from lrp.dialects.readable import assistant_message, readable_chat
from lrp.graders import FileGrader
from lrp.graders.protocol import verdict_of
from lrp.lifecycle.auto.graded import Pick, pick_of
from lrp.outcomes.rows import ResponseRow
from lrp.runtime.router import Plan
from lrp.runtime.walk import Steps
from lrp.site.graded import GradedRows


async def add_verdicts(requests: Iterable[GradedRows], check: FileGrader) -> None:
    """Set `check_passed` on every answer."""

    async def checked(rows: GradedRows, row: ResponseRow) -> ResponseRow:
        if row.status != "ok":
            return row
        answer = assistant_message(row.content, row.tool_calls)
        grade = await check(readable_chat(rows.request.body()), answer)
        return replace(row, check_passed=verdict_of(grade))

    for rows in requests:
        rows.responses[:] = await asyncio.gather(*(checked(rows, row) for row in rows.responses))


def askable(plan: Plan) -> set[Target]:
    """Return the targets beside the anchor that a plan may ask, unless a call fails."""
    offers = [*plan.cascade.members, plan.cascade.one_call[0]] if plan.cascade else plan.steps[:1]
    return {plan.offers[offer].target for offer in offers}


def replayed(plan: Plan, responses: Sequence[ResponseRow]) -> Pick | None:
    """Return whose answer a plan accepts, and whose it discards; None if one was not bought."""
    steps, rows, paid = Steps(plan), {row.target.identity: row for row in responses}, []
    if not steps.reads_answers:
        return pick_of(plan)
    while (step := steps.next()).ask is not None:
        if (row := rows.get(target := plan.offers[step.ask].target)) is None:
            return None
        if not row.final:
            steps.add_failure(step.ask)
            continue
        refused = row.status == "refused"
        answer = Answer(row.content, row.tool_calls or [], row.finish_reason, refused, row.usage)
        steps.add_answer(step.ask, answer, row.check_passed)
        paid.append(str(target))
    if step.best is None:
        return None
    paid.remove(accepted := str(plan.offers[step.best].target))
    return Pick(accepted, pick_of(plan).unfamiliar, tuple(paid))
