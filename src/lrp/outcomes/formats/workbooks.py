"""Read an xlsx workbook row by row, so that a stray cell far from the table costs nothing."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
import polars as pl
from openpyxl.utils.escape import unescape

from lrp.errors import InputError
from lrp.outcomes.formats import grids
from lrp.outcomes.formats.archives import check_expansion
from lrp.outcomes.formats.number_formats import shown
from lrp.outcomes.table import Columns, Table

_SHEET_ROWS = 2**20  # as many as Excel has
# openpyxl has no error of its own for a damaged part. SyntaxError is the XML parser's.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, RuntimeError),
    *(LookupError, ValueError, TypeError, AttributeError, ArithmeticError),
)


def read_workbook(path: Path, columns: Columns) -> Iterator[Table]:
    """Read the one sheet that names most of the wanted columns."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                sizes = [member.file_size for member in archive.infolist()]
            check_expansion(path, sizes, "Save the table as CSV.")
            with warnings.catch_warnings(action="ignore"):  # of features that it would not save
                book = openpyxl.load_workbook(
                    file, read_only=True, data_only=True, keep_links=False
                )
            with closing(book):
                tables = _read_sheet(path, book.worksheets, columns)
                while (table := _quietly(tables)) is not None:
                    yield table
        except InputError:
            raise
        except _DAMAGE:
            raise InputError(
                f"{path} is not a workbook in the xlsx format, or is damaged or locked by a "
                "password. Save it again as xlsx or CSV."
            ) from None


def _quietly(tables: Iterator[Table]) -> Table | None:
    with warnings.catch_warnings(action="ignore"):  # some quote a cell
        return next(tables, None)


def _read_sheet(path: Path, sheets: list[Any], columns: Columns) -> Iterator[Table]:
    sheet, top, header = _find_sheet(path, sheets, columns)
    as_shown = [columns.name_of(heading) in columns.as_shown for heading in header]
    below = sheet.iter_rows(min_row=top + 2, max_col=len(header))
    rows = (
        (number, number, list(map(_text, row, as_shown)))
        for number, row in enumerate(islice(below, _SHEET_ROWS), top + 2)
        if any(cell.value is not None for cell in row)
    )
    source = f"{path}, sheet '{sheet.title}'" if len(sheets) > 1 else str(path)
    yield from grids.batches(Table(source, pl.DataFrame()), header, rows, columns)


def _find_sheet(path: Path, sheets: list[Any], columns: Columns) -> tuple[Any, int, grids.Cells]:
    """Return the sheet with the table, the position of its header, and the header."""
    found = []
    for sheet in sheets:
        sheet.reset_dimensions()  # what a file declares may be too little, or the whole grid
        rows = [list(map(_text, row)) for row in islice(sheet.iter_rows(), grids.HEADER_ROWS)]
        count, top = grids.find_header(rows, columns)
        if count:
            found.append((count, sheet, top, rows[top]))
    if not found:
        raise grids.no_header(path, columns)
    (most, sheet, top, header), *others = sorted(found, key=lambda each: -each[0])
    if others and others[0][0] == most:
        raise InputError(
            f"{path}: sheets '{sheet.title}' and '{others[0][1].title}' both hold such a table. "
            "Put all the rows on one sheet, or save the right sheet as a file of its own."
        )
    return sheet, top, header[: _width(header, columns)]


def _width(header: grids.Cells, columns: Columns) -> int:
    """Return where the table ends: at the first gap in the header after the last wanted column."""
    last = max(at for at, heading in enumerate(header) if columns.count([heading]))
    gaps = (at for at in range(last, len(header)) if not any(header[at : at + 10]))
    return next(gaps, len(header))


def _text(cell: Any, as_shown: bool = False) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return str(unescape(value)) if "_x" in value else value
    if isinstance(value, bool):
        return str(value).lower()
    return shown(value, cell.number_format) if as_shown else str(value).removesuffix(".0")
