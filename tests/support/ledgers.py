"""Read a whole table of a ledger at once, which only a small one allows."""

import polars as pl
import sqlalchemy as sa

from lrp.ledger import schema
from lrp.ledger.reader import open_snapshot


def read_ledger(location, table="requests", *, columns=None):
    """Return the rows of `requests` or `attempts`, oldest first."""
    source = schema.metadata.tables[table]
    with open_snapshot(location) as snapshot:
        names = columns or source.c.keys()
        return pl.concat(snapshot.batches(source, names, sa.true(), source.c.started_at))
