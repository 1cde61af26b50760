"""Wrap the requests of a table of graded outcomes. The grades stay those of the bare requests."""

import json
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from benchmarks.traffic.conversations import DIALECTS, Body
from benchmarks.traffic.wrappers import WRAPPERS, bare
from benchmarks.traffic.writer import Writer
from lrp.dialects.request import read_request


def wrap_table(
    outcomes: pl.DataFrame, wrappers: Sequence[str], seed: int = 0, paragraphs: Sequence[str] = ()
) -> pl.DataFrame:
    """Return the table with a whole body in `messages`, and the wrapper's name in `wrapper`.

    Each request draws a wrapper and a dialect. `input_tokens` grows by what the wrapper adds.
    """
    column, rows = "prompt" if "prompt" in outcomes.columns else "messages", []
    for name, cell in outcomes.unique("request_id").select("request_id", column).iter_rows():
        system, task = ("", cell) if column == "prompt" else _system_and_task(json.loads(cell))
        write = Writer(f"{seed} {name}", paragraphs)
        wrapper, dialect = write.dice.choice(wrappers), write.dice.choice(list(DIALECTS.values()))
        body, plain = (
            dialect(replace(made, system=f"{made.system}\n\n{system}".strip()))
            for made in (WRAPPERS[wrapper](task, write), bare(task, write))
        )
        added = read_request(body).input_tokens - read_request(plain).input_tokens
        rows.append((name, json.dumps(body), wrapper, added))
    wrapped = pl.DataFrame(rows, ["request_id", "messages", "wrapper", "added"], orient="row")
    joined = outcomes.drop(column).join(wrapped, on="request_id", maintain_order="left")
    return joined.with_columns(pl.col("input_tokens") + pl.col("added")).drop("added")


def _system_and_task(messages: list[Body]) -> tuple[str, str]:
    system = "\n".join(message["content"] for message in messages if message["role"] == "system")
    return system, messages[-1]["content"]
