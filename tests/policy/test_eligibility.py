"""The whole request, or none of it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp import Offer
from lrp.dialects.request import read_request
from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES
from lrp.errors import NoEligibleTarget
from lrp.evaluate.evidence import shapes_of, stored_requests
from lrp.model.predictions import Prediction
from tests.support.deciding import LARGE, MEDIUM, SMALL, decider, predicted, route

EASY = predicted(0.95, 0.95, 0.95)
ASK = {"role": "user", "content": "Give this a title."}
PDF = {"type": "document", "source": {"type": "base64", "data": "JVBE"}}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]}


def said(*parts):
    return {"messages": [{"role": "user", "content": [*parts, {"type": "text", "text": "Hi"}]}]}


def returned(part):
    result = {"type": "tool_result", "tool_use_id": "1", "content": [part]}
    return {"messages": [ASK, USE, {"role": "user", "content": [result]}]}


def steps(body, prediction=EASY, **call):
    body = body if "input" in body else {"messages": [ASK]} | body
    call.setdefault("offers", [Offer(SMALL), Offer(LARGE)])
    decision = route(decider(quality_floor=0.5), prediction, body, **call)
    return [decision.model, *(target.model for target in decision.fallbacks)], decision


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"house_style": "dry"}, "unknown_field"),
        ({"messages": [ASK | {"attachments": [{"id": 1}]}]}, "unknown_content"),
        ({"input": [ASK, {"type": "hologram"}]}, "unknown_content"),
        ({"tools": [{"googleSearch": {}}]}, "unknown_content"),
        ({"tools": [{"type": "namespace", "tools": [{"type": "new"}]}]}, "unknown_content"),
        (returned({"type": "hologram"}), "unknown_content"),
        ({"input": "Hi", "conversation": "conv_1"}, "stored_state"),
        ({"input": "Hi", "prompt": {"id": "pmpt_1"}}, "stored_state"),
        ({"input": "Hi", "previous_response_id": "resp_1"}, "stored_state"),
        ({"input": [{"id": "msg_1"}, ASK]}, "stored_state"),
        ({"input": [{"type": "compaction", "encrypted_content": "g"}, ASK]}, "stored_state"),
        (said({"type": "file", "file": {"file_id": "file_1"}}), "stored_state"),
        ({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "hosted_tool"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "hosted_tool"),
        ({"web_search_options": {}}, "hosted_tool"),
        (said(PDF), "takes_no_files"),
        (returned(PDF), "takes_no_files"),
        (said({"type": "input_audio", "input_audio": {"data": "AA"}}), "takes_no_audio"),
    ],
)
def test_what_may_not_reach_a_target_stays_on_the_anchor(body, reason):
    asked, decision = steps(body)
    assert (asked, decision.estimates[0].excluded_reason) == (["large"], reason)


@pytest.mark.parametrize(
    "body",
    [
        {"user": "u", "metadata": {"a": 1}, "store": True, "stop": ["\n"], "audio": None},
        {"messages": [ASK | {"id": "m1", "timestamp": 7}]},
        {"tools": [{"type": "bash_20250124", "name": "bash"}, {"name": "f", "input_schema": {}}]},
        {"input": [ASK], "tools": [{"type": "apply_patch"}, {"type": "local_shell"}]},
        {"input": [{"type": "reasoning", "encrypted_content": "g", "summary": []}, ASK]},
        said({"type": "search_result", "content": [{"type": "text", "text": "A fact."}]}),
    ],
)
def test_what_travels_is_routed(body):
    assert steps(body)[0] == ["small", "large"]


@pytest.mark.parametrize(
    ("dialect", "body", "called_in", "expected"),
    [
        (RESPONSES, {"input": [ASK], "tools": [{"type": "apply_patch"}]}, CHAT, ["large"]),
        (RESPONSES, {"input": [ASK], "tools": [{"type": "custom"}]}, CHAT, ["small", "large"]),
        (RESPONSES, said({"type": "refusal", "refusal": "I cannot."}), CHAT, ["large"]),
        (MESSAGES, {"top_k": 5}, RESPONSES, ["large"]),
        (MESSAGES, {"top_k": 5}, CHAT, ["small", "large"]),
        (MESSAGES, returned(PDF), CHAT, ["large"]),
        (MESSAGES, returned(PDF), RESPONSES, ["small", "large"]),
    ],
)
def test_a_translated_target_gets_only_what_the_translation_carries(
    dialect, body, called_in, expected
):
    offers = [Offer(SMALL, dialect=called_in, accepts_files=True), Offer(LARGE)]
    assert steps(body, offers=offers, dialect=dialect)[0] == expected


def test_another_target_stands_in_only_if_the_anchor_surely_cannot():
    small, medium, narrow = Offer(SMALL), Offer(MEDIUM), Offer(LARGE, context_window=2)
    assert steps({"house_style": "dry"}, offers=[small, medium])[0] == ["medium"]
    assert steps({"house_style": "dry"}, offers=[small, medium, narrow])[0] == ["medium"]
    with pytest.raises(NoEligibleTarget, match="may not hold the stored state"):
        steps({"conversation": "conv_1"}, offers=[small, medium, narrow])


def test_in_shadow_the_first_target_keeps_it():
    assert steps({"conversation": "conv_1"}, shadow=True)[0] == ["small"]


def test_a_response_is_continued_by_the_target_that_gave_it():
    deciding = decider(quality_floor=0.5)
    assert route(deciding, EASY, {"input": "Hi"}, conversation_key="k").model == "small"
    body = {"input": "Now prove it.", "previous_response_id": "resp_1"}
    decision = route(deciding, predicted(0.1, 0.1, 0.9), body, conversation_key="k")
    assert (decision.model, decision.fallbacks) == ("small", [])


@pytest.mark.parametrize(
    ("fields", "length", "lowers", "expected"),
    [
        pytest.param({}, 100, True, ("small", 8192), id="fits-easily"),
        pytest.param({}, 100, False, ("large", None), id="the-caller-would-not-obey"),
        pytest.param({}, 3000, True, ("large", None), id="a-long-answer"),
        pytest.param({"max_tokens": 8000}, 100, True, ("small", None), id="no-need"),
        pytest.param(
            {"thinking": {"type": "enabled", "budget_tokens": 31_999}},
            100,
            True,
            ("large", None),
            id="a-budget-for-thinking",
        ),
    ],
)
def test_a_blanket_cap_is_lowered_where_the_answer_fits_easily(fields, length, lowers, expected):
    prediction = Prediction([0.95] * 3, [float(length)] * 3, None, 0.5, 0)
    offers = [Offer(SMALL, max_output_tokens=8192), Offer(LARGE)]
    body = {"max_tokens": 32_000} | fields
    _, decision = steps(body, prediction, offers=offers, lowers_cap=lowers)
    assert (decision.model, decision.max_tokens) == expected


def test_evaluation_keeps_on_the_anchor_what_serving_would():
    request = read_request({"messages": [ASK], "tools": [{"type": "web_search"}], "top_k": 5})
    [stored] = stored_requests(shapes_of([request]))
    assert stored.needs == request.needs == {"web_search", "sampling"}


KEYS = st.sampled_from(["type", "role", "content", "source", "tools", "output", "environment"])
WORDS = st.sampled_from(["user", "shell", "document", "tool_result", "namespace", 7, None])
VALUES = st.recursive(WORDS, lambda v: st.lists(v, max_size=2) | st.dictionaries(KEYS, v))


@given(VALUES, VALUES)
@settings(max_examples=100, deadline=None)
def test_a_body_of_any_shape_can_be_judged(items, tools):
    assert "unknown_field" in read_request({"input": items, "tools": tools, "new": 1}).needs
