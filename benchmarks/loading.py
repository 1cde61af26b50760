"""Time and memory of loading an outcome table, beside polars merely reading the same file.

    uv run python -m benchmarks.loading DATA_FOLDER --requests 120000

DATA_FOLDER holds `outcomes.parquet`. Its requests are repeated, each copy with its own id and
prompt, until there are enough. Each load runs in a process of its own.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl

from lrp.outcomes.load import load_outcomes

WRITERS = {
    "parquet": pl.LazyFrame.sink_parquet,
    "csv": pl.LazyFrame.sink_csv,
    "jsonl": pl.LazyFrame.sink_ndjson,
}
READERS = {"parquet": pl.read_parquet, "csv": pl.read_csv, "jsonl": pl.read_ndjson}


def write_table(data: Path, requests: int, path: Path) -> None:
    table = pl.read_parquet(data / "outcomes.parquet")
    copies = -(-requests // table["request_id"].n_unique())
    marked = pl.col("request_id", "session_id", "prompt")
    parts = [table.lazy().with_columns(marked + f" {copy}") for copy in range(copies)]
    WRITERS[path.suffix[1:]](pl.concat(parts).head(requests * table["model"].n_unique()), path)


def measure(path: Path, baseline: bool) -> tuple[float, float]:
    """Return the seconds and the peak memory in GB."""
    start = time.perf_counter()
    (READERS[path.suffix[1:]] if baseline else load_outcomes)(path)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--requests", type=int, default=120_000)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        for form in options.formats:
            path = Path(folder, f"outcomes.{form}")
            pool.submit(write_table, options.data, options.requests, path).result()
            seconds, memory = pool.submit(measure, path, False).result()
            bare_seconds, bare_memory = pool.submit(measure, path, True).result()
            print(
                f"{form:8} {path.stat().st_size / 1e9:.2f} GB on disk: {seconds:.1f} s "
                f"({seconds / bare_seconds:.1f}x a bare read), {memory:.2f} GB "
                f"({memory / bare_memory:.2f}x)",
                flush=True,
            )
            path.unlink()


if __name__ == "__main__":
    main()
