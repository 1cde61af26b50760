"""Connect to a ledger or a site's database, and bring its tables up to date."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.dialects import postgresql, sqlite

from lrp.errors import ConfigError
from lrp.ledger.sqlite_files import TIMEOUT_S, SqliteWriter, read_sqlite

VERSION_TABLE = "ledger_version"
_MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = int.from_bytes(b"lrp")
_URL_HELP = "Give a file, sqlite:///ledger.db or postgresql://user:password@host/database."


class TableSet(NamedTuple):
    """One kind of database.

    Attributes:
        noun: What messages call it.
        maker: The command that makes one.
        schema: Where it is in PostgreSQL. LiteLLM's migrations may drop strange tables in theirs.
        revisions: The folder of its Alembic revisions, if not the ledger's.
        private: It holds content, so a file is owner-only and keeps nothing that was deleted.
    """

    noun: str
    maker: str
    schema: str
    version_table: str
    revisions: Path | None = None
    private: bool = False


LEDGER = TableSet("ledger", "lrp gateway --ledger", "lrp", VERSION_TABLE)


class Database:
    """A database, named by a SQLite file's path or by a URL. Nothing connects until it is used.

    Attributes:
        name: Its path or URL without the password, for messages.
    """

    def __init__(
        self, location: str | Path, *, writable: bool = False, tables: TableSet = LEDGER
    ) -> None:
        self._url, self._writable, self._tables = _parse(str(location)), writable, tables
        self.sqlite = self._url.get_backend_name() == "sqlite"
        shown = self._url.set(drivername="postgresql", query={})
        self.name = str(self._url.database) if self.sqlite else shown.render_as_string()
        self._file = SqliteWriter(Path(self.name), private=tables.private)
        self._engine: sa.Engine | None = None
        self._migrated: sa.Engine | None = None
        self._connection: sqlite3.Connection | None = None
        self._pid = os.getpid()

    @contextmanager
    def transaction(self, *, migrated: bool = False) -> Iterator[sa.Connection]:
        """Yield a connection. A database error becomes one line with no password or value.

        Args:
            migrated: First see that the tables are today's. A new file may have taken the name.
        """
        try:
            with self._connected() as engine:
                if migrated and engine is not self._migrated:
                    with engine.begin() as connection:
                        self._upgrade(connection)
                    self._migrated = engine
                with engine.begin() as connection:
                    yield connection
        except (sa.exc.DBAPIError, sqlite3.Error, OSError) as error:
            cause = getattr(error, "strerror", None) or getattr(error, "orig", error)
            line = str(cause).strip().partition("\n")[0]
            raise self._unusable(line) from None

    def migrate(self) -> tuple[str | None, str]:
        """Create or upgrade the tables in one transaction. Return the revisions before and after.

        Any number of processes may call this at once.
        """
        with self.transaction() as connection:
            return self._upgrade(connection)

    def check(self, connection: sa.Connection) -> None:
        """Raise unless this is the right kind of database, of today's revision or an older one."""
        if self._revision(connection) is None:
            noun, maker = self._tables.noun, self._tables.maker
            raise ConfigError(f"{self.name} is not a {noun}. `{maker}` writes one.")

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """Return an INSERT that can say what to do on a conflict."""
        return sqlite.insert(table) if self.sqlite else postgresql.insert(table)

    def among(self, column: sa.Column[Any], values: Sequence[str]) -> sa.ColumnElement[bool]:
        """Return ``column IN values`` with one parameter: a database takes only so many."""
        if self.sqlite:
            listed = sa.func.json_each(json.dumps(list(values))).table_valued("value")
            return column.in_(sa.select(listed.c.value))
        return column == sa.any_(sa.literal(list(values), sa.ARRAY(sa.Text)))

    def tidy(self) -> None:
        """Do what a SQLite file needs between writes."""
        self._leave_the_parents_connections()
        self._file.tidy()

    def erase_deleted(self) -> None:
        """Wait until what was deleted has left a SQLite file's log too, which a reader delays."""
        try:
            self._file.empty_log()
        except (sqlite3.Error, OSError):
            raise self._unusable("it is being read, so its log still holds deleted rows") from None

    def close(self) -> None:
        if self._engine is not None and not self.sqlite:
            self._engine.dispose()
        self._file.close()

    def _unusable(self, cause: str) -> ConfigError:
        return ConfigError(f"Cannot use the {self._tables.noun} {self.name}: {cause}.")

    @contextmanager
    def _connected(self) -> Iterator[sa.Engine]:
        self._leave_the_parents_connections()
        if not self.sqlite:
            self._engine = self._engine or _postgres(self._url, self._writable, self._tables.schema)
            yield self._engine
            return
        path = Path(self.name)
        if not (path.parent if self._writable else path).exists():
            missing = f"its folder {path.parent}" if self._writable else "it"
            raise self._unusable(f"{missing} does not exist")
        with self._file.turn() if self._writable else read_sqlite(path) as connection:
            engine = self._engine if connection is self._connection else None
            engine = engine or _sqlite(connection, self._writable)
            self._engine, self._connection = engine, connection
            yield engine

    def _leave_the_parents_connections(self) -> None:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self._file = SqliteWriter(Path(self.name), private=self._tables.private)
            if self._engine is not None:
                self._engine.dispose(close=False)
            self._engine = self._migrated = self._connection = None

    def _upgrade(self, connection: sa.Connection) -> tuple[str | None, str]:
        noun, schema = self._tables.noun, self._tables.schema
        if not self.sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            # IF NOT EXISTS would need the right to create a schema even where it does exist.
            if not sa.inspect(connection).has_schema(schema):
                connection.execute(sa.schema.CreateSchema(schema))
        before = self._revision(connection)
        if before is None and sa.inspect(connection).get_table_names():
            raise ConfigError(f"{self.name} holds other tables. Give the {noun} its own file.")
        if before != (latest := _revisions(self._tables)[0]):
            command.upgrade(_alembic(connection, self._tables), "head")
        return before, latest

    def _revision(self, connection: sa.Connection) -> str | None:
        noun, options = self._tables.noun, {"version_table": self._tables.version_table}
        revision = MigrationContext.configure(connection, opts=options).get_current_revision()
        if revision is not None and revision not in _revisions(self._tables):
            raise ConfigError(f"The {noun} {self.name} was written by a newer lrp. Upgrade lrp.")
        return revision


