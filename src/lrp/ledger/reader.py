"""Read a ledger into data frames."""

from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa

from lrp.ledger import schema
from lrp.ledger.database import Database

_CHUNK = 20_000
_TYPES: dict[type, Any] = {
    str: pl.String,
    int: pl.Int64,
    float: pl.Float64,
    bool: pl.Boolean,
    datetime: pl.Datetime("us", "UTC"),
}


def read_ledger(
    location: str | Path,
    table: str = "requests",
    *,
    columns: Sequence[str] | None = None,
    since: datetime | None = None,
) -> pl.DataFrame:
    """Return the rows of ``requests`` or ``attempts``, oldest first. It writes nothing."""
    source = schema.metadata.tables[table]
    selected = [source.c[name] for name in columns] if columns else list(source.c)
    query = sa.select(*selected).order_by(source.c.started_at)
    if since is not None:
        query = query.where(source.c.started_at >= since.astimezone(UTC))
    types = {column.name: _TYPES[column.type.python_type] for column in selected}
    with closing(Database(location)) as database:
        database.check()
        with database.transaction() as connection:
            result = connection.execute(query, execution_options={"yield_per": _CHUNK})
            chunks = [
                pl.DataFrame([tuple(row) for row in rows], schema=types, orient="row")
                for rows in result.partitions()
            ]
    return pl.concat(chunks) if chunks else pl.DataFrame(schema=types)
