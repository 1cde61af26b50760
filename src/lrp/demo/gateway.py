"""A real gateway in front of the mock provider, for `lrp demo --serve`."""

import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import httpx

from lrp.core.decision import ANY_GROUP
from lrp.core.files import read_text, write_atomic
from lrp.demo.pipeline import LEDGER_FILE, WORK_FOLDER
from lrp.demo.upstream import Answer, MockUpstream
from lrp.errors import LrpError
from lrp.gateway.launch import KEY_VARIABLE, Launch, prepare
from lrp.gateway.settings import GatewaySettings
from lrp.runtime.policy import Policy

_START_S = 300
_STOP_S = 60


def mock_deployment(group: str, model: str, url: str, **info: Any) -> dict[str, Any]:
    """Return a routed entry of `model_list` for a model of the mock provider at `url`."""
    params = {"model": f"openai/{model}", "api_base": url, "api_key": "mock"}
    return {
        "model_name": group,
        "litellm_params": params,
        "model_info": {"lrp_model": model} | info,
    }


@contextmanager
def running(
    launch: Launch, url: str, log: IO[bytes], *, folder: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a proxy, wait until it answers at `url`, and stop it cleanly when the block ends."""
    process = subprocess.Popen(
        launch.command, env=launch.environment, stdout=log, stderr=log, cwd=folder
    )
    try:
        deadline = time.monotonic() + _START_S
        with httpx.Client(trust_env=False) as client:
            while not _answers(client, url):
                if process.poll() is not None or time.monotonic() > deadline:
                    ending = "\n".join(read_text(Path(log.name)).splitlines()[-6:])
                    raise LrpError(f"The gateway did not start. {log.name} ends:\n{ending}")
                time.sleep(0.1)
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_S)
        process.kill()
        process.wait()


def own_environment() -> dict[str, str]:
    """Return a demo's variables: a new master key, and no .env file or database of the user's."""
    environ = {name: text for name, text in os.environ.items() if not name.startswith("DATABASE_")}
    return environ | {KEY_VARIABLE: f"sk-{secrets.token_hex(16)}", "LITELLM_MODE": "PRODUCTION"}


def until_interrupted() -> suppress:
    """Return a context that Ctrl-C or SIGTERM ends quietly."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return suppress(KeyboardInterrupt)


def serve(policy_dir: Path, *, port: int, answer: Answer, prompts: Sequence[str]) -> None:
    """Enforce the demo's policy on mock models until interrupted, and say how to call it."""
    policy = Policy.load(policy_dir, live=False)
    targets = sorted(policy.bundle.targets, key=lambda target: target != policy.bundle.anchor)
    group = next((name for name in policy.config.groups if name != ANY_GROUP), "auto")
    environ, url = own_environment(), f"http://127.0.0.1:{port}"
    (work := policy_dir / WORK_FOLDER).mkdir(exist_ok=True)
    config, ledger = work / "litellm.yaml", policy_dir / LEDGER_FILE
    settings = GatewaySettings(policy=(str(policy_dir),), mode="enforce", ledger=str(ledger))
    with (
        until_interrupted(),
        MockUpstream(answer, record=False) as upstream,
        (work / "gateway.log").open("wb") as log,
    ):
        deployments = [mock_deployment(group, target.model, upstream.url) for target in targets]
        write_atomic(config, json.dumps({"model_list": deployments}, indent=2))
        launch = prepare(config, settings, port=port, environ=environ)
        print("Starting LiteLLM, which takes about 15 seconds.", file=sys.stderr)
        with running(launch, url, log) as process:
            print(f"\nA gateway on mock models is running at {url}. Try, and read x-lrp-served:\n")
            for prompt in (prompts[0], prompts[-1]):
                print(_curl(url, environ[KEY_VARIABLE], group, prompt), end="\n\n")
            print(f"Then: lrp report {shlex.quote(str(ledger))}\nCtrl-C stops it.", flush=True)
            process.wait()


def _answers(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(f"{url}/health/liveliness").is_success
    except httpx.HTTPError:
        return False


def _curl(url: str, key: str, group: str, prompt: str) -> str:
    body = json.dumps({"model": group, "messages": [{"role": "user", "content": prompt}]})
    headers = ["-H", f"Authorization: Bearer {key}", "-H", "Content-Type: application/json"]
    return shlex.join(["curl", "-si", f"{url}/v1/chat/completions", *headers, "-d", body])
