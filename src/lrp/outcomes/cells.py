"""Turn a table's columns into numbers, grades and names, however people spelled them."""

import math
from typing import Literal

import polars as pl

from lrp.outcomes.grades import TOKEN_COUNTS
from lrp.outcomes.table import Table

Kind = Literal["count", "share", "usd", "ms", "verdict"]

KINDS: dict[str, Kind] = {
    **dict.fromkeys(TOKEN_COUNTS, "count"),
    "cost_usd": "usd",
    "latency_ms": "ms",
    "ttfb_ms": "ms",
}

_UNKNOWN = r"^(|-+|–|—|\?|n/?a|<na>|nan|null|none|unknown|\\n|#[a-z/0]+[!?]?)$"  # noqa: RUF001
_UNITS: dict[Kind, str] = {
    "count": r"\s*tokens?$",
    "share": r"\s*%$",
    "usd": r"^(us\$|usd|\$)\s*|\s*(us\$|usd|\$)$",
    "ms": r"\s*ms$",
    "verdict": r"\s*%$",
}
_EXAMPLES: dict[Kind, str] = {
    "count": "a number of tokens, such as 1200",
    "share": "a number from 0 to 1, such as 0.85 or 85%",
    "usd": "an amount in US dollars, such as 0.15",
    "ms": "a number of milliseconds, such as 850",
    "verdict": "true or false, pass or fail, or 1 or 0",
}
_VERDICTS = {
    "true": "false",
    "t": "f",
    "yes": "no",
    "y": "n",
    "pass": "fail",
    "passed": "failed",
    "correct": "incorrect",
    "right": "wrong",
    "success": "failure",
    "✓": "✗",
    "✔": "✘",
    "wahr": "falsch",
    "vrai": "faux",
    "verdadero": "falso",
    "ja": "nein",
    "✅": "❌",
    "up": "down",
    "thumbs up": "thumbs down",
    "thumbsup": "thumbsdown",
    "👍": "👎",
    "upvote": "downvote",
    "like": "dislike",
    "good": "bad",
    "positive": "negative",
}
_WORDS = dict.fromkeys(_VERDICTS, "1") | dict.fromkeys(_VERDICTS.values(), "0")

# A number as written with a decimal point, and with a decimal comma. Some, like 1,234, are both.
_WITH_POINT = r"^[+-]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?(e[+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?(e[+-]?\d+)?$"


def names(table: Table, column: str) -> pl.Series:
    """Return a column of names or ids: trimmed text, null where empty or absent."""
    if column not in table:
        return table.text(column)
    text = table.text(column).str.strip_chars().str.normalize("NFC").replace("", None)
    # One empty cell makes pandas store the ids 1, 2, 3 as 1.0, 2.0, 3.0.
    if text.str.contains(r"^\d+\.0$").all():
        return text.str.strip_suffix(".0")
    return text


def qualities(table: Table, column: str = "quality") -> pl.Series:
    """Return grades from 0 to 1, given as numbers, percentages, true/false or pass/fail."""
    values = numbers(table, column, "share", signed=True)
    bad = ~values.is_between(0, 1)
    if bad.any():
        table.refuse(
            bad,
            column,
            f"{values.filter(bad)[0]:g} is not between 0 and 1. If the grades are on another "
            "scale, divide them all by its top score.",
        )
    return values


def votes(table: Table) -> pl.Series:
    """Return the `qualities` of users' feedback, which may also be +1 and -1 throughout."""
    values = numbers(table, "quality", "share", signed=True)
    return (values + 1) / 2 if (values.abs() == 1).all() else qualities(table)


def mostly_grades(column: pl.Series) -> bool:
    """Say whether over half of a column's filled cells are grades, as `qualities` reads them."""
    tidy = column.cast(pl.String).drop_nulls().str.strip_chars().str.to_lowercase()
    tidy = _as_digits(tidy.filter(~tidy.str.contains(_UNKNOWN)))
    values = tidy.str.replace(",", ".").str.replace(r"\s*%$", "e-2").cast(pl.Float64, strict=False)
    return 2 * values.is_between(0, 1).sum() > len(values)


def flags(table: Table, column: str) -> pl.Series:
    """Return a column of true and false, null where empty or absent."""
    return qualities(table, column) > 0


def verdicts(table: Table, column: str) -> pl.Series:
    """Return what `flags` does, but refuse a number between the two."""
    values = numbers(table, column, "verdict", signed=True)
    problem = f"expected {_EXAMPLES['verdict']}. Correct the cell, or leave it empty if unknown."
    table.refuse(~values.is_in([0.0, 1.0]), column, problem)
    return values > 0


