"""Ledger entries with round numbers, for tests that need no gateway."""

from lrp.core.decision import Estimate, Offer, Signals
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.ledger.rows import Attempt, Entry, Usage
from lrp.ledger.writer import Ledger

CHEAP, STRONG = Target("synthetic", "cheap"), Target("synthetic", "strong")
PRICES = {CHEAP: Price(1, 1, 0.1), STRONG: Price(10, 10, 1)}
START = 1_800_000_000.0


def entry(number, *, served=CHEAP, usage=Usage(900, 100), **changes):  # noqa: B008
    """A request of 1,000 tokens: $0.001 on the cheap target and $0.01 on the strong one."""
    started_at = changes.pop("started_at", START + number)
    cost = served and PRICES[served].cost(
        usage.input_tokens or 0, usage.output_tokens or 0, usage.cached_input_tokens or 0
    )
    result = {"status": 200, "usage": usage, "cost_usd": cost, "latency_ms": 50.0}
    fields = {
        "request_id": f"r{number}",
        "group": "auto",
        "mode": "enforce",
        "outcome": "selected",
        "bundle_version": "v1",
        "label": "lrp:cheapest-above-floor",
        "offers": [Offer(target, price) for target, price in PRICES.items()],
        "estimates": [
            Estimate(0, *CHEAP, quality=0.9, out_tokens=100, est_cost=0.001),
            Estimate(1, *STRONG, quality=0.95, out_tokens=100, est_cost=0.01),
        ],
        "signals": Signals(900, 1, 0, 0.1, 0.5, 3),
        "anchor": STRONG,
        "recommended": served,
        "probability": 1.0,
        "served": served,
        "attempts": [Attempt(target=served, started_at=started_at, **result)] if served else [],
    }
    return Entry(started_at=started_at, **fields | result | changes)


def write_ledger(location, entries):
    ledger = Ledger(location)
    for each in entries:
        ledger.write(each)
    ledger.close(timeout_s=120)
    return location
