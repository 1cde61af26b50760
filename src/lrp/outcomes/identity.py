"""Decide which rows of an outcome table are the same request, session and target."""

import polars as pl

from lrp.core.targets import Target
from lrp.errors import InputError
from lrp.outcomes.bodies import Contents, digest, past_shared_turns, session_of
from lrp.outcomes.cells import names
from lrp.outcomes.table import Table

MAX_TARGETS = 256
MAX_NAME_CHARS = 200
SLICES = ("group", "project", "workload")
_FEW_ROWS = 20
_SHIFTED = "this does not look like a name. Check that the row's cells have not shifted."


def labels(table: Table, column: str) -> pl.Series:
    """Return a column of names in which those that differ only in letter case are one."""
    if column not in table:
        return table.text(column)
    written = table.text(column)
    counts = written.drop_nulls().alias("written").value_counts()
    counts = counts.with_columns(name=names(table.with_frame(counts), "written"))
    name = pl.col("name")
    odd = counts.filter((name.str.len_chars() > MAX_NAME_CHARS) | name.str.contains(r"\p{Cc}"))
    table.refuse(written.is_in(odd["written"].implode()), column, _SHIFTED)
    usual = (
        counts.with_columns(pl.col("count").sum().over("name"))
        .sort("count", "name", descending=True)
        .with_columns(name.first().over(name.str.normalize("NFKC").str.to_lowercase()))
    )
    return written.replace_strict(
        usual["written"], usual["name"], default=None, return_dtype=pl.String
    )


def identify_targets(table: Table) -> tuple[tuple[Target, ...], pl.Series]:
    """Return the targets in order of name, and the position of each row's target among them."""
    rows = pl.DataFrame([labels(table, "provider"), labels(table, "model")])
    model, provider = pl.col("model"), pl.col("provider")
    table.refuse(
        rows["model"].is_null(),
        "model",
        "the cell is empty. Name the model, or delete the row if it holds totals or notes.",
    )
    # A model's name goes into reports, so a prompt that slipped into its column must not pass.
    if len(table) > _FEW_ROWS and rows["model"].unique().str.contains(" ").any():
        stray = rows.select(model.is_unique() & model.str.contains(" ")).to_series()
        table.refuse(stray, "model", _SHIFTED)
    keys = rows.hash_rows()
    firsts = keys.arg_unique()
    pairs = rows[firsts].with_columns(provider.fill_null(""))
    only = provider.filter(provider != "")
    pairs = pairs.with_columns(
        meant=pl.when(only.n_unique() == 1).then(only.first()).over("model").fill_null(provider)
    )
    targets = sorted({Target(*pair) for pair in pairs.select("meant", "model").iter_rows()})
    if len(targets) > MAX_TARGETS:
        raise InputError(
            f"{table.source} names {len(targets):,} models, and at most {MAX_TARGETS} are allowed. "
            "Check that the column 'model' holds model names."
        )
    positions = [targets.index(Target(*pair)) for pair in pairs.select("meant", "model").rows()]
    return tuple(targets), keys.replace_strict(keys[firsts], positions, return_dtype=pl.UInt32)


def identify_requests(table: Table, contents: Contents) -> tuple[pl.DataFrame, pl.Series]:
    """Return the requests in order of id, and the position of each row's request among them.

    A request has `request_id`, `session_id`, `content` and the `SLICES`. What one of its rows
    leaves empty is taken from another, as where cells were merged.
    """
    readers = {"session_id": names, **dict.fromkeys(SLICES, labels)}
    given = (read(table, column) for column, read in readers.items() if column in table)
    filled = [column for column in given if column.count()]
    rows = pl.DataFrame([names(table, "request_id"), table.frame["content"], *filled])
    if rows["request_id"].has_nulls():
        rows = _with_ids(rows, contents)
    facts = [column for column in rows.columns if column != "request_id"]
    ids = rows["request_id"].drop_nulls().unique().sort()
    numbers = pl.int_range(len(ids), dtype=pl.UInt32, eager=True)
    position = rows["request_id"].replace_strict(ids, numbers, default=None).alias("request")
    rows = rows.with_columns(position)
    requests = (
        rows.group_by("request")
        .agg(pl.col("request_id", *facts).first(ignore_nulls=True))
        .sort("request")
        .filter(pl.col("request").is_not_null())
    )
    table.refuse(
        requests["content"].gather(position).is_null(),
        "prompt" if "prompt" in table else "messages",
        "the cell is empty. Fill in the request, or delete the row if it holds totals or notes.",
    )
    for column in facts:
        _refuse_clash(table, rows, column, requests[column].gather(position))
    absent = [name for name in ("session_id", *SLICES) if name not in facts]
    requests = requests.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    return _with_sessions(requests, contents), position


def _with_ids(rows: pl.DataFrame, contents: Contents) -> pl.DataFrame:
    """Give rows without an id that of an equal request, else one made from their content."""
    tags = [column for column in rows.columns if column not in ("request_id", "content")]
    content, known = pl.col("content"), pl.col("request_id")
    for tag in tags:
        only = pl.when(pl.col(tag).min() == pl.col(tag).max()).then(pl.col(tag).min())
        rows = rows.with_columns(pl.col(tag).fill_null(only.over("content")))
    key = ["content", *tags]
    distinct = rows.filter(content.is_not_null()).group_by(key).agg(found=known.min())
    digests = contents.digests
    made = [
        digest(repr((digests[position], *others))) if any(others) else digests[position]
        for position, *others in distinct.select(key).iter_rows()
    ]
    distinct = distinct.with_columns(pl.col("found").fill_null(pl.Series(made, dtype=pl.String)))
    rows = rows.join(distinct, on=key, how="left", nulls_equal=True, maintain_order="left")
    return rows.with_columns(known.fill_null(pl.col("found"))).drop("found")


def _refuse_clash(table: Table, rows: pl.DataFrame, column: str, expected: pl.Series) -> None:
    clashes = (rows[column] != expected).arg_true()
    if not len(clashes):
        return
    index = clashes[0]
    first = ((rows["request"] == rows["request"][index]) & rows[column].is_not_null()).arg_true()[0]
    what = "prompt (or messages, system or tools)" if column == "content" else column
    raise table.error(
        index,
        "request_id",
        f"{table.place(first)} has the same id but another {what}. Give each request an id of its "
        "own, or make the two rows agree.",
    )


def _with_sessions(requests: pl.DataFrame, contents: Contents) -> pl.DataFrame:
    turns = [request.turn_hashes for request in contents.requests]
    if not requests["session_id"].has_nulls() and all(len(hashes) < 2 for hashes in turns):
        return requests
    named = [session_of(*pair) for pair in zip(contents.requests, contents.digests, strict=True)]
    opening, derived = (
        pl.Series(each).gather(requests["content"])
        for each in (named, past_shared_turns(named, turns))
    )
    # A table that `lrp join` wrote has sessions that were named by their opening alone.
    session = pl.when(pl.col("session_id") != opening).then("session_id")
    return requests.with_columns(session, derived=derived).with_columns(
        pl.coalesce("session_id", pl.col("session_id").min().over("derived"), "derived")
    )
