"""The sampled turns that wait for the learner: a bounded queue that API keys share fairly."""

from collections.abc import Sequence
from itertools import accumulate

import msgspec
import sqlalchemy as sa

from lrp.errors import ConfigError
from lrp.site.database import SiteDatabase
from lrp.site.messages import SampledTurn
from lrp.site.schema import samples

MAX_ROWS = 20_000
MAX_BYTES = 256 * 2**20
MAX_TURN_BYTES = 8 * 2**20
MAX_TAKEN_BYTES = 64 * 2**20
_IDS_AT_ONCE = 5000


def add_samples(database: SiteDatabase, turns: Sequence[SampledTurn]) -> None:
    """Queue turns. If that overfills the queue, the keys that hold the most lose their oldest."""
    rows = [
        {"group_name": t.request.group, "key": t.key, "at": t.at, "size": len(body), "body": body}
        for t in turns
        if len(body := msgspec.json.encode(t)) <= MAX_TURN_BYTES
    ]
    if not rows:
        return
    with database.transaction() as connection:
        connection.execute(samples.insert(), rows)
        totals = sa.select(sa.func.count(), sa.func.sum(samples.c.size))
        count, size = connection.execute(totals).one()
        if count > MAX_ROWS:
            drop_samples(database, _beyond(connection, sa.literal(1), MAX_ROWS))
        if size > MAX_BYTES:
            drop_samples(database, _beyond(connection, samples.c.size, MAX_BYTES))


def _beyond(connection: sa.Connection, weight: sa.ColumnElement[int], limit: int) -> list[int]:
    """Return the turns to drop. A tenth of the limit is freed, so that this is seldom needed."""
    held = sa.func.sum(weight).over(partition_by=samples.c.key, order_by=samples.c.id.desc())
    rows = connection.execute(sa.select(samples.c.id, weight).order_by(held)).all()
    totals = accumulate(each for _, each in rows)
    return [row[0] for row, total in zip(rows, totals, strict=True) if total > 0.9 * limit]


def waiting_samples(
    database: SiteDatabase, limit: int, *, group: str | None = None
) -> dict[int, SampledTurn]:
    """Return turns by their ids, each key's oldest in rotation. They wait until dropped."""
    order = samples.c.id
    place = sa.func.row_number().over(partition_by=samples.c.key, order_by=order)
    query = sa.select(samples.c.id, samples.c.size).order_by(place, order).limit(limit)
    query = query if group is None else query.where(samples.c.group_name == group)
    turns, taken = {}, 0
    with database.transaction() as connection:
        for number, size in connection.execute(query).all():
            if (taken := taken + size) > MAX_TAKEN_BYTES:
                break
            if body := connection.scalar(sa.select(samples.c.body).where(samples.c.id == number)):
                try:
                    turns[number] = database.decode(body, SampledTurn)
                except ConfigError:  # or it would stand at the head of the queue for ever
                    drop_samples(database, [number])
    return turns


def count_samples(database: SiteDatabase) -> dict[str, int]:
    """Return how many turns wait, by group."""
    query = sa.select(samples.c.group_name, sa.func.count()).group_by(samples.c.group_name)
    with database.transaction() as connection:
        return dict(connection.execute(query).all())


def drop_samples(database: SiteDatabase, ids: Sequence[int]) -> set[int]:
    """Delete turns by their ids, and return the ids of those that were there."""
    dropped: set[int] = set()
    with database.transaction() as connection:
        for start in range(0, len(ids), _IDS_AT_ONCE):
            chosen = samples.c.id.in_(ids[start : start + _IDS_AT_ONCE])
            dropped.update(
                connection.scalars(samples.delete().where(chosen).returning(samples.c.id))
            )
    return dropped


def drop_samples_before(database: SiteDatabase, at: float) -> int:
    """Delete the turns that arrived before a time, and count them."""
    with database.transaction() as connection:
        return connection.execute(samples.delete().where(samples.c.at < at)).rowcount
