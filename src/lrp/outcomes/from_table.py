"""Read an outcome table: a row per request and model."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from lrp.core.notes import Note
from lrp.outcomes import cells, headings, thinking
from lrp.outcomes.answers import ANSWER_COLUMNS, Readings, with_answers
from lrp.outcomes.bodies import CONTENT, Contents
from lrp.outcomes.costs import settle_costs
from lrp.outcomes.grades import Grades, Outcomes, Status
from lrp.outcomes.identity import identify_requests, identify_targets, labels
from lrp.outcomes.pivot import MEASURES, REQUEST_NAMES, TAGS, evidence_notes, pivot
from lrp.outcomes.status import statuses
from lrp.outcomes.table import Columns
from lrp.outcomes.tables import Table, join_batches, read_batches
from lrp.outcomes.wide import to_long

COLUMNS = (
    *("prompt", "model", "quality", "provider", "status", "source", "synthetic"),
    *CONTENT,
    *REQUEST_NAMES,
    *MEASURES,
    *TAGS,
    *thinking.COLUMNS,
)
_RENAMED = (headings.MODELS, headings.QUALITIES, *headings.COUNTS)
_OTHER_NAMES = (*headings.PROMPTS, *headings.PROMPT_PARTS, *chain.from_iterable(_RENAMED))


def read_outcome_table(source: Any, prices: Path | str | None, answers: bool = False) -> Outcomes:
    """Read a file or a data frame, with a row per request and model or a column per model."""
    known = (*COLUMNS, *_OTHER_NAMES, *(ANSWER_COLUMNS if answers else ()))
    batches = read_batches(source, known=known)
    first = next(batches)
    if headings.first_of(first, headings.MODELS):
        return outcomes_from_table(chain([first], batches), prices, answers)
    columns = Columns((*COLUMNS, *_OTHER_NAMES), rest=True)
    return outcomes_from_table(read_batches(source, known=columns), prices, answers)


def outcomes_from_table(
    batches: Iterable[Table], prices: Path | str | None, answers: bool = False
) -> Outcomes:
    """Return the outcomes, with requests in order of id and targets in order of name."""
    contents, readings = Contents(), Readings()
    said: Counter[str] = Counter()
    table = join_batches(
        readings.swap_in(contents.swap_in(_usual(batch, said))) for batch in batches
    )
    notes = [Note(text.format(count)) for text, count in said.items() if count]
    table.require("prompt", "messages")
    if "model" not in table:
        table, on_layout = to_long(table, prices, answers)
        table = readings.swap_in(table)
        notes += on_layout
    for column in ("model", "quality"):
        table.require(column)
    table, efforts = thinking.with_efforts_apart(table)
    if efforts:
        notes.append(Note(f"Each setting of a model is a target: {', '.join(efforts[:12])}."))
    targets, target_of_row = identify_targets(table)
    requests, request_of_row = identify_requests(table, contents)
    calls = _read_calls(table).with_columns(request=request_of_row, target=target_of_row)
    source, synthetic = table.source, _is_synthetic(table)
    del table
    grades = pivot(Path(source).name, requests, targets, calls, synthetic=synthetic)
    notes += _notes(grades, calls)
    read = list(readings.of_calls(calls))
    del calls
    ordered = [contents.requests[position] for position in requests["content"]]
    sizes = np.array([request.input_tokens for request in ordered], dtype=float)
    grades, cost_notes = settle_costs(grades, sizes, prices)
    outcomes = Outcomes(ordered, grades, (*notes, *cost_notes))
    return with_answers(outcomes, read) if answers else outcomes


def _usual(batch: Table, said: Counter[str]) -> Table:
    """Give the columns their usual names, and leave out rows of totals. `said` counts both."""
    found = {
        "prompt": " and ".join(headings.prompt_columns(batch)),
        "model": headings.first_of(batch, headings.MODELS),
        "quality": headings.first_of(batch, headings.QUALITIES),
    }
    said.update(
        f"The {usual} is read from {own}."
        for usual, own in found.items()
        if own and own not in (usual, "messages")
    )
    batch = headings.with_prompt(batch)
    for names in _RENAMED:
        batch = headings.with_first_of(batch, names)
    batch = batch.with_frame(batch.frame.drop(set(_OTHER_NAMES) - set(COLUMNS), strict=False))
    unasked = batch.text("prompt").is_null() & batch.text("messages").is_null()
    totals = (headings.is_total(batch, "prompt") & batch.text("model").is_null()) | (
        unasked & (headings.is_total(batch, "request_id") | headings.is_total(batch, "model"))
    )
    said["Rows of totals, left out: {:,}."] += int(totals.sum())
    return batch.with_frame(batch.frame.filter(~totals))


def _read_calls(table: Table) -> pl.DataFrame:
    columns = [statuses(table), cells.qualities(table)]
    columns += [
        cells.numbers(table, name, kind) for name, kind in cells.KINDS.items() if name in table
    ]
    columns += [labels(table, name) for name in TAGS if name in table]
    columns += [table.frame["reading"]] if "reading" in table else []
    if "propensity" in table:
        columns.append(cells.numbers(table, "propensity", "share"))
        table.refuse(
            ~columns[-1].is_between(0, 1, closed="right"),
            "propensity",
            "the probability of a choice that was made is above 0 and at most 1. Correct it.",
        )
    return thinking.with_thinking(table, pl.DataFrame(columns)).with_columns(billed=True)


def _is_synthetic(table: Table) -> bool:
    named = table.text("source").unique().str.strip_chars().str.to_lowercase() == "synthetic"
    return named.any() or cells.flags(table, "synthetic").any()


def _notes(grades: Grades, calls: pl.DataFrame) -> list[Note]:
    made = int((calls["status"] != Status.MISSING.value).sum())
    repeats = made - np.count_nonzero(grades.status)
    averaged = [Note(f"Repeats of a request on a model, averaged: {repeats:,}.")] if repeats else []
    return averaged + evidence_notes(grades)