def sqlite_file(location: str | Path) -> str | None:
    """Return the file of a ledger, if it is one."""
    url = _parse(str(location))
    return url.database if url.get_backend_name() == "sqlite" else None


def _alembic(connection: sa.Connection | None = None, tables: TableSet = LEDGER) -> Config:
    config = Config(attributes={"connection": connection, "version_table": tables.version_table})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    if tables.revisions:
        config.set_main_option("path_separator", "newline")
        config.set_main_option("version_locations", str(tables.revisions).replace("%", "%%"))
    return config


def _revisions(tables: TableSet = LEDGER) -> list[str]:
    """Return every revision, the latest first."""
    scripts = ScriptDirectory.from_config(_alembic(tables=tables))
    return [script.revision for script in scripts.walk_revisions()]


def _parse(location: str) -> sa.URL:
    try:
        url = sa.make_url(location) if "://" in location else sa.URL.create("sqlite")
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(f"The ledger's URL cannot be read. {_URL_HELP}") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        if "@" in (url.host or ""):  # the rest of the password, which messages would show
            raise ConfigError("The ledger's URL has an @ in its password. Write it as %40.")
        return url.set(drivername="postgresql+psycopg")
    file = url.database if "://" in location else location
    if url.get_backend_name() != "sqlite" or not file or file == ":memory:":
        raise ConfigError(f"The ledger must be a SQLite file or in PostgreSQL. {_URL_HELP}")
    return sa.URL.create("sqlite", database=str(Path(file).expanduser().resolve()))


def _sqlite(connection: sqlite3.Connection, writable: bool) -> sa.Engine:
    engine = sa.create_engine(
        "sqlite://", creator=lambda: connection, poolclass=sa.StaticPool, hide_parameters=True
    )
    # A writer takes its lock first: SQLite does not wait when a reader turns into a writer.
    _on_begin(engine, "BEGIN IMMEDIATE" if writable else "BEGIN")
    return engine


def _postgres(url: sa.URL, writable: bool, schema: str) -> sa.Engine:
    patience = {"connect_timeout": TIMEOUT_S, "tcp_user_timeout": 2000 * TIMEOUT_S}
    options: dict[str, Any] = {key: patience[key] for key in patience.keys() - url.query.keys()}
    engine = sa.create_engine(
        url,
        # No prepared statements, and SET LOCAL below, so that a connection pooler may sit between.
        connect_args=options | {"prepare_threshold": None},
        pool_pre_ping=True,
        # A reader sees both tables as they were at one moment, as it does in SQLite.
        isolation_level="READ COMMITTED" if writable else "REPEATABLE READ",
        hide_parameters=True,
    )
    _on_begin(engine, f"SET LOCAL search_path TO {schema}")
    return engine


def _on_begin(engine: sa.Engine, statement: str) -> None:
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(statement))
