"""What the ledger is told: predictions, usage, cost, and every way in which a request can end."""

import json

import httpx
import pytest

from lrp import Policy
from lrp.demo.upstream import Reply
from tests.gateway.samples import LONG, SHORT, WORDS, body_of, called, chat, user
from tests.support.gateway import DIALECTS, MASTER_KEY, PATHS
from tests.support.sidecar import wait_for

AUTH = {"Authorization": f"Bearer {MASTER_KEY}"}


def test_the_row_holds_what_the_library_predicts(gateway, upstream, policy_dir):
    policy = Policy.load(policy_dir)
    decision = policy.route(chat("auto"))
    quality = {estimate.model: estimate.quality for estimate in decision.estimates}
    row = gateway.row(gateway.ask("auto", SHORT))
    assert (row.bundle_version, row.probability) == (policy.version, 1.0)
    assert (row.anchor_model, row.anchor_input_price) == ("strong", pytest.approx(1.0))
    assert row.anchor_quality == pytest.approx(quality["strong"])
    assert row.served_quality == pytest.approx(quality["cheap"])
    assert row.difficulty == pytest.approx(decision.signals.difficulty)


def test_an_exploring_project_logs_the_chance_of_each_choice(gateway, upstream):
    answers = [gateway.post(chat("exploring"), key="sk-support") for _ in range(12)]
    for row in map(gateway.row, answers):
        assert row.probability == pytest.approx({"cheap": 0.75, "strong": 0.25}[row.served_model])


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("group", ["auto", "mixed"])
def test_cached_tokens_are_counted_and_are_not_free(gateway, upstream, dialect, stream, group):
    upstream.script(Reply("Done.", input_tokens=900, cached_tokens=800, output_tokens=100))
    row = gateway.row(gateway.ask(group, f"{dialect} {stream} {LONG}", dialect, stream=stream))
    assert (row.input_tokens, row.cached_input_tokens, row.output_tokens) == (900, 800, 100)
    assert row.cost_usd == pytest.approx(0.001)


def test_a_deployment_with_no_price_takes_the_policys(gateway, upstream):
    upstream.script(Reply("Done.", input_tokens=700, output_tokens=300))
    row = gateway.row(gateway.ask("unpriced", SHORT))
    assert row.served_model == "cheap"
    assert row.cost_usd == pytest.approx(
        (700 * row.served_input_price + 300 * row.served_output_price) / 1e6
    )
    assert row.cost_usd > 0


def test_a_cost_that_nobody_knows_is_not_zero(gateway, upstream):
    upstream.script(Reply(status=500), Reply(status=500))
    row = gateway.row(gateway.ask("unpriced", SHORT))
    assert (row.served_model, row.cost_usd) == ("mystery", None)
    assert row.output_tokens > 0


def test_a_listed_model_is_priced_by_litellm(gateway, upstream):
    upstream.script(Reply(status=500), model="strong")
    answer = gateway.ask("listed", SHORT)
    assert called(upstream)[-1] == "gpt-3.5-turbo"
    cost = float(answer.headers["x-litellm-response-cost"])
    assert gateway.row(answer).cost_usd == pytest.approx(cost)
    assert cost > 0


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_stream_that_breaks_midway_is_not_finished_by_another_model(gateway, upstream, dialect):
    promise = {"content-length": "999999"}  # so that the mock's connection is cut
    upstream.script(Reply(WORDS, cut_after=7, chunk_delay=0.15, headers=promise))
    answer = gateway.post(body_of(dialect, "auto", stream=True), dialect)
    assert called(upstream) == ["cheap"]
    row = gateway.row(answer)
    assert (row.served_model, row.attempts) == ("cheap", 1)
    assert row.error_class
    assert "one" in answer.text


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_caller_who_hangs_up_leaves_a_row(gateway, upstream, dialect):
    upstream.script(Reply(WORDS, chunk_delay=0.3))
    body = body_of(dialect, "auto", stream=True)
    with gateway.http.stream("POST", PATHS[dialect], json=body, headers=AUTH) as response:
        name = response.headers["x-lrp-request-id"]
        next(response.iter_bytes())
    row = wait_for(lambda: gateway.rows(request_id=name))[0]
    assert (row.status, row.error_class, row.served_model) == (499, "ClientDisconnected", "cheap")


@pytest.mark.parametrize(
    ("dialect", "last"), [("responses", "response.completed"), ("messages", "message_stop")]
)
def test_hanging_up_at_the_last_event_is_no_error(gateway, upstream, dialect, last):
    upstream.script(Reply("Done.", chunk_delay=0.1))
    body = body_of(dialect, "mixed", stream=True) | {"input": LONG, "messages": [user(LONG)]}
    del body["messages" if dialect == "responses" else "input"]
    with gateway.http.stream("POST", PATHS[dialect], json=body, headers=AUTH) as response:
        name = response.headers["x-lrp-request-id"]
        next(line for line in response.iter_lines() if last in line)
    row = wait_for(lambda: gateway.rows(request_id=name))[0]
    assert (row.status, row.error_class) == (200, None)
    assert row.cost_usd > 0


def test_a_caller_who_gives_up_waiting_is_still_billed(gateway, upstream):
    before = len(gateway.rows(group_name="baseline"))
    upstream.script(Reply(delay=1.0))
    with pytest.raises(httpx.ReadTimeout):
        timeout = httpx.Timeout(60, read=0.3)
        gateway.http.post(PATHS["chat"], json=chat("baseline"), headers=AUTH, timeout=timeout)
    (row,) = wait_for(lambda: gateway.rows(group_name="baseline")[before:])
    assert row.cost_usd > 0


def test_a_streamed_chat_has_usage_that_the_caller_did_not_ask_for(gateway, upstream):
    upstream.script(Reply("Done.", input_tokens=700, output_tokens=300))
    answer = gateway.post(body_of("chat", "auto", stream=True))
    chunks = [
        json.loads(line[6:]) for line in answer.text.splitlines() if line.startswith("data: {")
    ]
    assert all(chunk["choices"] for chunk in chunks)
    assert gateway.row(answer).input_tokens == 700


@pytest.mark.parametrize(
    "content",
    [
        pytest.param([], id="no-parts"),
        pytest.param([{"type": "text", "text": "caf\u00e9 \ud83d\ude00 \0"}], id="odd-characters"),
    ],
)
def test_an_odd_body_is_served(gateway, upstream, content):
    assert gateway.row(gateway.post(chat("auto", content))).status == 200
