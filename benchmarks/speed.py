"""Time from a request dict to a decision, on one thread, beside the tokenizer and its peers.

    uv run python -m benchmarks.speed DATA_FOLDER

DATA_FOLDER holds `outcomes.parquet` and `prices.csv`, on which a policy is fitted. The prompts
are the table's, joined and cut to size; --prompts takes them from another table. Every timed call
gets a prompt that it has not seen, the methods take turns, and medians of CPU time are
reported. LiteLLM needs `tokenizers` 0.x and a plain install has 1.x, so run this in both
environments. Under 0.x lrp remembers the ids of words; that table starts empty here.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tokenizers
from threadpoolctl import threadpool_limits

import lrp
from benchmarks.complexity import complexity_classifiers
from benchmarks.traffic.tables import wrap_table
from benchmarks.traffic.wrappers import TUNED
from benchmarks.traffic.writer import Writer
from lrp.dialects.request import Request
from lrp.features.builder import Featurizer
from lrp.features.spec import EmbeddingSpec

ROUNDS, CALLS = 12, 25


def body_of(prompt: str) -> dict[str, Any]:
    return {"model": "auto", "messages": [{"role": "user", "content": prompt}]}


def prompts_of(table: Path, size: int) -> Iterator[str]:
    """Yield pieces of the table's text, which repeat only once it is used up."""
    prompts = pl.read_parquet(table)["prompt"].unique().sort().shuffle(seed=size)
    text = "\n".join(prompts)
    length, start = len(text), 0
    text *= 2 + size // length
    while True:
        yield text[start : start + size]
        start = (start + size) % length


def time_in_turn(
    methods: dict[str, Callable[[list[str]], Any]], prompts: Iterator[str], calls: int
) -> dict[str, float]:
    """Return each method's median microseconds of CPU time per prompt."""
    times: dict[str, list[float]] = {name: [] for name in methods}
    for _ in range(ROUNDS + 1):
        for name, method in methods.items():
            fresh = list(islice(prompts, calls))
            start = time.process_time()
            method(fresh)
            times[name].append((time.process_time() - start) / calls * 1e6)
    return {name: float(np.median(taken[1:])) for name, taken in times.items()}


def each(function: Callable[[str], Any]) -> Callable[[list[str]], Any]:
    return lambda prompts: [function(prompt) for prompt in prompts]


def bare_tokenizer(folder: Path) -> Callable[[str], list[int]]:
    definition = json.loads((folder / "bundle" / "embed" / "tokenizer.json").read_bytes())
    definition |= {"padding": None, "truncation": None}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(definition))
    if hasattr(tokenizer, "compile"):
        tokenizer = tokenizer.compile()
    return lambda text: tokenizer.encode(text).ids


def report(folder: Path, table: Path, with_litellm: bool) -> None:
    policy = lrp.Policy.load(folder)
    ours = {
        "lrp": each(lambda prompt: policy.route(body_of(prompt))),
        "lrp, batch": lambda prompts: policy.route_batch(map(body_of, prompts)),
        "tokenizer alone": each(bare_tokenizer(folder)),
    }
    rivals = {n: each(f) for n, f in (complexity_classifiers() if with_litellm else {}).items()}
    print(f"tokenizers {tokenizers.__version__}, {len(policy.bundle.targets)} targets")
    results = {}
    for size in (300, 2_400, 8_000):
        prompts = prompts_of(table, size)
        results[size] = time_in_turn(ours, prompts, 4 * CALLS) | time_in_turn(
            rivals, prompts, CALLS // 5
        )
    results[1_000_000] = time_in_turn({"lrp": ours["lrp"]}, prompts_of(table, 1_000_000), CALLS)
    encoder = Featurizer.open(EmbeddingSpec("onnxruntime"))
    embed = each(lambda prompt: encoder.embed(Request(task=prompt)))
    results[2_400] |= time_in_turn(
        {"int8 transformer, 512 tokens": embed}, prompts_of(table, 4_000), 1
    )

    print("| characters | | microseconds | lrp / this |\n|---|---|---|---|")
    for size, times in results.items():
        for name, micros in times.items():
            print(f"| {size:,} | {name} | {micros:,.0f} | {times['lrp'] / micros:.3g} |")
    growth = results[1_000_000]["lrp"] / results[2_400]["lrp"]
    print(f"1 MB takes {growth:.2f} times as long as 2,400 characters.")


def report_wrapped(folder: Path, data: Path, table: Path) -> None:
    """Time a policy that was fitted on wrapped traffic, beside the one in `folder`."""
    outcomes = pl.read_parquet(data / "outcomes.parquet").drop("response", strict=False)
    wrapped = wrap_table(outcomes, list(TUNED)).drop("wrapper")
    with tempfile.TemporaryDirectory() as other:
        lrp.fit(wrapped, other, prices=data / "prices.csv", test_split=True)
        bare, policy = lrp.Policy.load(folder), lrp.Policy.load(other, live=False)
    rules = Writer.rules("after", 1800)
    methods = {
        "fitted bare": each(lambda prompt: bare.route(body_of(prompt))),
        "fitted wrapped": each(lambda prompt: policy.route(body_of(prompt))),
        "fitted wrapped, in a template": each(
            lambda prompt: policy.route(body_of(f"{prompt[:600]}\n\n{rules}"))
        ),
        "tokenizer alone": each(bare_tokenizer(folder)),
    }
    times = time_in_turn(methods, prompts_of(table, 2_400), 4 * CALLS)
    print("| at 2,400 characters | microseconds | this / the tokenizer |\n|---|---|---|")
    for name, micros in times.items():
        print(f"| {name} | {micros:,.0f} | {micros / times['tokenizer alone']:.3g} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--prompts", type=Path, help="a folder with another outcomes.parquet")
    parser.add_argument("--no-litellm", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        lrp.fit(options.data / "outcomes.parquet", folder, prices=options.data / "prices.csv")
        table = (options.prompts or options.data) / "outcomes.parquet"
        report(Path(folder), table, not options.no_litellm)
        report_wrapped(Path(folder), options.data, table)


if __name__ == "__main__":
    main()
