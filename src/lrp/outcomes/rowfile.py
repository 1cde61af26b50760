"""Read and write files of rows: one JSON object a line, checked against its type."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from lrp.core.files import open_unicode, write_atomic
from lrp.core.trace import UNNAMED
from lrp.errors import InputError
from lrp.outcomes.private import prepare_private

MAX_ROW_BYTES = 32 * 2**20
_FIELD = re.compile(r" - at `\$\.?(.*)`$")
_CURES = {
    "source": "Use synthetic, content_capture or dataset:<name>",
    "captured_at": "Use ISO 8601 with a time zone, as in 2026-01-31T09:00:00Z",
    "status": "Use ok, upstream_error, timeout, refused or ineligible",
}


class Row(msgspec.Struct, forbid_unknown_fields=True, frozen=True, tag_field="schema_version"):
    """A line of a row file. Its tag is its format version."""

    @property
    def key(self) -> Hashable:
        """What no two rows of a file share."""
        raise NotImplementedError

    @property
    def final(self) -> bool:
        """False if a resumed run tries again, so that a later line may replace this one."""
        return True

    def __repr__(self) -> str:
        # A row may end up in a traceback; its content must not.
        return f"{type(self).__name__}({self.key!r})"


R = TypeVar("R", bound=Row)


def encode_row(row: Row) -> bytes:
    """Return the line of a row, without its null fields."""
    fields = {"schema_version": row.__struct_config__.tag, **_without_nulls(row)}
    return msgspec.json.encode(fields) + b"\n"


def decode_row(line: str | bytes, kind: type[R], place: str) -> R:
    """Parse one line. An error starts with `place`, names the field, and quotes no value."""
    try:
        return _decode(line, kind)
    except msgspec.ValidationError as error:
        raise InputError(describe(error, place, kind)) from None
    except RecursionError:
        raise InputError(f"{place}: the row is nested too deeply. Flatten or remove it.") from None
    except UnicodeError:
        raise InputError(f"{place}: not UTF-8. Save the file as UTF-8.") from None
    except msgspec.DecodeError:
        raise InputError(
            f"{place}: not a whole JSON object. Put one object on each line, or, if a run was "
            "cut off while writing this file, run it again."
        ) from None


def describe(error: msgspec.ValidationError, place: str, kind: type[msgspec.Struct]) -> str:
    """Reword a validation error so that it names the field and holds none of its value."""
    text = str(error)
    found = _FIELD.search(text)
    field, reason = (found[1], text[: found.start()]) if found else ("", text)
    if field == "schema_version":
        reason = f"Expected {kind.__struct_config__.tag}; is this the right file"
        return f"{place}, field {field}: {reason}?"
    if reason.startswith("Invalid") or "matching regex" in reason:
        reason = _CURES.get(field, "Not an allowed value")
    where = f"{place}, field {field}" if field else place
    reason = reason.replace("Object missing", "Missing").replace("Object contains u", "U")
    return f"{where}: {reason[:160]}."


def numbered_rows(path: Path, kind: type[R]) -> Iterator[tuple[int, R]]:
    """Yield every row of a file with its line number, skipping blank lines."""
    with open_unicode(path, errors="surrogateescape") as file:
        lines = iter(lambda: file.readline(MAX_ROW_BYTES + 2), "")
        try:
            for number, line in enumerate(lines, 1):
                place = f"{path}, line {number}"
                if len(line) > MAX_ROW_BYTES + 1:
                    raise InputError(f"{place}: the row is over 32 MiB. Shorten or remove it.")
                if not line.isspace():
                    yield number, decode_row(line, kind, place)
        except UnicodeError:
            raise InputError(f"{path} is not a text file. Save it as UTF-8.") from None


def read_rows(path: Path, kind: type[R]) -> list[R]:
    """Return the rows of a file, one for each key.

    A row that is not final gives way to a later one with its key, as after an interrupted run.

    Raises:
        InputError: If a row is malformed, or repeats the key of a final row.
    """
    return [row for _, row in read_numbered(path, kind)]


def read_numbered(path: Path, kind: type[R]) -> list[tuple[int, R]]:
    """Return what `read_rows` does, each row with its line number."""
    rows: dict[Hashable, tuple[int, R]] = {}
    for number, row in numbered_rows(path, kind):
        if (earlier := rows.get(row.key)) and earlier[1].final:
            raise InputError(
                f"{path}, line {number}, field request_id: repeats line {earlier[0]}. "
                "Keep one of the two rows."
            )
        rows[row.key] = number, row
    return list(rows.values())


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    """Replace a row file in one step. It is owner-only, and git ignores it."""
    prepare_private(path)
    write_atomic(path, b"".join(map(encode_row, rows)), private=True)


def mend_last_line(descriptor: int, path: Path, kind: type[Row]) -> int:
    """Make an open file ready to be added to, and return its size.

    A whole last row gets the line end that it lacks. One that a kill left unfinished is cut off.
    """
    size = os.fstat(descriptor).st_size
    if not size or os.pread(descriptor, 1, size - 1) == b"\n":
        return size
    start = max(size - MAX_ROW_BYTES, 0)
    tail = os.pread(descriptor, size - start, start).rpartition(b"\n")[2]
    opening = f'{{"schema_version":"{kind.__struct_config__.tag}"'.encode()
    try:
        decode_row(tail, kind, f"{path}, last line")
    except InputError:
        if not opening.startswith(tail[: len(opening)]):
            raise  # not our writing: leave the file as it is
        os.ftruncate(descriptor, size - len(tail))
        return size - len(tail)
    return size + os.pwrite(descriptor, b"\n", size)


def _decode(line: str | bytes, kind: type[R]) -> R:
    # A data frame writes 64.0 for 64, and null for a field that only other rows have.
    try:
        return msgspec.json.decode(line, type=kind, strict=False)
    except msgspec.ValidationError as error:
        if "got `null`" not in str(error):
            raise
    fields = msgspec.json.decode(line, type=dict[str, Any])
    return msgspec.convert({k: v for k, v in fields.items() if v is not None}, kind, strict=False)


def _without_nulls(value: Any) -> Any:
    # Only our own fields lose their nulls: inside a caller's body, a null means something.
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        known = [name for name, item in fields.items() if item is not None and item is not UNNAMED]
        return {name: _without_nulls(fields[name]) for name in known}
    return [_without_nulls(item) for item in value] if isinstance(value, list | tuple) else value
