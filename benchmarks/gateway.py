"""What the hook and the ledger add to the LiteLLM proxy, and whether they hold up under streams.

    uv run python -m benchmarks.gateway DATA_FOLDER [--policy DIR] [--only latency learning streams]

DATA_FOLDER holds `outcomes.parquet` and `prices.csv`; a policy is fitted on it with the default
settings. The provider is a mock on loopback that answers at once, so a request's time is nearly
all the proxy's. A real provider's time would make the ratio smaller.
"""

import argparse
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import httpx
import polars as pl
import psutil

import lrp
from lrp.demo.gateway import mock_deployment, running
from lrp.demo.upstream import MockUpstream, Reply
from lrp.gateway.launch import KEY_VARIABLE, OFFLINE, Launch, prepare
from lrp.gateway.settings import GatewaySettings
from tests.support.ledgers import read_ledger

KEY = "sk-key-of-the-gateway-benchmark"
ANSWER = "word " * 20
PROMPT_CHARS = 2400
BLOCK = 20
GRADER = "import random\n\ndef grade(request, response):\n    return random.random() < 0.8\n"


def prompts_of(data: Path) -> list[str]:
    """Return real prompts, cut to one length."""
    texts = pl.read_parquet(data / "outcomes.parquet")["prompt"].drop_nulls().unique().sort()
    joined = "\n".join(texts.sample(min(len(texts), 2000), seed=0, shuffle=True))
    return [joined[at : at + PROMPT_CHARS] for at in range(0, len(joined), PROMPT_CHARS)][:-1]


@contextmanager
def proxy(
    folder: Path, policy: Path, url: str, kind: Literal["litellm", "gateway", "auto"]
) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    """Run LiteLLM on a group of the policy's targets, alone or under one of our commands."""
    folder.mkdir()
    bundle = lrp.Policy.load(policy).bundle
    deployments = []
    for number, (target, price) in enumerate(zip(bundle.targets, bundle.prices, strict=True)):
        deployment = mock_deployment("auto", f"model-{number}", url, lrp_model=target.model)
        deployment["litellm_params"]["input_cost_per_token"] = price.input / 1e6
        deployment["litellm_params"]["output_cost_per_token"] = price.output / 1e6
        deployments.insert(0 if target == bundle.anchor else number, deployment)
    config = folder / "litellm.yaml"
    config.write_text(json.dumps({"model_list": deployments}))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environ = {**os.environ, **OFFLINE, KEY_VARIABLE: KEY, "XDG_STATE_HOME": str(folder)}
    if kind == "auto":
        (folder / "grader.py").write_text(GRADER)
        command = [sys.executable, "-m", "lrp", "auto", str(folder / "site"), "--approved-content"]
        command += ["--config", str(config), "--grader", f"{folder / 'grader.py'}:grade"]
        launch = Launch([*command, "--daily-budget-usd", "1000", "--port", str(port)], environ)
    elif kind == "gateway":
        settings = GatewaySettings(
            policy=(str(policy),), mode="enforce", ledger=str(folder / "ledger.db")
        )
        launch = prepare(config, settings, port=port, environ=environ)
    else:
        command = [str(Path(sys.executable).with_name("litellm")), "--config", str(config)]
        launch = Launch([*command, "--host", "127.0.0.1", "--port", str(port)], environ)
    address, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {KEY}"}
    with (
        (folder / "log").open("wb") as log,
        running(launch, address, log) as process,
        httpx.Client(base_url=address, headers=headers, timeout=120, trust_env=False) as client,
    ):
        yield client, psutil.Process(process.pid)


def call(client: httpx.Client, prompt: str, *, stream: bool) -> float:
    """Return the milliseconds to the end of a whole answer."""
    body = {"model": "auto", "messages": [{"role": "user", "content": prompt}], "stream": stream}
    began = time.perf_counter()
    response = client.post("/v1/chat/completions", json=body).raise_for_status()
    took = (time.perf_counter() - began) * 1000
    if "".join(re.findall(r'"content":"([^"]*)"', response.text)) != ANSWER:
        raise httpx.DecodingError("The answer is not whole.")
    return took


def cpu_seconds(process: psutil.Process) -> float:
    """Return the processor time that a proxy has used, in all its threads."""
    return sum(process.cpu_times()[:2])


