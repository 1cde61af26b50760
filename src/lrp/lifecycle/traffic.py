"""Select rows of a ledger, and check whose they are."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from lrp.errors import InputError

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_since(text: str | None) -> datetime | None:
    """Read an age such as ``24h`` or ``7d``, or an ISO date or time (UTC unless it says)."""
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"(\d+)\s*([mhdw])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InputError("--since takes an age such as 24h or 7d, or a date: 2025-03-01.") from None


def read_traffic(
    ledger: str | Path,
    *,
    columns: Sequence[str] | None = None,
    since: datetime | None = None,
    group: str | None = None,
    project: str | None = None,
) -> pl.DataFrame:
    """Return the ledger's requests, oldest first. A filter that matches nothing is an error."""
    from lrp.ledger.reader import read_ledger  # only a ledger needs the gateway extra

    wanted = columns and list(dict.fromkeys([*columns, "group_name", "project"]))
    rows = read_ledger(ledger, columns=wanted, since=since)
    for word, column, value in (("group", "group_name", group), ("project", "project", project)):
        if value is not None and rows.height:
            names, rows = rows[column], rows.filter(pl.col(column) == value)
            if not rows.height:
                raise InputError(f"The ledger has no {word} {value!r}. It has: {listed(names)}.")
    return rows


def of_bundle(rows: pl.DataFrame, version: str) -> pl.DataFrame:
    """Return the requests that this bundle decided. It is an error if there are none."""
    if not rows.height:
        raise InputError("The ledger has no requests in this period.")
    own = rows.filter(pl.col("bundle_version") == version)
    if not own.height:
        raise InputError(
            f"The ledger does not belong to this policy: none of its {rows.height:,} requests was "
            f"decided by bundle {version}. Its bundles: {listed(rows['bundle_version'])}."
        )
    return own


def listed(values: pl.Series) -> str:
    """Name the first few distinct values, for a message."""
    distinct = values.drop_nulls().unique(maintain_order=True)
    more = f" and {len(distinct) - 5} more" if len(distinct) > 5 else ""
    return ", ".join(map(repr, distinct[:5])) + more or "none"


def target_name(role: str = "") -> pl.Expr:
    """``provider/model`` of a role such as ``served``, or of an attempt; null if unknown."""
    prefix = f"{role}_" if role else ""
    provider = pl.col(f"{prefix}provider")
    return pl.when(provider != "").then(provider + "/").otherwise(pl.lit("")) + pl.col(
        f"{prefix}model"
    )
