"""The policy, and every fallback, choose only among the targets that can take the request."""

import json

import pytest

from lrp.demo.upstream import Reply
from tests.gateway.samples import IMAGE, LONG, SCHEMA, SHORT, TOOLS, called, chat, turns, user

FORMAT = {"type": "json_schema", "json_schema": {"name": "part", "schema": SCHEMA}}
BIG_TOOL = {"type": "function", "function": {"name": "stock", "description": "word " * 1800}}
SOURCE = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
NEEDS = {
    "window": ("chat", [{"role": "system", "content": "note " * 7000}, user(SHORT)], {}),
    "window-with-cap": ("chat", turns("note " * 4000, SHORT), {"max_tokens": 3500}),
    "output-cap": ("chat", SHORT, {"max_completion_tokens": 5000}),
    "responses-output-cap": ("responses", SHORT, {"max_output_tokens": 5000}),
    "messages-output-cap": ("messages", SHORT, {"max_tokens": 5000}),
    "responses-instructions": ("responses", SHORT, {"instructions": "note " * 7000}),
    "messages-system": ("messages", SHORT, {"system": "note " * 7000}),
    "earlier-image": ("chat", turns([IMAGE], SHORT), {}),
    "messages-image": ("messages", [user([{"type": "image", "source": SOURCE}])], {}),
    "structure": ("chat", SHORT, {"response_format": FORMAT}),
    **{f"{name}-tools": (name, SHORT, {"tools": tools}) for name, tools in TOOLS.items()},
}


def eligible(gateway, answer):
    return json.loads(gateway.row(answer).eligible)


@pytest.mark.parametrize(("dialect", "prompt", "fields"), NEEDS.values(), ids=NEEDS)
def test_a_target_that_cannot_take_the_request_is_not_offered(
    gateway, upstream, dialect, prompt, fields
):
    answer = gateway.ask("limits", prompt, dialect, **fields)
    assert called(upstream) == ["strong"]
    assert eligible(gateway, answer) == ["strong"]


def test_a_plain_request_is_offered_both(gateway, upstream):
    assert eligible(gateway, gateway.ask("limits", SHORT)) == ["cheap", "strong"]


def test_no_fallback_goes_to_an_ineligible_target(gateway, upstream):
    upstream.script(Reply(status=500), model="strong")
    answer = gateway.ask("limits", SHORT, tools=TOOLS["chat"])
    assert (answer.status, called(upstream)) == (500, ["strong"])


def test_a_request_that_fits_nowhere_is_refused_with_the_sizes(gateway, upstream):
    answer = gateway.ask("limits", "note " * 15_000, tools=[BIG_TOOL])
    assert (answer.status, called(upstream)) == (400, [])
    assert "strong has a window of 20,000 tokens, and about 21,0" in answer.text
    assert gateway.row(answer).outcome == "no_eligible_target"


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"max_tokens": 5000}, id="output-cap"),
        pytest.param({"messages": turns("note " * 15_000, SHORT)}, id="window"),
        pytest.param({"messages": turns([IMAGE], SHORT)}, id="image"),
        pytest.param({"response_format": FORMAT}, id="structure"),
        pytest.param({"reasoning_effort": "high"}, id="reasoning"),
    ],
)
def test_litellms_data_on_a_model_counts_too(gateway, upstream, fields):
    assert eligible(gateway, gateway.post(chat("listed") | fields)) == ["strong"]


def test_a_target_is_not_sent_a_parameter_that_it_refuses(gateway, upstream):
    assert eligible(gateway, gateway.ask("fussy", SHORT, temperature=0.2)) == ["strong"]
    assert eligible(gateway, gateway.ask("fussy", SHORT, temperature=1)) == ["cheap", "strong"]
    assert called(upstream) == ["strong", "o3"]


@pytest.mark.parametrize(
    ("group", "key", "fields", "expected"),
    [
        pytest.param("access", "sk-cheap-only", {}, ["cheap"], id="access-group"),
        pytest.param("regions", "sk-europe", {}, ["strong"], id="region"),
        pytest.param(
            "tagged", "sk-support", {"metadata": {"tags": ["paid"]}}, ["strong"], id="tag"
        ),
    ],
)
def test_the_callers_access_comes_first(gateway, upstream, group, key, fields, expected):
    for prompt in (SHORT, LONG):
        answer = gateway.post(chat(group, prompt, **fields), key=key)
        assert eligible(gateway, answer) == expected
    assert called(upstream) == expected * 2


def test_a_key_reaches_only_its_own_groups(gateway, upstream):
    assert gateway.ask("auto", SHORT, key="sk-narrow").status == 200
    assert gateway.ask("pinned", SHORT, key="sk-narrow").status in (401, 403)
    assert gateway.ask("auto-strong", SHORT, key="sk-narrow").status in (401, 403)
    assert called(upstream) == ["cheap"]


def test_a_target_that_is_cooling_down_is_not_offered(gateway, upstream):
    upstream.script(Reply(status=429), model="cheap")
    first = gateway.ask("cooling", SHORT)
    assert gateway.attempts(first) == [("cheap", 429), ("strong", 200)]
    assert eligible(gateway, gateway.ask("cooling", SHORT)) == ["strong"]


def test_a_stored_response_is_continued_where_it_is_stored(gateway, upstream):
    first = json.loads(gateway.post({"model": "auto", "input": SHORT}, "responses").text)
    answer = gateway.ask("auto", LONG, "responses", previous_response_id=first["id"])
    assert called(upstream) == ["cheap", "cheap"]
    assert eligible(gateway, answer) == ["cheap"]
