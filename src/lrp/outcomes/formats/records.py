"""Tables of JSON objects, and the conversion of Python values into cells."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from lrp.errors import InputError
from lrp.outcomes.formats.text import BATCH_CHARS, BATCH_ROWS, count_rows, json_values
from lrp.outcomes.table import ROW, Columns, Table, check_rows


def read_json(path: Path, columns: Columns) -> Iterator[Table]:
    """Read JSON Lines, or one list of objects, which may be a field of an object."""
    values = json_values(path)
    head = list(islice(values, 2))
    if len(head) == 1 and (items := _items(head[0][1], columns)) is not None:
        yield from read_records(items, columns, str(path), "item")
        return
    if len(head) > 1:
        check_rows(str(path), count_rows(path))
    batch: list[tuple[int, Any]] = []
    total = 0
    for number, value, size in chain(head, values):
        batch.append((number, value))
        total += size
        if len(batch) == BATCH_ROWS or total > BATCH_CHARS:
            yield _table(batch, columns, str(path), "line")
            batch, total = [], 0
    yield _table(batch, columns, str(path), "line")


def _items(document: Any, columns: Columns) -> list[Any] | None:
    """Return the rows in a JSON document; None if it is one row itself."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        names = list(map(str, document["columns"]))  # pandas, with orient="split"
        rows = document["data"]
        return [dict(zip(names, r, strict=False)) if isinstance(r, list) else r for r in rows]
    cells = list(document.values())
    if columns.count(document) and all(isinstance(each, dict) for each in cells):
        index = list(cells[0])  # pandas, by default: each column maps the index to its cells
        if all(list(each) == index for each in cells):
            return [{name: each[key] for name, each in document.items()} for key in index]
    lists = [
        items
        for name, items in document.items()
        if isinstance(items, list) and items and isinstance(items[0], dict)
        if not columns.name_of(name) and columns.count(items[0]) > columns.count(document)
    ]
    return lists[0] if len(lists) == 1 else None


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
    return with_cells(Table(source, rows.to_frame(), unit, ignored=columns.others(keys)), cells)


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
