"""Tables whose columns have types: Parquet files, and pandas and polars data frames."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from lrp.errors import InputError
from lrp.outcomes.formats.records import to_cells, with_cells
from lrp.outcomes.formats.text import BATCH_ROWS
from lrp.outcomes.table import ROW, Columns, Table, check_rows

FRAME_NAME = "the data frame"


def read(frame: Any, columns: Columns) -> Iterator[Table]:
    """Read a data frame. Its rows are counted from 0, as `iloc` and polars count them."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, pl.DataFrame) and not hasattr(frame, "iloc"):
        raise InputError(
            f"A table must be a path or a pandas or polars data frame, not {type(frame).__name__}."
        )
    if hasattr(frame, "iloc"):
        levels = [name for name in frame.index.names if columns.name_of(name)]
        levels = [name for name in levels if name not in frame.columns]
        frame = frame.reset_index(level=levels) if levels else frame
    headings = list(frame.columns)
    for start in range(0, len(frame), BATCH_ROWS):
        stop = min(start + BATCH_ROWS, len(frame))
        cells = [
            _from_polars(frame.to_series(position)[start:stop].alias(name))
            if isinstance(frame, pl.DataFrame)
            else _from_pandas(name, frame.iloc[start:stop, position])
            for name, position in columns.find(headings)
        ]
        yield with_cells(_rows(FRAME_NAME, start, stop, headings, columns), cells)


def read_parquet(path: Path, columns: Columns) -> Iterator[Table]:
    """Read only the wanted columns of a Parquet file."""
    try:
        scan = pl.scan_parquet(path, glob=False, low_memory=True)
        headings = scan.collect_schema().names()
        check_rows(str(path), scan.select(pl.len()).collect().item())
        found = columns.find(headings)
        wanted = scan.select(pl.nth([position for _, position in found] or [0]))
        start = 1
        for batch in wanted.collect_batches(chunk_size=5 * BATCH_ROWS):
            cells = [_from_polars(batch[headings[at]].alias(name)) for name, at in found]
            yield with_cells(_rows(str(path), start, start + len(batch), headings, columns), cells)
            start += len(batch)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise InputError(f"{path} is a damaged Parquet file. Export or copy it again.") from None


def _rows(source: str, start: int, stop: int, headings: list[Any], columns: Columns) -> Table:
    rows = pl.int_range(start, stop, dtype=pl.UInt32, eager=True).alias(ROW)
    return Table(source, rows.to_frame(), ignored=columns.others(headings))


def _from_pandas(name: str, column: Any) -> pl.Series:
    # Polars' own conversion needs pyarrow, and fails on a column of mixed types.
    if column.dtype == "float64" or column.dtype == "float32" or column.dtype == "int64":
        return _from_polars(pl.Series(name, column.to_numpy()))
    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return to_cells(name, [None if missing else value for value, missing in pairs])


def _from_polars(column: pl.Series) -> pl.Series:
    kind = column.dtype
    if kind.is_float():  # through text, so that a 32-bit 0.1 is the 0.1 that was meant
        exact = column if kind == pl.Float64 else column.cast(pl.String).cast(pl.Float64)
        return exact.fill_nan(None)
    if kind.is_integer() or kind == pl.Boolean:
        return column
    if kind.is_nested():
        texts = column.to_frame("cell").to_struct().struct.json_encode()
        distinct = texts.unique()
        values = [json.loads(text, object_hook=_without_nulls).get("cell") for text in distinct]
        cells = to_cells(column.name, values)
        return texts.replace_strict(distinct, cells, return_dtype=pl.String).alias(column.name)
    if kind in (pl.Object, pl.Binary, pl.Duration):
        return to_cells(column.name, column.to_list())
    return column.cast(pl.String)


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    # A struct has the fields of every row, so each row holds nulls that its request never had.
    return {name: value for name, value in fields.items() if value is not None}
