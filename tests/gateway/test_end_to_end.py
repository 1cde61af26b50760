"""The eleven end-to-end checks, with real processes and the ledger as the witness."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lrp.demo.upstream import Reply
from tests.gateway.samples import LEARNED, LONG, SHORT, called, chat, turns
from tests.support.gateway import DIALECTS, MASTER_KEY
from tests.support.sidecar import TOKEN, wait_for

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@every_dialect
@streamed_or_not
@pytest.mark.parametrize(
    ("prompt", "model"),
    [pytest.param(SHORT, "cheap", id="E01-short"), pytest.param(LONG, "strong", id="E02-long")],
)
def test_each_request_goes_to_the_model_that_suffices(
    proxy, upstream, dialect, stream, prompt, model
):
    upstream.script(Reply("Done.", input_tokens=700, output_tokens=300))
    answer = proxy.ask("auto", prompt, dialect, stream=stream)
    assert answer.text == "Done."
    assert [answer.lrp(name) for name in ("label", "recommended", "served")] == [
        LEARNED,
        model,
        model,
    ]
    assert called(upstream) == [model]
    row = proxy.row(answer)
    assert (row.served_model, row.recommended_model, row.label) == (model, model, LEARNED)
    assert (row.mode, row.outcome, row.status, row.error_class) == (
        "enforce",
        "selected",
        200,
        None,
    )
    assert (row.input_tokens, row.output_tokens) == (700, 300)
    assert row.cost_usd == pytest.approx(0.0001 if model == "cheap" else 0.001)
    assert (row.ttfb_ms is not None) == row.stream == stream
    assert 0 < (row.ttfb_ms or row.policy_ms) <= row.latency_ms
    assert proxy.attempts(answer) == [(model, 200)]


@every_dialect
def test_e03_a_policy_that_is_down_fails_closed(remote, relay, upstream, dialect):
    before = len(remote.rows(outcome="fail_closed"))
    with relay.down():
        answer = remote.ask("auto", SHORT, dialect)
    assert answer.status == 502
    assert "routing-policy-error" in answer.text
    assert called(upstream) == []
    row = wait_for(lambda: remote.rows(outcome="fail_closed")[before:])[0]
    assert (row.status, row.served_model, row.attempts) == (502, None, 0)


def test_e04_with_fallback_the_first_target_serves(remote, relay, upstream):
    with relay.down():
        answer = remote.ask("open", LONG)
    row = remote.row(answer)
    assert (row.served_model, row.outcome, row.recommended_model) == ("cheap", "fallback", None)
    assert called(upstream) == ["cheap"]


def test_e05_an_index_out_of_range_fails_closed(remote, relay, upstream):
    relay.reply = 200, b'{"targetIndex": 2}'
    answer = remote.ask("auto", SHORT)
    assert (answer.status, remote.row(answer).outcome) == (502, "fail_closed")
    assert called(upstream) == []


def test_e06_without_content_the_first_target_serves(remote, relay, upstream):
    row = remote.row(remote.ask("blind", LONG))
    assert (row.served_model, row.label) == ("cheap", "lrp:no-request-content")
    assert "Review" not in json.dumps(relay.bodies)


@every_dialect
@streamed_or_not
def test_e07_when_cheap_fails_strong_serves(proxy, upstream, dialect, stream):
    upstream.script(Reply(status=500), model="cheap")
    answer = proxy.ask("auto", SHORT, dialect, stream=stream)
    assert answer.text == "Answer from strong."
    assert (answer.lrp("recommended"), answer.lrp("served")) == ("cheap", "strong")
    assert called(upstream) == ["cheap", "strong"]
    row = proxy.row(answer)
    assert (row.recommended_model, row.served_model, row.status) == ("cheap", "strong", 200)
    assert row.cost_usd == pytest.approx((row.input_tokens + row.output_tokens) / 1e6)
    assert proxy.attempts(answer) == [("cheap", 500), ("strong", 200)]


def test_e08_a_pinned_conversation_stays(proxy, upstream):
    proxy.ask("pinned", SHORT)
    row = proxy.row(proxy.ask("pinned", turns(SHORT, LONG)))
    assert (row.served_model, row.label) == ("cheap", "lrp:pinned")


def test_e09_five_hundred_alternating_requests_are_all_learned(gateway, upstream):
    bodies = [chat("auto", prompt) for prompt in (SHORT, LONG)] * 250
    with ThreadPoolExecutor(4) as callers:
        answers = list(callers.map(gateway.post, bodies))
    ids = [answer.lrp("request-id") for answer in answers]

    def all_rows():
        rows = {row.request_id: row for row in gateway.rows(group_name="auto")}
        return rows.keys() >= set(ids) and [rows[name] for name in ids]

    rows = wait_for(all_rows)
    assert [row.served_model for row in rows] == ["cheap", "strong"] * 250
    assert {row.label for row in rows} == {LEARNED}


@every_dialect
@streamed_or_not
def test_e10_no_content_or_key_is_logged_or_stored(gateway, upstream, dialect, stream):
    secret = f"SECRET-{dialect}-{stream}"
    echo = Reply(f"Invalid prompt: {secret}", status=400)
    upstream.script(echo, echo)
    headers = {"x-litellm-call-id": secret, "x-litellm-session-id": secret}
    fields = {"stream": stream, "extra_headers": headers, "extra_query": {"q": secret}}
    assert gateway.ask("auto", secret, dialect, **fields).status == 400
    assert gateway.ask("auto", secret, dialect, key=f"sk-{secret}").status == 401
    assert gateway.post({"model": secret, "messages": secret}, dialect).status == 400
    upstream.script(Reply(raw=secret.encode()))
    gateway.post(chat("auto", secret, input=secret, max_tokens=99), dialect)
    upstream.reset()
    upstream.script(Reply(f"It is {secret}."))
    gateway.row(gateway.ask("auto", secret, dialect, **fields))
    stored = gateway.log + str(gateway.rows()) + str(gateway.rows("attempts"))
    assert "BadRequestError" in gateway.log
    assert secret not in stored
    assert MASTER_KEY not in stored


def test_e10_nor_by_the_policy_service(remote, sidecar, relay, upstream):
    remote.row(remote.ask("auto", "SECRET-for-the-sidecar"))
    assert "SECRET-for-the-sidecar" in json.dumps(relay.bodies["/route"])
    assert MASTER_KEY not in json.dumps(relay.bodies)
    seen = sidecar.log + sidecar.get("/metrics").text + remote.log
    assert "SECRET" not in seen
    assert TOKEN not in seen


def test_native_shadow_recommends_strong_while_cheap_serves(proxy, upstream):
    answer = proxy.ask("shadow", LONG)
    assert (answer.lrp("recommended"), answer.lrp("served")) == ("strong", "cheap")
    row = proxy.row(answer)
    assert (row.recommended_model, row.served_model) == ("strong", "cheap")
    assert (row.mode, row.outcome) == ("shadow", "shadow_recommended")
    assert called(upstream) == ["cheap"]
