import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp.core.decision import Signals
from lrp.policy.drift import Reference, Sample, limits, of_group, summarise
from lrp.runtime.monitor import DriftMonitor


def traffic(count, seed, **fixed):
    rng = np.random.default_rng(seed)
    sizes, topics = rng.lognormal(5, 1, count).astype(int), rng.integers(8, size=count)
    columns = (
        sizes,
        rng.integers(1, 3, count),
        0 * sizes,
        rng.random(count),
        rng.random(count),
        topics,
    )
    return [
        Signals(*row)._replace(**fixed) for row in zip(*(c.tolist() for c in columns), strict=True)
    ]


SUMMARY = json.loads(json.dumps(summarise(traffic(3000, 0))))
LIMITS = limits(0.25, 0.15)


def drifted(sample, summary=SUMMARY):
    reference = Reference(summary)
    scores = reference.scores(Sample.of(sample))
    return {name for name, score in scores.items() if score > LIMITS[name]}


@pytest.mark.parametrize("size", [100, 500, 5000])
def test_more_of_the_same_traffic_is_rarely_drift_at_any_sample_size(size):
    assert sum(bool(drifted(traffic(size, seed))) for seed in range(1, 41)) <= 1


@pytest.mark.parametrize(
    ("change", "signals"),
    [
        ({"input_tokens": 50_000}, {"input_tokens"}),
        ({"user_turns": 12}, {"user_turns"}),
        ({"tool_count": 4}, {"tool_count"}),
        ({"difficulty": 0.99}, {"difficulty"}),
        ({"topic": 12}, {"embedding"}),
        ({"novelty": 1.4}, {"novelty", "embedding"}),
    ],
)
def test_a_change_in_three_requests_of_ten_is_found_and_named(change, signals):
    assert drifted(traffic(350, 1) + traffic(150, 2, **change)) == signals


def test_repeats_of_ordinary_requests_are_not_drift_but_a_flood_of_one_is():
    assert not any(drifted(traffic(100, seed) * 8) for seed in range(1, 11))
    assert "embedding" in drifted(traffic(1, 1) * 300)


def test_templated_traffic_that_moves_by_a_hair_has_not_drifted():
    summary = summarise(traffic(1000, 0, input_tokens=31, difficulty=0.499))
    assert drifted(traffic(1000, 1, input_tokens=32, difficulty=0.501), summary) == set()


def test_a_scalar_that_was_constant_can_drift_down_too():
    summary = summarise(traffic(1000, 0, tool_count=4))
    assert drifted(traffic(500, 1, tool_count=4), summary) == set()
    assert drifted(traffic(500, 1, tool_count=0), summary) == {"tool_count"}


def test_a_group_is_held_against_its_own_part_of_the_training_set():
    agents, chat = traffic(600, 1, tool_count=9), traffic(600, 2)
    summary = summarise(agents + chat, ["agents"] * 600 + [""] * 600)
    own, rest = (of_group(summary, name, ["agents", "*"]) for name in ("agents", "*"))
    assert drifted(agents, own) == drifted(chat, rest) == set()
    assert drifted(chat, own) == drifted(agents, rest) == {"tool_count"}
    assert drifted(agents + chat, of_group(summary, "*", ["*"])) == set()


def test_the_monitor_waits_for_evidence_raises_the_alarm_and_recovers():
    monitor = DriftMonitor(SUMMARY, 0.25, 0.15)
    states = []
    for sample in (traffic(299, 1, topic=12), traffic(1, 2), traffic(300, 3), traffic(700, 4)):
        for signals in sample:
            monitor.add(signals)
        states.append(monitor.drifted)
    assert states == [False, True, True, False]


def test_threads_together_give_the_scores_that_one_would():
    sample = traffic(1000, 1, tool_count=2)
    alone, shared = DriftMonitor(SUMMARY, 0.25, 0.15), DriftMonitor(SUMMARY, 0.25, 0.15)
    list(map(alone.add, sample))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(shared.add, sample))
    assert shared.scores() == alone.scores() and shared.drifted


counts = st.integers(0, 10**9)
any_signals = st.builds(Signals, counts, counts, counts, st.floats(0, 1), st.floats(0, 1e9), counts)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(any_signals, max_size=20), st.lists(any_signals, max_size=20))
def test_scores_are_finite_and_a_sample_never_drifts_from_itself(trained, live):
    reference = Reference(summarise(trained))
    assert all(0 <= score < np.inf for score in reference.scores(Sample.of(live)).values())
    assert not any(reference.scores(Sample.of(trained)).values())
