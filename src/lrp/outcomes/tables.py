"""The one reader of tables: CSV, TSV, JSON Lines, a JSON array, Parquet, xlsx and data frames."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from lrp.errors import InputError
from lrp.outcomes.formats import frames, grids, records, workbooks
from lrp.outcomes.formats.text import first_character, reading
from lrp.outcomes.table import LINE, ROW, Columns, Known, Table, check_rows

__all__ = ["Table", "join_batches", "read_batches", "read_table"]

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(source: Any, *, known: Known) -> Table:
    """Read the `known` columns of a file, or of a pandas or polars data frame.

    The header is the row that names most of them, so titles above it do no harm. Rows in which
    all of them are empty are skipped.

    Args:
        known: Column names, or a mapping from each accepted name to the column it stands for.

    Raises:
        InputError: If the file is unreadable or has no rows. No message quotes a cell.
    """
    return join_batches(read_batches(source, known=known))


def read_batches(
    source: Any, *, known: Known | Columns, every_row: bool = False
) -> Iterator[Table]:
    """Read a table as `read_table` does, in pieces, so that its text need not fit in memory.

    Args:
        every_row: Keep the rows that have something in other columns only.
    """
    columns = known if isinstance(known, Columns) else Columns(known)
    is_file = isinstance(source, str | os.PathLike)
    name = str(source) if is_file else frames.FRAME_NAME
    rows = 0
    with reading(name):
        for batch in _read_file(Path(source), columns) if is_file else frames.read(source, columns):
            if len(batch := _with_nulls(batch, drop_empty=not every_row)):
                rows += len(batch)
                check_rows(name, rows)
                yield batch
    if not rows:
        raise InputError(f"{name} has no rows of data. Export it again, with its rows.")


def join_batches(batches: Iterable[Table]) -> Table:
    """Return the pieces of one table as a whole."""
    pieces = list(batches)
    frame = pl.concat([piece.frame for piece in pieces], how="diagonal_relaxed", rechunk=False)
    ignored = dict.fromkeys(name for piece in pieces for name in piece.ignored)
    return replace(pieces[0], frame=frame, ignored=tuple(ignored))


def _read_file(path: Path, columns: Columns) -> Iterator[Table]:
    # By content, since exports are often named for another format than they hold.
    with path.open("rb") as file:
        mark = file.read(4)
    if mark == b"PAR1":
        return frames.read_parquet(path, columns)
    if mark in _WORKBOOK_MARKS:
        return workbooks.read_workbook(path, columns)
    first = first_character(path)
    if not first:
        raise InputError(f"{path} is empty. Export it again, with a header and its rows.")
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or (
        first in "{[" and suffix not in (".csv", ".tsv")
    ):
        return records.read_json(path, columns)
    return grids.read_delimited(path, columns)


def _with_nulls(batch: Table, *, drop_empty: bool) -> Table:
    """Make blank cells null."""
    frame = batch.frame
    if not (cells := [name for name in frame.columns if name not in (ROW, LINE)]):
        return batch
    texts = [pl.col(name) for name in cells if frame.schema[name] == pl.String]
    frame = frame.with_columns(pl.when(text.str.contains(r"\S")).then(text) for text in texts)
    filled = pl.any_horizontal(pl.col(cells).is_not_null())
    return batch.with_frame(frame.filter(filled) if drop_empty else frame)
