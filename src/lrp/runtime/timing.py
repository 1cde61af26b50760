"""How long each stage of a decision takes, with one bundle on this machine."""

import random
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lrp.core.decision import Call
from lrp.dialects.request import Body, read_request
from lrp.errors import NoEligibleTarget
from lrp.runtime.policy import Policy

EMBEDDING_BUDGET_MS = 15.0
FEATURES_BUDGET_MS = 40.0
STAGES = ("read", "embedding", "features", "predict", "decide", "total")
SAMPLE_SIZES = (100, 2_400, 8_000, 1_000_000)


def _sample_bodies(characters: int, count: int) -> list[Body]:
    """Return different Chat bodies of one size, cut from the Python manual: prose and code."""
    from pydoc_data.topics import topics

    manual = "\n".join(topics.values())
    text = manual * (2 + characters // len(manual))
    count = min(count, max(50_000_000 // characters, 1))
    starts = random.Random(characters).sample(range(len(manual)), count)
    return [
        {"messages": [{"role": "user", "content": text[at : at + characters]}]} for at in starts
    ]


def time_policy(
    policy: Policy, bodies: Sequence[Body] | None, *, group: str | None, count: int, seconds: float
) -> dict[str, Any]:
    """Time the given bodies, or else sample prompts of each of `SAMPLE_SIZES`.

    The stage `features` includes `embedding`, and `total` is every stage once. No state changes.

    Args:
        group: By default the first in the configuration.
        count: The most requests in a run, and `seconds` the most time.
    """
    call = Call(group=group or next(iter(policy.config.groups)))
    if bodies is None:
        samples = ((f"{size:,} chars", _sample_bodies(size, count)) for size in SAMPLE_SIZES)
        runs = [{"name": name, **_time_run(policy, made, call, seconds)} for name, made in samples]
    else:
        chosen = random.Random(0).sample(bodies, min(count, len(bodies)))
        runs = [{"name": "your requests", **_time_run(policy, chosen, call, seconds)}]
    limits = {
        "embedding": EMBEDDING_BUDGET_MS,
        "features": FEATURES_BUDGET_MS,
        "total": policy.config.deadline_ms,
    }
    for run in runs:
        run["over"] = [stage for stage, limit in limits.items() if run["p99_ms"][stage] > limit]
    return {
        "bundle_version": policy.version,
        "embedding": policy.bundle.featurizer.kind,
        "device": policy.bundle.featurizer.device,
        "targets": len(policy.bundle.targets),
        "limit_ms": limits,
        "within_limits": not any(run["over"] for run in runs),
        "runs": runs,
    }


def _time_run(policy: Policy, bodies: Sequence[Body], call: Call, seconds: float) -> dict[str, Any]:
    _time_one(policy, "Warm up.", call)
    laps, end = [], time.monotonic() + seconds
    for body in bodies:
        laps.append(_time_one(policy, body, call))
        if time.monotonic() > end:
            break
    medians, tails = np.percentile(np.array(laps) * 1e3, [50, 99], axis=0).round(3).tolist()
    return {
        "requests": len(laps),
        "p50_ms": dict(zip(STAGES, medians, strict=True)),
        "p99_ms": dict(zip(STAGES, tails, strict=True)),
    }


def _time_one(policy: Policy, body: Body, call: Call) -> list[float]:
    featurizer, clock = policy.bundle.featurizer, time.perf_counter
    spread = policy.config.groups[policy.config.group_name(call.group)].uses_ensemble
    start = clock()
    request = read_request(body)
    read = clock()
    view = featurizer.view(request)
    embedding = featurizer.embed(view)
    embedded = clock()
    features = featurizer.complete(view, *embedding)
    built = clock()
    prediction = policy.bundle.predictor.one(features, spread=spread)
    predicted = clock()
    with suppress(NoEligibleTarget):  # a sample may fit no context window
        policy.router.policy_of(call.group).decider.decide(request, call, prediction, commit=False)
    end = clock()
    return [
        read - start,
        embedded - read,
        built - read,
        predicted - built,
        end - predicted,
        end - start,
    ]
