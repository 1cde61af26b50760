from collections import Counter

import pytest

from lrp import Attempt, CacheHit, Call, Label, Offer
from lrp.policy.memory import MemoryState, conversation_id
from tests.support.deciding import (
    LARGE,
    MEDIUM,
    NEW,
    SMALL,
    STRANGER,
    decider,
    outcome,
    predicted,
    route,
)
from tests.support.transcripts import DIALECTS, FOLLOW_UP, LOOP, OPENING, chat

EASY, HARD = predicted(0.9, 0.92, 0.95), predicted(0.2, 0.5, 0.95)
THREE = [Offer(SMALL), Offer(MEDIUM), Offer(LARGE)]


def feed(deciding, target, ms, status=200, ttfb_ms=None, conversation_key=""):
    attempt, rules = (
        Attempt.reported(target, status, ms, ttfb_ms),
        deciding.candidates(Call()).rules,
    )
    deciding.memory.add_latency("*", rules, attempt)
    deciding.memory.note_feedback(
        "*", conversation_id("*", conversation_key), target, status == 200
    )


@pytest.mark.parametrize(
    ("rules", "prediction", "expected"),
    [
        ({"latency_evidence": {"p/small": 900}}, EASY, ("medium", "cheapest-above-floor")),
        ({"latency_evidence": {"p/small": 500}}, EASY, ("small", "cheapest-above-floor")),
        ({"latency_evidence": {"p/large": 900}}, HARD, ("medium", "latency-constrained")),
        ({"unknown_latency": "exclude"}, EASY, ("large", "latency-unknown-excluded")),
        (
            {"unknown_latency": "exclude", "latency_evidence": {"p/small": 900}},
            EASY,
            ("large", "latency-constrained"),
        ),
    ],
)
def test_the_latency_gate_removes_slow_targets(rules, prediction, expected):
    assert outcome(route(decider(latency_p95_ms_max=500, **rules), prediction)) == expected


def test_feedback_supersedes_configured_latency_for_the_last_64_calls():
    deciding = decider(latency_p95_ms_max=500, latency_evidence={"p/small": 100})
    feed(deciding, SMALL, 900)
    feed(deciding, SMALL, 3, status=503)
    assert route(deciding, EASY).estimates[1].latency_p95_ms == 900
    for _ in range(64):
        feed(deciding, SMALL, 200)
    assert route(deciding, EASY).model == "small"


def test_the_gate_can_watch_the_first_byte():
    deciding = decider(latency_p95_ms_max=500, latency_metric="ttfb")
    feed(deciding, SMALL, 9000, ttfb_ms=100)
    assert route(deciding, EASY).model == "small"


def test_a_pin_holds_until_it_expires():
    now = [0.0]
    deciding = decider(MemoryState(10, clock=lambda: now[0]), pin_ttl_s=60)
    route(deciding, EASY, conversation_key="a")
    assert outcome(route(deciding, HARD, conversation_key="a")) == ("small", "pinned")
    assert route(deciding, HARD, conversation_key="b").model == "large"
    assert route(deciding, HARD, conversation_key="a", offers=THREE[1:]).model == "large"
    now[0] = 61
    assert outcome(route(deciding, EASY, conversation_key="a")) == ("small", "cheapest-above-floor")


def test_without_a_key_the_opening_identifies_the_conversation():
    deciding = decider(pin_ttl_s=60)
    route(deciding, EASY, chat(OPENING))
    assert route(deciding, HARD, chat(FOLLOW_UP)).label == Label.PINNED
    assert route(deciding, HARD, chat(FOLLOW_UP), project="other").model == "large"


@pytest.mark.parametrize(
    "first",
    [
        {"prediction": None, "degraded": Label.LATENCY_FALLBACK},
        {"prediction": EASY, "project": "lab"},
        {"prediction": EASY, "commit": False},
    ],
    ids=["fallback", "exploration", "explanation"],
)
def test_only_learned_choices_are_pinned(first):
    deciding = decider(pin_ttl_s=60, explore_rate=1, exploration_projects=["lab"])
    route(deciding, conversation_key="a", **first)
    assert route(deciding, HARD, conversation_key="a").label == Label.CHEAPEST_ABOVE_FLOOR


def test_the_oldest_pin_goes_when_there_are_too_many():
    deciding = decider(top={"max_pins": 2}, pin_ttl_s=60)
    for key in "abc":
        route(deciding, EASY, conversation_key=key)
    assert route(deciding, HARD, conversation_key="b").label == Label.PINNED
    assert route(deciding, HARD, conversation_key="a").model == "large"


def test_only_the_warm_target_gets_the_cached_price():
    body, both = "word" * 60_000, predicted(0.1, 0.9, 0.9)
    assert route(decider(), both, body).model == "medium"
    warm = route(decider(), both, body, offers=THREE, cache=CacheHit(LARGE, 58_000))
    assert warm.model == "large"
    assert [e.est_cost for e in warm.estimates[1:]] == pytest.approx([0.0601, 0.0316], rel=1e-3)
    assert route(decider(), both, body, cache=CacheHit()).model == "medium"
    assert route(decider(), predicted(0, 0.9, 0.5), body, cache=CacheHit(LARGE)).model == "medium"


def test_a_cache_hit_belongs_to_whoever_served_the_conversation():
    deciding, body = decider(), "word" * 60_000
    route(deciding, HARD, body, conversation_key="a")
    later = route(deciding, predicted(0.1, 0.9, 0.9), body, conversation_key="a", cache=CacheHit())
    assert later.model == "large"


