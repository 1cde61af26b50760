"""How long a cascade takes to judge an answer, beside a decision, in processor time.

    uv run python -m benchmarks.cascades.speed POLICY OUTCOMES

POLICY was fitted with --cascade on OUTCOMES, a Parquet table with `prompt` and `response`. Judging
is reading the answer and choosing the next step. The second answer is also compared with the first.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import polars as pl

from lrp import Call, Policy
from lrp.dialects.answers import Answer
from lrp.dialects.request import read_request
from lrp.policy.cascade import CallResult, Cascade

REQUESTS, ROUNDS = 200, 3


def microseconds(jobs: list[Callable[[], object]]) -> float:
    """Return the mean time of a job, in the quickest round."""
    rounds = []
    for _ in range(ROUNDS):
        began = time.process_time()
        for job in jobs:
            job()
        rounds.append(time.process_time() - began)
    return min(rounds) / len(jobs) * 1e6


def judge(cascade: Cascade, before: list[CallResult], answer: Answer) -> None:
    opener = cascade.first[len(before)]
    offer = next(offer for offer, member in cascade.members.items() if member == opener)
    cascade.step([*before, CallResult.of(offer, answer)])


def main(folder: str, outcomes: str) -> None:
    policy, call = Policy.load(folder), Call(cascades=True)
    rows = pl.read_parquet(outcomes).sample(REQUESTS, seed=0).select("prompt", "response").rows()
    planned = [(policy.router.plan(read_request(prompt), call), text) for prompt, text in rows]
    cases = [(plan.cascade, text) for plan, text in planned if plan.cascade]
    decision = microseconds([partial(policy.route, prompt) for prompt, _ in rows])
    print(f"| | microseconds | decisions |\n|---|---|---|\n| A decision | {decision:.0f} | 1.0 |")
    plans = [partial(lambda p: policy.router.plan(read_request(p), call), p) for p, _ in rows]
    timed = {"A decision, with the first step": plans}
    for name, padding in (("as it is", ""), ("after 500,000 characters", "Let me see. " * 41_667)):
        for place in range(len(cases[0][0].first)):
            timed[f"Answer {place + 1}, {name}"] = jobs = []
            for cascade, text in cases:
                first = next(
                    o for o, member in cascade.members.items() if member == cascade.first[0]
                )
                before = [CallResult.of(first, Answer(text))][:place]
                jobs.append(partial(judge, cascade, before, Answer(padding + text)))
    for name, jobs in timed.items():
        print(f"| {name} | {(own := microseconds(jobs)):.0f} | {own / decision:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
