"""Open a SQLite ledger whose files may be renamed or deleted while it is in use, or be read-only.

SQLite holds a database by its inode, but finds its write-ahead log (``-wal``) and that log's index
(``-shm``) by name. Left to itself, it goes on writing to a file that has gone, and it would pair a
new file with the old one's log.
"""

import fcntl
import os
import sqlite3
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TIMEOUT_S = 5
_RETRY_S = 0.005


class SqliteWriter:
    """One process's connection to whichever file has the ledger's name now.

    Writers take turns by a lock on the folder, which no rename of a file can disturb. Each merges
    the log into the file before its turn ends, so that the file alone holds every row.

    Args:
        private: Make the file owner-only, and overwrite what is deleted from it.
    """

    def __init__(self, path: Path, *, private: bool = False) -> None:
        self._path, self._files, self._private = path, _files_of(path), private
        self._connection: sqlite3.Connection | None = None
        self._inodes: list[int | None] = []
        self._mode = 0o600 if private else 0o644
        self._merged = True
        # Connections to files that have gone, whose logs a reader keeps from being merged.
        self._retired: list[sqlite3.Connection] = []

    @contextmanager
    def turn(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection that no other writer is using. It may be to a new, empty file."""
        with _locked(self._path.parent):
            self._let_go_if_moved()
            connection = self._connection or self._open()
            try:
                yield connection
            finally:
                self._merged = _merge(connection)

    def tidy(self) -> None:
        """Finish a merge that a reader held up, and let go of a file that has gone."""
        exposed = self._private and _size(self._files[1])
        if self._retired or not self._merged or exposed or self._moved():
            with suppress(OSError, sqlite3.Error), _locked(self._path.parent):
                self._let_go_if_moved()
                self._merged = self._connection is None or _merge(self._connection)

    def empty_log(self) -> None:
        """Wait for the readers that keep the log from being emptied, up to the timeout."""

        def attempt() -> None:
            self.tidy()
            if self._connection is not None and _size(self._files[1]):
                raise BlockingIOError

        _patiently(attempt)

    def close(self) -> None:
        if held := [*self._retired, *filter(None, [self._connection])]:
            self._connection, self._retired, self._merged = None, [], True
            # The last to close deletes the log by its name, so closing takes a turn too.
            with suppress(OSError), _locked(self._path.parent):
                for connection in held:
                    _merge(connection)
                    connection.close()

    def _moved(self) -> bool:
        return self._connection is not None and (
            not _size(self._path) or list(map(_inode, self._files)) != self._inodes
        )

    def _let_go_if_moved(self) -> None:
        if self._connection is not None and self._moved():
            ours = [f for f, was in zip(self._files, self._inodes, strict=True) if _inode(f) == was]
            if self._path in ours and _size(self._path):  # only the log or its index has gone
                if not _merge(self._connection):  # two logs of one file would corrupt it
                    raise sqlite3.OperationalError("its log was removed while it is being read")
                ours.remove(self._path)
            for file in ours:
                file.unlink(missing_ok=True)
            self._retired.append(self._connection)
            self._connection = None
        for connection in list(filter(_merge, self._retired)):
            self._retired.remove(connection)
            connection.close()

    def _open(self) -> sqlite3.Connection:
        if new := not _size(self._path):
            for left_behind in self._files[1:]:
                left_behind.unlink(missing_ok=True)
            with suppress(FileExistsError):
                self._path.touch(self._mode, exist_ok=False)
        found = self._path.stat()
        connection = _connect(self._path, "mode=rw")
        try:
            if self._private:
                connection.execute("PRAGMA secure_delete=ON").fetchall()
            if new:
                connection.execute("PRAGMA auto_vacuum=FULL")  # deleting rows shrinks the file
            # Reports can then read while workers write. The switch does not wait for a lock.
            _patiently(lambda: connection.execute("PRAGMA journal_mode=WAL").fetchall())
            connection.execute("PRAGMA schema_version").fetchall()  # opens the log
        except sqlite3.Error:
            connection.close()
            raise
        self._connection, self._mode = connection, stat.S_IMODE(found.st_mode)
        self._inodes = [found.st_ino, *map(_inode, self._files[1:])]
        return connection


@contextmanager
def read_sqlite(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection that sees every row, those in the log too, even in a read-only folder."""
    _, log, index = _files_of(path)
    before, unlocked = path.stat(), False
    if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        connection = _connect(path, "mode=rw")  # a read-only one would leave an empty log behind
    elif log.exists() and index.exists():
        connection = _connect(path, "mode=ro")
    elif unlocked := bool(_size(log)):
        # No writer is running, and the log's index cannot be made. This mode keeps it in memory.
        connection = _connect(path, "mode=ro&vfs=unix-none")
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
    else:
        connection, unlocked = _connect(path, "immutable=1"), True
    try:
        yield connection
    finally:
        connection.close()
    if unlocked and path.stat().st_mtime_ns != before.st_mtime_ns:
        raise sqlite3.OperationalError("a gateway began to write while it was read. Try again")


def _connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?{options}"
    return sqlite3.connect(uri, TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True)


def _merge(connection: sqlite3.Connection) -> bool:
    """Copy the log into the file without waiting for readers, and say whether all of it is in."""
    try:
        connection.execute("PRAGMA busy_timeout=0")
        busy, logged, merged = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    except sqlite3.Error as error:  # what is no longer a database has nothing to wait for
        return not isinstance(error, sqlite3.OperationalError)
    finally:
        connection.execute(f"PRAGMA busy_timeout={1000 * TIMEOUT_S}")
    return not busy or 0 <= logged == merged


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _patiently(lambda: fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB))
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may hold a copy of the descriptor
        os.close(descriptor)


def _patiently(action: Callable[[], object]) -> None:
    """Repeat an action for as long as a lock is in its way, up to the timeout."""
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            action()
            return
        except (BlockingIOError, sqlite3.OperationalError) as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_BUSY) != sqlite3.SQLITE_BUSY:
                raise
        time.sleep(_RETRY_S)
    raise TimeoutError("it is locked")


def _files_of(path: Path) -> list[Path]:
    return [path.with_name(path.name + ending) for ending in ("", "-wal", "-shm")]


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return 0
