"""Select a ledger's requests, and check whose they are."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from lrp.errors import InputError

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_time(text: str, option: str) -> datetime:
    """Read an age such as ``24h`` or ``7d``, or an ISO date or time (UTC unless it says)."""
    try:
        if age := re.fullmatch(r"(\d+)\s*([mhdw])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        cure = "takes an age such as 24h or 7d, or a date: 2025-03-01."
        raise InputError(f"{option} {cure}") from None


def parse_since(text: str | None) -> datetime | None:
    """Read ``--since``, which may be absent."""
    return None if text is None else parse_time(text, "--since")


def read_traffic(
    ledger: str | Path,
    columns: Sequence[str],
    *,
    since: datetime | None = None,
    group: str | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield the ledger's requests in batches, oldest first. There is always a first batch."""
    from lrp.ledger.reader import open_snapshot  # only a ledger needs the gateway extra

    with open_snapshot(ledger) as snapshot:
        yield from snapshot.requests(columns, since=since, group=group)


def with_own_rows(
    batches: Iterable[pl.DataFrame], version: str
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield each batch, and the part of it that this bundle decided.

    Raises:
        InputError: After the last batch, if the bundle decided nothing.
    """
    count, versions = 0, set[str]()
    for rows in batches:
        count += rows.height
        versions.update(rows["bundle_version"].unique())
        yield rows, rows.filter(bundle_version=version)
    if not count:
        raise InputError("The ledger has no requests in this period.")
    if version not in versions:
        raise InputError(
            f"The ledger does not belong to this policy: none of its {count:,} requests was "
            f"decided by bundle {version}. Its bundles: {listed(versions)}."
        )


def listed(names: Iterable[str | None]) -> str:
    """Give the first few of some distinct names, for a message."""
    known = sorted(filter(None, names))
    more = f" and {len(known) - 5} more" if len(known) > 5 else ""
    return ", ".join(map(repr, known[:5])) + more or "none"


def target_name(role: str = "") -> pl.Expr:
    """``provider/model`` of a role such as ``served``, or of an attempt; null if unknown."""
    prefix = f"{role}_" if role else ""
    provider = pl.col(f"{prefix}provider")
    return pl.when(provider != "").then(provider + "/").otherwise(pl.lit("")) + pl.col(
        f"{prefix}model"
    )
