"""What to have done before a policy goes live, checked where there is evidence."""

import json
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl

from lrp.bundle.manifest import Manifest
from lrp.core.targets import Target
from lrp.lifecycle.traffic import of_bundle, read_traffic

MIN_REQUESTS = 2000
MIN_SHADOW_HOURS = 24
MAX_PAUSE_HOURS = 12

Status = Literal["ok", "not_met", "unchecked"]


class Item(NamedTuple):
    name: str
    status: Status
    detail: str


def checklist(manifest: Manifest, deadline_ms: int, ledger: str | Path | None) -> list[Item]:
    """Return the items that are not gates. Without a ledger, only the first can be checked."""
    count = sum(manifest.split_counts.values())
    items = [
        Item(
            "own_requests",
            _status(count >= MIN_REQUESTS),
            f"Fitted on {count:,} requests; have {MIN_REQUESTS:,} or more, from your own traffic.",
        )
    ]
    if ledger is None:
        asks = {
            "shadow": f"Run it for {MIN_SHADOW_HOURS} hours in shadow",
            "smoke_test": "Call each exact provider and model, in each dialect that you use",
            "latency": "Measure decision latency at your real request sizes and concurrency",
        }
        return items + [Item(name, "unchecked", f"{ask} (--ledger).") for name, ask in asks.items()]
    columns = "started_at bundle_version mode dialect eligible policy_ms error_class"
    rows = read_traffic(ledger, columns=[*columns.split(), "served_provider", "served_model"])
    own = of_bundle(rows, manifest.version)
    return [*items, _shadow(own), _smoke_test(manifest, rows, own), _latency(own, deadline_ms)]


def _shadow(own: pl.DataFrame) -> Item:
    times = own.filter(mode="shadow")["started_at"]
    # A night counts, but two bursts a week apart are not a week in shadow.
    pauses = times.diff().dt.total_milliseconds() / 3.6e6
    hours = float(pauses.clip(upper_bound=MAX_PAUSE_HOURS).sum())
    return Item(
        "shadow",
        _status(hours >= MIN_SHADOW_HOURS - 1e-9),
        f"{int(hours * 10 + 1e-6) / 10:,} hours in shadow, over {len(times):,} requests; "
        f"have {MIN_SHADOW_HOURS} or more.",
    )


def _smoke_test(manifest: Manifest, rows: pl.DataFrame, own: pl.DataFrame) -> Item:
    """Any bundle's traffic proves that a deployment answers, so the whole ledger counts."""
    answered = rows.filter(pl.col("served_model").is_not_null(), pl.col("error_class").is_null())
    proven = answered.select("dialect", "served_provider", "served_model").unique().rows()
    names = {name for text in own["eligible"].unique() for name in json.loads(text)}
    offered = names | {name.partition("/")[2] for name in names}
    missing = [
        f"{card.target} ({dialect or 'any dialect'})"
        for dialect in sorted(own["dialect"].unique(), key=str)
        for card in manifest.trained
        if not offered.isdisjoint((str(card.target), card.model))
        and not any(d == dialect and card.target.matches(Target(*t)) for d, *t in proven)
    ]
    if missing:
        return Item("smoke_test", "not_met", f"No answer yet from {', '.join(missing)}.")
    return Item("smoke_test", "ok", "Each eligible target has answered in each dialect in use.")


def _latency(own: pl.DataFrame, deadline_ms: int) -> Item:
    p99 = own["policy_ms"].quantile(0.99, "higher")
    if p99 is None:
        return Item("latency", "unchecked", "The ledger has no decision times.")
    detail = f"Decisions took {p99:.1f} ms at p99 on live traffic; the deadline is {deadline_ms}."
    return Item("latency", _status(p99 < deadline_ms), detail)


def _status(met: bool) -> Status:
    return "ok" if met else "not_met"
