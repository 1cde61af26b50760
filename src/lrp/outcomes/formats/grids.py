"""Tables that people lay out, with a header near the top: delimited text, and what sheets share."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from lrp.errors import InputError
from lrp.outcomes.formats.records import to_cells, with_cells
from lrp.outcomes.formats.text import (
    BATCH_CHARS,
    BATCH_ROWS,
    MAX_ROW_CHARS,
    count_rows,
    lines_of,
    open_text,
)
from lrp.outcomes.table import LINE, ROW, Columns, Table, check_rows

HEADER_ROWS = 50
_HEAD_CHARS = 2**18
_QUOTING = (
    'Put a cell that holds a separator, a quote or a line break in quotes, with each " as "".'
)

Cells = list[str]
PlacedRow = tuple[int, int, Cells]  # as a spreadsheet numbers it, as an editor does, and its cells


def read_delimited(path: Path, columns: Columns) -> Iterator[Table]:
    """Read CSV or TSV, with whichever separator gives the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    with open_text(path) as file:
        head = file.read(_HEAD_CHARS)
        separator = max(",\t;|", key=lambda mark: _fit(_first_rows(head, mark), columns))
        rows = _first_rows(head, separator)
        count, top = find_header(rows, columns)
        if not count:
            raise no_header(path, columns)
        check_rows(str(path), count_rows(path, '"') - top - 1)
        spaced = any(cell.startswith(" ") for cell in rows[top][1:])
        file.seek(0)
        lines = lines_of(file, path)
        titles = csv.reader(lines, delimiter=separator, skipinitialspace=spaced)
        header = next(islice(titles, top, None))
        body = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)

        def placed() -> Iterator[PlacedRow]:
            line = titles.line_num + 1
            try:
                for number, cells in enumerate(body, top + 2):
                    if "".join(cells[len(header) :]).strip():
                        place = f"row {number}" + f" (line {line})" * (line != number)
                        raise InputError(
                            f"{path}, {place} has {len(cells)} cells, but the header has "
                            f"{len(header)}. {_QUOTING}"
                        )
                    yield number, line, cells
                    line = titles.line_num + body.line_num + 1
            except csv.Error:
                raise InputError(
                    f"{path}, line {line}: a quote in this row is misplaced or never closed, or a "
                    f"cell is over 32 MiB. {_QUOTING}"
                ) from None

        yield from batches(Table(str(path), pl.DataFrame(), typed=False), header, placed(), columns)


def _first_rows(head: str, separator: str) -> list[Cells]:
    rows: list[Cells] = []
    with suppress(csv.Error):
        rows.extend(islice(csv.reader(io.StringIO(head), delimiter=separator), HEADER_ROWS))
    return rows


def _fit(rows: list[Cells], columns: Columns) -> tuple[int, int]:
    """Score a separator by the columns it finds; for a lone column, by the rows it leaves whole."""
    count, top = find_header(rows, columns)
    return count, -sum(len(row) > len(rows[top]) for row in rows[top:])


def find_header(rows: Iterable[Sequence[object]], columns: Columns) -> tuple[int, int]:
    """Return how many wanted columns the best row names, and the position of that row.

    Words such as "input" and "text" are headings, and also stand in prompts and titles. So a row
    that names the first wanted column gives way only to another that does, and wins over a title.
    """
    most, top, had_first, was_title = 0, 0, False, False
    for position, row in enumerate(rows):
        count, has_first = columns.count(row), columns.names[0] in map(columns.name_of, row)
        beats_title = was_title and has_first and not had_first
        if beats_title or (count > most and (has_first or not had_first)):
            most, top, had_first = count, position, has_first
            was_title = sum(map(bool, row)) == 1
    return most, top


def no_header(path: Path, columns: Columns) -> InputError:
    """Return the error for a file in which no row names a wanted column."""
    return InputError(
        f"{path} has no header in its first {HEADER_ROWS} rows. Add a row that names the columns, "
        f"such as {', '.join(columns.names[:4])}."
    )


def batches(
    blank: Table, header: Cells, rows: Iterable[PlacedRow], columns: Columns
) -> Iterator[Table]:
    """Gather the rows below a header into tables like `blank`, without the empty ones."""
    blank, found = replace(blank, ignored=columns.others(header)), columns.find(header)

    def table(batch: list[PlacedRow]) -> Table:
        places = {ROW: [row[0] for row in batch], LINE: [row[1] for row in batch]}
        frame = pl.DataFrame(places, schema=dict.fromkeys(places, pl.UInt32))
        cells = [
            to_cells(name, [row[at] if at < len(row) else "" for _, _, row in batch])
            for name, at in found
        ]
        return with_cells(blank.with_frame(frame), cells)

    batch: list[PlacedRow] = []
    size = 0
    for row in rows:
        cells = row[2]
        # A header comes again where two files were joined, and a fence is copied from Markdown.
        if any(map(str.strip, cells)) and cells not in (header, ["```"]):
            batch.append(row)
            size += sum(map(len, cells)) + len(cells)
        if len(batch) == BATCH_ROWS or size > BATCH_CHARS:
            yield table(batch)
            batch, size = [], 0
    yield table(batch)
