"""Answers that only look like one, and fallbacks under every way of naming a group."""

import json

import pytest

from lrp.demo.upstream import Reply
from tests.gateway.samples import LONG, SHORT, WORDS, body_of, called, chat
from tests.support.gateway import DIALECTS, MASTER_KEY, Answer

EVENTS = {"content-type": "text/event-stream"}
ERROR = json.dumps({"error": {"message": "Overloaded", "code": 503}}).encode()
NO_ANSWERS = {
    "html": Reply(raw=b"<html>Please sign in.</html>", headers={"content-type": "text/html"}),
    "json-error": Reply(raw=ERROR),
    "empty": Reply(raw=b"", headers=EVENTS),
}
STREAMS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def gemini(gateway, group, prompt, stream):
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    response = gateway.http.post(
        f"/v1beta/models/{group}:{method}",
        json={"contents": [{"role": "user", "parts": [{"text": prompt}]}]},
        headers={"Authorization": f"Bearer {MASTER_KEY}"},
    )
    return Answer(response.status_code, response.headers, response.text)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("group", "prompt"),
    [("auto", SHORT), ("bridged", SHORT), ("mixed", LONG)],
    ids=["openai", "chat-only", "anthropic"],
)
def test_a_stream_that_stops_halfway_is_an_error(gateway, upstream, dialect, group, prompt):
    upstream.script(Reply(WORDS, cut_after=7))
    answer = gateway.post(body_of(dialect, group, prompt, stream=True), dialect)
    assert "one two" in answer.text
    for ending in ('"finish_reason":"stop"', '"response.completed"', "message_stop"):
        assert ending not in answer.text
    assert "error" in answer.text
    row = gateway.row(answer)
    assert (row.attempts, bool(row.error_class)) == (1, True)


def test_a_cut_stream_is_an_error_in_a_teams_own_litellm_too(remote, relay, upstream):
    upstream.script(Reply(WORDS, cut_after=4))
    answer = remote.post(chat("auto", stream=True))
    assert "ended before its answer did" in answer.text
    assert remote.row(answer).error_class


def test_a_cut_stream_of_another_group_is_left_to_litellm(gateway, upstream):
    upstream.script(Reply(WORDS, cut_after=4))
    assert '"finish_reason":"stop"' in gateway.post(chat("spare", stream=True)).text


@pytest.mark.parametrize("dialect", DIALECTS)
@STREAMS
@pytest.mark.parametrize("group", ["auto", "bridged"])
@pytest.mark.parametrize("reply", NO_ANSWERS)
def test_a_200_that_holds_no_answer_falls_back(gateway, upstream, dialect, stream, group, reply):
    upstream.script(NO_ANSWERS[reply], model="cheap")
    answer = gateway.ask(group, SHORT, dialect, stream=stream)
    assert (answer.text, answer.lrp("served")) == ("Answer from strong.", "strong")
    (failed, status), served = gateway.attempts(answer)
    assert (failed, served) == ("cheap", ("strong", 200))
    assert status != 200


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_wildcard_group_falls_back_in_the_policys_order(gateway, upstream, dialect):
    upstream.script(Reply(status=500), Reply(status=500))
    answer = gateway.ask("team/anything", SHORT, dialect)
    assert (answer.status, called(upstream)) == (200, ["cheap", "strong", "mystery"])
    assert gateway.row(answer).group_name == "team/*"


def test_an_alias_falls_back_as_its_group_does(gateway, upstream):
    upstream.script(*[Reply(status=500)] * 3)
    answer = gateway.ask("nickname", SHORT)
    assert [model for model, _ in gateway.attempts(answer)] == ["cheap"] * 3 + ["strong"]
    assert gateway.row(answer).group_name == "replicas"


@STREAMS
@pytest.mark.parametrize("group", ["gemini", "auto"], ids=["native", "bridged"])
def test_a_gemini_call_has_its_attempt_and_cost(gateway, upstream, group, stream):
    upstream.script(Reply("From Gemini.", input_tokens=700, output_tokens=300))
    answer = gemini(gateway, group, SHORT, stream)
    assert "From Gemini." in answer.text
    row = gateway.row(answer)
    assert (gateway.attempts(answer), row.error_class) == ([("cheap", 200)], None)
    assert (row.input_tokens, row.output_tokens) == (700, 300)
    assert row.cost_usd == pytest.approx(0.0001)


@STREAMS
def test_a_gemini_call_falls_back(gateway, upstream, stream):
    answer = gemini(gateway, "gemini", "BREAK", stream)
    assert gateway.attempts(answer) == [("cheap", 500), ("strong", 200)]


def test_a_cut_gemini_stream_is_an_error(gateway, upstream):
    answer = gemini(gateway, "gemini", "CUT", True)
    assert "ended before its answer did" in answer.text
    assert gateway.row(answer).error_class == "IncompleteStream"


def test_a_gemini_call_cannot_name_a_deployment(gateway, upstream):
    assert (gemini(gateway, "auto-cheap", SHORT, False).status, called(upstream)) == (400, [])
