"""Habits of LiteLLM that the hook works round or relies on. An upgrade may change any of them."""

import json
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

from lrp.demo.upstream import Reply
from tests.gateway.samples import LONG, SHORT, called, chat
from tests.support.gateway import DIALECTS
from tests.support.sidecar import wait_for

OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
FAILS_AFTER_200 = Reply(
    raw=f"event: error\ndata: {json.dumps(OVERLOADED)}\n\n".encode(),
    headers={"content-type": "text/event-stream"},
)


def test_the_tested_version_is_the_pinned_and_documented_one():
    root = Path(__file__).parents[2]
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    assert f"litellm[proxy]=={version('litellm')}" in project["optional-dependencies"]["gateway"]
    assert f"LiteLLM {version('litellm')}" in (root / "docs" / "gateway.md").read_text()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_stream_whose_first_event_is_an_error_falls_back(gateway, upstream, dialect):
    upstream.script(FAILS_AFTER_200, model="strong")
    answer = gateway.ask("mixed", f"{dialect} {LONG}", dialect, stream=True)
    assert (answer.text, answer.lrp("served")) == ("Answer from cheap.", "cheap")
    (failed, status), served = gateway.attempts(answer)
    assert (failed, served) == ("strong", ("cheap", 200))
    assert status != 200
    assert gateway.row(answer).cost_usd > 0


@pytest.mark.parametrize("dialect", DIALECTS)
def test_attempts_are_counted_by_us(gateway, upstream, dialect):
    upstream.script(*[Reply(status=500)] * 3)
    answer = gateway.ask("replicas", SHORT, dialect)
    assert len(gateway.attempts(answer)) == len(upstream.calls) == 4


def test_an_error_in_a_local_policy_is_a_502_that_does_not_quote_it(gateway, upstream):
    answer = gateway.ask("untrained", SHORT)
    assert (answer.status, called(upstream)) == (502, [])
    assert json.loads(answer.text)["error"]["message"] == "routing-policy-error"


def test_messages_errors_have_no_headers_but_do_have_a_row(gateway, upstream):
    before = len(gateway.rows(status=503))
    upstream.script(Reply(status=503), Reply(status=503))
    assert gateway.ask("auto", SHORT, "messages").lrp("request-id") is None
    (row,) = wait_for(lambda: gateway.rows(status=503)[before:])
    assert (row.dialect, row.attempts) == ("anthropic", 2)


def test_messages_reach_an_openai_target_as_responses(gateway, upstream):
    gateway.ask("auto", SHORT, "messages")
    assert [call.dialect for call in upstream.calls] == ["openai-responses"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_nothing_of_ours_reaches_the_provider(gateway, upstream, dialect):
    upstream.script(Reply(status=500))
    gateway.ask("mixed", SHORT, dialect, metadata={"user_id": "u1"})
    assert len(upstream.calls) == 2
    for call in upstream.calls:
        assert "lrp" not in json.dumps([call.body, call.headers])
        assert not call.body.keys() & {"fallbacks", "max_fallbacks", "num_retries", "order"}


def test_a_mirrored_call_is_not_taken_for_an_attempt(gateway, upstream):
    upstream.script(Reply("Slow.", delay=0.5, input_tokens=700), model="cheap")
    answer = gateway.ask("mirrored", SHORT)
    wait_for(lambda: sorted(called(upstream)) == ["cheap", "spare"])
    assert (gateway.attempts(answer), gateway.row(answer).input_tokens) == ([("cheap", 200)], 700)


def test_a_stored_response_can_be_fetched_by_its_deployment(gateway, upstream):
    made = gateway.openai.responses.create(model="auto", input=SHORT)
    fetched = gateway.http.get(f"/v1/responses/{made.id}", headers=gateway.openai.auth_headers)
    assert fetched.status_code == 404  # from the mock, which stores nothing


def test_a_cache_that_was_just_written_is_warm(remote, relay, upstream):
    usage = {"input_tokens": 9, "output_tokens": 2, "cache_creation_input_tokens": 2000}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "strong", "usage": usage}
    message |= {"content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}
    upstream.script(Reply(raw=json.dumps(message).encode()))
    for _ in range(2):
        remote.row(remote.post(chat("mixed", LONG, max_tokens=99), "messages"))
    context = relay.bodies["/route"][1]["context"]
    assert (context["warmTarget"]["model"], context["cachedInputTokens"]) == ("strong", 2000)
