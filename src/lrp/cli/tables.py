"""Plain tables that read the same in a terminal and in a CI log."""

import textwrap
from collections.abc import Sequence


def printable(text: str) -> str:
    """Blank out control characters, with which a stored name could rewrite the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def print_paragraph(text: str, *, indent: int = 2) -> None:
    """Print text that may hold stored names, wrapped to the width of the tables."""
    wrapped = textwrap.fill(printable(text), 100 - indent, break_on_hyphens=False)
    print(textwrap.indent(wrapped, " " * indent))


def print_table(rows: Sequence[Sequence[str]], *, numeric: bool = True) -> None:
    """Print a header and rows. In a numeric table, all but the first column align right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.rjust(width) if numeric and column else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print(f"  {'  '.join(padded)}".rstrip())
