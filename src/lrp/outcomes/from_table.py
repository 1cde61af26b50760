"""Read an outcome table: a row per request and model."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from lrp.core.notes import Note
from lrp.outcomes import cells
from lrp.outcomes.bodies import CONTENT, Contents
from lrp.outcomes.costs import settle_costs
from lrp.outcomes.grades import TOKEN_COUNTS, Grades, Outcomes, Status
from lrp.outcomes.identity import identify_requests, identify_targets, labels
from lrp.outcomes.pivot import MEASURES, REQUEST_NAMES, TAGS, evidence_notes, pivot
from lrp.outcomes.status import statuses
from lrp.outcomes.tables import Table, join_batches

COLUMNS = (
    *("prompt", "model", "quality", "provider", "status", "source", "synthetic"),
    *CONTENT,
    *REQUEST_NAMES,
    *MEASURES,
    *TAGS,
)
_KINDS: dict[str, cells.Kind] = {
    **dict.fromkeys(TOKEN_COUNTS, "count"),
    "cost_usd": "usd",
    "latency_ms": "ms",
    "ttfb_ms": "ms",
}


def outcomes_from_table(batches: Iterable[Table], prices: Path | str | None) -> Outcomes:
    """Return the outcomes, with requests in order of id and targets in order of name."""
    contents = Contents()
    table = join_batches(contents.swap_in(batch) for batch in batches)
    for choices in (("prompt", "messages"), ("model",), ("quality",)):
        table.require(*choices)
    targets, target_of_row = identify_targets(table)
    requests, request_of_row = identify_requests(table, contents)
    calls = _read_calls(table).with_columns(request=request_of_row, target=target_of_row)
    source, synthetic = table.source, _is_synthetic(table)
    del table
    grades = pivot(Path(source).name, requests, targets, calls, synthetic=synthetic)
    notes = _notes(grades, calls)
    del calls
    ordered = [contents.requests[position] for position in requests["content"]]
    sizes = np.array([request.input_tokens for request in ordered], dtype=float)
    grades, cost_notes = settle_costs(grades, sizes, prices)
    return Outcomes(ordered, grades, (*notes, *cost_notes))


def _read_calls(table: Table) -> pl.DataFrame:
    columns = [statuses(table), cells.qualities(table)]
    columns += [cells.numbers(table, name, kind) for name, kind in _KINDS.items() if name in table]
    columns += [labels(table, name) for name in TAGS if name in table]
    if "propensity" in table:
        columns.append(cells.numbers(table, "propensity", "share"))
        table.refuse(
            ~columns[-1].is_between(0, 1, closed="right"),
            "propensity",
            "the probability of a choice that was made is above 0 and at most 1. Correct it.",
        )
    return pl.DataFrame(columns).with_columns(billed=True)


def _is_synthetic(table: Table) -> bool:
    named = table.text("source").unique().str.strip_chars().str.to_lowercase() == "synthetic"
    return named.any() or cells.flags(table, "synthetic").any()


def _notes(grades: Grades, calls: pl.DataFrame) -> list[Note]:
    made = int((calls["status"] != Status.MISSING.value).sum())
    repeats = made - np.count_nonzero(grades.status)
    averaged = [Note(f"Repeats of a request on a model, averaged: {repeats:,}.")] if repeats else []
    return averaged + evidence_notes(grades)
