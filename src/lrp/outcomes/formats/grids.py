"""Tables that people lay out: delimited text and workbooks, with a header near the top."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import fastexcel
import polars as pl

from lrp.errors import InputError
from lrp.outcomes.formats.records import with_cells
from lrp.outcomes.formats.text import BATCH_CHARS, BATCH_ROWS, MAX_ROW_CHARS, open_text
from lrp.outcomes.table import LINE, ROW, Columns, Table

HEADER_ROWS = 50
_HEAD_CHARS = 2**18
_QUOTING = (
    'Put a cell that holds a separator, a quote or a line break in quotes, with each " as "".'
)

Row = list[str]


def read_delimited(path: Path, columns: Columns) -> Iterator[Table]:
    """Read CSV or TSV, with whichever separator gives the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    with open_text(path) as file:
        head = file.read(_HEAD_CHARS)
        separator = max(",\t;|", key=lambda mark: _fit(_first_rows(head, mark), columns))
        rows = _first_rows(head, separator)
        count, top = _find_header(rows, columns)
        if not count:
            raise _no_header(path, columns)
        header = rows[top]
        spaced = any(cell.startswith(" ") for cell in header[1:])
        file.seek(0)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=spaced)
        header = next(islice(reader, top, None))
        lines = csv.reader(file, delimiter=separator, skipinitialspace=spaced, strict=True)
        batch: list[Row] = []
        places: list[int] = []
        number, line, size = top + 2, reader.line_num + 1, 0
        try:
            for cells in lines:
                batch.append(cells)
                places.append(line)
                line = reader.line_num + lines.line_num + 1
                size += sum(map(len, cells))
                if len(batch) == BATCH_ROWS or size > BATCH_CHARS:
                    yield _text_table(path, header, batch, number, places, columns)
                    number, batch, places, size = number + len(batch), [], [], 0
        except csv.Error:
            raise InputError(
                f"{path}, line {line}: a quote in this row is misplaced or never closed, or a cell "
                f"is over 32 MiB. {_QUOTING}"
            ) from None
        yield _text_table(path, header, batch, number, places, columns)


def _first_rows(head: str, separator: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):
        rows.extend(islice(csv.reader(io.StringIO(head), delimiter=separator), HEADER_ROWS))
    return rows


def _fit(rows: list[Row], columns: Columns) -> tuple[int, int]:
    """Score a separator by the columns it finds; for a lone column, by the rows it leaves whole."""
    count, top = _find_header(rows, columns)
    return count, -sum(len(row) > len(rows[top]) for row in rows[top:])


def _find_header(rows: Iterable[Sequence[object]], columns: Columns) -> tuple[int, int]:
    """Return how many wanted columns the best row names, and the position of that row."""
    counts = [columns.count(row) for row in rows] or [0]
    return max(counts), counts.index(max(counts))


def _no_header(path: Path, columns: Columns) -> InputError:
    return InputError(
        f"{path} has no header in its first {HEADER_ROWS} rows. Add a row that names the columns, "
        f"such as {', '.join(columns.names[:4])}."
    )


def _text_table(
    path: Path, header: Row, rows: list[Row], first: int, lines: list[int], columns: Columns
) -> Table:
    places = {ROW: range(first, first + len(rows)), LINE: lines}
    frame = pl.DataFrame(places, schema=dict.fromkeys(places, pl.UInt32))
    table = Table(str(path), frame, typed=False, ignored=_ignored(header, columns))
    width = len(header)
    for index, row in enumerate(rows):
        if row in (header, ["```"]):  # two files were joined, or one was copied from Markdown
            rows[index] = [""] * width
        elif len(row) < width:
            row += [""] * (width - len(row))
        elif len(row) > width and any(cell.strip() for cell in row[width:]):
            raise InputError(
                f"{path}, {table.place(index)} has {len(row)} cells, but the header has {width}. "
                + _QUOTING
            )
    cells = [
        pl.Series(name, [row[position] for row in rows], dtype=pl.String)
        for name, position in columns.find(header)
    ]
    return with_cells(table, cells)


def _ignored(header: Iterable[object], columns: Columns) -> tuple[str, ...]:
    return tuple(str(cell).strip() for cell in header if cell and not columns.name_of(cell))


def read_workbook(path: Path, columns: Columns) -> Iterator[Table]:
    """Read the one sheet that names most of the wanted columns."""
    try:
        book = fastexcel.read_excel(path.read_bytes())
        sheet, top = _find_sheet(path, book, columns)
        texts, numbers = _load(book, sheet, "string"), _load(book, sheet, "float")
    except (fastexcel.FastExcelError, pl.exceptions.PanicException):
        raise InputError(
            f"{path} is not a workbook, or is damaged or locked by a password. Save it again as "
            "xlsx or CSV."
        ) from None
    header = texts.row(top)
    rows = pl.int_range(top + 2, texts.height + 1, dtype=pl.UInt32, eager=True).alias(ROW)
    source = f"{path}, sheet '{sheet}'" if len(book.sheet_names) > 1 else str(path)
    cells = [
        _unrounded(texts.to_series(position), numbers.to_series(position))[top + 1 :].alias(name)
        for name, position in columns.find(header)
    ]
    yield with_cells(Table(source, rows.to_frame(), ignored=_ignored(header, columns)), cells)


def _load(
    book: fastexcel.ExcelReader, sheet: str, kind: fastexcel.DType, rows: int | None = None
) -> pl.DataFrame:
    loaded = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind)
    return loaded.to_polars()


def _find_sheet(path: Path, book: fastexcel.ExcelReader, columns: Columns) -> tuple[str, int]:
    headers = {
        name: _find_header(_load(book, name, "string", HEADER_ROWS).rows(), columns)
        for name in book.sheet_names
    }
    most = max((count for count, _ in headers.values()), default=0)
    best = [name for name, (count, _) in headers.items() if count == most]
    if not most:
        raise _no_header(path, columns)
    if len(best) > 1:
        raise InputError(
            f"{path}: sheets '{best[0]}' and '{best[1]}' both hold such a table. Put all the rows "
            "on one sheet, or save the right sheet as a file of its own."
        )
    return best[0], headers[best[0]][1]


def _unrounded(text: pl.Series, number: pl.Series) -> pl.Series:
    # As text, a numeric cell is rounded to nine decimals, which is coarse for the cost of a call.
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    return number.cast(pl.String).zip_with(rounded, text)
