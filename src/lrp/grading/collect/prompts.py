"""Read a table of prompts. A file of Chat, Responses or Messages bodies is one too."""

from collections.abc import Iterator
from typing import Any

from lrp.dialects.request import CAPS
from lrp.dialects.to_chat import Object
from lrp.errors import InputError
from lrp.grading.collect.bodies import HOSTED, NUMBERS, SETTINGS, STORED_STATE, is_stored_prompt
from lrp.grading.collect.expected import VerifierOptions, verifier_for
from lrp.grading.collect.parsed import ParsedRequest, Skip, as_objects, decoded
from lrp.outcomes import cells, headings
from lrp.outcomes.bodies import body_of
from lrp.outcomes.table import safe_headings
from lrp.outcomes.tables import Table

# Where a table has several columns of one kind, the first in each list counts.
_EXPECTED = (
    *("expected", "expected_answer", "expected_output", "reference", "reference_answer"),
    *("ground_truth", "correct_answer", "ideal", "tests", "gold", "gold_answer", "answer"),
)
_NAMES = ("request_id", "id", "session_id", "group", "project", "environment", "workload")
_USUAL = ("prompt", "expected", "system", "workload")  # an error suggests the first columns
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
    *HOSTED,
)
COLUMNS = (*_USUAL, *headings.PROMPTS, *_EXPECTED, *headings.PROMPT_PARTS, *_USED)
# The columns in which a workbook's 0.25 is the 25% that it shows.
AS_SHOWN = (*headings.PROMPTS, *_EXPECTED)


def expected_column(table: Table) -> str | None:
    """Return the column of expected answers. Beside `model`, `answer` is that model's own."""
    names = (name for name in _EXPECTED if name != "answer" or "model" not in table)
    return next((name for name in names if name in table), None)


def column_notes(table: Table) -> list[str]:
    """Say which columns `read_prompts` takes under another name, and which it passes over."""
    prompts, answers = headings.prompt_columns(table), expected_column(table)
    used = {*_USED, "messages", *prompts, answers}
    others = [name for name in table.frame.columns if name not in used and name[0] != "_"]
    unused = safe_headings((*others, *table.ignored))
    named = " and ".join(f"'{name}'" for name in prompts if name not in ("prompt", "messages"))
    notes = {
        f"Prompts are in column {named}.": named,
        f"Expected answers are in column '{answers}'.": answers,
        f"Columns not used: {', '.join(unused[:12])}.": unused,
    }
    return [note for note, applies in notes.items() if applies]


def read_prompts(table: Table, grading: VerifierOptions | None) -> Iterator[ParsedRequest | Skip]:
    """Yield the request of each row, or why it has none.

    Args:
        grading: None for requests that will only be routed, and so stay exactly as written.
    """
    table = _with_prompt(table)
    answers = expected_column(table)
    if grading and grading.kind not in ("auto", "none") and not answers:
        table.require("expected")
    if grading and answers == "tests" and grading.kind == "auto":
        grading = VerifierOptions("pytest", grading.options)
    columns = {name: table.text(name) for name in COLUMNS if name in table}
    if grading:
        columns = {name: text.str.replace_all("\r\n", "\n") for name, text in columns.items()}
    columns |= {name: cells.names(table, name) for name in _NAMES if name in table}
    columns |= {name: cells.numbers(table, name, "count") for name in CAPS if name in table}
    totals = _totals(table)
    for index, values in enumerate(zip(*columns.values(), strict=True)):
        row = {n: value for n, value in zip(columns, values, strict=True) if value is not None}
        name = row.get("request_id") or row.get("id", "")
        body = None if totals[index] else _body(table, index, row)
        if totals[index] or not (body or name):
            yield Skip.TOTAL if totals[index] else Skip.NO_QUESTION
            continue
        yield ParsedRequest(
            body or {"messages": []},
            request_id=name,
            session=row.get("session_id", ""),
            group=row.get("group", ""),
            project=row.get("project", ""),
            environment=row.get("environment", ""),
            workload=row.get("workload", ""),
            verifier=_verifier(table, index, row, body, grading) if body and grading else None,
            synthetic=row.get("source", "").strip().lower() == "synthetic",
            gap=None if body else Skip.NO_QUESTION,
        )


def _with_prompt(table: Table) -> Table:
    """Put the requests under `prompt` or `messages`, or leave them under Responses' `input`."""
    used = headings.prompt_columns(table)
    if not used:
        try:
            table.require("prompt", "messages")
        except InputError as error:
            raise InputError(f"{error} A log that holds only metadata gives no prompts.") from None
    return table if used == ("input",) else headings.with_prompt(table)


def _totals(table: Table) -> list[bool]:
    """Find the rows that sum up a sheet: "Total" stands for the prompt, or beside an empty one."""
    asked = table.text(headings.first_of(table, ("prompt", "messages", "input")) or "")
    labelled = headings.is_total(table, asked.name)
    for name in _NAMES:
        labelled |= headings.is_total(table, name) & ~asked.str.contains(r"\pL").fill_null(False)
    return labelled.to_list()


def _verifier(
    table: Table, index: int, row: Object, body: Object, grading: VerifierOptions
) -> Object | None:
    answers = expected_column(table)
    try:
        return verifier_for(row.get(answers or ""), row.get("verifier"), body, grading)
    except InputError as error:
        column = "verifier" if "verifier" in row else answers or "verifier"
        raise table.error(index, column, str(error)) from None


def _body(table: Table, index: int, row: Object) -> Object | None:
    system = row.get("system") or row.get("system_prompt") or row.get("instructions")
    blocks = as_objects(system)
    blocks = blocks if all(block.get("type") == "text" for block in blocks) else []
    if is_stored_prompt(row.get("prompt")):
        return {"prompt": decoded(row["prompt"]), "input": decoded(row.get("input", ""))}
    said = {"messages": row.get("messages"), "tools": row.get("tools")}
    said["prompt"] = row.get("prompt") or row.get("question")
    if not (said["prompt"] or said["messages"]) and "input" in row:
        items = as_objects(row["input"])
        if "model" in row or (items and any("role" not in item for item in items)):
            return _responses_body(table, index, row | {"instructions": system}, items)
        said["prompt"] = row["input"]
    body = body_of(table, index, said | {"system": None if blocks else system})
    return body and _settings(table, index, row) | body | ({"system": blocks} if blocks else {})


def _responses_body(table: Table, index: int, row: Object, items: list[Object]) -> Object:
    checked = body_of(table, index, {"prompt": row["input"], "tools": row.get("tools")}) or {}
    said = {"input": items or row["input"], "instructions": row["instructions"]}
    return _settings(table, index, row) | said | {"tools": checked.get("tools")}


def _settings(table: Table, index: int, row: Object) -> Object:
    """Return the request's parameters. Data sets use names such as `reasoning` for prose."""
    settings: Object = {
        name: row[name] for name in ("model", "previous_response_id") if name in row
    }
    # Beside `prompt` or `messages`, it is a data set's own column, such as a chat's number.
    if "input" in row and "conversation" in row:
        settings["conversation"] = row["conversation"]
    settings |= {n: decoded(row[n]) for n in HOSTED if isinstance(decoded(row.get(n)), dict | list)}
    for name in (name for name in SETTINGS if name in row):
        value: Any = decoded(row[name])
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
