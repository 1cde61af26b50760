"""Time and memory of `lrp report` and `lrp status` on a large ledger, beside fetching its rows.

    uv run python -m benchmarks.ledger --rows 100000 1000000

A day of varied traces is written as the gateway writes them, and then repeated, each copy a day
later and with ids and latencies of its own. Each request is a conversation of its own in a
rollout, which takes the most memory. Each measurement runs in a process of its own.
"""

import argparse
import os
import random
import sqlite3
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

from benchmarks.processes import measure
from lrp.core.decision import Decision, Estimate, Label, Offer, Signals
from lrp.core.prices import Price, PriceTier, Usage
from lrp.core.targets import Target
from lrp.core.trace import Trace
from lrp.ledger.writer import Ledger
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.reporter import record_status

A_DAY = 10_000
OFFERS = [
    Offer(Target("acme", name), Price(rate, 5 * rate, rate / 10, 1.25 * rate, tiers=(tier,)))
    for name, rate in (("large", 5), ("medium", 3), ("small", 1))
    for tier in [PriceTier(200_000, Price(2 * rate, 7.5 * rate))]
]
FETCH = """
import sqlite3, sys
for table in ("requests", "attempts"):
    for row in sqlite3.connect(sys.argv[1]).execute(f"SELECT * FROM {table}"): pass
"""


def trace(number: int, dice: random.Random) -> Trace:
    chosen, shadow, size = dice.randrange(3), dice.random() < 0.3, int(dice.lognormvariate(8, 2))
    estimates = [
        Estimate(index, *offer.target, dice.random(), dice.uniform(100, 400), dice.random())
        for index, offer in enumerate(OFFERS)
    ]
    signals = Signals(size, 1, 0, dice.random(), 1.05 * dice.random(), dice.randrange(8))
    made = Trace(
        request_id=uuid.UUID(int=dice.getrandbits(128)).hex,
        started_at=1.7e9 + number * 86_400 / A_DAY,
        group="auto",
        mode="shadow" if shadow else "enforce",
        project=f"project-{dice.randrange(50)}",
        arm="control" if shadow else "routed",
        arm_chance=0.7,
        session=f"{number:032}",
        dialect="anthropic",
        bundle_version="0" * 24,
        offers=OFFERS,
        anchor=OFFERS[0].target,
        decision=Decision(
            index=chosen,
            label=dice.choice(list(Label)),
            fallback_indexes=[],
            estimates=estimates,
            signals=signals,
        ),
        policy_ms=dice.random(),
        http_status=200,
        duration_ms=dice.lognormvariate(7, 1),
        ttfb_ms=dice.lognormvariate(5, 1),
    )
    served = OFFERS[0 if shadow else chosen]
    for offer in [OFFERS[2]] * (dice.random() < 0.05) + [served]:
        attempt = made.add_attempt(offer.target)
        attempt.started_at, attempt.http_status = made.started_at, 503
        attempt.usage = Usage(size, dice.randrange(600), size // 2, size // 4)
        attempt.cost_usd = offer.price.bill(attempt.usage)
    made.target, attempt.http_status = served.target, 200
    return made


def write_day(path: Path) -> None:
    ledger, dice = Ledger(path), random.Random(0)
    for number in range(A_DAY):
        ledger.write(trace(number, dice))
    ledger.close(timeout_s=600)


def repeat(path: Path, days: range) -> None:
    changed = {
        "request_id": "request_id || :day",
        "session": "session || :day",
        "started_at": "datetime(started_at, :day || ' days') || '.000000'",
        "latency_ms": "latency_ms + :day / 7.0",
    }
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA cache_size = -200000")
        for table in ("requests", "attempts"):
            names = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changed.get(name, name) for name in names)
            database.execute(
                f"CREATE TEMP TABLE day_of_{table} AS "
                f"SELECT * FROM {table} WHERE length(request_id) = 32"
            )
            copy = f"INSERT INTO {table} SELECT {values} FROM day_of_{table}"
            database.executemany(copy, [{"day": day} for day in days])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        database = SiteDatabase.create(site := Site(Path(folder, "site")))
        write_day(path := site.ledger)
        have = 1
        for days in sorted(max(rows // A_DAY, 1) for rows in parser.parse_args().rows):
            repeat(path, range(have, have := days))
            report = measure("-m", "lrp", "report", path, "--html", f"{folder}/spend.html")
            seconds, bare = report.cpu_seconds, measure("-c", FETCH, path).cpu_seconds
            print(
                f"{days * A_DAY:>10,} rows, {path.stat().st_size / 1e6:,.0f} MB on disk: "
                f"{seconds:.1f} CPU s ({seconds / bare:.1f}x a bare fetch), "
                f"{report.peak_gb * 1000:.0f} MB",
                flush=True,
            )
            for state in ("measuring", "with the learner's figures"):
                status = measure("-m", "lrp", "status", site.path)
                seconds, memory = status.cpu_seconds, status.peak_gb * 1000
                print(f"  status, {state}: {seconds:.1f} CPU s, {memory:.0f} MB", flush=True)
                record_status(database)


if __name__ == "__main__":
    main()
