"""A real `lrp serve` process on free loopback ports, and the bodies that a router sends it."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from lrp.bundle.manifest import canonical_json, version_of
from tests.support.workloads import long_prompt, short_prompt

TOKEN = "sidecar-test-token"
SHORT, LONG = short_prompt(), long_prompt()
_SERVING = re.compile(r"Serving bundle [\w, ]+ on (\S+); health and metrics on (\S+)\n")


def offer(model, price, provider="synthetic", **fields):
    """Return one entry of `targets`."""
    return {
        "provider": provider,
        "model": model,
        "dialect": "openai-chat",
        "baseUrl": "https://upstream.invalid/v1",
        "weight": 1,
        "inputPricePerMillionUsd": price,
        "outputPricePerMillionUsd": price,
        "toolSupport": {},
        "reasoning": {},
        "keyConfigured": True,
        **fields,
    }


def route_body(prompt=SHORT, *, context=None, **fields):
    """Return a full `/route` body for one user turn, with all four copies of the prompt."""
    size, said = len(prompt.encode()), {"role": "user", "content": prompt}
    return {
        "group": "chat",
        "request": {
            "model": "chat",
            "messages": [{**said, "parts": [{"type": "text", "text": prompt}]}],
            "reasoning": {},
            "raw": {"model": "chat", "messages": [said]},
        },
        "context": {
            "model": "chat",
            "dialect": "openai-chat",
            "estimatedTokens": size // 4 + 1,
            "textChars": size,
            "messageCount": 1,
            "hasTools": False,
            "hasStructuredOutput": False,
            "temperatureSet": False,
            "stream": False,
            **(context or {}),
        },
        "requirements": ["text"],
        "targets": [offer("cheap", 0.1), offer("strong", 1.0)],
        "caller": {"id": "app", "project": "web", "environment": "test", "allow": ["chat"]},
        "text": f"user: {prompt}",
        "inputModalities": ["text"],
        "now": "2027-01-01T00:00:00Z",
        **fields,
    }


def copy_policy(source, folder, config=None, **manifest_fields):
    """Copy a policy folder, with another configuration, or other manifest fields and version."""
    shutil.copytree(source, folder)
    if config is not None:
        (folder / "lrp.yaml").write_text(json.dumps(config))
    path = folder / "bundle" / "manifest.json"
    fields = json.loads(path.read_bytes()) | manifest_fields
    path.write_bytes(canonical_json(fields | {"version": version_of(fields)}))
    return folder


def version_in(folder):
    """Return the version of the bundle in a policy folder."""
    return json.loads((folder / "bundle" / "manifest.json").read_bytes())["version"]


def wait_for(condition, timeout=60):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still false after {timeout} s: {condition}")
        time.sleep(0.02)
    return result


def answer_on(connection):
    """Read one answer from a bare connection: its status and its JSON."""
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())


class Sidecar:
    """`with Sidecar(policy_dir, "--enable-admin") as sidecar:` serves until the block ends."""

    def __init__(self, *arguments, token=TOKEN):
        self.token = token
        self._arguments = [str(argument) for argument in arguments]

    def __enter__(self):
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name, "log")
        command = [sys.executable, "-m", "lrp", "serve", "--port", "0", "--admin-port", "0"]
        environment = {**os.environ, "LRP_POLICY_AUTH_HEADER": self.token}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command + self._arguments, env=environment, stdout=log, stderr=log
            )
        self.client = self.fresh_client()
        try:
            wait_for(lambda: _SERVING.search(self.log) or self.process.poll() is not None, 120)
            if not (started := _SERVING.search(self.log)):
                raise RuntimeError(f"lrp serve exited with {self.process.returncode}: {self.log}")
        except BaseException:
            self.__exit__()
            raise
        self.url, self.admin_url = started.groups()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self._scratch.cleanup()

    @property
    def log(self):
        return self._log.read_text()

    def fresh_client(self):
        """Return a client that sends the token, and has no connection yet."""
        return httpx.Client(headers={"X-LRP-Auth": self.token}, timeout=60, trust_env=False)

    def post(self, path, body=None, **options):
        """POST JSON, with the token, to whichever listener has this path."""
        base = self.admin_url if path.startswith("/admin") else self.url
        return self.client.post(base + path, json=body, **options)

    def connect(self):
        """Return a bare connection to the routing listener."""
        url = httpx.URL(self.url)
        return socket.create_connection((url.host, url.port), timeout=60)

    def begin(self, length, first=b""):
        """Send the head of a /route request and the start of its body; return the connection."""
        connection = self.connect()
        head = f"POST /route HTTP/1.1\r\nHost: lrp\r\nX-LRP-Auth: {self.token}\r\n"
        connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + first)
        return connection

    def get(self, path):
        """GET from the admin listener."""
        return self.client.get(self.admin_url + path)

    def route(self, body, **options):
        """Return the decision for a `/route` body."""
        return self.post("/route", body, **options).raise_for_status().json()

    def workers(self):
        """Return the processes that route."""
        parent = psutil.Process(self.process.pid)
        return [p for p in parent.children() if "spawn_main" in " ".join(p.cmdline())] or [parent]

    def metric(self, name, **labels):
        """Return the sum of the samples that have this name and these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
