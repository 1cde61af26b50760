"""The default scenario: a shop's assistant, with five kinds of request and three models."""

import json
from random import Random

from lrp.demo.scenario import Scenario, Task
from lrp.demo.upstream import Reply

_NAMES = ("Amara", "Bo", "Chen", "Dagny", "Emeka", "Farah", "Goran", "Hana", "Ines", "Jonas")
_GOODS = ("lamps", "kettles", "chairs", "rugs", "mirrors", "clocks", "vases", "shelves")
_TRACK = {
    "name": "track_order",
    "description": "Look up where an order is.",
    "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}},
}


def scenario() -> Scenario:
    prices = {"small": (0.15, 0.6), "medium": (0.8, 3.2), "large": (3.0, 15.0)}
    makers = (_arithmetic, _tool_call, _extraction, _word_problem, _code_trace)
    return Scenario(prices, makers, size=900, max_tokens=256)


def _chances(small: float, medium: float, large: float) -> dict[str, float]:
    return {"small": small, "medium": medium, "large": large}


def _numeric(workload: str, prompt: str, value: int, tokens: int, passes: dict[str, float]) -> Task:
    right, wrong = (Reply(f"The answer is {n}.", output_tokens=tokens) for n in (value, value + 1))
    verifier = {
        "kind": "plugin",
        "spec": {"plugin_id": "numeric_equals_v1", "params": {"expected": value}},
    }
    return Task(workload, prompt, verifier, right, wrong, passes)


def _arithmetic(rng: Random) -> Task:
    first, second = rng.randint(11, 99), rng.randint(11, 99)
    prompt = f"What is {first} plus {second}?"
    return _numeric("arithmetic", prompt, first + second, 40, _chances(0.99, 1, 1))


def _tool_call(rng: Random) -> Task:
    order = rng.randint(10_000, 99_999)
    prompt = f"Where are my {rng.choice(_GOODS)}? The order number is {order}."
    expected = [{"name": "track_order", "arguments": {"order": [order]}}]
    return Task(
        "tools",
        prompt,
        {"kind": "tool_calls", "spec": {"expected": expected}},
        Reply(tool_calls=[("track_order", {"order": order})], output_tokens=30),
        Reply("They are on their way.", output_tokens=30),
        _chances(0.99, 1, 1),
        [{"type": "function", "function": _TRACK}],
    )


def _extraction(rng: Random) -> Task:
    order = {"name": rng.choice(_NAMES), "count": rng.randint(2, 40), "item": rng.choice(_GOODS)}
    prompt = "Extract name, count and item as JSON: {name} would like {count} {item}."
    check = {"plugin_id": "json_equals_v1", "params": {"expected": order}}
    return Task(
        "extraction",
        prompt.format(**order),
        {"kind": "plugin", "spec": check},
        Reply(json.dumps(order), output_tokens=50),
        Reply(json.dumps({"name": order["name"]}), output_tokens=50),
        _chances(0.6, 0.99, 1),
    )


def _word_problem(rng: Random) -> Task:
    boxes, each, broken = rng.randint(3, 30), rng.randint(6, 24), rng.randint(2, 15)
    prompt = (
        f"{rng.choice(_NAMES)} receives {boxes} boxes of {each} {rng.choice(_GOODS)} and sends "
        f"back {broken} broken ones. How many are left to sell? Reason step by step."
    )
    return _numeric("word problems", prompt, boxes * each - broken, 120, _chances(0.35, 0.96, 0.97))


def _code_trace(rng: Random) -> Task:
    stop, step, modulus = rng.randint(20, 90), rng.randint(2, 9), rng.randint(3, 17)
    prompt = (
        "What does this Python code print?\n"
        f"```python\nprint(sum(n * n % {modulus} for n in range(0, {stop}, {step})))\n```"
    )
    value = sum(n * n % modulus for n in range(0, stop, step))
    return _numeric("code", prompt, value, 140, _chances(0.1, 0.35, 0.88))
