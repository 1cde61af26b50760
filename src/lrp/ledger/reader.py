"""Read a ledger of any revision into data frames, a batch at a time. Reading changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa

from lrp.core.prices import MAX_COST_USD, TOKEN_LIMITS
from lrp.errors import InputError
from lrp.ledger import schema
from lrp.ledger.database import Database
from lrp.ledger.traffic import listed

BATCH_ROWS = 20_000
_FETCH_ROWS = 1000  # as Python objects, rows take several times the memory

_TIME = pl.Datetime("us", "UTC")
_TYPES: dict[type, Any] = {
    str: pl.String,
    int: pl.Int64,
    float: pl.Float64,
    bool: pl.Boolean,
    datetime: _TIME,
}
_IN_SQLITE: dict[Any, Any] = {_TIME: pl.String, pl.Boolean: pl.Int64}
_BILL = (*TOKEN_LIMITS, "cost_usd", "cost_unknown")


class Snapshot:
    """A ledger as it was at one moment. A column that its revision lacks is all null."""

    def __init__(self, database: Database, connection: sa.Connection) -> None:
        database.check(connection)
        self._database, self._connection = database, connection
        inspector = sa.inspect(connection)
        self._stored = {
            table: {column["name"] for column in inspector.get_columns(table)}
            for table in schema.metadata.tables
        }

    def requests(
        self,
        columns: Sequence[str],
        *,
        since: datetime | None = None,
        group: str | None = None,
        project: str | None = None,
    ) -> Iterator[pl.DataFrame]:
        """Yield requests, oldest first. A group or a project that has none is an error."""
        table = schema.requests
        where: sa.ColumnElement[bool] = sa.true()
        if since is not None:
            where = table.c.started_at >= since.astimezone(UTC)
        for word, column, value in (
            ("group", table.c.group_name, group),
            ("project", table.c.project, project),
        ):
            if value is not None:
                self._require(word, column, value, where)
                where &= column == value
        return self.batches(table, columns, where, table.c.started_at)

    def attempts_of(self, requests: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        """Return the attempts of a batch of requests."""
        return pl.concat(self.batches(schema.attempts, columns, self._of(requests)))

    def count_attempts(self, requests: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """Return the distinct keys of a batch's attempts, each with its ``count``."""
        columns = [schema.attempts.c[key] for key in keys]
        query = sa.select(*columns, sa.func.count()).where(self._of(requests)).group_by(*columns)
        types = {column.name: _TYPES[column.type.python_type] for column in columns}
        return pl.concat(self._fetch(query, types | {"count": pl.Int64}))

    def batches(
        self,
        table: sa.Table,
        columns: Sequence[str],
        where: sa.ColumnElement[bool],
        *order: sa.Column[Any],
    ) -> Iterator[pl.DataFrame]:
        """Yield at least one batch, though it be empty. Absurd figures are made unknown."""
        billed = not set(columns).isdisjoint(_BILL)
        names = dict.fromkeys([*columns, *_BILL] if billed else columns)
        types = {name: _TYPES[table.c[name].type.python_type] for name in names}
        stored = [name for name in names if name in self._stored[table.name]]
        absent = [pl.lit(None, types[name]).alias(name) for name in names if name not in stored]
        # SQLite holds a count that is too large for an integer as a float.
        read = {name: pl.Float64 if name in TOKEN_LIMITS else types[name] for name in stored}
        query = sa.select(*(table.c[name] for name in stored)).where(where).order_by(*order)
        for found in self._fetch(query, read):
            rows = found.with_columns(absent)
            yield (_plausible(rows) if billed else rows).select(columns)

    def _fetch(self, query: sa.Select[Any], types: dict[str, Any]) -> Iterator[pl.DataFrame]:
        """Take SQLite's rows from the driver: SQLAlchemy's conversions are slower than the read."""
        sqlite = self._database.sqlite
        options = {} if sqlite else {"yield_per": _FETCH_ROWS}
        stored = {name: _IN_SQLITE.get(t, t) if sqlite else t for name, t in types.items()}
        times = pl.col([name for name, kind in types.items() if sqlite and kind == _TIME])
        with self._connection.execute(query, execution_options=options) as result:
            fetch = (result.cursor if sqlite else result).fetchmany
            more, size = True, min(_FETCH_ROWS, BATCH_ROWS)
            while more:
                parts: list[pl.DataFrame] = []
                while more and len(parts) * size < BATCH_ROWS:
                    parts.append(pl.DataFrame(list(map(tuple, fetch(size))), stored, orient="row"))
                    more = parts[-1].height == size
                rows = pl.concat(parts, rechunk=True)
                yield rows.with_columns(times.str.to_datetime("%F %T%.f")).cast(pl.Schema(types))

    def _of(self, requests: pl.DataFrame) -> sa.ColumnElement[bool]:
        return self._database.among(schema.attempts.c.request_id, requests["request_id"].to_list())

    def _require(
        self, word: str, column: sa.Column[Any], value: str, where: sa.ColumnElement[bool]
    ) -> None:
        query = sa.select(column).where(where)
        if self._connection.scalar(query.where(column == value).limit(1)) is None and (
            names := self._connection.scalars(query.distinct()).all()
        ):
            raise InputError(f"The ledger has no {word} {value!r}. It has: {listed(names)}.")


@contextmanager
def open_snapshot(location: str | Path) -> Iterator[Snapshot]:
    """Open a ledger for reading. Writers go on meanwhile."""
    with closing(Database(location)) as database, database.transaction() as connection:
        yield Snapshot(database, connection)


def _plausible(rows: pl.DataFrame) -> pl.DataFrame:
    """Apply the writer's limits, which revision 0001 was written without."""
    counted = pl.all_horizontal(
        pl.col(name).fill_null(0).is_between(0, limit) for name, limit in TOKEN_LIMITS.items()
    )
    cost = pl.when(counted & pl.col("cost_usd").is_between(0, MAX_COST_USD)).then("cost_usd")
    charged = pl.any_horizontal(pl.col(*TOKEN_LIMITS, "cost_usd").is_not_null())
    return rows.with_columns(
        *(pl.when(counted).then(name).cast(pl.Int64) for name in TOKEN_LIMITS),
        cost_usd=cost,
        cost_unknown=cost.is_null() & (charged | pl.col("cost_unknown").fill_null(False)),
    )