@pytest.mark.parametrize("write", DIALECTS)
def test_a_tool_loop_stays_without_any_state(write):
    rules = {"quality_floor": 0, "quality_value_usd": 0.004}
    first = route(decider(**rules), HARD, write(OPENING))
    later = route(decider(**rules), HARD, write(LOOP))
    assert (later.model, later.label) == (first.model, Label.TOOL_LOOP)
    assert later.estimates == first.estimates


def test_a_tool_loop_follows_the_fallback_that_served_and_the_next_turn_is_free():
    deciding = decider()
    assert route(deciding, EASY, chat(OPENING), conversation_key="a").model == "small"
    feed(deciding, MEDIUM, 300, conversation_key="a")
    assert outcome(route(deciding, EASY, chat(LOOP), conversation_key="a")) == (
        "medium",
        "tool-loop",
    )
    assert route(deciding, EASY, chat(FOLLOW_UP), conversation_key="a").model == "small"


@pytest.mark.parametrize("served", [None, SMALL], ids=["worked-out", "known"])
def test_a_tool_loop_that_outgrows_its_target_moves_and_says_so(served):
    offers = [Offer(SMALL, context_window=2000), Offer(LARGE)]
    assert route(decider(), EASY, chat(OPENING), offers=offers).model == "small"
    later = route(decider(), EASY, chat(LOOP), offers=offers, served=served)
    assert outcome(later) == ("large", "cheapest-above-floor")
    assert "routed afresh" in later.note


def test_a_tool_loop_stays_on_an_explored_target():
    deciding = decider(explore_rate=1, exploration_projects=["lab"])
    for key in "abcdefghij":
        first = route(deciding, EASY, chat(OPENING), project="lab", conversation_key=key)
        later = route(deciding, EASY, chat(LOOP), project="lab", conversation_key=key)
        assert (later.model, later.probability) == (first.model, 1)


@pytest.mark.parametrize(
    "rules",
    [
        {"exploration_strategy": "epsilon_greedy"},
        {"exploration_strategy": "thompson"},
        {"uncertainty_abstention": True, "uncertainty_threshold": 0.15},
        {"cold_start_exploration": True},
    ],
)
def test_the_stated_probability_is_that_of_the_choice(rules, seeded):
    deciding = decider(explore_rate=0.5, exploration_projects=["lab"], **rules)
    unsure = predicted(0.82, 0.85, 0.95, spread=[0.1, 0.2, 0.05])
    weights = Counter()
    for _ in range(3000):
        decision = route(deciding, unsure, project="lab")
        weights[decision.model] += 1 / decision.probability / 3000
    assert len(weights) >= 2
    assert list(weights.values()) == pytest.approx([1] * len(weights), abs=0.15)
    assert ("new" in weights) == ("cold_start_exploration" in rules)


def test_only_listed_projects_explore_and_thompson_needs_an_ensemble():
    rules = {"explore_rate": 1, "exploration_projects": ["lab"]}
    assert route(decider(**rules), EASY, project="lab").label == Label.EXPLORE
    assert route(decider(**rules), EASY, project="shop").label == Label.CHEAPEST_ABOVE_FLOOR
    thompson = decider(exploration_strategy="thompson", **rules)
    assert route(thompson, EASY, project="lab").label == Label.CHEAPEST_ABOVE_FLOOR


def test_cold_start_serves_when_no_target_is_trained():
    deciding = decider(cold_start_exploration=True, explore_rate=1, exploration_projects=["lab"])
    decision = route(deciding, EASY, project="lab", offers=[Offer(NEW)])
    assert outcome(decision) == ("new", "explore-cold-start")


@pytest.mark.parametrize(
    ("spread", "refuge", "expected"),
    [
        ([0.15, 0, 0], None, ("small", "cheapest-above-floor")),
        ([0.16, 0, 0], None, ("large", "uncertain")),
        ([0.16, 0, 0], ["p", "medium"], ("medium", "uncertain")),
        ([0.16, 0, 0], ["p", "gone"], ("large", "uncertain")),
        (None, None, ("large", "uncertain-unavailable")),
    ],
)
def test_abstention_moves_away_from_an_unsure_choice(spread, refuge, expected):
    deciding = decider(uncertainty_abstention=True, abstention_anchor=refuge)
    decision = route(deciding, predicted(0.9, 0.92, 0.95, spread))
    assert outcome(decision) == expected
    assert SMALL in (decision.target, decision.fallbacks[0])


@pytest.mark.parametrize("refuge", [None, LARGE])
def test_abstention_stays_rather_than_move_to_an_untrained_target(refuge):
    deciding = decider(uncertainty_abstention=True, abstention_anchor=refuge)
    offers = [Offer(STRANGER), Offer(NEW), Offer(SMALL)]
    decision = route(deciding, predicted(0.9, 0.92, 0.95, [0.3] * 3), offers=offers)
    assert outcome(decision) == ("small", "uncertain")
    assert decision.fallbacks == [STRANGER, NEW]


@pytest.mark.parametrize(
    ("rules", "medium", "label"),
    [
        ({}, 0.5, "latency-constrained"),
        ({"always_anchor": True}, 0.5, "latency-constrained"),
        ({}, 0.9, "unfamiliar"),
    ],
)
def test_a_gated_anchor_that_leaves_nothing_above_the_floor_is_reported(rules, medium, label):
    deciding = decider(latency_p95_ms_max=500, latency_evidence={"p/large": 900}, **rules)
    decision = route(deciding, predicted(0.2, medium, 0.95, novelty=2))
    assert outcome(decision) == ("medium", label)
