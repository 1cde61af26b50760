"""A sample of the judge's grades, for a person to check."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated

from msgspec import Meta

from lrp.dialects.to_chat import Object
from lrp.errors import InputError
from lrp.grading.judging.cases import Case
from lrp.grading.judging.context import context_for
from lrp.grading.judging.questions import shown
from lrp.outcomes.journal import Journal
from lrp.outcomes.rows import JudgmentRow, Row, TargetRef
from lrp.providers.prompt import digest


class AuditRow(Row, frozen=True, kw_only=True, tag="lrp.audit.v1"):
    """One grade with what the judge saw. A reviewer adds `reviewed_quality`."""

    request_id: str
    source: str
    target: TargetRef
    method: str
    quality: float
    reviewed_quality: Annotated[float, Meta(ge=0, le=1)] | None = None
    task: Object
    answer: Object
    anchor_answer: Object | None = None

    @property
    def key(self) -> Hashable:
        return self.request_id, self.target.identity


@dataclass(frozen=True)
class Audit:
    """Where the sample goes, the share of grades in it, and the seed that picks them."""

    queue: Path
    rate: float = 0.02
    seed: int = 42

    def __post_init__(self) -> None:
        if not 0 <= self.rate <= 1:
            raise InputError("--audit-sample-rate must be between 0 and 1.")

    def update(self, cases: list[Case], done: Mapping[Hashable, JudgmentRow], room: int) -> str:
        """Add the sampled grades that the queue lacks, and say how the reviews compare."""
        with Journal(self.queue, AuditRow) as queue:
            for case in cases:
                row = done.get(case.response.key)
                if row and row.key not in queue.rows and (entry := self._sampled(case, row, room)):
                    queue.append(entry)
            rows = list(queue.rows.values())
        gaps = [abs(r.quality - r.reviewed_quality) for r in rows if r.reviewed_quality is not None]
        said = f"{self.queue} holds {len(rows):,} grades to check; {len(gaps):,} are reviewed"
        return (
            f"{said}, and differ from the judge by {fmean(gaps):.2f} on average."
            if gaps
            else f"{said}."
        )

    def _sampled(self, case: Case, row: JudgmentRow, room: int) -> AuditRow | None:
        # The anchor's grade is that of a second sample, which is not among the responses.
        if not row.judge_model or case.is_anchor or row.quality is None:
            return None
        if int(digest(self.seed, row.key)[:13], 16) / 16**13 >= self.rate:
            return None
        answer, other = shown(case.response.content, case.response.tool_calls), case.reference
        reference = shown(other.content, other.tool_calls) if other else None
        task = context_for(case.in_chat_form()[0], reference or answer, room).fields
        return AuditRow(
            request_id=row.request_id,
            source=row.source,
            target=row.target,
            method=row.method,
            quality=row.quality,
            task=task | {"expected": case.expected} if case.request.verified else task,
            answer=answer,
            anchor_answer=reference,
        )
