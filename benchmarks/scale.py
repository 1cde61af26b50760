"""Time and peak memory of `lrp fit` and of near-duplicate removal as the table grows.

    uv run python -m benchmarks.scale DATA_FOLDER --times 1 10 84

DATA_FOLDER holds `outcomes.parquet` and `prices.csv`. A copy of a request gets its own id and
session, and a tenth of its words are swapped for others, so that all requests are distinct. Each
job runs in a process of its own.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.processes import measure


def make_token_table() -> None:
    from lrp.features.builder import Featurizer
    from lrp.features.spec import EmbeddingSpec

    Featurizer.open(EmbeddingSpec())


def time_removal(table: Path, prices: Path) -> str:
    from lrp.features.builder import Featurizer
    from lrp.features.spec import EmbeddingSpec
    from lrp.outcomes.dedup import near_duplicates
    from lrp.outcomes.load import load_outcomes

    features = Featurizer.open(EmbeddingSpec()).batch(load_outcomes(table, prices=prices).requests)
    start = time.process_time()
    removed = near_duplicates(features, 0.98)[1]["removed_rows"]
    return f"{removed:,} near-duplicates found in {time.process_time() - start:.1f} s of CPU"


def write_copies(data: Path, times: int, path: Path) -> int:
    """Write the enlarged table, and return its number of requests."""
    import polars as pl

    table = pl.read_parquet(data / "outcomes.parquet")
    requests = table.unique("request_id", maintain_order=True)
    texts = [prompt.split(" ") for prompt in requests["prompt"]]
    vocabulary, dice = [word for words in texts for word in words], random.Random(0)
    parts = [table.lazy()]
    for copy in range(1, times):
        changed = [
            " ".join(dice.choice(vocabulary) if dice.random() < 0.1 else word for word in words)
            + f" ({copy})"
            for words in texts
        ]
        prompt = pl.col("request_id").replace_strict(requests["request_id"], changed)
        marked = pl.col("request_id", "session_id") + f" {copy}"
        parts.append(table.lazy().with_columns(marked, prompt=prompt))
    pl.concat(parts, parallel=False).sink_parquet(path)
    return len(requests) * times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--dedup", action="store_true", help="also time near-duplicate removal")
    options = parser.parse_args()
    prices, first = options.data / "prices.csv", None
    print(f"lrp --help: {min(measure('-m', 'lrp', '--help').seconds for _ in range(5)):.2f} s")
    # The tables are made in another process, so that this one stays small while a fit runs.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(make_token_table).result()
        for times in options.times:
            with tempfile.TemporaryDirectory() as folder:
                table = Path(folder, "outcomes.parquet")
                count = pool.submit(write_copies, options.data, times, table).result()
                fit = "fit", table, "--prices", prices, "--out", Path(folder, "policy")
                _, seconds, cpu, memory, _ = measure("-m", "lrp", *fit)
                first = first or seconds
                print(
                    f"{count:>9,} requests: fit in {seconds:.1f} s ({seconds / first:.1f} times "
                    f"the first), {cpu:.1f} s of CPU, {memory:.2f} GB",
                    flush=True,
                )
                if options.dedup:
                    print(" " * 19, pool.submit(time_removal, table, prices).result(), flush=True)


if __name__ == "__main__":
    main()
