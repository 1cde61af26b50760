"""How close `lrp fanout` comes to the ideal rate against a mock that takes 200 ms.

    uv run python -m benchmarks.fanout

The baseline is a bare loop of the same HTTP client that stores nothing, against the same mock
in the same run. The fanout is timed as a whole command, start-up and preflight included.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2

from lrp.outcomes.rows import RequestRow, ResponseRow, read_rows, write_rows
from tests.support.upstream import upstream_process

DELAY = 0.2
PADDING = "Some context for the question. " * 30


def fanout_command(folder: Path, url: str, count: int, out: Path | None = None) -> list[str]:
    """Write `count` requests and one target, and return the command that fans them out."""
    rows = (
        RequestRow(
            request_id=f"r{number}",
            source="synthetic",
            messages=[{"role": "user", "content": f"r{number} {PADDING}"}],
            max_tokens=256,
        )
        for number in range(count)
    )
    write_rows(folder / "requests.jsonl", rows)
    target = {"model": "mock", "input_usd_per_million": 1, "output_usd_per_million": 1}
    (folder / "targets.yaml").write_text(json.dumps([target]))
    flags = {
        "--requests": folder / "requests.jsonl",
        "--targets": folder / "targets.yaml",
        "--out": out or folder / "responses.jsonl",
        "--base-url": url,
        "--max-total-cost-usd": 1000,
    }
    words = [str(word) for pair in flags.items() for word in pair]
    return [sys.executable, "-m", "lrp", "fanout", *words]


async def bare_loop(url: str, count: int, concurrency: int) -> None:
    body = {"model": "mock", "messages": [{"role": "user", "content": PADDING}], "stream": True}
    numbers = iter(range(count))
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=concurrency)

    async def worker(client: httpx2.AsyncClient) -> None:
        for _ in numbers:
            (await client.post(f"{url}/chat/completions", json=body)).raise_for_status()

    async with httpx2.AsyncClient(limits=limits, trust_env=False, timeout=60) as client:
        await asyncio.gather(*(worker(client) for _ in range(concurrency)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=3200)
    parser.add_argument("--concurrency", type=int, default=32)
    options = parser.parse_args()
    count, ideal = options.requests, options.concurrency / DELAY
    with upstream_process(delay=DELAY) as url, tempfile.TemporaryDirectory() as name:
        command = fanout_command(Path(name), url, count)
        began = time.perf_counter()
        asyncio.run(bare_loop(url, count, options.concurrency))
        middle = time.perf_counter()
        command += ["--concurrency", str(options.concurrency)]
        subprocess.run(command, check=True, capture_output=True)
        seconds = {"bare client": middle - began, "lrp fanout": time.perf_counter() - middle}
        rows = read_rows(Path(name) / "responses.jsonl", ResponseRow)
    assert [row.status for row in rows] == ["ok"] * count
    print(f"{count} calls of {DELAY * 1000:.0f} ms; the ideal is {ideal:.0f} a second")
    for label, taken in seconds.items():
        print(f"{label:12} {count / taken:6.1f} a second, {count / taken / ideal:.1%} of ideal")


if __name__ == "__main__":
    main()
