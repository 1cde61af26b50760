"""Open a person's text file, and parse the JSON in it, without ever quoting it in an error."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

import chardet

from lrp.errors import InputError

MAX_ROW_CHARS = 32 * 2**20
MAX_DOCUMENT_CHARS = 256 * 2**20  # of JSON that is parsed as a whole
BATCH_ROWS = 20_000
BATCH_CHARS = 32 * 2**20

_EXAMINED_BYTES = 64 * 2**20
# What spreadsheets and editors save. Each further candidate makes a short file easier to mistake,
# and some, such as UTF-7, would claim plain ASCII.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("mac-roman", "koi8-r", "gb18030", "big5hkscs", "cp932", "cp949"),
)
_UTF8 = (None, "ascii", "utf-8", "UTF-8-SIG")  # None may be ASCII with many control characters
_SPACE = re.compile(r"\s*")
_log = logging.getLogger(__name__)


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Turn a failure to read `source` into an error that the user can act on."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or "the system refused"
        raise InputError(f"Cannot read {source}: {reason}. Check the path.") from None
    except UnicodeError:
        raise InputError(
            f"{source} is not a text file, or mixes encodings. Unpack it if it is compressed, or "
            "save it as UTF-8."
        ) from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply. Export it again.") from None
    except MemoryError:
        raise InputError(f"{source} does not fit in memory. Use a part of it.") from None


def open_text(path: Path) -> TextIO:
    """Open a table or a log, in whichever encoding, with every line end read as a line feed."""
    status = path.stat()
    return path.open(encoding=_encoding(path, (status.st_ino, status.st_size, status.st_ctime_ns)))


@lru_cache(maxsize=64)
def _encoding(path: Path, _version: object) -> str:
    """Return the encoding of a file, and name it, once, if it is not UTF-8."""
    with path.open("rb") as file:
        head = file.read(_EXAMINED_BYTES + 1)
    name = chardet.detect(head, max_bytes=_EXAMINED_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if name in _UTF8:
        return "utf-8-sig"
    _log.warning("%s is read as %s. If that is wrong, save it as UTF-8.", path, name)
    return str(name)


def first_character(path: Path) -> str:
    """Return the first visible character of a file; "" if it has none, and "?" if it is no text."""
    try:
        with open_text(path) as file:
            return file.read(65_536).lstrip()[:1]
    except UnicodeError:
        return "?"


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    """Yield the lines of a file, refusing an endless one before it fills the memory."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARS:
            raise InputError(f"{path}, line {number} is over 32 MiB. Shorten or remove it.")
        yield line


def count_rows(path: Path, quote: str | None = None) -> int:
    """Count the line ends outside quotes, in a small part of the time that parsing would take."""
    rows = inside = 0
    with open_text(path) as file:
        while text := file.read(2**20):
            pieces = text.split(quote) if quote else [text]
            rows += "".join(pieces[inside::2]).count("\n")
            inside = (inside + len(pieces) - 1) % 2
    return rows


def json_values(path: Path) -> Iterator[tuple[int, Any, int]]:
    """Yield the values of JSON Lines, or of one or more documents, each with its line and size."""
    with open_text(path) as file:
        started = False
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
            if line.isspace():
                continue
            if not started and (len(line) > MAX_ROW_CHARS or not _is_json(line)):
                yield from _documents(_rest(line, file, path), path, number)
            elif len(line) > MAX_ROW_CHARS:
                raise InputError(f"{path}, line {number} is over 32 MiB. Shorten or remove it.")
            else:
                yield number, parse_json(line.strip(), path, line=number), len(line)
            started = True


def _is_json(line: str) -> bool:
    try:
        json.loads(line.strip())
    except (ValueError, RecursionError):
        return False
    return True


def _rest(start: str, file: TextIO, path: Path) -> str:
    if path.stat().st_size > MAX_DOCUMENT_CHARS:
        raise InputError(
            f"{path} is over {MAX_DOCUMENT_CHARS // 2**20} MiB, and its first line is not a whole "
            "JSON object of up to 32 MiB. Save it as JSON Lines, with one record a line."
        )
    return start + file.read()


def _documents(text: str, path: Path, line: int) -> Iterator[tuple[int, Any, int]]:
    decoder, end, start = json.JSONDecoder(), 0, 0
    while (gap := _SPACE.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):  # this raises too, and says where
            value, end = parse_json(text[start:], path, line=line), len(text)
        yield line, value, end - start


def parse_json(text: str | bytes, source: object, *, line: int = 1) -> Any:
    """Parse JSON that starts on `line` of `source`. NaN is allowed, as Python writes it."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, line {line + error.lineno - 1}: not valid JSON at character "
            f"{error.colno}. Repair or remove the line; JSON Lines has one whole object a line."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{source}, line {line}: this JSON is nested too deeply or damaged. Export it again."
        ) from None
