"""Delete a ledger's old rows, beside gateways that are writing to it."""

import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from lrp.errors import InputError
from lrp.ledger import schema
from lrp.ledger.database import Database

BATCH_ROWS = 2000
_PAUSE_S = 0.02  # lets a waiting writer have its turn


def prune(location: str | Path, before: datetime, *, dry_run: bool = False) -> int:
    """Delete the requests that started before a time, with their attempts, and count them.

    Each batch is a short transaction, oldest first, so it is safe to stop at any point. The ledger
    keeps its revision.
    """
    if before > datetime.now(UTC):
        raise InputError(f"{before:%F %T} UTC is in the future. Give a time that has passed.")
    started, request_id = schema.requests.c.started_at, schema.requests.c.request_id
    old = started < before.astimezone(UTC)
    # Looking first as a reader, we neither create a missing file nor touch one that is no ledger.
    with closing(Database(location)) as database, database.transaction() as connection:
        database.check(connection)
        if dry_run:
            return connection.execute(sa.select(sa.func.count()).where(old)).scalar_one()
    oldest, count = sa.select(request_id).where(old).order_by(started).limit(BATCH_ROWS), 0
    with closing(Database(location, writable=True)) as database:
        while True:
            with database.transaction() as connection:
                ids = connection.scalars(oldest).all()
                for table in (schema.attempts, schema.requests):
                    connection.execute(
                        table.delete().where(database.among(table.c.request_id, ids))
                    )
            count += len(ids)
            if len(ids) < BATCH_ROWS:
                return count
            time.sleep(_PAUSE_S)
