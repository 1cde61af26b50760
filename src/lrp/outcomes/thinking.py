"""Count the tokens that a model thought with, and keep its reasoning efforts apart."""

import re

import polars as pl

from lrp.core.targets import Target
from lrp.outcomes import cells
from lrp.outcomes.identity import labels
from lrp.outcomes.table import Table

COLUMNS = ("reasoning_effort", "reasoning_tokens", "total_tokens")
_EFFORT = re.compile(r" \([^()]+\)$")


def with_efforts_apart(table: Table) -> tuple[Table, list[str]]:
    """Name a model that ran at several efforts as in `gpt-5 (low)`; return those names too."""
    if "reasoning_effort" not in table:
        return table, []
    rows = pl.DataFrame([labels(table, n) for n in ("provider", "model", "reasoning_effort")])
    model, effort = pl.col("model"), pl.col("reasoning_effort")
    several = effort.n_unique().over("provider", "model") > 1
    named = rows.select(pl.when(several).then(pl.format("{} ({})", model, effort))).to_series()
    frame = table.frame.with_columns(model=named.fill_null(table.text("model")))
    return table.with_frame(frame), named.drop_nulls().unique().sort().to_list()


def without_effort(target: Target) -> Target:
    """Return the model behind a target. It has one price, whatever the effort."""
    return Target(target.provider, _EFFORT.sub("", target.model))


def with_thinking(table: Table, calls: pl.DataFrame) -> pl.DataFrame:
    """Add to each call's counts the tokens that only its total holds.

    Those are thinking, which is billed as output, unless they are the cached part of the prompt.
    With no total, `reasoning_tokens` is added only where the output is too small to include it.
    """
    if "input_tokens" not in calls or "output_tokens" not in calls:
        return calls
    inputs, outputs = calls["input_tokens"], calls["output_tokens"]
    total, thought = (
        cells.numbers(table, n, "count") for n in ("total_tokens", "reasoning_tokens")
    )
    caches = ("cached_input_tokens", "cache_write_tokens")
    cached = sum(calls[name].fill_null(0) for name in caches if name in calls)
    gap = (total - inputs - outputs).clip(0).fill_null(thought * (thought > outputs)).fill_null(0)
    apart = ((gap >= cached) & gap.ne_missing(thought) & total.is_not_null()).cast(float) * cached
    return calls.with_columns(input_tokens=inputs + apart, output_tokens=outputs + gap - apart)
