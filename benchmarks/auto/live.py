"""Replay one graded data set through the real processes of `lrp auto`, and check its bill.

    uv run python -m benchmarks.auto.live DATA_FOLDER --anchor MODEL [--candidate MODEL]...

A mock provider serves each model's recorded token counts, and an answer from which the grader reads
the recorded grade. The true saving is what the anchor would have cost on every request, less the
mock's whole bill, learning included.
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import polars as pl
import psutil

from lrp.core.targets import Target
from lrp.demo.gateway import running
from lrp.demo.upstream import Billing, MockUpstream, Reply
from lrp.gateway.launch import KEY_VARIABLE, Launch
from lrp.lifecycle.auto.lease import LEARNER_MODULE
from lrp.outcomes.prices import read_prices
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.samples import count_samples

KEY = "sk-key-of-the-replay"
GRADER = "def grade(request, response):\n    return float(response['content'])\n"
ROUND = 100  # requests, after which the learner may catch up, as it would with real models


def recorded(folder: Path, models: list[str]) -> dict[str, dict[str, Reply]]:
    """Return each model's reply to each prompt that all of them have answered."""
    table = pl.read_parquet(folder / "outcomes.parquet").filter(pl.col("model").is_in(models))
    replies: dict[str, dict[str, Reply]] = {}
    for row in table.drop_nulls(["quality", "input_tokens", "output_tokens"]).iter_rows(named=True):
        tokens = {name: row[name] for name in ("input_tokens", "output_tokens")}
        replies.setdefault(row["prompt"], {})[row["model"]] = Reply(str(row["quality"]), **tokens)
    return {prompt: own for prompt, own in replies.items() if len(own) == len(models)}


def launch_of(work: Path, data: Path, models: list[str], url: str, port: int) -> Launch:
    (work / "grader.py").write_text(GRADER)
    command = [sys.executable, "-m", "lrp", "auto", str(work / "site"), "--port", str(port)]
    command += ["--anchor", f"openai/{models[0]}", "--prices", str(data.resolve() / "prices.csv")]
    command += [word for model in models[1:] for word in ("--candidate", f"openai/{model}")]
    command += ["--grader", "grader.py:grade", "--daily-budget-usd", "1000", "--approved-content"]
    variables = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "mock", KEY_VARIABLE: KEY}
    return Launch(command, os.environ | variables)


def replay(url: str, site: Site, anchor: str, prompts: list[str]) -> list[float]:
    """Send the prompts, and return the grade of each answer."""
    http = httpx.Client(headers={"Authorization": f"Bearer {KEY}"}, timeout=300, trust_env=False)

    def ask(prompt: str) -> float:
        body = {"model": anchor, "messages": [{"role": "user", "content": prompt}]}
        reply = http.post(f"{url}/v1/chat/completions", json=body).raise_for_status()
        return float(reply.json()["choices"][0]["message"]["content"])

    grades: list[float] = []
    with http, ThreadPoolExecutor(4) as pool, closing(SiteDatabase(site)) as database:
        for start in range(0, len(prompts), ROUND):
            grades += pool.map(ask, prompts[start : start + ROUND])
            time.sleep(1)
            while count_samples(database):
                time.sleep(0.5)
    return grades


def status_after(site: Site, at: float) -> dict:
    command = [sys.executable, "-m", "lrp", "status", str(site.path), "--json"]
    while ((status := json.loads(subprocess.check_output(command)))["measured_at"] or 0) < at:
        time.sleep(1)
    return status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--anchor", required=True)
    parser.add_argument("--candidate", action="append", help="by default, every other model")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--requests", type=int, help="by default, all")
    options = parser.parse_args()
    listed = read_prices(options.data / "prices.csv")
    others = options.candidate or [t.model for t in listed.prices if t.model != options.anchor]
    models = [anchor := options.anchor, *others]
    prices = {model: listed(Target("", model)).price for model in models}
    replies = recorded(options.data, models)
    prompts = random.Random(options.seed).sample(sorted(replies), len(replies))[: options.requests]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{(port := probe.getsockname()[1])}"

    def answer(call) -> Reply:
        return replies[call.body["messages"][0]["content"]][call.model]

    with (
        tempfile.TemporaryDirectory() as name,
        MockUpstream(answer, record=False, billing=(billing := Billing(prices))) as mock,
        ((work := Path(name)) / "log").open("wb") as log,
        running(
            launch_of(work, options.data, models, mock.url, port), url, log, folder=work
        ) as auto,
    ):
        grades = replay(url, site := Site(work / "site"), anchor, prompts)
        status = status_after(site, time.time() + 2)
        children = psutil.Process(auto.pid).children()
        [cpu_s] = [sum(c.cpu_times()[:2]) for c in children if LEARNER_MODULE in c.cmdline()]

    own = [replies[prompt][anchor] for prompt in prompts]
    baseline = sum(prices[anchor].cost(reply.input_tokens, reply.output_tokens) for reply in own)
    true = baseline - billing.total_usd
    for change in status["groups"][0]["history"]:
        print(f"{change['action']}: {change['reason']}")
    print(f"{len(prompts):,} requests, {status['graded']:,} graded; stage {status['stage']}.")
    print(f"The anchor alone: ${baseline:.3f}. The mock's bill: ${billing.total_usd:.3f}.")
    served, learning = status["spend_usd"], status["learning_spend_usd"]
    print(f"Reported: ${served:.3f} for serving, and ${learning:.3f} for learning.")
    print(f"Net saving: ${true:.3f}. Reported: ${status['saving_usd']:.3f}.")
    if interval := status["saving_interval_usd"]:
        low, high = interval
        verdict = "covers" if low <= true <= high else "MISSES"
        print(f"Its interval, {low:.3f} to {high:.3f}, {verdict} it.")
    else:
        print(f"There is no interval. {status['saving_unmeasured']}")
    print(f"Quality kept: {sum(grades) / sum(float(reply.text) for reply in own):.3f}.")
    print(f"The learner took {cpu_s:.0f} s of processor time, fits included.")


if __name__ == "__main__":
    main()
