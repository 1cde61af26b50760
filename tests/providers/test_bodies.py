"""Which requests are replayed, and how a body is fitted to its model. No call is made."""

import json
import re

import pytest

from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES, Untranslatable
from lrp.outcomes.rows import TargetRef
from lrp.providers.endpoint import Endpoint
from lrp.providers.prompt import Prompt, Wire

ASK = [{"role": "user", "content": "Hi"}]


def sent(body, model="m", *, dialect=CHAT, spoken=None, cap=8000, **extra):
    endpoint = Endpoint(
        target=TargetRef("", model), base_url="http://127.0.0.1:9", model=model, extra_body=extra
    )
    return Prompt(body, cap, dialect, True).for_endpoint(endpoint, Wire(spoken or dialect, False))


def saying(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"type": "shell", "environment": {"type": "container_reference"}}]}, "shell"),
        ({"tools": [{"type": "tool_search"}]}, "tool_search"),
        ({"tools": [{"type": "teleport_20310101", "name": "go"}]}, "teleport"),
        ({"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}, "mcp"),
        ({"tools": [{"googleSearch": {}}]}, "tool"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"container": "c_1"}, "container"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"documents": ["A manual"]}, "documents"),
        ({"input": [{"id": "msg_1"}, *ASK]}, "item_reference"),
        ({"input": [{"type": "compaction", "encrypted_content": "x"}, *ASK]}, "compaction"),
        ({"input": saying({"type": "input_file", "file_id": "f"})}, "file"),
        (
            {
                "input": saying(
                    {
                        "type": "tool_result",
                        "content": [{"type": "image", "source": {"file_id": "f"}}],
                    }
                )
            },
            "file",
        ),
        ({"input": saying({"type": "container_upload"})}, "container_upload"),
    ],
)
def test_what_is_not_known_to_be_whole_and_harmless_is_refused_by_name(fields, named):
    with pytest.raises(Untranslatable, match=named):
        sent({"input": ASK, **fields}, dialect=RESPONSES)


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "shell", "environment": {"type": "local"}},
        {"type": "apply_patch"},
        {"type": "custom", "name": "sql"},
        {"type": "tool_search", "execution": "client"},
        {"type": "bash_20250124", "name": "bash"},
    ],
    ids=lambda tool: tool["type"],
)
def test_a_tool_that_the_caller_runs_is_replayed(tool):
    assert sent({"input": ASK, "tools": [tool]}, dialect=RESPONSES)["tools"] == [tool]


def test_a_field_that_the_user_removes_is_no_obstacle():
    assert "trace_id" not in sent({"messages": ASK, "trace_id": "t"}, trace_id=None)


def history(identifier):
    call = {"id": identifier, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": identifier, "content": "3"}
    return {"messages": [*ASK, {"role": "assistant", "tool_calls": [call]}, result]}


@pytest.mark.parametrize(
    ("model", "spoken", "form"),
    [
        ("claude-haiku-4-5", MESSAGES, r"[a-zA-Z0-9_-]+"),
        ("gpt-4o", CHAT, r".{1,40}"),
        ("openai/gpt-5", RESPONSES, r".{1,64}"),
        ("mistral-small-latest", CHAT, r"[a-zA-Z0-9]{9}"),
    ],
)
def test_a_foreign_tool_call_id_takes_the_models_form_on_both_sides(model, spoken, form):
    body = history("functions.f:0__thought__" + "A/b+" * 30)
    before = json.dumps(body)
    call, result = re.findall(r'"\w*id": "([^"]*)"', json.dumps(sent(body, model, spoken=spoken)))
    assert call == result and re.fullmatch(form, call)
    assert json.dumps(body) == before


@pytest.mark.parametrize(("model", "signed"), [("gemini-3-flash", True), ("gemini-2.5-pro", False)])
def test_gemini_3_is_told_that_a_call_is_not_its_own(model, signed):
    assert ("thought_signature" in json.dumps(sent(history("c"), model))) == signed


@pytest.mark.parametrize(("cap", "budget"), [(8000, 4000), (3000, 2999), (16, None)])
def test_a_thinking_budget_stays_under_the_cap_even_in_the_preflight(cap, budget):
    thinking = {"type": "enabled", "budget_tokens": 4000}
    body = sent({"messages": ASK}, "claude-haiku-4-5", spoken=MESSAGES, cap=cap, thinking=thinking)
    assert body.get("thinking", {}).get("budget_tokens") == budget


@pytest.mark.parametrize(
    ("model", "kept"),
    [
        ("claude-3-5-haiku-20241022", True),
        ("claude-sonnet-4-20250514", True),
        ("anthropic/claude-opus-4.7", False),
        ("us.anthropic.claude-opus-4-8-v1:0", False),
        ("claude-sonnet-9", False),
        ("o3-mini", False),
        ("gpt-5.1", True),
        ("gpt-oss-120b", True),
    ],
)
def test_a_temperature_goes_only_to_models_that_take_one(model, kept):
    assert ("temperature" in sent({"messages": ASK, "temperature": 0}, model)) == kept


def test_thinking_that_the_model_could_not_verify_or_find_is_left_out():
    said = [{"type": "thinking", "thinking": "Hm", "signature": ""}, {"type": "text", "text": "4"}]
    body = sent(
        {"messages": [*ASK, {"role": "assistant", "content": said}, *ASK]}, dialect=MESSAGES
    )
    assert body["messages"][1]["content"] == said[1:]
    items = [{"type": "reasoning", "id": "rs_1"}, {"role": "assistant", "content": "4", "id": "m"}]
    assert sent({"input": items}, dialect=RESPONSES)["input"] == [
        {"role": "assistant", "content": "4"}
    ]
