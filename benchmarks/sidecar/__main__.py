"""`lrp serve` under load from wrk, on loopback: speed, overload, reloads, memory, a slow backend.

    uv run python -m benchmarks.sidecar DATA_FOLDER [--only throughput ...]

DATA_FOLDER holds `outcomes.parquet` and `prices.csv`. A policy is fitted on it with the default
settings, and for `slow` one with the `onnxruntime` backend on a sample. Needs `wrk`.
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl

import lrp
from benchmarks.sidecar.load import make_bodies
from benchmarks.sidecar.scenarios import SCENARIOS

_SAMPLE_REQUESTS = 500


def fitted(data: Path, folder: Path, *, transformer: bool) -> Path:
    """Return a policy folder inside `folder`, fitting it if it is not there yet."""
    out = folder / ("transformer" if transformer else "default")
    if not out.exists():
        table, embedding = pl.read_parquet(data / "outcomes.parquet"), None
        if transformer:
            sample = table["request_id"].unique().sort().sample(_SAMPLE_REQUESTS, seed=0)
            table = table.filter(pl.col("request_id").is_in(sample.to_list()))
            embedding = lrp.EmbeddingSpec(backend="onnxruntime", max_seq_len=512)
        lrp.fit(table, out=out, prices=data / "prices.csv", embedding=embedding)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--scale", type=float, default=1.0, help="below 1 shortens every scenario")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep and reuse policies")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.only:
            (scratch := Path(temporary, name)).mkdir()
            policy = fitted(
                options.data, options.keep or Path(temporary), transformer=name == "slow"
            )
            print(f"{name}: {SCENARIOS[name].__doc__}", flush=True)
            SCENARIOS[name](policy, make_bodies(options.data, policy), scratch, options.scale)


if __name__ == "__main__":
    main()
