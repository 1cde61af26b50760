"""Connect to a ledger, and bring its tables up to date."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from lrp.errors import ConfigError

TIMEOUT_S = 5
VERSION_TABLE = "ledger_version"
_MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = int.from_bytes(b"lrp")
_URL_HELP = "Give a file, sqlite:///ledger.db or postgresql://user:password@host/database."


class Database:
    """A ledger, named by a SQLite file's path or by a URL. Nothing connects until it is used.

    Attributes:
        name: Its path or URL without the password, for messages.
    """

    def __init__(self, location: str | Path, *, writable: bool = False) -> None:
        url = _parse(str(location))
        self.sqlite = url.get_backend_name() == "sqlite"
        if self.sqlite:
            self.name = str(url.database)
            self.engine = _sqlite(Path(self.name), writable)
        else:
            self.name = url.set(drivername="postgresql", query={}).render_as_string()
            self.engine = _postgres(url)

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Yield a connection. A database error becomes one line with no password or value."""
        try:
            with self.engine.begin() as connection:
                yield connection
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise ConfigError(f"Cannot use the ledger {self.name}: {cause}.") from None

    def migrate(self) -> tuple[str | None, str]:
        """Create or upgrade the tables in one transaction. Return the revisions before and after.

        Any number of processes may call this at once.
        """
        with self.transaction() as connection:
            if not self.sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                # IF NOT EXISTS would need the right to create a schema even where it does exist.
                if not sa.inspect(connection).has_schema("lrp"):
                    connection.execute(sa.schema.CreateSchema("lrp"))
            before = self._revision(connection)
            if before is None and sa.inspect(connection).get_table_names():
                raise ConfigError(f"{self.name} holds other tables. Give the ledger its own file.")
            if before != (latest := _revisions()[0]):
                command.upgrade(_alembic(connection), "head")
        return before, latest

    def check(self) -> None:
        """Raise unless this is a ledger with today's tables. It writes nothing."""
        with self.transaction() as connection:
            revision = self._revision(connection)
        if revision is None:
            raise ConfigError(f"{self.name} is not a ledger. `lrp gateway --ledger` writes one.")
        if revision != _revisions()[0]:
            raise ConfigError(f"The ledger {self.name} is older than lrp. Run `lrp migrate` on it.")

    def close(self) -> None:
        self.engine.dispose()

    def _revision(self, connection: sa.Connection) -> str | None:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        revision = context.get_current_revision()
        if revision is not None and revision not in _revisions():
            raise ConfigError(f"The ledger {self.name} was written by a newer lrp. Upgrade lrp.")
        return revision


def sqlite_file(location: str | Path) -> str | None:
    """Return the file of a ledger, if it is one."""
    url = _parse(str(location))
    return url.database if url.get_backend_name() == "sqlite" else None


def _alembic(connection: sa.Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    return config


def _revisions() -> list[str]:
    """Return every revision, the latest first."""
    return [script.revision for script in ScriptDirectory.from_config(_alembic()).walk_revisions()]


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


def _sqlite(path: Path, writable: bool) -> sa.Engine:
    def connect() -> sqlite3.Connection:
        if not (path.parent if writable else path).exists():
            missing = f"its folder {path.parent}" if writable else "it"
            raise ConfigError(f"Cannot use the ledger {path}: {missing} does not exist.")
        connection = sqlite3.connect(path, TIMEOUT_S, isolation_level=None, check_same_thread=False)
        if writable:
            _use_write_ahead_log(connection)
        return connection

    engine = sa.create_engine(
        "sqlite://", creator=connect, poolclass=sa.QueuePool, hide_parameters=True
    )
    # A writer takes its lock first: SQLite does not wait when a reader turns into a writer.
    _on_begin(engine, "BEGIN IMMEDIATE" if writable else "BEGIN")
    return engine


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Let reports read while workers write. The switch itself does not wait for a lock."""
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _postgres(url: sa.URL) -> sa.Engine:
    patience = {"connect_timeout": TIMEOUT_S, "tcp_user_timeout": 2000 * TIMEOUT_S}
    options: dict[str, Any] = {key: patience[key] for key in patience.keys() - url.query.keys()}
    engine = sa.create_engine(
        url,
        # No prepared statements, and SET LOCAL below, so that a connection pooler may sit between.
        connect_args=options | {"prepare_threshold": None},
        pool_pre_ping=True,
        hide_parameters=True,
    )
    # A schema of our own: LiteLLM's migrations may drop tables that they do not know from theirs.
    _on_begin(engine, "SET LOCAL search_path TO lrp")
    return engine


def _on_begin(engine: sa.Engine, statement: str) -> None:
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(statement))
