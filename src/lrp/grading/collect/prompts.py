"""Read a table of prompts. A file of Chat, Responses or Messages bodies is one too."""

import re
from collections.abc import Iterator
from typing import Any

from lrp.errors import InputError
from lrp.grading.collect.bodies import NUMBERS, SETTINGS
from lrp.grading.collect.expected import VerifierOptions, verifier_for
from lrp.grading.collect.parsed import Object, ParsedRequest, as_objects, decoded
from lrp.outcomes import cells
from lrp.outcomes.bodies import body_of
from lrp.outcomes.tables import Table
from lrp.providers.prompt import CAPS, STORED_STATE

# Where a table has several columns of one kind, the first in each list counts.
_PROMPTS = ("prompt", "messages", "question", "input")
_EXPECTED = (
    *("expected", "expected_answer", "expected_output", "reference", "reference_answer"),
    *("ground_truth", "correct_answer", "ideal", "tests", "answer"),
)
_NAMES = ("request_id", "id", "session_id", "group", "project", "environment", "workload")
# Beside one of these, a column that is not called `prompt` holds only a part of the prompt.
_OTHER_PARTS = ("instruction", "context", "passage", "choices", "options")
_WORD_SETTINGS = (
    "tool_choice",
    "function_call",
    "reasoning_effort",
    "verbosity",
    "truncation",
    "stop",
)
_WHOLE_NUMBERS = (*CAPS, "seed", "top_k")
_USED = (
    *_NAMES,
    *("system", "system_prompt", "instructions", "tools", "verifier", "source", "model"),
    *NUMBERS,
    *SETTINGS,
    *STORED_STATE,
)
COLUMNS = (*_PROMPTS, *_EXPECTED, *_OTHER_PARTS, *_USED)


def expected_column(table: Table) -> str | None:
    """Return the column of expected answers. Beside `model`, `answer` is that model's own."""
    names = (name for name in _EXPECTED if name != "answer" or "model" not in table)
    return next((name for name in names if name in table), None)


def unused_columns(table: Table) -> list[str]:
    """Return the headings that `read_prompts` passes over, where they are plain names."""
    prompt = next((name for name in _PROMPTS if name in table), None)
    used = {*_USED, "messages", prompt, expected_column(table)}
    others = [name for name in table.frame.columns if name not in used and name[0] != "_"]
    return [name for name in (*others, *table.ignored) if re.fullmatch(r"[\w-]{1,30}", name)]


def read_prompts(table: Table, grading: VerifierOptions) -> Iterator[ParsedRequest]:
    """Yield the request of each row."""
    _require_a_prompt(table)
    answers = expected_column(table)
    if grading.kind not in ("auto", "none") and not answers:
        table.require("expected")
    if answers == "tests" and grading.kind == "auto":
        grading = VerifierOptions("pytest", grading.options)
    columns = {name: table.text(name) for name in COLUMNS if name in table}
    columns |= {name: cells.names(table, name) for name in _NAMES if name in table}
    columns |= {name: cells.numbers(table, name, "count") for name in CAPS if name in table}
    for index, values in enumerate(zip(*columns.values(), strict=True)):
        row = {
            name: value.replace("\r\n", "\n") if isinstance(value, str) else value
            for name, value in zip(columns, values, strict=True)
            if value is not None
        }
        body = _body(table, index, row)
        try:
            verifier = verifier_for(
                row.get(answers or ""), row.get("verifier"), body.get("tools"), grading
            )
        except InputError as error:
            column = "verifier" if "verifier" in row else answers or "verifier"
            raise table.error(index, column, str(error)) from None
        yield ParsedRequest(
            body,
            request_id=row.get("request_id") or row.get("id", ""),
            session=row.get("session_id", ""),
            group=row.get("group", ""),
            project=row.get("project", ""),
            environment=row.get("environment", ""),
            workload=row.get("workload", ""),
            verifier=verifier,
            synthetic=row.get("source", "").strip().lower() == "synthetic",
        )


def _require_a_prompt(table: Table) -> None:
    if "prompt" in table or "messages" in table:
        return
    if not any(name in table for name in _PROMPTS):
        try:
            table.require("prompt", "messages")
        except InputError as error:
            raise InputError(f"{error} A log that holds only metadata gives no prompts.") from None
    if other := next((name for name in _OTHER_PARTS if name in table), None):
        raise InputError(
            f"{table.source}: column '{other}' seems to hold a part of each prompt. Put the whole "
            "prompt in a column named 'prompt'."
        )


def _body(table: Table, index: int, row: Object) -> Object:
    system = row.get("system") or row.get("system_prompt") or row.get("instructions")
    blocks = as_objects(system)
    blocks = blocks if all(block.get("type") == "text" for block in blocks) else []
    said = {"messages": row.get("messages"), "tools": row.get("tools")}
    said["prompt"] = row.get("prompt") or row.get("question")
    if not (said["prompt"] or said["messages"]) and "input" in row:
        items = as_objects(row["input"])
        if "model" in row or (items and any("role" not in item for item in items)):
            return _responses_body(table, index, row | {"instructions": system}, items)
        said["prompt"] = row["input"]
    body = body_of(table, index, said | {"system": None if blocks else system})
    if body is None:
        column = next(name for name in _PROMPTS if name in table)
        raise table.error(
            index, column, "the cell is empty. Fill it in, or delete the row if it holds notes."
        )
    return _settings(table, index, row) | body | ({"system": blocks} if blocks else {})


def _responses_body(table: Table, index: int, row: Object, items: list[Object]) -> Object:
    checked = body_of(table, index, {"prompt": row["input"], "tools": row.get("tools")}) or {}
    said = {"input": items or row["input"], "instructions": row["instructions"]}
    return _settings(table, index, row) | said | {"tools": checked.get("tools")}


def _settings(table: Table, index: int, row: Object) -> Object:
    """Return the request's parameters. Data sets use names such as `reasoning` for prose."""
    settings: Object = {name: row[name] for name in ("model", *STORED_STATE[:1]) if name in row}
    for name in SETTINGS:
        value: Any = decoded(row.get(name))
        if isinstance(value, dict | list) or (value and name in _WORD_SETTINGS):
            settings[name] = value
        elif name in ("stream", "parallel_tool_calls") and value:
            settings[name] = value.strip().lower() == "true"
        elif name == "response_format" and value:
            raise table.error(index, name, 'expected JSON, such as {"type": "json_object"}.')
    for name in (name for name in NUMBERS if name in row):
        try:
            number = float(str(row[name]).replace(",", "."))
            settings[name] = int(number) if name in _WHOLE_NUMBERS else number
        except (ValueError, OverflowError):
            raise table.error(
                index, name, "expected a number, for the request. Correct it, or rename the column."
            ) from None
    return settings