def numbers(table: Table, column: str, kind: Kind, *, signed: bool = False) -> pl.Series:
    """Return a column as floats, null where it is unknown or absent.

    Args:
        kind: What the column measures, which decides the units that may stand in a cell.
        signed: Whether negative and infinite values are left for the caller to judge.
    """
    if column not in table:
        return table.text(column).cast(pl.Float64)
    cells = table.frame[column]
    values = (_parse(table, cells, kind) if cells.dtype == pl.String else cells).cast(pl.Float64)
    if not signed:
        table.refuse(
            ~values.is_between(0, math.inf, closed="left"),
            column,
            "the value is negative or infinite. Correct it, or leave it empty if it is unknown.",
        )
    return values


def _parse(table: Table, cells: pl.Series, kind: Kind) -> pl.Series:
    plain = cells.cast(pl.Float64, strict=False)
    if plain.null_count() == cells.null_count() and not _may_be_grouped(cells):
        return plain.fill_nan(None)
    written = cells.drop_nulls().unique()
    tidy = written.str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    unknown = tidy.str.contains(_UNKNOWN)
    digits = (
        (_as_digits(tidy) if kind in ("share", "verdict") else tidy)
        .str.replace_all(_UNITS[kind], "")
        .str.replace_all(r"(\d)[ '\u2019](\d{3})", "$1$2")
        .str.replace_all(r"(\d)[ '\u2019](\d{3})", "$1$2")
        .str.replace("\u2212", "-")
    )
    by_point, by_comma = _readings(digits)
    table.refuse(
        cells.is_in(written.filter(by_point.is_null() & by_comma.is_null() & ~unknown).implode()),
        cells.name,
        f"expected {_EXAMPLES[kind]}{', or pass or fail' if cells.name == 'quality' else ''}. "
        "Correct the cell, or leave it empty if it is unknown; if the row's cells have shifted, "
        "check its quotes.",
    )
    values = by_point.fill_null(by_comma)
    if (twofold := (by_point != by_comma).fill_null(False)).any():
        mark = _decimal_mark(table, digits, twofold, kind)
        table.refuse(
            cells.is_in(written.filter(twofold).implode()) & (mark is None),
            cells.name,
            "the mark in this number could set off thousands or decimals. Save the column with a "
            "decimal point and no thousands separators, as in 1234 or 1.2340.",
        )
        values = by_comma.fill_null(by_point) if mark == "," else values
    # Shifting the point in text keeps 85.3% the very same float as 0.853.
    percent = (
        (values.cast(pl.String) + "e-2").cast(pl.Float64, strict=False).fill_null(values / 100)
    )
    values = percent.zip_with(tidy.str.ends_with("%"), values)
    return cells.replace_strict(written, values, default=None, return_dtype=pl.Float64)


def _as_digits(tidy: pl.Series) -> pl.Series:
    """Write verdicts as 1 and 0, however their words are joined and their emoji are tinted."""
    words = tidy.str.replace_all(r"[\p{Emoji_Modifier}\x{FE0F}]", "").str.replace_all("[_-]", " ")
    return words.replace_strict(_WORDS, default=tidy, return_dtype=pl.String)


def _may_be_grouped(cells: pl.Series) -> bool:
    return cells.str.contains(r"^[1-9]\d{0,2}\.\d{3}$").any()


def _readings(digits: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return each number as read with a decimal point and with a comma; null where it cannot be."""
    text = pl.col("text")
    point = pl.when(text.str.contains(_WITH_POINT + "|^-?inf(inity)?$"))
    comma = pl.when(text.str.contains(_WITH_COMMA))
    both = digits.to_frame("text").select(
        point=point.then(text.str.replace_all(",", "")),
        comma=comma.then(text.str.replace_all(".", "", literal=True).str.replace(",", ".")),
    )
    both = both.cast(pl.Float64, strict=False)
    return both["point"], both["comma"]


def _decimal_mark(table: Table, digits: pl.Series, twofold: pl.Series, kind: Kind) -> str | None:
    """Settle 1,234 and 1.234 by the column's other cells, else the table's; None if neither can."""
    if marks := _marks_shown(digits):
        return marks.pop() if len(marks) == 1 else None
    if kind == "share":  # never a thousand
        return "," if digits.filter(twofold).str.contains(",").any() else "."
    dotted = digits.filter(twofold).str.contains(".", literal=True).all()
    if kind == "count" and not dotted:
        return "."
    for other in table.frame.select(pl.col(pl.String)):
        if other.name.endswith(("quality", "_tokens", "_usd", "_ms", "_million")):
            marks |= _marks_shown(other.unique().str.strip_chars(" $%"))
    if dotted and kind != "count":  # a workbook may hold a real 1.234 beside a typed-in 0,85
        if "," not in marks:
            return "." if marks or table.typed or kind == "usd" else None
        if table.typed:
            return None
    return marks.pop() if len(marks) == 1 else None


def _marks_shown(digits: pl.Series) -> set[str]:
    point, comma = (reading.is_not_null() for reading in _readings(digits))
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}
