"""The site's database: its documents, feedback and history. Samples and policies build on it."""

import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, Self, TypeVar

import msgspec
import sqlalchemy as sa

from lrp.errors import ConfigError
from lrp.ledger.database import Database
from lrp.site import schema
from lrp.site.folder import Site
from lrp.site.messages import Control, TaskFeedback
from lrp.site.status import Change

_SECRET, _CONTROL = "secret", "control/"
_WRITERS_LOCK = int.from_bytes(b"lrpsite")

_T = TypeVar("_T")


class SiteDatabase(Database):
    """Threads may share one, and take turns. Whatever goes wrong with it is a `ConfigError`.

    A reader never waits for a writer, and never holds one up.
    """

    def __init__(self, site: Site, *, writable: bool = False) -> None:
        site.check()
        super().__init__(site.database_location, writable=writable, tables=schema.SITE)
        self.site = site
        self._turn = threading.RLock()
        self._open: sa.Connection | None = None

    @classmethod
    def create(cls, site: Site, ledger: str | None = None) -> Self:
        """Open a site for writing, and make what it lacks. Many processes may do so at once."""
        if ledger:  # a site must not remember an address that does not work
            with closing(Database(ledger, writable=True)) as given:
                if not given.sqlite:
                    given.migrate()
        site.create(ledger)
        database = cls(site, writable=True)
        database.secret()
        return database

    @contextmanager
    def transaction(self, *, migrated: bool = False) -> Iterator[sa.Connection]:
        """Yield a connection. Every call that is made meanwhile becomes part of its transaction."""
        with self._turn:
            if self._open is not None:
                yield self._open
                return
            with super().transaction(migrated=self._writable) as self._open:
                try:
                    yield self._open
                finally:
                    self._open = None

    @contextmanager
    def exclusively(self) -> Iterator[sa.Connection]:
        """Yield a transaction that no other of its kind overlaps, as all writes are in SQLite."""
        with self.transaction() as connection:
            if not self.sqlite:  # a process that freezes while it holds the lock is cut off
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITERS_LOCK)))
            yield connection

    def tidy(self) -> None:
        with self._turn:
            super().tidy()

    def erase_deleted(self) -> None:
        with self._turn:
            super().erase_deleted()

    def close(self) -> None:
        with self._turn:
            super().close()

    def upsert(self, table: sa.Table, row: Mapping[str, Any]) -> None:
        """Add a row, in place of any that has its primary key."""
        statement = self.insert(table).values(row)
        new = {name: statement.excluded[name] for name in row}
        with self.transaction() as connection:
            connection.execute(statement.on_conflict_do_update(table.primary_key, set_=new))

    def decode(self, body: bytes, kind: type[_T]) -> _T:
        """Read a stored value. The error quotes none of it."""
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeError):
            raise self._unusable("one of its rows is damaged") from None

    # Documents

    def get(self, name: str, kind: type[_T]) -> _T | None:
        """Return a document, if there is one of that name."""
        table = schema.documents
        with self.transaction() as connection:
            body = connection.scalar(sa.select(table.c.body).where(table.c.name == name))
        return None if body is None else self.decode(body, kind)

    def get_all(self, prefix: str, kind: type[_T]) -> dict[str, _T]:
        """Return the documents whose names start with a prefix, by the rest of their names."""
        table = schema.documents
        query = sa.select(table).where(sa.func.substr(table.c.name, 1, len(prefix)) == prefix)
        with self.transaction() as connection:
            rows = connection.execute(query.order_by(table.c.name)).all()
        return {name.removeprefix(prefix): self.decode(body, kind) for name, body in rows}

    def put(self, name: str, value: object) -> None:
        """Store a document: anything that msgspec can write as JSON."""
        self.upsert(schema.documents, {"name": name, "body": msgspec.json.encode(value)})

    def remove(self, name: str) -> None:
        """Delete a document, if there is one."""
        with self.transaction() as connection:
            connection.execute(schema.documents.delete().where(schema.documents.c.name == name))

    def secret(self) -> bytes:
        """Return the key of the site's hashes. The first writer to ask makes it."""
        with self.transaction() as connection:
            if self._writable:
                made = {"name": _SECRET, "body": msgspec.json.encode(secrets.token_bytes(32))}
                connection.execute(self.insert(schema.documents).on_conflict_do_nothing(), made)
            if (secret := self.get(_SECRET, bytes)) is None:
                raise ConfigError(f"The site's database {self.name} is empty. Run `lrp auto`.")
        return secret

    def controls(self) -> dict[str, Control]:
        """Return how the gateways are to treat each group."""
        return self.get_all(_CONTROL, Control)

    def set_control(self, group: str, control: Control) -> None:
        """Tell the gateways how to treat a group. Publish its policy first."""
        self.put(_CONTROL + group, control)

    def remove_control(self, group: str) -> None:
        """Forget a group that is no longer learned."""
        self.remove(_CONTROL + group)

    # Feedback

    def add_feedback(self, said: TaskFeedback) -> None:
        """Store feedback, in place of any earlier on the same request or conversation."""
        about = {"conversation": said.conversation, "request_id": said.request_id or ""}
        row = {"group_name": said.group, "at": said.at, "body": msgspec.json.encode(said)}
        self.upsert(schema.feedback, about | row)

    def feedback(self, group: str | None = None, *, since: float = 0.0) -> list[TaskFeedback]:
        """Return the feedback that stands, oldest first."""
        table = schema.feedback
        query = sa.select(table.c.body).where(table.c.at >= since).order_by(table.c.at)
        return self._of_group(query, table, group, TaskFeedback)

    def take_new_feedback(self, group: str) -> list[TaskFeedback]:
        """Return the feedback that no earlier call has. A repeat does not count as new."""
        table = schema.feedback
        new = table.update().where(table.c.counted == sa.false(), table.c.group_name == group)
        with self.transaction() as connection:
            bodies = connection.scalars(new.values(counted=True).returning(table.c.body))
            return sorted((self.decode(b, TaskFeedback) for b in bodies), key=lambda said: said.at)

    # History

    def add_change(self, change: Change) -> None:
        """Add to a group's history."""
        row = {"group_name": change.group, "body": msgspec.json.encode(change)}
        with self.transaction() as connection:
            connection.execute(schema.changes.insert(), row)

    def changes(self, group: str | None = None) -> list[Change]:
        """Return the history, oldest first."""
        table = schema.changes
        return self._of_group(sa.select(table.c.body).order_by(table.c.id), table, group, Change)

    def _of_group(
        self, query: sa.Select[Any], table: sa.Table, group: str | None, kind: type[_T]
    ) -> list[_T]:
        query = query if group is None else query.where(table.c.group_name == group)
        with self.transaction() as connection:
            return [self.decode(body, kind) for body in connection.scalars(query)]
