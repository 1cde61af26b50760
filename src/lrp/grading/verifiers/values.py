"""Read and compare texts, numbers and structured values."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Collection
from decimal import Decimal
from typing import Any, Literal

Normalize = Literal["case", "spaces", "punctuation"]

UNREADABLE: Any = object()
# A mark that changes a number stays: 1.5 is not 15, and -5 is not 5.
_PUNCTUATION = re.compile(r"""((?<=\d)[.,/:*^-](?=\d)|(?<!\w)[-.](?=\d))|[.,;:!?'"`/*^_-]""")
_DELIMITED = re.compile(r"\$\$?([^$]+)\$\$?|\\\((.+)\\\)|\\\[(.+)\\\]", re.DOTALL)
_NUMBER = re.compile(
    r"(?<![\w.])(-?)[$€£]?((?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)([eE][-+]?\d{1,3}\b)?"
)


def normalized(text: str, ways: Collection[Normalize]) -> str:
    """Remove the differences that `ways` names."""
    if ways:
        text = unicodedata.normalize("NFC", text)
    if "case" in ways:
        text = text.casefold()
    if "punctuation" in ways:
        text = _PUNCTUATION.sub(r"\1", text)
    return "".join(text.split()) if "spaces" in ways else text


def unwrapped(text: str) -> str:
    """Return a value without its emphasis, maths delimiters and full stop."""
    text = text.replace("\N{MINUS SIGN}", "-").strip()
    for _ in range(2):
        text = text.removesuffix(".").strip("*` \n")
        if found := _DELIMITED.fullmatch(text):
            text = found[found.lastindex or 0].strip()
    return text


def read_json(text: str) -> Any:
    """Return the JSON value of `text`, or `UNREADABLE`. NaN and Infinity are not JSON."""
    try:
        return json.loads(text, parse_constant=int)
    except (ValueError, RecursionError):
        return UNREADABLE


def read_literal(text: str) -> Any:
    """Return the value of a Python or JSON literal, or `UNREADABLE`. Nothing is executed."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they quote the text
            return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return read_json(text)


def numbers_in(text: str) -> list[Decimal]:
    """Return the numbers written in `text`, where a comma may separate thousands."""
    found = _NUMBER.findall(text.replace("\N{MINUS SIGN}", "-"))
    return [Decimal("".join(parts).replace(",", "")) for parts in found]


def same(expected: Any, given: Any, ways: Collection[Normalize] = ()) -> bool:
    """Compare two values at every depth. 1 equals 1.0, but neither equals true or "1"."""
    if isinstance(expected, str):
        return isinstance(given, str) and normalized(expected, ways) == normalized(given, ways)
    if isinstance(expected, dict):
        return (
            isinstance(given, dict)
            and expected.keys() == given.keys()
            and all(same(value, given[key], ways) for key, value in expected.items())
        )
    if isinstance(expected, list | tuple):
        return (
            type(given) is type(expected)
            and len(expected) == len(given)
            and all(same(*pair, ways) for pair in zip(expected, given, strict=True))
        )
    return isinstance(expected, bool) == isinstance(given, bool) and bool(expected == given)
