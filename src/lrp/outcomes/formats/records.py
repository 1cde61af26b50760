"""Tables of JSON objects, and the conversion of Python values into cells."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from lrp.errors import InputError
from lrp.outcomes.formats.text import BATCH_CHARS, BATCH_ROWS, MAX_ROW_CHARS, open_text, parse_json
from lrp.outcomes.table import ROW, Columns, Table


def read_json(path: Path, columns: Columns, *, array: bool) -> Iterator[Table]:
    """Read JSON Lines, or one array of objects."""
    with open_text(path) as file:
        if array:
            yield from read_records(parse_json(file.read(), path), columns, str(path), "item")
            return
        batch: list[tuple[int, Any]] = []
        size = 0
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
            if len(line) > MAX_ROW_CHARS:
                raise InputError(f"{path}, line {number} is over 32 MiB. Shorten or remove it.")
            if line := line.strip():
                batch.append((number, parse_json(line, path, line=number)))
                size += len(line)
            if len(batch) == BATCH_ROWS or size > BATCH_CHARS:
                yield _table(batch, columns, str(path), "line")
                batch, size = [], 0
        yield _table(batch, columns, str(path), "line")


def read_records(
    records: Iterable[Any], columns: Columns, source: str, unit: str
) -> Iterator[Table]:
    """Read dicts that are already in memory."""
    numbered = list(enumerate(records, 1))
    for start in range(0, len(numbered), BATCH_ROWS):
        yield _table(numbered[start : start + BATCH_ROWS], columns, source, unit)


def _table(batch: Sequence[tuple[int, Any]], columns: Columns, source: str, unit: str) -> Table:
    for number, record in batch:
        if not isinstance(record, dict):
            raise InputError(f"{source}, {unit} {number} is not a JSON object. Make it one.")
    keys = list(dict.fromkeys(chain.from_iterable(record for _, record in batch)))
    rows = pl.Series(ROW, [number for number, _ in batch], dtype=pl.UInt32)
    cells = [
        to_cells(name, [record.get(keys[position]) for _, record in batch])
        for name, position in columns.find(keys)
    ]
    ignored = tuple(str(key) for key in keys if not columns.name_of(key))
    return with_cells(Table(source, rows.to_frame(), unit, ignored=ignored), cells)


def with_cells(table: Table, cells: Iterable[pl.Series]) -> Table:
    """Add columns to a table. Two of one name become one, unless they disagree."""
    for column in cells:
        if column.name in table:
            first, column = table.text(column.name), column.cast(pl.String)
            table.refuse(
                (first != column) & (first != "") & (column != ""),
                column.name,
                "two columns have this name, and their values differ. Remove or rename one.",
            )
            column = first.replace("", None).fill_null(column)
        table = table.with_frame(table.frame.with_columns(column))
    return table


def to_cells(name: str, values: Sequence[Any]) -> pl.Series:
    """Return values as a column of text, in which lists and dicts are JSON."""
    texts = [value if value is None or type(value) is str else _text(value) for value in values]
    try:
        return pl.Series(name, texts, dtype=pl.String)
    except (UnicodeEncodeError, TypeError):  # half of a surrogate pair, as cut-off logs hold
        whole = [text and text.encode("utf-8", "replace").decode() for text in texts]
        return pl.Series(name, whole, dtype=pl.String)


def _text(value: Any) -> str | None:
    if isinstance(value, int | float):
        return str(value).lower() if value == value else None
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if hasattr(value, "tolist"):  # a NumPy array or scalar
        return _text(value.tolist())
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=_plain)
    return str(value)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
