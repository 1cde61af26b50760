"""Graded answers on which a cascade pays: the prompt says nothing, and two right answers agree."""

import json

import numpy as np
import polars as pl

from lrp.core.decision import Call
from lrp.core.prices import Usage
from lrp.dialects.answers import Answer
from lrp.dialects.request import read_request
from lrp.policy.cascade import CallResult

ANCHOR = "large"
# The chance of a right answer to an easy request and to a hard one, and USD for a million tokens.
MODELS = {"tiny": (0.93, 0.15, 0.2), "small": (0.95, 0.2, 0.3), ANCHOR: (0.99, 0.9, 10.0)}
_WORDS = ["ledger", "invoice", "parcel", "tariff", "refund", "quota", "route", "stock", "rota"]


def answered_table(requests=600, *, seed=0, tools=False):
    """Return a row for each request and model, with `response` and `check_passed`."""
    random, rows = np.random.default_rng(seed), []
    for number in range(requests):
        prompt = f"Work out the {' '.join(random.choice(_WORDS, 5))} of case {seed}{number}."
        hard, right = int(random.random() < 0.3), random.integers(100, 10**6)
        for model, (*chances, price) in MODELS.items():
            good = random.random() < chances[hard]
            total = int(right if good else random.integers(100, 10**6))
            call = json.dumps([{"name": "book", "arguments": {"total": total, "unit": "kg"}}])
            tokens = int(random.integers(80, 120))
            rows.append(
                {
                    "request_id": f"{seed}-{number}",
                    "workload": "billing" if number % 2 else "shipping",
                    "prompt": prompt,
                    "model": model,
                    "quality": float(good),
                    "response": call if tools else f"Noted secret{total}. The answer is {total}.",
                    "check_passed": bool(random.random() < (0.95 if good else 0.1)),
                    "input_tokens": 20,
                    "output_tokens": tokens,
                    "cost_usd": (20 + tokens) * price / 1e6,
                    "latency_ms": 900.0 if model == ANCHOR else 400.0,
                }
            )
    return pl.DataFrame(rows)


def plan_of(policy, body, **call):
    """Return the plan that a caller gets who can follow a cascade."""
    return policy.router.plan(read_request(body), Call(cascades=True, **call))


def follow(plan, answers, *, checks=None, tokens=None):
    """Return the model that is accepted, and those that are asked. One with no answer fails."""
    names, results = [offer.target.model for offer in plan.offers], []
    while (step := plan.cascade.step(results)).ask is not None:
        if (answer := answers.get(name := names[step.ask])) is None:
            results.append(CallResult(step.ask))
            continue
        if isinstance(answer, str):
            answer = Answer(answer, usage=Usage(20, tokens[name]) if tokens else None)
        results.append(CallResult.of(step.ask, answer, check_passed=(checks or {}).get(name)))
    return None if step.best is None else names[step.best], [names[r.offer] for r in results]
