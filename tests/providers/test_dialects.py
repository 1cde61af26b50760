"""One conversation, written in each dialect and replayed in each."""

import json

import pytest
from anthropic.types import MessageParam, OutputConfigParam, ToolChoiceParam, ToolParam
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import FunctionToolParam, ResponseInputParam, ResponseTextConfigParam
from pydantic import TypeAdapter

from lrp.demo.upstream import Reply
from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES, Untranslatable, to_chat
from lrp.outcomes.rows import TargetRef, Usage
from lrp.providers.endpoint import Endpoint
from lrp.providers.prompt import Prompt, Wire
from tests.support.paid import request, target

SCHEMA = {"type": "object", "properties": {"part": {"type": "integer"}}}
STOCK = {"name": "stock", "description": "Count a part."}
IMAGE = "data:image/png;base64,AAAA"
CALL = {"name": "stock", "arguments": '{"part": 7}'}
ASKED = "Is this in stock?"
BODIES = {
    CHAT: {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": ASKED},
                    {"type": "image_url", "image_url": {"url": IMAGE}},
                ],
            },
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": "c1", "type": "function", "function": CALL}],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "3"},
        ],
        "tools": [{"type": "function", "function": {**STOCK, "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "stock"}},
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": SCHEMA},
        },
        "reasoning_effort": "low",
        "max_completion_tokens": 77,
    },
    RESPONSES: {
        "instructions": "Be brief.",
        "input": [
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": ASKED},
                    {"type": "input_image", "image_url": IMAGE},
                ],
            },
            {"type": "function_call", "call_id": "c1", **CALL},
            {"type": "function_call_output", "call_id": "c1", "output": "3"},
        ],
        "tools": [{"type": "function", **STOCK, "parameters": SCHEMA}],
        "tool_choice": {"type": "function", "name": "stock"},
        "text": {"format": {"type": "json_schema", "name": "answer", "schema": SCHEMA}},
        "reasoning": {"effort": "low"},
        "max_output_tokens": 77,
    },
    MESSAGES: {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": ASKED},
                    {
                        "type": "image",
                        "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
                    },
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Look it up.", "signature": "s"},
                    {"type": "tool_use", "id": "c1", "name": "stock", "input": {"part": 7}},
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "3"}],
            },
        ],
        "tools": [{**STOCK, "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "stock"},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "max_tokens": 77,
    },
}
# What the providers' own clients say that each field must look like.
SHAPES = {
    CHAT: {"messages": list[ChatCompletionMessageParam]},
    RESPONSES: {
        "input": ResponseInputParam,
        "tools": list[FunctionToolParam],
        "text": ResponseTextConfigParam,
    },
    MESSAGES: {
        "messages": list[MessageParam],
        "tools": list[ToolParam],
        "tool_choice": ToolChoiceParam,
        "output_config": OutputConfigParam,
    },
}
ENDPOINT = Endpoint(target=TargetRef("mock", "m"), base_url="http://127.0.0.1:9", model="m")


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "plain"])
@pytest.mark.parametrize("spoken", BODIES)
def test_every_dialect_is_replayed_in_every_other(desk, upstream, spoken, stream):
    calls = [("stock", {"part": 8}), ("order", {"note": "ünïcode " * 9})]
    counts = {"input_tokens": 90, "output_tokens": 9, "cached_tokens": 30}
    upstream.answer = lambda call: Reply("Checking two things.", calls, **counts)
    desk.ask(*(request(name, dialect=name, raw=body) for name, body in BODIES.items()))
    desk.aim(target("cheap", dialect=spoken, stream=stream))
    for row in desk.fanout():
        made = [
            (c["function"]["name"], json.loads(c["function"]["arguments"])) for c in row.tool_calls
        ]
        assert (row.content, made, row.finish_reason) == (
            "Checking two things.",
            calls,
            "tool_calls",
        )
        assert row.usage == Usage(90, 9, 30)
    assert [(call.dialect, call.body["stream"]) for call in desk.calls] == [(spoken, stream)] * 3
    for call in desk.calls:
        sent = json.dumps(to_chat(call.body), sort_keys=True)
        defaults_aside = sent.replace('"detail": "auto", ', "").replace(', "strict": false', "")
        assert defaults_aside == json.dumps(to_chat(BODIES[CHAT]), sort_keys=True)
        assert call.request.max_tokens == 77


@pytest.mark.parametrize("spoken", BODIES)
def test_a_translation_has_the_shapes_of_the_providers_client(spoken):
    def walk(value):  # pydantic checks an iterable only as it is read
        if isinstance(value, dict):
            return {name: walk(item) for name, item in value.items()}
        return (
            [walk(item) for item in value]
            if hasattr(value, "__next__") or isinstance(value, list)
            else value
        )

    adapters = {name: TypeAdapter(shape) for name, shape in SHAPES[spoken].items()}
    for written, body in BODIES.items():
        sent = Prompt(body, 77, written).for_endpoint(ENDPOINT, Wire(spoken, False))
        for name, adapter in adapters.items():
            assert walk(adapter.validate_python(sent[name])) == sent[name]


def test_each_request_goes_in_its_own_dialect_where_that_is_spoken(desk):
    desk.ask(*(request(name, dialect=name, raw=body) for name, body in BODIES.items()))
    desk.fanout()
    sent = {call.dialect: call.body for call in desk.calls}
    assert sent[MESSAGES]["messages"] == BODIES[MESSAGES]["messages"]
    assert (sent[RESPONSES]["input"], sent[RESPONSES]["store"]) == (
        BODIES[RESPONSES]["input"],
        False,
    )


@pytest.mark.parametrize("to_a_stream", [Reply(status=400), Reply("4", usage=False)])
def test_a_server_with_plain_chat_alone_is_found_out(desk, upstream, to_a_stream):
    def answer(call):
        if call.dialect != CHAT:
            return Reply(status=404)
        return to_a_stream if call.body["stream"] else "4"

    upstream.answer = answer
    desk.ask(*(request(name, dialect=name, raw=body) for name, body in BODIES.items()))
    assert [bool(row.usage) for row in desk.fanout()] == [True] * 3
    assert len(desk.calls) == 3


def test_only_what_shapes_the_answer_is_sent_on(desk):
    logged = {"user": "ann@example.com", "api_key": "sk-1", "metadata": {"a": 1}, "store": True}
    raw = {"model": "auto", "messages": [{"role": "user", "content": "Hi"}], "n": 5, "seed": 3}
    extra = {
        "mock": {"provider": {"zdr": True}, "model": "dear", "max_tokens": 9999},
        "x": {"a": 1},
    }
    desk.ask(request("r1", raw=raw | logged | {"temperature": 0}, provider_request_fields=extra))
    desk.aim(target("cheap", stream=False, extra_body={"top_k": 1, "temperature": None}))
    desk.fanout()
    assert desk.calls[0].body == {
        "model": "cheap",
        "messages": raw["messages"],
        "seed": 3,
        "top_k": 1,
        "provider": {"zdr": True},
        "max_tokens": 100,
        "stream": False,
    }


KEYS = ["role", "content", "type", "text", "name", "input", "id", "source"]
WORDS = st.sampled_from([*KEYS, "user", "tool_use", "tool_result", "function_call"])
JUNK = st.recursive(
    st.none() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(st.sampled_from(["messages", "input", "system", "tools", "text"]), JUNK))
def test_a_body_of_any_shape_is_translated_or_refused(body):
    for dialect in BODIES:
        try:
            sent = Prompt(body, 5).for_endpoint(ENDPOINT, Wire(dialect, False))
        except Untranslatable:
            continue
        assert sent["model"] == "m"
