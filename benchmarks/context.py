"""What a system prompt that is added after the fit does to the quality kept.

    uv run python -m benchmarks.context DATA/mmlupro

A policy is fitted on some bare requests of the table, and routes others under each system prompt.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import lrp
from benchmarks.corpora import anchor_of, parser_of
from benchmarks.traffic.writer import Writer

SIZES = (0, 200, 2000, 20_000)


def quality_kept(policy: lrp.Policy, table: pl.DataFrame, system: str) -> float:
    rows = table.pivot("model", index=["request_id", "prompt"], values="quality").to_dicts()
    decisions = policy.route_batch({"system": system, "input": row["prompt"]} for row in rows)
    chosen = [row[decision.model] for row, decision in zip(rows, decisions, strict=True)]
    return float(np.sum(chosen) / sum(row[policy.bundle.anchor.model] for row in rows))


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--requests", type=int, default=3000, help="to fit on, and to route")
    options = parser.parse_args()
    print("| data | " + " | ".join(f"{size:,}" for size in SIZES) + " |")
    print("|---" * (len(SIZES) + 1) + "|")
    for folder in options.data:
        table = pl.read_parquet(folder / "outcomes.parquet").drop("response", strict=False)
        sessions = table["session_id"].unique().sort().shuffle(seed=0)
        size = min(options.requests, len(sessions) // 2)
        seen, fresh = (
            table.filter(pl.col("session_id").is_in(sessions.slice(start, size).implode()))
            for start in (0, size)
        )
        with tempfile.TemporaryDirectory() as work:
            out, anchor = Path(work, "policy"), anchor_of(folder, options)
            lrp.fit(seen, out, prices=folder / "prices.csv", anchor=anchor, test_split=True)
            policy = lrp.Policy.load(out, live=False)
        kept = (quality_kept(policy, fresh, Writer.rules("support", size)) for size in SIZES)
        print(f"| {folder.name} | " + " | ".join(f"{share:.4f}" for share in kept) + " |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
