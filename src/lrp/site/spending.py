"""What learning has cost, and the daily budget that all of a site's processes share.

Money is reserved before it is spent, and settled afterwards. A reservation that is never settled
counts in full, so no crash can carry a day past its budget.
"""

import time
from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from lrp.site.database import SiteDatabase
from lrp.site.schema import spending

DAY_S = 86_400
# Calls that were reserved this long before midnight may still be in flight after it.
_IN_FLIGHT_S = 3600


class Purchase(NamedTuple):
    """A run of paid calls.

    Attributes:
        shares: The part of its cost that is for each API key, and for audits or not. They add up
            to 1.
    """

    name: str
    group: str
    shares: Mapping[tuple[str, bool], float]


def used_today(database: SiteDatabase, now: float) -> dict[tuple[str, str], float]:
    """Return what is spent or reserved in this UTC day, by group and key."""
    start, by = now - now % DAY_S, (spending.c.group_name, spending.c.key)
    query = sa.select(*by, sa.func.sum(spending.c.usd)).group_by(*by)
    query = query.where(spending.c.at >= start - _IN_FLIGHT_S)
    query = query.where((spending.c.at >= start) | ~spending.c.settled)
    with database.transaction() as connection:
        return {(group, key): usd for group, key, usd in connection.execute(query)}


def reserve(
    database: SiteDatabase, purchase: Purchase, usd: float, *, budget_usd: float, now: float
) -> float:
    """Set aside up to `usd` more for a purchase, and return as much as the day's budget allows."""
    own = spending.c.purchase == purchase.name
    with database.exclusively() as connection:
        granted = max(min(usd, budget_usd - sum(used_today(database, now).values())), 0.0)
        total = granted + sum(
            connection.scalars(spending.delete().where(own).returning(spending.c.usd))
        )
        row = {"purchase": purchase.name, "group_name": purchase.group, "at": now, "settled": False}
        rows = [
            row | {"key": key, "audit": audit, "share": share, "usd": share * total}
            for (key, audit), share in purchase.shares.items()
        ]
        connection.execute(spending.insert(), rows)
    return granted


def settle(database: SiteDatabase, name: str, usd: float, *, now: float | None = None) -> None:
    """Replace a purchase's reservation by all that it has cost.

    Args:
        now: When its last call ended, if that is known.
    """
    unsettled = (spending.c.purchase == name) & ~spending.c.settled
    values = {"usd": spending.c.share * usd, "settled": True, "at": now or spending.c.at}
    statement = spending.update().values(values) if usd else spending.delete()
    with database.transaction() as connection:
        connection.execute(statement.where(unsettled))


def spent_by_group(
    database: SiteDatabase, since: float = 0.0, *, audit: bool | None = None
) -> dict[str, float]:
    """Return the spend since a time: all of it, or that which was or was not on audits.

    A reservation counts once it is too old to be in flight, for all of it may have been spent.
    """
    over = spending.c.settled | (spending.c.at < time.time() - _IN_FLIGHT_S)
    query = sa.select(spending.c.group_name, sa.func.sum(spending.c.usd))
    query = query.where(over, spending.c.at >= since).group_by(spending.c.group_name)
    query = query if audit is None else query.where(spending.c.audit == audit)
    with database.transaction() as connection:
        return dict(connection.execute(query).all())
