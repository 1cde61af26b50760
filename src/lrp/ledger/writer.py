"""Write traces to the ledger without ever making a request wait."""

import atexit
import logging
import os
import threading
from collections import deque
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from lrp.core.trace import Trace
from lrp.errors import ConfigError
from lrp.ledger import schema
from lrp.ledger.database import Database
from lrp.ledger.records import Record, Row, flatten
from lrp.ledger.spool import Spool
from lrp.ledger.sqlite_files import TIMEOUT_S

log = logging.getLogger("lrp.ledger")

INTERVAL_S = 0.25
RETRY_S = 1.0
BATCH = 500
MAX_WAITING = 200_000


class Ledger:
    """A queue of traces, and a thread that stores them in batches.

    While the database is away, batches go to a spool on disk. Any worker stores them when it is
    back, or at the next start. Each process has a `Ledger` of its own; one made before a fork
    works after it.

    Attributes:
        lost: Traces that could be neither stored nor spooled.

    Raises:
        ConfigError: At once, if the database cannot be reached or migrated.
    """

    def __init__(self, location: str | Path) -> None:
        self._database = Database(location, writable=True)
        try:
            self._database.migrate()
        finally:
            self._database.close()  # a connection must not cross a fork
        self.name = self._database.name
        self.lost = 0
        self._spool = Spool(self.name)
        self._closed = False
        self._start()
        atexit.register(self.close)

    def _start(self) -> None:
        self._pid = os.getpid()
        self._waiting: deque[Trace] = deque()
        self._in_hand: list[Record] = []
        self._away = False
        self._flushing, self._taking = threading.Lock(), threading.RLock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lrp-ledger", daemon=True)
        self._thread.start()

    def write(self, trace: Trace) -> None:
        """Queue a trace, which must not change afterwards. It does no I/O and never raises."""
        if self._pid != os.getpid():
            self._start()
        if len(self._waiting) >= MAX_WAITING:
            self._lose(1, "the queue is full")
            return
        self._waiting.append(trace)
        if self._closed:  # a straggler at shutdown, when no request is left to hold up
            self._spool_waiting()

    def flush(self) -> bool:
        """Store all that waits, in the queue and the spool. False if the database is away."""
        with self._flushing:
            try:
                self._database.tidy()
                while self._take():
                    self._insert(self._in_hand)
                    self._in_hand = []
                for records in self._spool.drain():
                    self._insert(records)
            except Exception as error:  # whatever it is, the thread must live to try again
                cause = error if isinstance(error, ConfigError) else f"{type(error).__name__}."
                if not self._away:
                    log.warning("%s Ledger rows wait in %s.", cause, self._spool.folder)
                self._away = True
                self._spool_waiting()
                return False
            self._away = False
            return True

    def close(self, timeout_s: float = 2 * TIMEOUT_S) -> None:
        """Store what waits, or spool it for the next start, and stop the thread."""
        if self._closed or self._pid != os.getpid():
            return
        self._closed = True
        self._stop.set()
        self._thread.join(timeout_s)
        self._spool_waiting()  # finds nothing unless the thread hangs on the database
        atexit.unregister(self.close)

    def _run(self) -> None:
        while not self._stop.wait(RETRY_S if self._away else INTERVAL_S):
            self.flush()
        self.flush()
        with self._flushing:
            self._database.close()

    def _take(self) -> bool:
        """Fill `_in_hand` from the queue, and say whether there is anything to store."""
        with self._taking:
            while self._waiting and len(self._in_hand) < BATCH:
                try:
                    self._in_hand.append(flatten(self._waiting.popleft()))
                except (TypeError, ValueError, AttributeError) as error:
                    self._lose(1, f"a trace is malformed ({type(error).__name__})")
            return bool(self._in_hand)

    def _spool_waiting(self) -> None:
        with self._taking:
            try:
                while self._take():
                    self._spool.put(self._in_hand)
                    self._in_hand = []
            except OSError as error:
                if self._closed:  # until then, memory holds them
                    count = len(self._in_hand) + len(self._waiting)
                    self._in_hand, self._waiting = [], deque()
                    self._lose(count, f"{self._spool.folder}: {error.strerror}")

    def _insert(self, records: list[Record]) -> None:
        tables = (
            (schema.requests, [record.request for record in records]),
            (schema.attempts, [row for record in records for row in record.attempts]),
        )
        with self._database.transaction(migrated=True) as connection:
            try:
                for table, rows in tables:
                    # A commit whose reply was lost is sent again, so repeats must do nothing.
                    if rows:
                        statement = self._database.insert(table).on_conflict_do_nothing()
                        connection.execute(statement, [_dated(row) for row in rows])
                return
            except (sa.exc.StatementError, TypeError, ValueError, OverflowError) as error:
                if isinstance(error, sa.exc.DBAPIError) and not _blames_a_value(error):
                    raise
                connection.rollback()
        # One row is at fault, and would fail for ever. Halve the batch to save the others.
        if half := len(records) // 2:
            self._insert(records[:half])
            self._insert(records[half:])
        else:
            self._lose(1, "the database refuses one of its values")

    def _lose(self, count: int, cause: str) -> None:
        before, self.lost = self.lost, self.lost + count
        if self._closed or self.lost.bit_length() > before.bit_length():  # at each doubling
            log.error("Ledger rows lost so far: %d. The latest: %s.", self.lost, cause)


def _blames_a_value(error: sa.exc.DBAPIError) -> bool:
    return isinstance(error, sa.exc.DataError | sa.exc.IntegrityError)


def _dated(row: Row) -> Row:
    return row | {"started_at": datetime.fromtimestamp(row["started_at"], UTC)}
