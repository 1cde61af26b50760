"""Make full `/route` bodies from real prompts, and send them with wrk."""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from lrp.bundle.store import read_manifest
from tests.support.sidecar import Sidecar, offer, route_body

SCRIPT = Path(__file__).with_name("load.lua")
PROMPT_CHARS = 2400
TARGETS = 7
_MS = {"us": 1e-3, "ms": 1.0, "s": 1e3, "m": 6e4}


class Load(NamedTuple):
    """What one run of wrk saw, and the CPU time that the workers spent on each request."""

    requests: int
    per_second: float
    p99_ms: float
    failed: int
    cpu_us: float


def make_bodies(data: Path, policy: Path) -> list[dict[str, Any]]:
    """Return bodies for all the data's prompts, joined and cut into pieces of `PROMPT_CHARS`."""
    prompts = pl.read_parquet(data / "outcomes.parquet", columns=["prompt"])["prompt"]
    text = "\n\n".join(prompts.unique().sort().shuffle(seed=0))
    manifest = read_manifest(policy / "bundle")
    cards = sorted(manifest.trained, key=lambda card: card.target != manifest.anchor)[:TARGETS]
    targets = [
        offer(c.model, c.price.input, c.provider, outputPricePerMillionUsd=c.price.output)
        for c in cards
    ]
    return [
        route_body(
            text[start : start + PROMPT_CHARS],
            context={"conversationKey": f"ck_{start:032x}", "conversationKeySource": "turn0_hash"},
            targets=targets,
        )
        for start in range(0, len(text) - PROMPT_CHARS, PROMPT_CHARS)
    ]


def with_new_words(body: dict[str, Any]) -> dict[str, Any]:
    """Replace one word in twenty by one that, in the mode ``vary``, was never sent before."""
    words = body["request"]["raw"]["messages"][0]["content"].split(" ")
    words[::20] = [f"{place}x@N@" for place in range(len(words[::20]))]
    return route_body(
        " ".join(words)[:PROMPT_CHARS], context=body["context"], targets=body["targets"]
    )


def send(
    sidecar: Sidecar,
    bodies: Iterable[dict[str, Any]],
    *,
    seconds: int,
    connections: int = 8,
    mode: str = "plain",
    first_number: int = 0,
    meanwhile: Callable[[], None] | None = None,
) -> Load:
    """POST the bodies in turn. With `meanwhile`, the load lasts only until that returns."""
    with tempfile.NamedTemporaryFile("w") as file:
        targets = 0
        for body in bodies:
            targets = max(targets, len(body.get("targets", ())))
            path = "/route" if "targets" in body else "/feedback"
            print(path, json.dumps(body, separators=(",", ":")), file=file, flush=True)
        extra = [sidecar.token, file.name, mode, str(targets), str(first_number)]
        arguments = ["-s", str(SCRIPT), sidecar.url, "--", *extra]
        return wrk(sidecar, arguments, seconds, connections, meanwhile)


def wrk(
    sidecar: Sidecar,
    arguments: list[str],
    seconds: int,
    connections: int = 8,
    meanwhile: Callable[[], None] | None = None,
) -> Load:
    """Run wrk against the sidecar, and read its summary."""
    workers = sidecar.workers()
    before = sum(sum(worker.cpu_times()[:2]) for worker in workers)
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--latency", "--timeout=10s"]
    with subprocess.Popen(command + arguments, stdout=subprocess.PIPE, text=True) as process:
        if meanwhile:
            try:
                meanwhile()
            finally:
                process.send_signal(2)  # wrk prints its summary on SIGINT
        output = process.communicate()[0]
    cpu = sum(sum(worker.cpu_times()[:2]) for worker in workers) - before
    requests = int(re.findall(r"(\d+) requests in", output)[0])
    value, unit = re.findall(r"99%\s+([\d.]+)(\w+)", output)[0]
    failures = re.findall(r"(?:connect|read|write|timeout|responses:|answers:) (\d+)", output)
    rate = float(re.findall(r"Requests/sec:\s+([\d.]+)", output)[0])
    failed = sum(map(int, failures))
    return Load(requests, rate, float(value) * _MS[unit], failed, cpu / requests * 1e6)
