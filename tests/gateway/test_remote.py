"""A policy behind HTTP: what it is told, and what the gateway makes of its replies."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp.core.targets import Target
from lrp.demo.upstream import Reply
from lrp.gateway.remote import PolicyError, read_reply
from tests.gateway.samples import LONG, SHORT, TOOLS, called, chat, tool_step, turns
from tests.support.gateway import DIALECTS
from tests.support.sidecar import wait_for

OFFERED = [Target("acme", "cheap"), Target("acme", "middle"), Target("", "strong")]


@pytest.mark.parametrize(
    ("reply", "order"),
    [
        ({"targetIndex": 1}, [1, 0, 2]),
        ({"targetIndex": 1, "fallbackIndexes": []}, [1]),
        ({"targetIndex": 1, "fallbackIndexes": [2, 1, 2]}, [1, 2]),
        (
            {"target": {"provider": "x", "model": "strong"}, "fallbacks": [{"model": "cheap"}]},
            [2, 0],
        ),
        ({"targetIndex": 0, "estimates": "theirs", "other": 1}, [0, 1, 2]),
    ],
)
def test_a_reply_gives_the_order_of_trial(reply, order):
    decision, _ = read_reply(json.dumps(reply).encode(), OFFERED)
    assert [decision.index, *decision.fallback_indexes] == order


@pytest.mark.parametrize(
    "reply",
    [
        b"<html>",
        b"{}",
        b"[1]",
        b'{"targetIndex": "1"}',
        b'{"targetIndex": true}',
        b'{"targetIndex": -1}',
        b'{"targetIndex": 0, "fallbackIndexes": [3]}',
        b'{"targetIndex": 0, "classLabel": 7}',
        b'{"target": {"model": "other"}}',
        pytest.param(b'{"x":' + b"[" * 30_000, id="deep"),
    ],
)
def test_a_reply_that_is_no_decision_is_an_error(reply):
    with pytest.raises(PolicyError):
        read_reply(reply, OFFERED)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.text(max_size=70), st.lists, max_leaves=4
)
KEYS = ["fallbackIndexes", "classLabel", "probability", "recommendedIndex", "bundleVersion"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(-1, 3), st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2))
def test_any_reply_is_refused_or_safe_to_use(index, fields):
    try:
        decision, _ = read_reply(json.dumps({"targetIndex": index, **fields}).encode(), OFFERED)
    except PolicyError:
        return
    order = [decision.index, *decision.fallback_indexes]
    assert sorted(order) == sorted(set(order) & {0, 1, 2})
    assert decision.recommended_index in (None, 0, 1, 2)
    assert re.fullmatch(r"[\w.:-]{0,64}", decision.label, re.ASCII)


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param((503, b'{"targetIndex": 0}'), id="status"),
        pytest.param((307, b""), id="redirect"),
        pytest.param((200, b'{"targetIndex": 0}' + b" " * 70_000), id="oversize"),
    ],
)
def test_a_policy_error_is_not_retried(remote, relay, upstream, reply):
    relay.reply = reply
    assert (remote.ask("auto", SHORT).status, called(upstream)) == (502, [])
    assert len(relay.bodies["/route"]) == 1


def test_a_policy_that_hangs_times_out(remote, relay, upstream):
    relay.hang = True
    row = remote.row(remote.ask("shadow", LONG))
    assert (row.outcome, row.served_model) == ("shadow_error", "cheap")
    assert row.policy_ms >= 2990


def test_baseline_does_not_call_the_policy(remote, relay, upstream):
    assert remote.row(remote.ask("baseline", LONG)).served_model == "cheap"
    assert relay.bodies["/route"] == []


def test_an_empty_list_of_fallbacks_means_no_failover(remote, relay, upstream):
    relay.reply = 200, b'{"targetIndex": 1, "fallbackIndexes": [], "classLabel": "a\\r\\nb: c"}'
    upstream.script(Reply(status=500))
    answer = remote.ask("auto", SHORT)
    assert (answer.status, called(upstream)) == (500, ["strong"])
    assert answer.lrp("label") == "unsafe_class_label"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_policy_sees_content_only_as_the_guardrails_left_it(remote, relay, upstream, dialect):
    remote.ask("auto", "Write to ann@example.com.", dialect, key="sk-support")
    (body,) = relay.bodies["/route"]
    assert body["text"] == "user: Write to <EMAIL>."
    assert body["request"]["messages"] == [{"role": "user", "content": "Write to <EMAIL>."}]
    assert body["caller"] == {"project": "support", "environment": "staging"}
    assert not re.search("ann@|sk-support|mock|127.0.0.1", json.dumps(body))


def test_the_body_has_every_field_that_a_router_always_sends(remote, relay, upstream, shared):
    sample = json.loads((shared / "contract/payloads/01-short-chat.json").read_text())
    remote.ask("auto", SHORT, max_tokens=128)
    (body,) = relay.bodies["/route"]
    assert sample.keys() <= body.keys()
    assert sample["request"].keys() <= body["request"].keys()
    assert sample["targets"][0].keys() - {"tier"} <= body["targets"][0].keys()
    for name in ("text", "requirements", "inputModalities"):
        assert body[name] == sample[name]
    for name in ("dialect", "estimatedTokens", "textChars", "hasTools", "stream", "maxTokens"):
        assert body["context"][name] == sample["context"][name]


def test_the_ledger_gets_the_sidecars_predictions(remote, gateway, relay, upstream):
    far, near = (proxy.row(proxy.ask("auto", LONG)) for proxy in (remote, gateway))
    for column in ("bundle_version", "served_quality", "served_est_cost", "topic", "probability"):
        assert getattr(far, column) == getattr(near, column) is not None


def test_the_policy_is_told_who_served_and_whose_cache_is_warm(remote, relay, upstream):
    prompt = "Is part 8 in stock?"
    made = Reply(tool_calls=[("stock", {"part": 8})], input_tokens=900, cached_tokens=800)
    upstream.script(Reply(status=500), made)
    remote.row(remote.ask("auto", prompt, tools=TOOLS["chat"]))
    step = remote.ask("auto", tool_step(prompt), tools=TOOLS["chat"])
    remote.row(step)
    remote.ask("auto", [*tool_step(prompt), *turns("Thanks.", SHORT)], tools=TOOLS["chat"])
    first, second, third = (body["context"] for body in relay.bodies["/route"])
    fallback = {"provider": "", "model": called(upstream)[1]}
    assert not first.keys() & {"servedTarget", "warmTarget", "promptCacheState"}
    assert (second["servedTarget"], second["warmTarget"]) == (fallback, fallback)
    assert (second["cachedInputTokens"], step.lrp("label")) == (800, "lrp:tool-loop")
    assert "warmTarget" not in third  # the last call reported no cached tokens
    assert first["conversationKey"] == third["conversationKey"]


def test_a_session_header_names_the_conversation(remote, relay, upstream):
    for prompt in (SHORT, LONG):
        answer = remote.post(chat("pinned", prompt), headers={"x-litellm-session-id": "ticket-9"})
    assert (answer.lrp("label"), answer.lrp("served")) == ("lrp:pinned", "cheap")
    assert "ticket-9" not in json.dumps(relay.bodies)


def test_feedback_reports_each_attempt(remote, relay, upstream):
    upstream.script(Reply(status=500), Reply("Done.", input_tokens=700, output_tokens=300))
    name = remote.ask("auto", SHORT).lrp("request-id")

    def both():
        bodies = [body for body in relay.bodies["/feedback"] if body["requestId"] == name]
        return len(bodies) == 2 and len(relay.feedback_statuses) >= 2 and bodies

    failed, served = wait_for(both)
    assert (failed["selectedTarget"]["model"], failed["status"]) == ("cheap", 500)
    assert (served["selectedTarget"]["model"], served["status"]) == ("strong", 200)
    assert served["usage"]["totalTokens"] == 1000
    assert set(relay.feedback_statuses) == {204}