def latency(folder: Path, policy: Path, prompts: list[str], scale: float) -> None:
    """One caller, who alternates between the two proxies in blocks of 20 requests."""
    with (
        MockUpstream(lambda _: ANSWER, record=False) as upstream,
        proxy(folder / "plain", policy, upstream.url, "litellm") as (plain, plain_process),
        proxy(folder / "hooked", policy, upstream.url, "gateway") as (hooked, hooked_process),
    ):
        for stream in (False, True):
            times: dict[httpx.Client, list[float]] = {plain: [], hooked: []}
            for block in range(3 + round(40 * scale)):
                if block == 3:  # the first are for warming up
                    began = [cpu_seconds(each) for each in (plain_process, hooked_process)]
                asked = [prompts[(block * BLOCK + n) % len(prompts)] for n in range(BLOCK)]
                for client in (plain, hooked) if block % 2 else (hooked, plain):
                    times[client] += [call(client, prompt, stream=stream) for prompt in asked]
            warm = [taken[3 * BLOCK :] for taken in times.values()]
            without, ours = map(statistics.median, warm)
            print(
                f"  {'streamed' if stream else 'whole'}: median {without:.1f} ms without the hook, "
                f"{ours:.1f} ms with it, ratio {ours / without:.3f} ({len(warm[0])} requests each)",
                flush=True,
            )
            spent = cpu_seconds(plain_process) - began[0], cpu_seconds(hooked_process) - began[1]
            print(
                f"    CPU time, which a busy machine disturbs less: ratio {spent[1] / spent[0]:.3f}"
            )
    deciding = read_ledger(folder / "hooked" / "ledger.db")["policy_ms"]
    print(f"  deciding: median {deciding.median():.2f} ms, p99 {deciding.quantile(0.99):.2f} ms")


def learning(folder: Path, policy: Path, prompts: list[str], scale: float) -> None:
    """One caller alternates between `lrp gateway` and `lrp auto`, which samples all that it may."""
    with (
        MockUpstream(lambda _: ANSWER, record=False) as upstream,
        proxy(folder / "fixed", policy, upstream.url, "gateway") as (fixed, _),
        proxy(folder / "auto", policy, upstream.url, "auto") as (auto, _),
    ):
        times: dict[httpx.Client, list[float]] = {fixed: [], auto: []}
        for block in range(3 + round(20 * scale)):
            asked = [prompts[(block * BLOCK + n) % len(prompts)] for n in range(BLOCK)]
            for client in (fixed, auto) if block % 2 else (auto, fixed):
                times[client] += [call(client, prompt, stream=False) for prompt in asked]
        command = [sys.executable, "-m", "lrp", "status", str(folder / "auto" / "site"), "--json"]
        status = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    plain, ours = (statistics.median(taken[3 * BLOCK :]) for taken in times.values())
    print(
        f"  median {plain:.1f} ms under lrp gateway, {ours:.1f} ms under lrp auto, ratio "
        f"{ours / plain:.3f}; {status['graded']} of {len(times[auto])} requests were graded "
        f"meanwhile, and the stage is {status['stage']}"
    )


def streams(folder: Path, policy: Path, prompts: list[str], scale: float) -> None:
    """32 callers stream for a minute; then the gateway is stopped, and its ledger counted."""
    with (
        MockUpstream(lambda _: Reply(ANSWER, chunk_delay=0.02), record=False) as upstream,
        proxy(folder / "streams", policy, upstream.url, "gateway") as (client, _),
        ThreadPoolExecutor(32) as callers,
    ):
        until = time.monotonic() + 60 * scale

        def keep_calling(start: int) -> list[bool]:
            results: list[bool] = []
            while time.monotonic() < until:
                try:
                    call(client, prompts[(start + 32 * len(results)) % len(prompts)], stream=True)
                    results.append(True)
                except httpx.HTTPError:
                    results.append(False)
            return results

        results = [ok for caller in callers.map(keep_calling, range(32)) for ok in caller]
    rows = read_ledger(folder / "streams" / "ledger.db")
    sound = rows.filter(pl.col("error_class").is_null() & pl.col("cost_usd").is_not_null())
    print(
        f"  {len(results)} requests, {results.count(False)} errors; "
        f"{len(rows)} ledger rows, {len(sound)} with a cost and no error"
    )


def main() -> None:
    scenarios = {"latency": latency, "learning": learning, "streams": streams}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--policy", type=Path, help="a policy that was fitted on the data already")
    parser.add_argument("--only", nargs="+", choices=scenarios, default=list(scenarios))
    parser.add_argument("--scale", type=float, default=1.0, help="below 1 shortens each scenario")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        data, folder = options.data, Path(temporary)
        policy = options.policy or folder / "policy"
        if not options.policy:
            lrp.fit(data / "outcomes.parquet", out=policy, prices=data / "prices.csv")
        for name in options.only:
            print(f"{name}: {scenarios[name].__doc__}", flush=True)
            scenarios[name](folder, policy, prompts_of(data), options.scale)


if __name__ == "__main__":
    main()
