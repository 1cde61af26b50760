"""Whether the saving that is promised on cached agent sessions is the one that is billed.

    uv run python -m benchmarks.agents DATA/mmlupro --models ANCHOR CHEAPER...

Each session has three of the table's requests as tasks, with up to three tool calls each, under a
system prompt of 12,000 characters. A call has its task's grade, and a third of its answer's length.
A policy is fitted with a test split. The test sessions are then served in shadow and in enforce,
and charged by the mock provider. There is a row for the tuned policy, and one for a plain floor,
which changes model more often.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import polars as pl
from threadpoolctl import threadpool_limits

import lrp
from benchmarks.traffic.billed import CachingProvider, GradedCall
from lrp.evaluate.backtest import GroupEvaluation
from lrp.evaluate.evidence import digest
from lrp.evaluate.evidence_file import read_evidence

TASKS = 3


class Savings(NamedTuple):
    """The saving by the bill and by each report, and how often a session changed model."""

    billed: float
    fit: float
    shadow: float | None
    enforce: float | None
    switches: int
    calls: int


def provider_of(data: Path, models: Sequence[str], *, marked: bool) -> CachingProvider:
    rows = pl.read_csv(data / "prices.csv").rows()
    listed = {model: tuple(rates) for model, *rates in rows if model in models}
    return CachingProvider(listed, marked)


def fit_on(provider: CachingProvider, calls: Sequence[GradedCall], work: Path, anchor: str) -> Path:
    """Fit a policy with a test split, and return its folder."""
    table, prices = provider.write_outcomes(calls, work)
    lrp.fit(table, work / "policy", prices=prices, anchor=anchor, test_split=True, ensemble_size=1)
    return work / "policy"


def plain_floor(floor: float) -> dict[str, object]:
    """Return the rules of a floor alone, which changes model within sessions, and loses caches."""
    return {"quality_floor": floor, "quality_value_usd": 0, "always_anchor": False, "mix": {}}


def calls_of(provider: CachingProvider, folder: Path, sessions: int) -> Iterator[GradedCall]:
    table = pl.read_parquet(folder / "outcomes.parquet").filter(
        pl.col("model").is_in(list(provider.listed))
    )
    answers: dict[str, dict[str, tuple[float, int]]] = defaultdict(dict)
    for task, model, quality, length in table["prompt", "model", "quality", "output_tokens"].rows():
        answers[task][model] = quality, length // 3 + 1
    tasks = pl.Series(sorted(answers)).shuffle(seed=0)
    for number in range(sessions):
        own = {task: answers[task] for task in tasks.slice(number * TASKS, TASKS)}
        yield from provider.session(f"s{number}", own, loop_steps=(0, 3))


def measure(
    provider: CachingProvider, folder: Path, calls: Sequence[GradedCall], **rules: object
) -> Savings:
    """Serve the test sessions by the fitted policy, with some of its rules changed."""
    fitted = lrp.Policy.load(folder, live=False)
    config, evidence = fitted.config.with_rules("*", **rules), read_evidence(folder, fitted.version)
    held_out = set(evidence.shipped.held_out.grades.request_id.tolist())
    calls = [call for number, call in enumerate(calls) if digest(str(number)) in held_out]
    cost = GroupEvaluation.of(evidence, config, "*").estimate.cost
    with tempfile.TemporaryDirectory() as ledgers:
        shadow, enforce = (
            provider.serve(
                lrp.Policy.load(folder, config=config, live=False),
                calls,
                Path(ledgers, f"{mode}.db"),
                shadow=mode == "shadow",
            )
            for mode in ("shadow", "enforce")
        )
    assert cost and shadow.report.shadow and enforce.report.saving
    savings = (
        1 - enforce.bill_usd / shadow.bill_usd,
        1 - cost.value,
        shadow.report.shadow.saving_share,
        enforce.report.saving.saving_share,
    )
    served = zip((call.session for call in calls), enforce.models, strict=True)
    switches = sum(a[0] == b[0] and a[1] != b[1] for a, b in pairwise(served))
    return Savings(*savings, switches, len(calls))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", required=True, help="the anchor first")
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--floor", type=float, default=0.6)
    options = parser.parse_args()
    print("| cache | policy | billed | fit | shadow | enforce | switches |\n" + "|---" * 7 + "|")
    for name, marked in (("at marks", True), ("unasked", False)):
        provider = provider_of(options.data, options.models, marked=marked)
        calls = list(calls_of(provider, options.data, options.sessions))
        with tempfile.TemporaryDirectory() as work:
            folder = fit_on(provider, calls, Path(work), options.models[0])
            for policy, rules in (("tuned", {}), ("floor", plain_floor(options.floor))):
                *savings, switches, count = measure(provider, folder, calls, **rules)
                cells = " | ".join(f"{saving:.1%}" for saving in savings)
                print(f"| {name} | {policy} | {cells} | {switches} in {count} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
