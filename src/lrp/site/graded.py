"""The graded requests that fits learn from. They hold content."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import msgspec
import sqlalchemy as sa

from lrp.outcomes.rows import JudgmentRow, RequestRow, ResponseRow, write_rows
from lrp.site.database import SiteDatabase
from lrp.site.schema import graded

MOST_READ_BYTES = 256 * 2**20
_AT_ONCE = 200  # so that no transaction is long


class GradedRows(msgspec.Struct, frozen=True):
    """One request with its answers and their grades."""

    request: RequestRow
    responses: list[ResponseRow]
    judgments: list[JudgmentRow]


def add_graded(database: SiteDatabase, method: str, at: float, rows: GradedRows) -> None:
    """Keep a request that arrived at a time. Grades of different methods are never pooled."""
    body = msgspec.json.encode(rows)
    row = {"group_name": rows.request.group, "method": method, "at": at, "size": len(body)}
    with database.transaction() as connection:
        connection.execute(graded.insert(), row | {"body": body})


def read_graded(
    database: SiteDatabase, group: str, method: str, *, since: float = 0.0, limit: int | None = None
) -> Iterator[GradedRows]:
    """Yield the newest requests of a group, as many as `limit` and `MOST_READ_BYTES` allow."""
    query = sa.select(graded.c.id, graded.c.size).order_by(graded.c.at.desc()).limit(limit)
    query = query.where(
        graded.c.group_name == group, graded.c.method == method, graded.c.at >= since
    )
    with database.transaction() as connection:
        found = connection.execute(query).all()
    totals = accumulate(size for _, size in found)
    ids = [row.id for row, total in zip(found, totals, strict=True) if total <= MOST_READ_BYTES]
    for start in range(0, len(ids), _AT_ONCE):
        chosen = sa.select(graded.c.body).where(graded.c.id.in_(ids[start : start + _AT_ONCE]))
        with database.transaction() as connection:
            bodies = connection.scalars(chosen).all()
        yield from (database.decode(body, GradedRows) for body in bodies)


def drop_graded_before(database: SiteDatabase, at: float) -> int:
    """Delete the requests that arrived before a time, and count them."""
    oldest = sa.select(graded.c.id).where(graded.c.at < at).limit(10 * _AT_ONCE)
    total, count = 0, None
    while count != 0:
        with database.transaction() as connection:
            count = connection.execute(graded.delete().where(graded.c.id.in_(oldest))).rowcount
        total += count
    return total


def write_graded(folder: Path, requests: Sequence[GradedRows]) -> None:
    """Write the three row files that `lrp fit` reads. A request that is there twice counts once."""
    requests = list({each.request.request_id: each for each in requests}.values())
    write_rows(folder / "requests.jsonl", (each.request for each in requests))
    write_rows(folder / "responses.jsonl", (row for each in requests for row in each.responses))
    write_rows(folder / "judgments.jsonl", (row for each in requests for row in each.judgments))
