"""One other model, a fixed mix, a value for each workload, and an anchor for each group."""

import subprocess
import sys
from collections import Counter

import msgspec
import pytest

from lrp.core.decision import Label, Offer
from lrp.errors import ConfigError
from lrp.policy.config import Config
from lrp.policy.decider import Decider
from tests.support.deciding import (
    LARGE,
    MANIFEST,
    MEDIUM,
    SMALL,
    decider,
    outcome,
    predicted,
    route,
)

PREDICTED = predicted(0.6, 0.8, 0.9)
MIX = {"quality_floor": 0, "mix": {"small": 0.3, "p/medium": 0.7}}
PROMPTS = [f"Question {number}" for number in range(1000)]


def test_one_model_serves_even_unfamiliar_requests_and_the_anchor_stands_in_for_it():
    single = decider(quality_floor=0, mix={"medium": 1})
    assert outcome(route(single, predicted(0.9, 0.1, 0.9, novelty=3))) == ("medium", "single-model")
    assert route(single, PREDICTED, offers=[Offer(SMALL), Offer(LARGE)]).model == "large"
    assert route(decider(quality_floor=0.85, mix={"medium": 1}), PREDICTED).model == "large"


def test_a_mix_keeps_its_shares_and_reports_them_as_probabilities():
    mixed = decider(**MIX)
    seen = Counter((d.model, d.probability) for d in (route(mixed, PREDICTED, p) for p in PROMPTS))
    assert set(seen) == {("small", 0.3), ("medium", 0.7)}
    assert seen["small", 0.3] == pytest.approx(300, abs=45)


def test_the_probability_of_a_mix_that_explores_is_that_of_both_draws():
    mixed = decider(**MIX, explore_rate=0.3, exploration_projects=["web"])
    decisions = [route(mixed, PREDICTED, prompt, project="web") for prompt in PROMPTS]
    chances = {decision.model: decision.probability for decision in decisions}
    assert chances == pytest.approx({"small": 0.31, "medium": 0.59, "large": 0.1})


def test_a_conversation_keeps_its_draw_at_every_turn_and_when_prediction_fails():
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    for prompt in PROMPTS[:30]:
        first = [{"role": "user", "content": prompt}]
        later = [
            *first,
            {"role": "assistant", "content": "So."},
            {"role": "user", "content": "Why?"},
        ]
        loop = [*later, {"role": "assistant", "tool_calls": [call]}]
        loop += [{"role": "tool", "tool_call_id": "1", "content": "Found."}]
        models = {route(decider(**MIX), PREDICTED, body).model for body in (first, later, loop)}
        models.add(route(decider(**MIX), None, later, degraded=Label.LATENCY_FALLBACK).model)
        models.add(
            route(
                decider(**MIX), PREDICTED, later, conversation_key="k", key_from_opening=True
            ).model
        )
        assert len(models) == 1


def test_a_named_conversation_is_drawn_by_its_key():
    mixed = decider(**MIX)
    assert len({route(mixed, PREDICTED, p, conversation_key="k").model for p in PROMPTS[:30]}) == 1
    assert len({route(mixed, PREDICTED, conversation_key=p).model for p in PROMPTS[:30]}) == 2


def test_another_process_draws_alike():
    program = (
        "from tests.support.deciding import *\n"
        f"print(*(route(decider(**{MIX}), predicted(1, 1, 1), p).model for p in {PROMPTS[:20]}))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == [route(decider(**MIX), PREDICTED, p).model for p in PROMPTS[:20]]


@pytest.mark.parametrize(
    ("recognised", "call", "expected"),
    [
        pytest.param("chat", {}, "small", id="no-value"),
        pytest.param("code", {}, "medium", id="recognised"),
        pytest.param("legal", {}, "large", id="recognised-as-one-for-the-anchor"),
        pytest.param("chat", {"workload": " Legal"}, "large", id="named"),
        pytest.param("legal", {"workload": "chat"}, "small", id="a-trusted-name-may-lower"),
        pytest.param("code", {"workload": "unheard-of"}, "medium", id="an-unknown-name"),
        pytest.param("chat", {"claimed_workload": "code"}, "medium", id="a-claim-raises"),
        pytest.param("legal", {"claimed_workload": "chat"}, "large", id="a-claim-never-lowers"),
        pytest.param("legal", {"claimed_workload": "code"}, "large", id="nor-to-another-value"),
    ],
)
def test_a_workload_raises_the_value_of_quality(recognised, call, expected):
    names = ["chat", "code", "legal"]
    rules = {"quality_floor": 0, "workload_values_usd": {"code": 0.001, "legal": "anchor"}}
    manifest = msgspec.structs.replace(MANIFEST, workloads=names)
    deciding = Decider(manifest, Config.parse({"groups": {"*": rules}}))
    prediction = PREDICTED._replace(workload=names.index(recognised))
    assert route(deciding, prediction, **call).model == expected


def test_a_claim_takes_a_request_out_of_a_mix_only_to_the_anchor():
    values = {"chat": 1e-9, "legal": "anchor"}
    mixed = decider(quality_floor=0, mix={"medium": 1}, workload_values_usd=values)
    calls = {"workload": "chat"}, {"claimed_workload": "chat"}, {"claimed_workload": "legal"}
    assert [route(mixed, PREDICTED, **call).model for call in calls] == ["small", "medium", "large"]


def test_a_groups_anchor_takes_what_cannot_be_routed():
    own = decider(anchor="medium", quality_floor=0)
    assert route(own, predicted(0.9, 0.9, 0.9, novelty=2)).target == MEDIUM
    assert route(own, None, degraded=Label.LATENCY_FALLBACK).target == MEDIUM
    assert route(own, None, "").target == MEDIUM
    assert route(decider(anchor="medium", always_anchor=True), PREDICTED).target == MEDIUM


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"anchor": "huge"}, "anchor: 'huge' is not a trained target"),
        ({"mix": {"new": 1}}, "mix: 'new' is not a trained target"),
        ({"mix": {"small": 0.5}}, "must add up to 1"),
        ({"workload_values_usd": {"legal": "high"}}, "workload_values_usd.legal"),
    ],
)
def test_wrong_settings_are_refused_before_any_request(rules, message):
    with pytest.raises(ConfigError, match=message):
        decider(**rules)
