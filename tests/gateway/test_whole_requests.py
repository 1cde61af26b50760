"""A target gets the whole request or none of it, across LiteLLM's real translations."""

import json

import pytest

from lrp.demo.upstream import Reply
from lrp.ledger.report.summary import summarise_ledger
from tests.gateway.samples import PDF, PDF_DATA, SHORT, body_of, called, chat, tool_step, user

FILE = {"type": "input_file", "filename": "lease.pdf", "file_data": PDF_DATA}
DOCUMENT = {
    "type": "document",
    "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0xLjQ="},
}
TEXT = {"type": "text", "text": SHORT}
INTERPRETER = {"type": "code_interpreter", "container": {"type": "auto"}}
LOOP = tool_step(SHORT, "responses")
# What the anchor must receive, the fields that hold it, and why the other target is ruled out.
RESPONSES = {
    "conv_7": ({"conversation": "conv_7"}, "lost_in_translation"),
    "pmpt_7": ({"prompt": {"id": "pmpt_7"}}, "lost_in_translation"),
    "msg_7": (
        {"input": [{"type": "item_reference", "id": "msg_7"}, user(SHORT)]},
        "lost_in_translation",
    ),
    "gAAAA7": (
        {"input": [{"type": "compaction", "encrypted_content": "gAAAA7"}, user(SHORT)]},
        "lost_in_translation",
    ),
    "code_interpreter": ({"tools": [INTERPRETER]}, "lost_in_translation"),
    "web_search": ({"tools": [{"type": "web_search"}]}, "refuses_a_parameter"),
    "local_shell": ({"tools": [{"type": "local_shell"}]}, "lost_in_translation"),
    "hologram": ({"input": [{"type": "hologram", "id": "h7"}, user(SHORT)]}, "unknown_content"),
    "lease.pdf": ({"input": [*LOOP[:2], LOOP[2] | {"output": [FILE]}]}, "lost_in_translation"),
}


@pytest.mark.parametrize("held", RESPONSES)
def test_what_a_translation_would_lose_stays_on_the_anchor(gateway, upstream, held):
    fields, reason = RESPONSES[held]
    answer = gateway.post(body_of("responses", "translated") | fields, "responses")
    assert (answer.status, called(upstream)) == (200, ["strong"])
    assert held in json.dumps(upstream.calls[0].body)
    assert gateway.row(answer).ruled_out == reason


@pytest.mark.parametrize(
    ("dialect", "fields", "reason"),
    [
        ("responses", {"conversation": "conv_7"}, "stored_state"),
        ("responses", {"tools": [INTERPRETER]}, "hosted_tool"),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "w"}]}, "hosted_tool"),
        ("messages", {"messages": [user([DOCUMENT, TEXT])]}, "takes_no_files"),
        ("chat", {"messages": [user([PDF, TEXT])]}, "takes_no_files"),
        ("chat", {"house_style": "dry"}, "unknown_field"),
    ],
)
def test_no_fallback_gets_what_may_not_reach_it(gateway, upstream, dialect, fields, reason):
    upstream.script(Reply(status=500), model="strong")
    answer = gateway.post(body_of(dialect, "backed") | fields, dialect)
    assert (answer.status, called(upstream)) == (500, ["strong"])
    if answer.lrp("request-id"):  # LiteLLM sends no header with a Messages error
        assert gateway.row(answer).ruled_out == reason


@pytest.mark.parametrize(
    "source",
    [
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Oak"}},
        {"type": "search_result", "source": "a", "content": [{"type": "text", "text": "Oak"}]},
    ],
)
def test_text_that_is_given_as_a_source_is_never_translated(gateway, upstream, source):
    asked = {"messages": [user([source, TEXT])]}
    assert gateway.post(body_of("messages", "ordered") | asked, "messages").status == 400
    assert gateway.post(body_of("messages", "to-claude") | asked, "messages").status == 200
    assert called(upstream) == ["cheap"]
    assert "Oak" in json.dumps(upstream.calls[0].body)


def test_a_file_may_go_to_a_target_that_reads_files(gateway, upstream):
    assert gateway.ask("readers", [user([PDF, TEXT])]).status == 200
    assert called(upstream) == ["cheap"]


def test_a_request_that_every_translation_would_cut_is_refused(gateway, upstream):
    body = body_of("responses", "all-translated", prompt=SHORT) | {"prompt": {"id": "pmpt_7"}}
    answer = gateway.post(body, "responses")
    assert (answer.status, called(upstream)) == (400, [])
    assert "would lose the request's stored state" in answer.text


def test_a_key_with_no_access_to_the_anchor_is_still_served(gateway, upstream):
    answer = gateway.post(chat("access", house_style="dry"), key="sk-cheap-only")
    assert (answer.status, called(upstream)) == (200, ["cheap"])


@pytest.mark.parametrize("group", ["translated", "to-claude"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_translated_response_can_be_continued(gateway, upstream, group, stream):
    said, previous = [SHORT, "And twice that?", "And half of it?"], {}
    upstream.script(Reply(text="Forty-three."), model="cheap")
    for text in said:
        made = gateway.openai.responses.create(model=group, input=text, stream=stream, **previous)
        previous = {"previous_response_id": (list(made)[-1].response if stream else made).id}
    assert called(upstream) == ["cheap"] * 3
    sent = json.dumps(upstream.calls[-1].body)
    assert all(text in sent for text in [*said, "Forty-three."])


def test_a_response_that_must_be_stored_is_not_translated(gateway, upstream):
    gateway.ask("translated", SHORT, "responses", store=True)
    assert called(upstream) == ["strong"]


@pytest.mark.parametrize(
    ("dialect", "field"),
    [("chat", "max_tokens"), ("responses", "max_output_tokens"), ("messages", "max_tokens")],
)
def test_a_blanket_cap_is_lowered_for_one_attempt_only(gateway, upstream, dialect, field):
    upstream.script(Reply(status=500), model="cheap")
    assert gateway.post(body_of(dialect, "capped") | {field: 32_000}, dialect).status == 200
    sent = [(call.model, call.request.max_tokens) for call in upstream.calls]
    assert sent == [("cheap", 4096), ("strong", 32_000)]


def test_the_report_names_the_reason_and_none_of_the_callers_text(gateway, upstream):
    gateway.row(gateway.post(chat("ordered", secret_project_name="dry")))
    report = summarise_ledger(gateway.ledger, group="ordered")
    assert [(row.reason, row.requests) for row in report.ruled_out] == [("unknown_field", 1)]
    assert "secret_project_name" not in str(gateway.rows()) + gateway.log
