"""Modes, fallbacks, replicas, tools and conversations, through a running gateway."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lrp.core.files import read_yaml, write_atomic
from lrp.demo.upstream import Reply
from tests.gateway.samples import LEARNED, LONG, SHORT, TOOLS, called, chat, tool_step, turns
from tests.support.gateway import DIALECTS, write_config
from tests.support.sidecar import wait_for


@pytest.mark.parametrize(
    ("prompt", "fields", "fails"),
    [
        pytest.param(SHORT, {}, False, id="short"),
        pytest.param(LONG, {}, False, id="long"),
        pytest.param(LONG, {}, True, id="first-fails"),
        pytest.param(SHORT, {"tools": TOOLS["chat"]}, False, id="first-ineligible"),
    ],
)
def test_shadow_and_baseline_serve_alike(gateway, upstream, prompt, fields, fails):
    sent = {}
    for mode in ("shadow", "baseline"):
        upstream.reset()
        upstream.script(*[Reply(status=500)] * fails)
        row = gateway.row(gateway.ask(f"limits-{mode}", prompt, **fields))
        sent[mode] = [call.body for call in upstream.calls], row.served_model, row.cost_usd
        assert (row.mode, row.recommended_model is None) == (mode, mode == "baseline")
    assert sent["shadow"] == sent["baseline"]
    assert sent["shadow"][1] == ("strong" if fails or fields else "cheap")


def test_a_policy_that_holds_itself_in_shadow_is_recorded_so(gateway, upstream):
    row = gateway.row(gateway.ask("held", LONG))
    assert (row.mode, row.recommended_model, row.served_model) == ("shadow", "strong", "cheap")


def test_other_groups_are_untouched(gateway, upstream):
    answers = [gateway.post(chat("plain")) for _ in range(24)]
    assert set(called(upstream)) == {"plain-a", "plain-b"}
    assert not [name for each in answers for name in each.headers if name.startswith("x-lrp")]
    upstream.reset()
    upstream.script(Reply(status=400))
    assert gateway.post(chat("plain")).status == 400  # no failover has been switched on
    assert len(upstream.calls) == 1
    gateway.row(gateway.ask("auto", SHORT))
    assert gateway.rows(group_name="plain") == []


def test_replicas_keep_litellms_balancing(gateway, upstream):
    assert {gateway.post(chat("replicas")).lrp("served") for _ in range(24)} == {"cheap"}
    assert set(called(upstream)) == {"cheap-east", "cheap-west"}


def test_every_replica_is_tried_before_the_next_target(gateway, upstream):
    upstream.script(*[Reply(status=500)] * 3)
    answer = gateway.ask("replicas", SHORT)
    assert sorted(called(upstream)[:3]) == ["cheap-east", "cheap-spare", "cheap-west"]
    assert gateway.attempts(answer) == [("cheap", 500)] * 3 + [("strong", 200)]


@pytest.mark.parametrize("status", [400, 401, 429, 503])
def test_any_provider_error_moves_down_our_order(gateway, upstream, status):
    upstream.script(Reply(status=status))
    assert gateway.attempts(gateway.ask("auto", LONG)) == [("strong", status), ("cheap", 200)]


def test_a_configured_order_does_not_override_the_policy(gateway, upstream):
    upstream.script(Reply(status=500))
    answer = gateway.ask("ordered", SHORT)
    assert gateway.attempts(answer) == [("cheap", 500), ("strong", 200)]
    assert json.loads(gateway.row(answer).eligible) == ["strong", "cheap"]


@pytest.mark.parametrize("group", ["auto", "ordered"])
@pytest.mark.parametrize("stream", [False, True])
def test_when_all_fail_the_caller_gets_a_providers_error(gateway, upstream, group, stream):
    upstream.script(*[Reply(status=503)] * 9)
    answer = gateway.ask(group, SHORT, stream=stream)
    assert (answer.status, answer.lrp("served")) == (503, None)
    assert called(upstream) == ["cheap", "strong"]
    row = gateway.row(answer)
    assert (row.status, row.served_model, row.cost_usd, row.attempts) == (503, None, None, 2)


def test_the_operators_fallback_comes_after_ours(gateway, upstream):
    upstream.script(Reply(status=500), Reply(status=500))
    answer = gateway.ask("backed", SHORT)
    assert gateway.attempts(answer) == [("cheap", 500), ("strong", 500), ("openai/spare", 200)]


def test_a_request_that_a_guardrail_moved_does_not_fall_back_to_us(proxy, upstream):
    upstream.script(Reply(status=400))
    assert proxy.ask("backed", "KEEP-IN-HOUSE").status == 400
    assert called(upstream) == ["in-house"]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("group", ["auto", "mixed"])
def test_a_tool_loop_stays_on_the_fallback_that_made_the_call(
    gateway, upstream, dialect, stream, group
):
    prompt = f"Is part 7 in stock? {dialect} {stream}"
    upstream.script(Reply(status=500), Reply(tool_calls=[("stock", {"part": 7})]))
    first = gateway.ask(group, prompt, dialect, stream=stream, tools=TOOLS[dialect])
    assert first.calls == (("stock", {"part": 7}),)
    step = gateway.ask(
        group, tool_step(prompt, dialect), dialect, stream=stream, tools=TOOLS[dialect]
    )
    failed, made, followed = upstream.calls
    assert failed.model != made.model == followed.model
    assert (step.lrp("label"), step.text) == ("lrp:tool-loop", f"Answer from {made.model}.")
    assert [call.request.tool_count for call in upstream.calls] == [1, 1, 1]
    assert ("anthropic" in (failed.dialect, made.dialect)) == (group == "mixed")
    assert gateway.row(step).cost_usd > 0


def test_the_next_user_turn_is_free_to_move(gateway, upstream):
    gateway.ask("auto", SHORT)
    assert gateway.ask("auto", turns(SHORT, LONG)).lrp("served") == "strong"


def test_two_keys_never_share_a_pin(gateway, upstream):
    gateway.ask("pinned", "Hello.", key="sk-support")
    answer = gateway.ask("pinned", turns("Hello.", LONG), key="sk-billing")
    assert (answer.lrp("label"), answer.lrp("served")) == (LEARNED, "strong")


def test_the_latency_gate_learns_from_the_gateways_own_calls(gateway, upstream):
    upstream.script(Reply(delay=1.0))
    assert gateway.row(gateway.ask("timed", SHORT)).served_model == "cheap"
    assert gateway.ask("timed", SHORT).lrp("served") == "strong"


def test_the_gateway_follows_its_store_with_no_failed_request(gateway, store, upstream):
    shutil.copytree(store / "first", store / "second")
    config = read_yaml(store / "second" / "lrp.yaml")
    config["groups"]["*"]["always_anchor"] = True
    write_config(store / "second" / "lrp.yaml", config)
    shutil.copytree(store / "first", store / "damaged")
    (store / "damaged" / "bundle" / "manifest.json").write_text("{}")
    answers, stop = [], threading.Event()

    def load():
        while not stop.is_set():
            answers.append(gateway.post(chat("auto")))

    gateway.ask("pinned", "Pinned before the switch.")
    with ThreadPoolExecutor() as callers:
        running = [callers.submit(load) for _ in range(2)]
        try:
            write_atomic(store / "current", "second\n")
            wait_for(lambda: answers and answers[-1].lrp("label") == "lrp:always-anchor")
            later = gateway.ask("pinned", turns("Pinned before the switch.", LONG))
            write_atomic(store / "current", "damaged\n")
            wait_for(lambda: "the old policy stays" in gateway.log)
            kept = gateway.ask("auto", SHORT)
        finally:
            write_atomic(store / "current", "first\n")
            try:
                wait_for(lambda: answers[-1].lrp("label") == LEARNED)
            finally:
                stop.set()
    assert [caller.result() for caller in running] == [None, None]
    assert {answer.status for answer in answers} == {200}
    assert (later.lrp("label"), kept.lrp("label")) == ("lrp:pinned", "lrp:always-anchor")
