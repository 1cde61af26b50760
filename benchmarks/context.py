"""What text that is added after the fit does to the quality kept.

    uv run python -m benchmarks.context DATA/mmlupro --documents DATA/structflow

A policy is fitted on some bare requests of the table, and routes others with text of each size
added: as a system prompt, as a template round the question, or as a document before it.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import lrp
from benchmarks.corpora import anchor_of, parser_of
from benchmarks.traffic.conversations import Body
from benchmarks.traffic.writer import Writer
from benchmarks.wrapped import paragraphs_of

SIZES = (0, 200, 1000, 2000, 5000, 20_000)

Addition = Callable[[str, int, Writer], Body]


def system_prompt(task: str, size: int, write: Writer) -> Body:
    return {"system": write.rules("support", size), "input": task}


def template(task: str, size: int, write: Writer) -> Body:
    before, after = (write.rules(name, size // 2) for name in ("before", "after"))
    return {"input": f"{before}\n\n{task}\n\n{after}".strip()}


def document(task: str, size: int, write: Writer) -> Body:
    return {"input": f"{write.prose(size)[:size]}\n\n{task}".strip()}


def quality_kept(
    policy: lrp.Policy, table: pl.DataFrame, add: Addition, size: int, paragraphs: list[str]
) -> float:
    rows = table.pivot("model", index=["request_id", "prompt"], values="quality").to_dicts()
    bodies = (add(row["prompt"], size, Writer(row["request_id"], paragraphs)) for row in rows)
    decisions = policy.route_batch(bodies)
    chosen = [row[decision.model] for row, decision in zip(rows, decisions, strict=True)]
    return float(np.sum(chosen) / sum(row[policy.bundle.anchor.model] for row in rows))


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--requests", type=int, default=3000, help="to fit on, and to route")
    parser.add_argument("--documents", type=Path, help="else documents are generated")
    options = parser.parse_args()
    paragraphs = paragraphs_of(options.documents)
    print("| data | added | " + " | ".join(f"{size:,}" for size in SIZES) + " |")
    print("|---" * (len(SIZES) + 2) + "|")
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
        for add in (system_prompt, template, document):
            kept = (quality_kept(policy, fresh, add, size, paragraphs) for size in SIZES)
            cells = " | ".join(f"{share:.4f}" for share in kept)
            print(f"| {folder.name} | {add.__name__.replace('_', ' ')} | {cells} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
