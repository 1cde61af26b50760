"""What to have done before a policy goes live, checked where there is evidence."""

import json
from pathlib import Path
from typing import Literal, NamedTuple

import polars as pl

from lrp.bundle.manifest import Manifest
from lrp.core.targets import Target
from lrp.ledger.traffic import read_traffic, with_own_rows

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
    batches = read_traffic(ledger, [*columns.split(), "served_provider", "served_model"])
    shadowed, timed, answers, offers = [], [], set(), set()
    for rows, own in with_own_rows(batches, manifest.version):
        shadowed.append(own.filter(mode="shadow")["started_at"])
        timed.append(own["policy_ms"])
        offers.update(own.select("dialect", "eligible").unique().rows())
        # Any bundle's traffic proves that a deployment answers, so the whole ledger counts.
        whole = rows.filter(pl.col("served_model").is_not_null(), pl.col("error_class").is_null())
        answers.update(whole.select("dialect", "served_provider", "served_model").unique().rows())
    return [
        *items,
        _shadow(pl.concat(shadowed)),
        _smoke_test(manifest, offers, answers),
        _latency(pl.concat(timed), deadline_ms),
    ]


def _shadow(times: pl.Series) -> Item:
    # A night counts, but two bursts a week apart are not a week in shadow.
    pauses = times.diff().dt.total_milliseconds() / 3.6e6
    hours = float(pauses.clip(upper_bound=MAX_PAUSE_HOURS).sum())
    return Item(
        "shadow",
        _status(hours >= MIN_SHADOW_HOURS - 1e-9),
        f"{int(hours * 10 + 1e-6) / 10:,} hours in shadow, over {len(times):,} requests; "
        f"have {MIN_SHADOW_HOURS} or more.",
    )


def _smoke_test(
    manifest: Manifest, offers: set[tuple[str, ...]], answers: set[tuple[str, ...]]
) -> Item:
    """Each offer is a dialect and a JSON list of targets; each answer a dialect and a target."""
    names = {name for _, eligible in offers for name in json.loads(eligible)}
    offered = names | {name.partition("/")[2] for name in names}
    missing = [
        f"{card.target} ({dialect or 'any dialect'})"
        for dialect in sorted({dialect for dialect, _ in offers}, key=str)
        for card in manifest.trained
        if not offered.isdisjoint((str(card.target), card.model))
        and not any(d == dialect and card.target.matches(Target(*t)) for d, *t in answers)
    ]
    if missing:
        return Item("smoke_test", "not_met", f"No answer yet from {', '.join(missing)}.")
    return Item("smoke_test", "ok", "Each eligible target has answered in each dialect in use.")


def _latency(policy_ms: pl.Series, deadline_ms: int) -> Item:
    p99 = policy_ms.quantile(0.99, "higher")
    if p99 is None:
        return Item("latency", "unchecked", "The ledger has no decision times.")
    detail = f"Decisions took {p99:.1f} ms at p99 on live traffic; the deadline is {deadline_ms}."
    return Item("latency", _status(p99 < deadline_ms), detail)


def _status(met: bool) -> Status:
    return "ok" if met else "not_met"
