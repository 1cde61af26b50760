"""How often the measured saving's interval covers the real one, and how wide it is.

    uv run python -m benchmarks.control tables DATA/* --anchor DATA=MODEL...
    uv run python -m benchmarks.control agents DATA/mmlupro --models ANCHOR CHEAPER...

A draw takes conversations at random, and puts each in an arm by the share of its time. `ramp` has
a tenth of them at 25%, a tenth at 50% and the rest at 95%; `live` has all at 95%.

`tables` routes every session to the cheapest model, at the recorded costs. The anchor's predicted
cost knows only the input and its workload's mean output. `agents` fits a policy to cached agent
sessions, has the mock provider bill each in both arms, and measures on the ledgers' rows.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

import lrp
from benchmarks.agents import calls_of, fit_on, plain_floor, provider_of
from benchmarks.corpora import anchor_of
from benchmarks.traffic.billed import CachingProvider
from lrp.core.arrays import Floats
from lrp.evaluate.intervals import Measure
from lrp.ledger.report import arms, costs
from lrp.ledger.report.control import CONVERSATION, saving_of
from tests.support.ledgers import read_ledger

SHARES = {"ramp": [0.25, 0.5, *[0.95] * 8], "live": [0.95]}
# Given the conversations drawn, their arms and their chances, it measures the saving.
Meter = Callable[[NDArray[np.int64], NDArray[np.bool_], Floats], Measure | None]


def plain(paid: Floats, routed: NDArray[np.bool_]) -> Measure:
    """Return the baseline: the control's mean cost, with Student's interval."""
    control, count = paid[~routed], routed.sum()
    error = control.std(ddof=1) * np.sqrt(count**2 / len(control) + count)
    value, reach = count * control.mean() - paid[routed].sum(), stdtrit(len(control) - 1, 0.975)
    return Measure(value, value - reach * error, value + reach * error)


def score(name: str, meter: Meter, usd: tuple[Floats, Floats], options: argparse.Namespace) -> None:
    """Print a row for each size, from each conversation's cost on the anchor and when routed."""
    for stage, count in (("ramp", 1000), ("live", 200), ("live", 1000), ("live", 10_000)):
        rng, rows = np.random.default_rng(0), []
        chance = np.repeat(SHARES[stage], count // len(SHARES[stage]))
        for _ in range(options.draws):
            drawn, routed = rng.integers(len(usd[0]), size=count), rng.random(count) < chance
            bill, paid = usd[0][drawn].sum(), np.where(routed, usd[1][drawn], usd[0][drawn])
            real = bill - paid.sum()
            if found := meter(drawn, routed, chance):
                row = [(found.value - real) / bill]
                for each in (found, plain(paid, routed)):
                    row += [each.low <= real <= each.high, (each.high - each.low) / bill]
                rows.append(row)
        mean, median = np.mean(rows, axis=0), np.median(rows, axis=0)
        print(
            f"| {name} | {stage}, {count:,} | {len(rows)} | {mean[0]:+.1%} | {mean[1]:.1%} "
            f"| {median[2]:.0%} | {mean[3]:.1%} | {median[4]:.0%} |",
            flush=True,
        )


def from_table(folder: Path, anchor: str | None) -> tuple[Meter, tuple[Floats, Floats]]:
    prices = pl.read_csv(folder / "prices.csv")
    prices = prices.select("model", read=pl.nth(1) / 1e6, write=pl.nth(2) / 1e6)
    rows = pl.read_parquet(folder / "outcomes.parquet").join(prices, on="model")
    if "cost_usd" in rows.columns:  # whole agent tasks, with a bill and no counts
        usd, predicted = pl.col("cost_usd"), pl.col("prompt").str.len_chars() / 4 * pl.col("read")
    else:
        read, output = pl.col("input_tokens") * pl.col("read"), pl.col("output_tokens")
        usual = output.mean().over("model", "workload")
        usd, predicted = (read + length * pl.col("write") for length in (output, usual))
    sessions = rows.select("model", session="session_id", usd=usd, predicted=predicted).drop_nulls()
    sessions = sessions.group_by("session", "model").agg(pl.sum("usd"), pl.first("predicted"))
    by_cost = sessions.group_by("model").agg(pl.mean("usd")).sort("usd")["model"]
    both = sessions.filter(model=anchor or by_cost[-1])
    both = both.join(sessions.filter(model=by_cost[0]), on="session").sort("session")
    on_anchor, cheap, first = both["usd", "usd_right", "predicted"].to_numpy().T

    def meter(
        drawn: NDArray[np.int64], routed: NDArray[np.bool_], chance: Floats
    ) -> Measure | None:
        made = np.zeros(len(drawn), CONVERSATION)
        made["cluster"], made["routed"], made["chance"] = np.arange(len(drawn)), routed, chance
        made["starts"], made["predicted"] = 1, first[drawn]
        made["paid"] = np.where(routed, cheap[drawn], on_anchor[drawn])
        repriced = cheap * on_anchor.sum() / cheap.sum()
        made["repriced"] = np.where(routed, repriced[drawn], on_anchor[drawn])
        return saving_of(made)

    return meter, (on_anchor, cheap)


def agent_ledgers(provider: CachingProvider, options: argparse.Namespace) -> Iterator[pl.DataFrame]:
    """Yield the rows of the same sessions, as the control and then as the routed arm has them."""
    calls = list(calls_of(provider, options.data[0], options.sessions))
    with tempfile.TemporaryDirectory() as work:
        folder = fit_on(provider, calls, Path(work), options.models[0])
        config = lrp.Policy.load(folder, live=False).config.with_rules("*", **plain_floor(0.6))
        for arm in ("control", "routed"):
            policy, ledger = lrp.Policy.load(folder, config=config, live=False), Path(work, arm)
            provider.serve(policy, calls, ledger, shadow=arm == "control")
            rows = read_ledger(ledger, columns=[*arms.COLUMNS, "conversation"])
            yield costs.with_costs(rows, read_ledger(ledger, "attempts")).with_columns(
                arm=pl.lit(arm), number=pl.col("conversation").rank("dense").cast(pl.Int64) - 1
            )


def from_ledgers(
    control: pl.DataFrame, routed: pl.DataFrame
) -> tuple[Meter, tuple[Floats, Floats]]:
    both = pl.concat([control, routed]).drop("session", "arm_chance")

    def meter(drawn: NDArray[np.int64], arm: NDArray[np.bool_], chance: Floats) -> Measure | None:
        names = np.where(arm, "routed", "control")
        wanted = pl.DataFrame({"number": drawn, "arm": names, "arm_chance": chance})
        wanted = wanted.with_columns(session=pl.row_index().cast(pl.String))
        totals = arms.ArmTotals()
        totals.add(both.join(wanted, on=["number", "arm"], maintain_order="left"))
        return next(iter(totals.savings().values())).total.saving_usd

    def bills(rows: pl.DataFrame) -> Floats:
        return np.bincount(rows["number"], rows["cost_usd"]).astype(np.float64)

    return meter, (bills(control), bills(routed))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("traffic", choices=["tables", "agents"])
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--anchor", action="append", default=[], metavar="DATA=MODEL")
    parser.add_argument("--models", nargs="+", help="for agents; the anchor first")
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--draws", type=int, default=400)
    options = parser.parse_args()
    print("| traffic | conversations | measured | bias | covers | width | plain: covers | width |")
    print("|---" * 8 + "|")
    if options.traffic == "tables":
        for folder in options.data:
            score(folder.name, *from_table(folder, anchor_of(folder, options)), options)
        return
    provider = provider_of(options.data[0], options.models, marked=True)
    score("cached agents", *from_ledgers(*agent_ledgers(provider, options)), options)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
