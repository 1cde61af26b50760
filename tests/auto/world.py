"""Mock models, a grader for their answers, and the processes of `lrp auto` round them."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import msgspec
import psutil

from lrp.core.prices import Price, Usage
from lrp.core.targets import Target
from lrp.demo.upstream import Reply
from lrp.lifecycle.auto.lease import LEARNER_MODULE
from lrp.lifecycle.auto.models import choose_models
from lrp.lifecycle.auto.setup import LearnerSetup
from lrp.outcomes.rows import RequestRow, ResponseRow, TargetRef
from lrp.site.database import SiteDatabase
from lrp.site.messages import SampledTurn
from lrp.site.status import LEARNER, LearnerReport
from tests.support import gateway
from tests.support.sidecar import wait_for

KEY = "sk-the-key-that-callers-use-today"
PRICES = {"strong": Price(10, 10), "cheap": Price(1, 1), "other": Price(2, 2), "wise": Price(5, 5)}
USAGE = Usage(input_tokens=50, output_tokens=50)
CHEAP_USD = 100e-6
GRADER = "def grade(request, response):\n    return response['content'].startswith('Right')\n"
WORDS = [
    "river",
    "cloud",
    "stone",
    "garden",
    "window",
    "letter",
    "market",
    "bridge",
    "forest",
    "candle",
    "harbour",
    "meadow",
]
PATIENCE_S = 600


class Models:
    """Every model is right, unless it has a reply in `faults`."""

    def __init__(self):
        self.faults = {}

    def __call__(self, call):
        text = f"Right, says {call.model}."
        text = '{"winner": "TIE"}' if call.model == "wise" else text
        return self.faults.get(call.model) or Reply(text, input_tokens=50, output_tokens=50)


def prompt():
    return f"Greet customer {random.getrandbits(48)}: {' '.join(random.sample(WORDS, 5))}."


def deployment(group, model, url, **params):
    price = PRICES[model].input / 1e6
    costs = {"input_cost_per_token": price, "output_cost_per_token": price}
    params = {"model": f"openai/{model}", "api_base": url, "api_key": KEY} | costs | params
    return {"model_name": group, "litellm_params": params}


def write_config(folder, *deployments, **beside):
    gateway.write_config(folder / "litellm.yaml", {"model_list": deployments, **beside})
    return folder / "litellm.yaml"


def write_grader(folder, code=GRADER):
    (folder / "grader.py").write_text(code)
    return f"{folder / 'grader.py'}:grade"


def setup_of(site, url, models=("strong", "cheap"), *, judge=False, grader=GRADER, **fields):
    """Return what a learner is given for the group `chat`."""
    folder = site.path.parent
    listed = [deployment("chat", model, url) for model in models]
    config = write_config(folder, *listed, deployment("judge", "wise", url))
    chosen = choose_models(config, None, (), None, judged=judge)
    usual = {"daily_budget_usd": 100.0, "retain": 0.97, "sample_rate": 1.0, "approve": False}
    return LearnerSetup(
        site=str(site.path),
        groups=chosen.groups,
        judge=chosen.judge,
        grader=None if judge else write_grader(folder, grader),
        **usual | fields,
    )


def turn(key="key", allowed=("strong", "cheap", "other"), served="strong", body=None, **fields):
    """Return a turn as a gateway would have sampled it."""
    name, text = f"r{random.getrandbits(64)}", prompt()
    raw = {"messages": [{"role": "user", "content": text}], "max_tokens": 100} | (body or {})
    row = {"request_id": name, "source": "content_capture"}
    answer = {"status": "ok", "content": f"Right, says {served}.", "usage": USAGE}
    return SampledTurn(
        request=RequestRow(**row, group="chat", raw=raw),
        served=ResponseRow(**row, target=TargetRef("", served), **answer),
        key=key,
        conversation=name,
        allowed=tuple(Target("", model) for model in allowed),
        **{"at": time.time()} | fields,
    )


def report(site):
    with closing(SiteDatabase(site)) as database:
        return database.get(LEARNER, LearnerReport)


def until(condition):
    """Wait for a condition, and look seldom, to leave the processor to those who bring it about."""
    return wait_for(lambda: condition() or time.sleep(0.1), PATIENCE_S)


def start_learner(setup):
    """Start a learner's process with no supervisor."""
    command = [sys.executable, "-m", LEARNER_MODULE, setup.site]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    with process.stdin:
        process.stdin.write(msgspec.json.encode(setup))
    return process


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Auto:
    """`lrp auto SITE ARGUMENTS`, for the length of a `with` block."""

    def __init__(self, site, *arguments, **variables):
        self.site, self.port = site, gateway.free_port()
        self.url, self._log = f"http://127.0.0.1:{self.port}", site.path.with_suffix(".log")
        self._command = [sys.executable, "-m", "lrp", "auto", site.path, "--approved-content"]
        self._command += [*map(str, arguments), "--port", str(self.port)]
        ours = ("_API_BASE", "_BASE_URL", "_KEY")
        self._environment = {k: v for k, v in os.environ.items() if not k.endswith(ours)}
        self._environment |= {"XDG_STATE_HOME": str(site.path.parent), **variables}

    def __enter__(self):
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environment, stdout=log, stderr=log, cwd=self._log.parent
            )
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.wait(60)

    @property
    def log(self):
        return self._log.read_text()

    def wait_until_ready(self):
        until(lambda: "Base URL" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    def learner(self):
        """Return the learner's process, if there is one."""
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if LEARNER_MODULE in child.cmdline():
                    return child
        return None

    def ask(self, model="strong", *, key=KEY):
        """Send a new prompt, and return the model that answered."""
        body = {"model": model, "messages": [{"role": "user", "content": prompt()}]}
        headers = {"Authorization": f"Bearer {key}"}
        reply = self.http.post("/v1/chat/completions", json=body, headers=headers)
        assert reply.status_code == 200, reply.text
        return reply.json()["choices"][0]["message"]["content"].split()[-1].rstrip(".")

    def send(self, count, model="strong"):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(self.ask, [model] * count))
