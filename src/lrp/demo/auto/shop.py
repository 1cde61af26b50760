"""The invented team: its models, its callers, and the files that it gives to `lrp auto`."""

import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from random import Random

import httpx
import numpy as np
from safetensors.numpy import save

from lrp.core.files import write_atomic
from lrp.demo import assistant
from lrp.demo.scenario import Task
from lrp.demo.upstream import ReceivedCall, Reply
from lrp.dialects.request import read_request
from lrp.errors import LrpError

GROUP = "shop"
_FILES = ("litellm.json", "grade.py", "embedding/tokenizer.json", "embedding/model.safetensors")
_GIVES_UP = "I do not know."
_GRADER = f"def grade(request, response):\n    return response['content'] != {_GIVES_UP!r}\n"
_CALLERS, _TRIES = 4, 4
_SKILL_LEFT = 0.3


class Shop:
    """The assistant's requests that use no tool, answered by its three models.

    Attributes:
        worse: The model that has lost most of its skill, if any has.
        served: How many requests each model answered.
        saved_usd: What the anchor would have been paid for those, less what was.
    """

    def __init__(self) -> None:
        scenario, self._dice = assistant.scenario(), Random(0)
        self.anchor, self.prices = scenario.anchor, scenario.prices
        self._makers = [make for make in scenario.makers if not make(self._dice).tools]
        self._tasks: dict[str, Task] = {}
        self._tally = threading.Lock()
        self.worse: str | None = None
        self.served: Counter[str] = Counter()
        self.saved_usd = 0.0

    def answer(self, call: ReceivedCall) -> Reply:
        """Play the model that was called. What stumps the best stumps the rest."""
        if (task := self._tasks.get(call.prompt)) is None:
            return Reply(f"This is the mock model {call.model}. It knows only the demo's prompts.")
        chance = task.passes[call.model] * (_SKILL_LEFT if call.model == self.worse else 1)
        luck = Random(task.prompt)
        tokens = round((task.right.output_tokens or 0) * luck.uniform(2, 4))
        text = task.right.text if luck.random() < chance else _GIVES_UP
        return replace(task.right, text=text, output_tokens=tokens)

    def write_files(self, folder: Path, upstream_url: str) -> list[str]:
        """Write its config, grader and embedding, and return the flags that name them."""
        config, grader, tokenizer, table = (folder / name for name in _FILES)
        deployments = [
            {
                "model_name": GROUP,
                "litellm_params": {
                    "model": f"openai/{model}",
                    "api_base": upstream_url,
                    "api_key": "mock",
                    "input_cost_per_token": read / 1e6,
                    "output_cost_per_token": written / 1e6,
                },
            }
            for model, (read, written) in reversed(list(self.prices.items()))
        ]
        write_atomic(config, json.dumps({"model_list": deployments}, indent=2))
        write_atomic(grader, _GRADER)
        self._write_embedding(tokenizer, table)
        return [
            *("--config", str(config), "--grader", f"{grader}:grade"),
            *("--embedding-model", str(table.parent)),
        ]

    @contextmanager
    def callers(self, url: str, key: str) -> Iterator[Callable[[int], None]]:
        """Yield a function that sends so many requests to the gateway, a few at a time."""
        headers = {"Authorization": f"Bearer {key}"}
        with (
            httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client,
            ThreadPoolExecutor(_CALLERS) as pool,
        ):

            def send(count: int) -> None:
                tasks = [self._new_task() for _ in range(count)]
                list(pool.map(lambda task: self._ask(client, task), tasks))

            yield send

    def _new_task(self) -> Task:
        task = self._dice.choice(self._makers)(self._dice)
        return self._tasks.setdefault(read_request(task.prompt).task, task)

    def _ask(self, client: httpx.Client, task: Task) -> None:
        body = {"model": GROUP, "messages": [{"role": "user", "content": task.prompt}]}
        labelled = {"x-lrp-workload": task.workload}
        for _ in range(_TRIES):  # as an SDK does: on a busy machine, idle connections get closed
            with suppress(httpx.TransportError):
                answer = client.post("/v1/chat/completions", json=body, headers=labelled)
                if answer.is_success:
                    break
        else:
            raise LrpError("The demo's gateway keeps failing a request. Its auto.log says why.")
        usage = answer.json()["usage"]
        model = answer.headers["x-lrp-served"].rpartition("/")[2]
        rates = np.subtract(self.prices[self.anchor], self.prices[model]) / 1e6
        with self._tally:
            self.served[model] += 1
            self.saved_usd += float(rates @ (usage["prompt_tokens"], usage["completion_tokens"]))

    def _write_embedding(self, tokenizer: Path, table: Path) -> None:
        """Give each of the shop's words a random vector, so that nothing need be downloaded."""
        dice = Random(1)
        prompts = " ".join(make(dice).prompt for make in self._makers * 50)
        words = ["[UNK]", *sorted(set(re.findall("[a-z]+", prompts.lower())))]
        vocabulary = {word: number for number, word in enumerate(words)}
        definition = {
            "version": "1.0",
            "added_tokens": [],
            "normalizer": {"type": "Lowercase"},
            "pre_tokenizer": {"type": "Whitespace"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": words[0]},
        }
        write_atomic(tokenizer, json.dumps(definition))
        vectors = np.random.default_rng(0).normal(size=(len(words), 32)).astype(np.float32)
        write_atomic(table, save({"embeddings": vectors}))
