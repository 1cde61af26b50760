"""Open a text file, and parse the JSON in it, without ever quoting it in an error."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from lrp.core.files import read_text
from lrp.errors import InputError

MAX_ROW_CHARS = 32 * 2**20
BATCH_ROWS = 20_000
BATCH_CHARS = 32 * 2**20
# A larger file is streamed, which rules out weighing its encoding as a whole.
MAX_ANY_ENCODING_BYTES = 64 * 2**20


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Turn a failure to read `source` into an error that the user can act on."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or "the system refused"
        raise InputError(f"Cannot read {source}: {reason}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{source} is over 64 MiB and not UTF-8. Save it as UTF-8.") from None


def open_text(path: Path) -> TextIO:
    """Open a file for reading, with every kind of line end read as a line feed."""
    if path.stat().st_size > MAX_ANY_ENCODING_BYTES:
        return path.open(encoding="utf-8-sig")
    return io.TextIOWrapper(io.BytesIO(read_text(path).encode()), encoding="utf-8-sig")


def first_character(path: Path) -> str:
    """Return the first visible ASCII character of a file in any Unicode encoding, or ""."""
    with path.open("rb") as file:
        return file.read(65_536).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1].decode("latin-1")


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
