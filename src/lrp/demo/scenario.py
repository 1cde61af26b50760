"""An invented workload, with invented models that answer it."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lrp.demo.upstream import ReceivedCall, Reply
from lrp.dialects.request import read_request

PROVIDER = "synthetic"


@dataclass(frozen=True)
class Task:
    """One request, with a reply that its verifier passes and one that it fails.

    Attributes:
        passes: For each model, the chance that it gives the right reply.
    """

    workload: str
    prompt: str
    verifier: Mapping[str, Any]
    right: Reply
    wrong: Reply
    passes: Mapping[str, float]
    tools: list[dict[str, Any]] | None = None


Maker = Callable[[random.Random], Task]


@dataclass(frozen=True)
class Scenario:
    """A workload, and how to fit a policy to it.

    Attributes:
        prices: Each model's USD per million input and output tokens. The anchor comes last.
        makers: They take turns to make the requests, and go from easy to hard.
    """

    prices: Mapping[str, tuple[float, float]]
    makers: tuple[Maker, ...]
    size: int
    max_tokens: int
    floor: float | None = None
    test_split: bool = False
    seed: int = 42
    _tasks: dict[str, Task] = field(default_factory=dict, repr=False)

    @property
    def anchor(self) -> str:
        return list(self.prices)[-1]

    @cached_property
    def tasks(self) -> list[Task]:
        """The requests to learn from, no two alike."""
        return self._draw(self.size, random.Random(self.seed))

    @cached_property
    def examples(self) -> list[Task]:
        """One request of each kind that is not among `tasks`."""
        return self._draw(len(self.makers), random.Random(len(self.tasks)))

    def answer(self, call: ReceivedCall) -> Reply:
        """Play the model that was called. The same call always gets the same reply."""
        task = self._tasks.get(call.prompt)
        if task is None:
            return Reply(f"This is the mock model {call.model}. It knows only the demo's prompts.")
        # One draw serves all models: as with real ones, what stumps the best stumps the rest.
        luck = random.Random(task.prompt).random()
        return task.right if luck < task.passes[call.model] else task.wrong

    def _draw(self, count: int, rng: random.Random) -> list[Task]:
        drawn: list[Task] = []
        while len(drawn) < count:
            task = self.makers[len(drawn) % len(self.makers)](rng)
            if self._tasks.setdefault(read_request(task.prompt).task, task) is task:
                drawn.append(task)
        return drawn
