"""The other names under which tables hold prompts, models, grades and counts; rows of totals."""

import json
from collections.abc import Sequence

import polars as pl

from lrp.errors import InputError
from lrp.outcomes.rows import MESSAGE_FIELDS
from lrp.outcomes.table import Table

# Where a table has several columns of one kind, the first in each list counts.
_CONVERSATIONS = ("conversations", "conversation")
PROMPTS = (
    *("prompt", "messages", *_CONVERSATIONS, "question", "input", "query", "instruction"),
    *("problem", "user_prompt", "user_message", "user_input", "user_query", "prompt_text"),
    *("question_text", "input_text", "inputs", "request", "message", "text", "content"),
)
MODELS = ("model", "model_name", "model_id", "llm")
QUALITIES = (
    *("quality", "score", "correct", "is_correct", "passed", "pass", "success", "resolved"),
    *("grade", "accuracy", "rating", "feedback", "thumbs", "vote"),
)
COUNTS = (
    ("input_tokens", "prompt_tokens"),
    ("output_tokens", "completion_tokens"),
    ("reasoning_tokens", "thinking_tokens"),
)
# Beside one of these, a column that is not called `prompt` holds only a part of the prompt.
PROMPT_PARTS = ("instruction", "context", "passage", "choices", "options")

OTHER_ROLE_NAMES = {
    "human": "user",
    **dict.fromkeys(("ai", "gpt", "chatgpt", "model"), "assistant"),
}
_TOTAL = (
    r"(?i)^\s*((grand |sub-?)?totals?|sum|average|avg|mean|overall|summe|gesamt|totaal|totale"
    r"|итого|всего|合计|总计|合計|総計|합계)( (rows|questions|prompts|score))?"
    r"\s*:?\s*(\(?[\d.,%]+( \w+)?\)?)?\s*$"
)


def first_of(table: Table, names: Sequence[str]) -> str | None:
    """Return the first of these columns that the table has."""
    return next((name for name in names if name in table), None)


def with_first_of(table: Table, names: Sequence[str]) -> Table:
    """Give the first of these columns that the table has the first name."""
    found = first_of(table, names)
    return table.with_frame(table.frame.rename({found: names[0]})) if found else table


def prompt_columns(table: Table) -> tuple[str, ...]:
    """Return the column that holds the requests, or the two that hold them together.

    Raises:
        InputError: If some other column seems to hold a part of each prompt.
    """
    names = [name for name in PROMPTS if name in table and _may_hold_prompts(table, name)]
    if not names or names[0] in ("prompt", "messages", *_CONVERSATIONS):
        return tuple(names[:1])
    used = ("instruction", "input") if names[0] == "input" and "instruction" in table else names[:1]
    if other := first_of(table, [name for name in PROMPT_PARTS if name not in used]):
        raise InputError(
            f"{table.source}: column '{other}' seems to hold a part of each prompt. Put the whole "
            "prompt in a column named 'prompt'."
        )
    return tuple(used)


def _may_hold_prompts(table: Table, name: str) -> bool:
    """Elsewhere `conversation` is an id, `input` a count or a price, and `text` a setting."""
    cells = table.text(name).drop_nulls()
    if name in _CONVERSATIONS:
        return cells.str.starts_with("[").any()
    if name == "message" and table.unit != "row":  # as in every line of a program's log
        return False
    if name in ("prompt", "messages", "question") or not len(cells):
        return True
    numbers = cells.cast(pl.Float64, strict=False).is_not_null().all()
    objects = name != "input" and cells.str.starts_with('{"').all()
    return not objects and (not numbers or "instruction" in table)


def with_prompt(table: Table) -> Table:
    """Return the table with its requests under `prompt` or `messages`, if it has any."""
    used = prompt_columns(table)
    if used in ((), ("prompt",), ("messages",)):
        return table
    if used[0] in _CONVERSATIONS:
        cells = table.text(used[0]).map_elements(_as_messages, pl.String).alias("messages")
    else:
        parts = pl.DataFrame([table.text(name) for name in used])
        joined = parts.select(prompt=pl.concat_str(used, separator="\n\n", ignore_nulls=True))
        cells = joined["prompt"].replace("", None)
    return table.with_frame(table.frame.drop(used).with_columns(cells))


def is_total(table: Table, column: str) -> pl.Series:
    """Say of each row of a spreadsheet whether this cell labels it as a sum or a mean."""
    return table.text(column).str.contains(_TOTAL).fill_null(False) & (table.unit == "row")


def _as_messages(text: str) -> str:
    """Turn a conversation, as ShareGPT and chat data sets write it, into its last request."""
    try:
        turns = [
            {
                "role": OTHER_ROLE_NAMES.get(who := turn["from"].lower(), who),
                "content": turn["value"],
            }
            if "from" in turn
            else {key: value for key, value in turn.items() if key in MESSAGE_FIELDS}
            for turn in json.loads(text)
        ]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return text  # whoever reads the messages says what is wrong with them
    while turns and turns[-1].get("role") == "assistant":
        turns.pop()
    return json.dumps(turns)
