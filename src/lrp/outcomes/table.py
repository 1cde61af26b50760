"""A user's table in memory, and how its columns are recognised."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from lrp.errors import InputError

MAX_ROWS = 10_000_000
ROW, LINE, REST = "_row", "_line", "_rest "
Known = Iterable[str] | Mapping[str, str]


class Columns:
    """The columns that a reader wants, whatever their letter case, spacing and punctuation."""

    def __init__(self, known: Known, *, as_shown: Iterable[str] = (), rest: bool = False) -> None:
        """Take the names, or a mapping from each accepted name to the column it stands for.

        Args:
            as_shown: Columns in which a workbook's numbers and dates are read as they are shown.
            rest: Whether every other column is wanted too, under its heading after `REST`.
        """
        names = known if isinstance(known, Mapping) else {name: name for name in known}
        self.names = tuple(dict.fromkeys(names.values()))
        self.as_shown = frozenset(as_shown)
        self._by_key = {_key(spelling): name for spelling, name in names.items()}
        self._rest = rest

    def name_of(self, heading: object) -> str | None:
        """Return the known column that a heading names, if any."""
        return self._by_key.get(_key(str(heading)[:100]))

    def count(self, headings: Iterable[object]) -> int:
        """Return how many different known columns are among `headings`."""
        return len({self.name_of(heading) for heading in headings if heading} - {None})

    def find(self, headings: Sequence[object]) -> list[tuple[str, int]]:
        """Return each wanted column with its position. A name may come more than once."""
        found = []
        for position, heading in enumerate(str(heading).strip() for heading in headings):
            if name := self.name_of(heading) or (self._rest and heading and REST + heading):
                found.append((name, position))
        return found

    def others(self, headings: Iterable[object]) -> tuple[str, ...]:
        """Return the headings that name no known column."""
        return tuple(str(each).strip() for each in headings if each and not self.name_of(each))


def check_rows(source: str, rows: int) -> None:
    """Refuse a table that has more rows than can be worked on in memory."""
    if rows > MAX_ROWS:
        raise InputError(
            f"{source} has over {MAX_ROWS:,} rows, the limit. Use a sample of the sessions."
        )


def safe_headings(headings: Iterable[str]) -> list[str]:
    """Return those that a message may show. With no header row, one could be somebody's prompt."""
    return [name for name in headings if re.fullmatch(r"[\w-]{1,30}", name)]


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).casefold())


@dataclass(frozen=True)
class Table:
    """The wanted columns of a table, with the place in the file of every row.

    Attributes:
        source: The file, for messages.
        frame: Cells as text, or as numbers and booleans where the format declares them so.
            An empty cell is null. `lrp.outcomes.cells` turns columns into values.
        unit: What the user calls a record of this file, such as "row" or "line".
        typed: Whether the format has real numbers, so that 1.234 cannot mean a thousand and more.
        ignored: The headings of the other columns.
    """

    source: str
    frame: pl.DataFrame
    unit: str = "row"
    typed: bool = True
    ignored: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.frame.height

    def __contains__(self, column: str) -> bool:
        return column in self.frame.schema

    def __repr__(self) -> str:
        return f"Table({self.source!r}, {len(self)} rows)"

    def with_frame(self, frame: pl.DataFrame) -> "Table":
        """Return the same table with other rows or columns."""
        return replace(self, frame=frame)

    def text(self, column: str) -> pl.Series:
        """Return a column as text, exactly as written; all null if the table lacks it."""
        if column not in self:
            return pl.repeat(None, len(self), dtype=pl.String, eager=True).alias(column)
        return self.frame[column].cast(pl.String)

    def place(self, index: int) -> str:
        """Name a row as a spreadsheet numbers it, and as an editor does where that differs."""
        row = self.frame[ROW][index]
        line = self.frame[LINE][index] if LINE in self else row
        return f"{self.unit} {row}" + (f" (line {line})" if line != row else "")

    def error(self, index: int, column: str, problem: str) -> InputError:
        """Return the error for one cell. `problem` must not quote it: it may be a prompt."""
        return InputError(f"{self.source}, {self.place(index)}, column '{column}': {problem}")

    def refuse(self, bad: pl.Series, column: str, problem: str) -> None:
        """Raise for the first row where `bad` is true, and say how many more there are."""
        rows = bad.arg_true()
        if len(rows):
            more = f" {len(rows):,} {self.unit}s have this fault." if len(rows) > 1 else ""
            raise self.error(rows[0], column, problem + more)

    def require(self, *choices: str) -> None:
        """Raise unless the table has at least one of these columns."""
        if any(column in self for column in choices):
            return
        near = difflib.get_close_matches(choices[0], safe_headings(self.ignored), n=1, cutoff=0.7)
        cure = f"Rename '{near[0]}' if that is it." if near else "Add it, or rename yours."
        wanted = " or ".join(f"'{column}'" for column in choices)
        raise InputError(f"{self.source} has no column {wanted}. {cure}")
