"""A real LiteLLM proxy with the hook, called through the official SDKs."""

import json
import os
import shutil
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import anthropic
import httpx
import openai
import sqlalchemy as sa
from ruamel.yaml import YAML

from lrp.demo.gateway import mock_deployment, running
from lrp.gateway.launch import OFFLINE, Launch
from lrp.ledger import schema
from lrp.ledger.database import Database
from tests.support.sidecar import wait_for

MASTER_KEY = "sk-master-key-of-the-gateway-tests"
DIALECTS = ("chat", "responses", "messages")
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
PRICES = {"cheap": 0.1, "strong": 1.0}
SITE = Path(__file__).parents[1] / "gateway" / "site" / "operator_code.py"


class Answer(NamedTuple):
    status: int
    headers: httpx.Headers
    text: str
    calls: tuple = ()

    def lrp(self, name):
        return self.headers.get(f"x-lrp-{name}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def deployment(group, model, url, *, params=None, **info):
    """Return a priced deployment that never cools down, so that tests do not affect each other."""
    entry = mock_deployment(group, model, url, **{"cooldown_time": 0, **info})
    if price := PRICES.get(model):
        per_token = {"input_cost_per_token": price / 1e6, "output_cost_per_token": price / 1e6}
        entry["litellm_params"] |= per_token
    params = entry["litellm_params"] | (params or {})
    entry["litellm_params"] = {name: value for name, value in params.items() if value is not None}
    entry["model_info"] = {k: v for k, v in entry["model_info"].items() if v is not None}
    return entry


def pair(group, url, **info):
    """Return the usual group: `cheap`, listed first, and `strong`."""
    return [deployment(group, model, url, **info) for model in ("cheap", "strong")]


def write_config(path, config):
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    yaml.dump(json.loads(json.dumps(config)), path)


class Gateway:
    """`lrp gateway ARGUMENTS`, or with no arguments the plain `litellm` command."""

    def __init__(self, folder, config, *arguments, ledger=None, **variables):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.ledger = ledger or f"sqlite:///{folder / 'ledger.db'}"
        write_config(folder / "litellm.yaml", config)
        shutil.copy(SITE, folder)
        command = [str(Path(sys.executable).with_name("litellm")), "--host", "127.0.0.1"]
        if arguments:
            command = [sys.executable, "-m", "lrp", "gateway", *map(str, arguments)]
        command += ["--config", str(folder / "litellm.yaml"), "--port", str(self.port)]
        ours = {"LRP_LEDGER": self.ledger, "LITELLM_MASTER_KEY": MASTER_KEY, **variables}
        environment = {**os.environ, **OFFLINE, "XDG_STATE_HOME": str(folder), **ours}
        self.launch = Launch(command, environment)

    def __enter__(self):
        with ExitStack() as stack:
            log = stack.enter_context((self.folder / "log").open("wb"))
            self.process = stack.enter_context(
                running(self.launch, self.url, log, folder=self.folder)
            )
            self._database = Database(self.ledger)
            stack.callback(self._database.close)
            options = {"api_key": MASTER_KEY, "max_retries": 0, "timeout": 120}
            self.openai = stack.enter_context(openai.OpenAI(base_url=f"{self.url}/v1", **options))
            self.anthropic = stack.enter_context(anthropic.Anthropic(base_url=self.url, **options))
            self.http = stack.enter_context(
                httpx.Client(base_url=self.url, timeout=120, trust_env=False)
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def ask(self, model, prompt, dialect="chat", *, stream=False, key=MASTER_KEY, **fields):
        """Call through the dialect's SDK. `prompt` is a string or a list of messages."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        try:
            return getattr(self, f"_{dialect}")(key, model, messages, stream, fields)
        except (openai.APIStatusError, anthropic.APIStatusError) as error:
            return Answer(error.status_code, error.response.headers, error.response.text)

    def post(self, body, dialect="chat", *, key=MASTER_KEY, headers=None):
        """Send a body as it is."""
        headers = {"Authorization": f"Bearer {key}", **(headers or {})}
        headers["Content-Type"] = "application/json"
        response = self.http.post(PATHS[dialect], content=json.dumps(body), headers=headers)
        return Answer(response.status_code, response.headers, response.text)

    def rows(self, table="requests", **equal):
        source = schema.metadata.tables[table]
        order = source.c.sequence if table == "attempts" else source.c.started_at
        with self._database.transaction() as connection:
            return connection.execute(sa.select(source).filter_by(**equal).order_by(order)).all()

    def row(self, answer):
        """Wait for the ledger's row of a request."""
        assert answer.lrp("request-id"), answer
        return wait_for(lambda: self.rows(request_id=answer.lrp("request-id")), 30)[0]

    def attempts(self, answer):
        """Return the model and status of each attempt, from the ledger."""
        rows = self.rows("attempts", request_id=self.row(answer).request_id)
        return [(row.model, row.status) for row in rows]

    def _chat(self, key, model, messages, stream, fields):
        create = self.openai.with_options(api_key=key).chat.completions.with_raw_response.create
        raw = create(model=model, messages=messages, stream=stream, **fields)
        if stream:
            parts = [chunk.choices[0].delta for chunk in raw.parse() if chunk.choices]
        else:
            parts = [raw.parse().choices[0].message]
        functions = [call.function for part in parts for call in part.tool_calls or ()]
        calls = ()
        if functions:
            calls = ((functions[0].name, json.loads("".join(f.arguments for f in functions))),)
        return Answer(200, raw.headers, "".join(part.content or "" for part in parts), calls)

    def _responses(self, key, model, messages, stream, fields):
        create = self.openai.with_options(api_key=key).responses.with_raw_response.create
        raw = create(model=model, input=messages, stream=stream, **fields)
        response = list(raw.parse())[-1].response if stream else raw.parse()
        items = [item for item in response.output if item.type == "function_call"]
        calls = tuple((item.name, json.loads(item.arguments)) for item in items)
        return Answer(200, raw.headers, response.output_text, calls)

    def _messages(self, key, model, messages, stream, fields):
        client = self.anthropic.with_options(api_key=key).messages
        fields = {"model": model, "messages": messages, "max_tokens": 256, **fields}
        if stream:
            with client.stream(**fields) as events:
                headers, message = events.response.headers, events.get_final_message()
        else:
            raw = client.with_raw_response.create(**fields)
            headers, message = raw.headers, raw.parse()
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = tuple((b.name, b.input) for b in message.content if b.type == "tool_use")
        return Answer(200, headers, text, calls)
