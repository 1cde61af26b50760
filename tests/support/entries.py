"""Traces with round numbers, for tests that need no gateway."""

from contextlib import closing
from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import command

from lrp.core.decision import Decision, Estimate, Offer, Signals
from lrp.core.prices import Price, Usage
from lrp.core.targets import Target
from lrp.core.trace import Attempt, Trace
from lrp.ledger.database import Database, _alembic
from lrp.ledger.records import flatten
from lrp.ledger.writer import Ledger

CHEAP, STRONG = Target("synthetic", "cheap"), Target("synthetic", "strong")
PRICES = {CHEAP: Price(1, 1, 0.1), STRONG: Price(10, 10, 1)}
START = 1_800_000_000.0


def call(target, http_status=200, started_at=START, **fields):
    """An attempt that ended with an HTTP status."""
    status = "ok" if http_status == 200 else "upstream_error"
    fields |= {"http_status": http_status, "started_at": started_at}
    return Attempt(sequence=1, status=status, target=target, **fields)


def entry(number, *, served=CHEAP, usage=Usage(900, 100), **changes):  # noqa: B008
    """A request of 1,000 tokens: $0.001 on the cheap target and $0.01 on the strong one."""
    started_at = changes.pop("started_at", START + number)
    cost = changes.pop("cost_usd", served and PRICES[served].bill(usage))
    recommended = changes.pop("recommended", served)
    usual = [
        Estimate(0, *CHEAP, quality=0.9, out_tokens=100, est_cost=0.001),
        Estimate(1, *STRONG, quality=0.95, out_tokens=100, est_cost=0.01),
    ]
    estimates = changes.pop("estimates", usual)
    offers = changes.pop("offers", [Offer(target, price) for target, price in PRICES.items()])
    if recommended and recommended not in [offer.target for offer in offers]:
        offers = [*offers, Offer(recommended)]
    decision = Decision(
        index=next((at for at, offer in enumerate(offers) if offer.target == recommended), 0),
        label=changes.pop("label", "lrp:cheapest-above-floor"),
        fallback_indexes=[],
        estimates=estimates,
        probability=changes.pop("probability", 1.0),
        signals=changes.pop("signals", Signals(900, 1, 0, 0.1, 0.5, 3)),
    )
    answer = call(served, 200, started_at, usage=usage, cost_usd=cost, duration_ms=50.0)
    fields = {
        "request_id": f"r{number}",
        "group": "auto",
        "outcome": "selected",
        "bundle_version": "v1",
        "offers": offers,
        "anchor": STRONG,
        "decision": recommended and decision,
        "target": served,
        "http_status": changes.pop("status", 200),
        "duration_ms": changes.pop("latency_ms", 50.0),
        "attempts": [answer] if served else [],
    }
    return Trace(started_at=started_at, **fields | changes)


def in_arm(number, arm, *, chance=0.5, **changes):
    """The first request of a conversation that the policy moves, or would move, to `CHEAP`."""
    usual = {"arm": arm, "arm_chance": chance, "session": f"s{number}", "opening": True}
    if arm == "control":
        usual |= {"served": STRONG, "recommended": CHEAP, "mode": "shadow"}
    return entry(number, **usual | changes)


def rollout(routed, control, *, first=0, **changes):
    """So many conversations of one request in each arm."""
    arms = ["routed"] * routed + ["control"] * control
    return [in_arm(number, arm, **changes) for number, arm in enumerate(arms, first)]


def write_ledger(location, entries):
    ledger = Ledger(location)
    for each in entries:
        ledger.write(each)
    ledger.close(timeout_s=120)
    return location


def write_first_revision(location, entries, **changes):
    """Write a ledger of revision 0001, and set the given columns in every row of both tables."""
    records = list(map(flatten, entries))
    with closing(Database(location, writable=True)) as ledger, ledger.transaction() as connection:
        if not ledger.sqlite:
            connection.execute(sa.schema.CreateSchema("lrp"))
        command.upgrade(_alembic(connection), "0001")
        for name, rows in (
            ("requests", [record.request for record in records]),
            ("attempts", [row for record in records for row in record.attempts]),
        ):
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            for row in rows:
                dated = (
                    row | changes | {"started_at": datetime.fromtimestamp(row["started_at"], UTC)}
                )
                connection.execute(table.insert(), {c.name: dated[c.name] for c in table.c})
    return location
