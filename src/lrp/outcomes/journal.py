"""A row file that a run appends to, and that survives a kill or a full disk.

Beside FILE lies a folder `.FILE.state` with a lock, so that two runs never pay for the same
row, and a spare file. The spare is disk space taken before a call is paid for: when the disk
fills, the answers still in flight are written over it, and the next run moves them into FILE.
"""

import errno
import json
import os
import time
from codecs import BOM_UTF8
from collections.abc import Hashable, Iterator, Set
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Generic, Self

from filelock import FileLock, Timeout

from lrp.core.files import write_atomic
from lrp.errors import InputError, LrpError
from lrp.outcomes.private import prepare_private, private_folder
from lrp.outcomes.rowfile import (
    MAX_ROW_BYTES,
    R,
    decode_row,
    encode_row,
    mend_last_line,
    numbered_rows,
)

_SYNC_SECONDS = 1.0
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskFull(LrpError):
    """No more rows fit. Those written so far are whole."""


class Journal(Generic[R]):
    """The rows of one output file, for use in a `with` block by one thread.

    Attributes:
        rows: The latest row for each key, those of earlier runs included.
        state: A private folder for whatever else the run must remember.
    """

    def __init__(self, path: Path, kind: type[R]) -> None:
        self.path, self.kind = path, kind
        self.state = state_folder(path)
        self.rows: dict[Hashable, R] = {}
        self._lines = self._size = self._held = self._spare_size = self._spilled = 0
        self._synced = time.monotonic()
        self._full = False

    def __enter__(self) -> Self:
        self._check_first_row()
        prepare_private(self.path)
        private_folder(self.state)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.state / "lock", timeout=0, mode=0o600))
            except Timeout:
                raise InputError(
                    f"Another run is writing {self.path}. Wait for it, or stop it."
                ) from None
            self._file = _open(self.path, stack)
            self._spare = _open(self.state / "spare", stack)
            self._recover()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            os.fsync(self._file)
            if not self._spilled:
                os.ftruncate(self._spare, 0)
            if self._lines > len(self.rows) and not self._full:
                with suppress(OSError):  # readers skip replaced rows, so this can wait
                    lines = b"".join(map(encode_row, self.rows.values()))
                    write_atomic(self.path, lines, private=True)

    def append(self, row: R) -> None:
        """Store a row, replacing any earlier one with its key.

        Raises:
            DiskFull: If the file has no room. Inside `room`, the row is kept for the next run.
        """
        line = encode_row(row)
        if len(line) > MAX_ROW_BYTES:
            raise InputError(f"A row for {self.path} is over 32 MiB. Shorten or remove it.")
        if not self._full:
            self._full = not _write(self._file, line, self._size)
        if self._full:
            os.ftruncate(self._file, self._size)
            if self._held and _write(self._spare, line, self._spilled):
                self._spilled += len(line)
                os.fsync(self._spare)
            raise self._disk_full()
        self._size += len(line)
        self._lines += 1
        self.rows[row.key] = row
        if time.monotonic() - self._synced > _SYNC_SECONDS:  # a kill loses nothing even before
            os.fsync(self._file)
            self._synced = time.monotonic()

    def discard(self, keys: Set[Hashable]) -> None:
        """Remove rows, all in one step, so that no kill can leave some of them."""
        if keys:
            kept = {key: row for key, row in self.rows.items() if key not in keys}
            lines = b"".join(map(encode_row, kept.values()))
            write_atomic(self.path, lines, private=True)
            self._file = _open(self.path, self._stack)
            self.rows, self._lines, self._size = kept, len(kept), len(lines)

    @contextmanager
    def room(self, size: int) -> Iterator[None]:
        """Hold disk space for a row of up to `size` bytes, before paying for it."""
        missing = self._held + size - self._spare_size
        if missing > 0 and not self._full:
            self._full = not _write(self._spare, bytes(missing), self._spare_size)
            self._spare_size += 0 if self._full else missing
        if self._full:
            raise self._disk_full()
        self._held += size
        try:
            yield
        finally:
            self._held -= size

    def _check_first_row(self) -> None:
        """Refuse a file that was named by mistake, before anything is written beside it."""
        if self.path.is_file():
            with self.path.open("rb") as file:
                first = file.readline(MAX_ROW_BYTES)
            if first.strip() and first.endswith(b"\n"):
                try:
                    next(numbered_rows(self.path, self.kind), None)
                except InputError as error:
                    cure = f"{self.path} exists and cannot be added to; name another, or mend it"
                    raise InputError(f"{cure}. {error}") from None

    def _recover(self) -> None:
        if not json.detect_encoding(os.pread(self._file, 4, 0)).startswith("utf-8"):
            raise InputError(f"{self.path} is not UTF-8, so no row can be added. Save it as UTF-8.")
        self._size = mend_last_line(self._file, self.path, self.kind)
        for _, row in numbered_rows(self.path, self.kind):
            self.rows[row.key] = row
            self._lines += 1
        self.path.chmod(0o600)
        spilled = (self.state / "spare").read_bytes().partition(b"\0")[0]
        for line in spilled.split(b"\n")[:-1]:
            row = decode_row(line, self.kind, str(self.state / "spare"))
            if self.rows.get(row.key) != row:
                self.append(row)
        os.fsync(self._file)
        os.ftruncate(self._spare, 0)

    def _disk_full(self) -> DiskFull:
        return DiskFull(
            f"There is no room left for {self.path}. Free some disk space and run the same "
            "command again; it goes on from here."
        )


def peek(path: Path, kind: type[R]) -> dict[Hashable, R]:
    """Return the whole rows that a journal holds so far, without touching it."""
    rows: dict[Hashable, R] = {}
    if path.exists():
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n") and line.strip():
                    row = decode_row(line.removeprefix(BOM_UTF8), kind, f"{path}, line {number}")
                    rows[row.key] = row
    return rows


def state_folder(path: Path) -> Path:
    """Return the folder in which a run keeps its notes on the output file `path`."""
    return path.with_name(f".{path.name}.state")


def _open(path: Path, stack: ExitStack) -> int:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    stack.callback(os.close, descriptor)
    return descriptor


def _write(descriptor: int, data: bytes, offset: int) -> bool:
    """Write all of `data`, and say whether it fitted."""
    done = 0
    try:
        while done < len(data):
            done += os.pwrite(descriptor, data[done:], offset + done)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
    return done == len(data)
