"""Read the models' answers and the team's check, from which a cascade learns.

Each answer is cut down to a `Reading` as it arrives, so the texts need not fit in memory.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from lrp.dialects.answers import MALFORMED, Answer, ReportedError, read_answer
from lrp.features.answers import BLANK, Reading, read_reply
from lrp.model.scorer import SeenAnswer
from lrp.outcomes import cells, headings
from lrp.outcomes.costs import tokens_invented
from lrp.outcomes.grades import Outcomes, Status
from lrp.outcomes.table import Table

# Not `answer`, which is as often the reference.
_RESPONSES = ("response", "model_response", "completion", "model_output", "output")
ANSWER_COLUMNS = (*_RESPONSES, "tool_calls", "check_passed")
_OBJECTS = re.compile(r"\s*\[?\s*\{")


class Readings:
    """The answers of a table, gathered batch by batch."""

    def __init__(self) -> None:
        self.found: list[Reading] = []

    def swap_in(self, table: Table) -> Table:
        """Replace the answer's columns by `reading`, which is a position in `found`."""
        if not any(column in table for column in ANSWER_COLUMNS):
            return table
        texts = table.text(headings.first_of(table, _RESPONSES) or _RESPONSES[0])
        start, verdicts = len(self.found), cells.verdicts(table, "check_passed")
        for row, (text, calls, passed) in enumerate(
            zip(texts, table.text("tool_calls"), verdicts, strict=True)
        ):
            answer = _as_answer(text or "") or Answer(text or "")
            called = _as_answer(calls) if calls else answer
            if called is None and calls.strip() not in ("[]", "null"):
                problem = 'expected a JSON list of calls, each with a "name" and "arguments".'
                raise table.error(row, "tool_calls", problem)
            self.found.append(read_reply(answer.content, (called or answer).tool_calls, passed))
        places = pl.int_range(start, len(self.found), eager=True)
        frame = table.frame.drop(ANSWER_COLUMNS, strict=False)
        return table.with_frame(frame.with_columns(reading=places))

    def of_calls(self, calls: pl.DataFrame) -> Iterable[tuple[int, int, Reading]]:
        """Yield the request, the target and the reading of each call that was answered."""
        if "reading" in calls:
            answered = pl.col("status") == Status.OK.value
            rows = calls.filter(answered).select("request", "target", "reading").drop_nulls()
            yield from ((row, column, self.found[at]) for row, column, at in rows.iter_rows())


def with_answers(outcomes: Outcomes, readings: Iterable[tuple[int, int, Reading]]) -> Outcomes:
    """Give each answered cell its reading, by request and target. Of repeats, one is kept."""
    grades, given = outcomes.grades, defaultdict[tuple[int, int], list[Reading]](list)
    for row, column, reading in readings:
        given[row, column].append(reading)
    counted = [
        not tokens_invented(outcomes.notes, target, source)
        for target, source in zip(grades.targets, grades.price_sources, strict=True)
    ]
    answers = np.full(grades.status.shape, None, dtype=object)
    for row, column in np.argwhere(grades.status == Status.OK).tolist():
        answers[row, column] = SeenAnswer(
            _drawn(given.get((row, column), [BLANK]), grades.request_id[row], column),
            float(grades.output_tokens[row, column]) if counted[column] else None,
        )
    return replace(outcomes, answers=answers)


def _drawn(repeats: list[Reading], request: str, column: int) -> Reading:
    """Draw one of some repeats, each with the same chance, whatever the order of their rows.

    Serving sees one answer. A draw that depended on the texts or the verdicts would tell the
    scorer about the other repeats, and a cascade would seem to choose better than it can.
    """
    if len(repeats) == 1:
        return repeats[0]
    repeats.sort(key=lambda each: (each.ends, each.length, str(each.check_passed)))
    lot = hashlib.sha256(f"{column} {request}".encode()).digest()
    return repeats[int.from_bytes(lot) % len(repeats)]


def _as_answer(text: str) -> Answer | None:
    """Return what a cell holds as JSON: tool calls, a Chat message or a provider's whole reply."""
    if not _OBJECTS.match(text):
        return None
    with suppress(ReportedError, *MALFORMED):
        value = json.loads(text)
        if isinstance(value, list) or "arguments" in value or "function" in value:
            value = {"role": "assistant", "tool_calls": _as_calls(value)}
        if "choices" in value or value.get("type") == "message" or value.get("object"):
            return read_answer(value)
        if value.get("role") == "assistant":
            return read_answer({"choices": [{"message": value}]})
    return None


def _as_calls(value: Any) -> Sequence[Any]:
    calls = [each.get("function", each) for each in (value if isinstance(value, list) else [value])]
    return [
        {"function": {"name": c["name"], "arguments": c["input" if "input" in c else "arguments"]}}
        for c in calls
    ]
