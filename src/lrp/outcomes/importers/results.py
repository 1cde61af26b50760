"""Recognise the result files of promptfoo, Inspect and lm-eval, and make outcomes of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lrp.core.notes import Note
from lrp.dialects.to_chat import Object
from lrp.errors import InputError
from lrp.outcomes.formats.records import read_records
from lrp.outcomes.formats.text import first_character, json_values
from lrp.outcomes.from_table import COLUMNS, outcomes_from_table
from lrp.outcomes.grades import Outcomes
from lrp.outcomes.importers import inspect_log, lm_eval, promptfoo
from lrp.outcomes.table import Columns


def read_result_file(path: Path) -> list[Object] | None:
    """Return a tool's results as rows of an outcome table, or None for any other file."""
    if path.suffix.lower() == ".eval":
        return inspect_log.read_eval_log(path)
    if first_character(path) not in ("{", "["):
        return None
    values: Iterator[Any] = (value for _, value, _ in json_values(path))
    document = next(values, None)
    if isinstance(document, list):  # the lines of a file, saved as one list
        values = iter(document)
        document = next(values, None)
    if promptfoo.is_result(document):
        return promptfoo.read_results([document, *values], str(path))
    if lm_eval.is_sample(document):
        return lm_eval.read_samples(chain([document], values), path)
    if not isinstance(document, dict):
        return None
    if inspect_log.is_log(document):
        return inspect_log.read_json_log(document, path)
    if (found := promptfoo.results_of(document)) is not None:
        return promptfoo.read_results(found, str(path), document.get("config"))
    return None


def outcomes_from_results(
    source: Path, files: list[list[Object]], prices: Path | str | None
) -> Outcomes:
    """Make one table of the rows of several result files."""
    rows = list(chain.from_iterable(files))
    if not rows:
        raise InputError(f"{source} holds no results. Check that the evaluation ran.")
    batches = read_records(rows, Columns(COLUMNS), str(source.resolve()), "result")
    outcomes = outcomes_from_table(batches, prices)
    notes = list(outcomes.notes)
    if cached := sum("split_estimated" in row for row in rows):
        text = (
            f"Results from promptfoo's cache: {cached:,}. They are costed like fresh ones, but how "
            "their tokens divide into input and output is estimated; `promptfoo eval --no-cache` "
            "measures it."
        )
        notes.append(Note(text))
    # These tools compute their costs from list prices, so none is a bill.
    grades = replace(outcomes.grades, billed=np.zeros_like(outcomes.grades.billed))
    return Outcomes(outcomes.requests, grades, tuple(notes))
