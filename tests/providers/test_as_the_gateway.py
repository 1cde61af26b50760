"""One LiteLLM config behind the real proxy and behind fanout: a model gets the same from both."""

import json

import pytest

import lrp
from lrp.demo.upstream import MockUpstream
from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES
from tests.support.gateway import Gateway
from tests.support.paid import request

pytestmark = pytest.mark.slow

MODELS = {
    "plain": ("openai/gpt-4.1", {}),
    "thinker": ("openai/gpt-5", {}),
    "either": ("openai/gpt-5.2", {}),
    "local": ("hosted_vllm/qwen", {"temperature": 0.7}),
    "haiku": ("anthropic/claude-haiku-4-5", {}),
    "older": ("anthropic/claude-sonnet-4-6", {}),
    "newer": ("anthropic/claude-sonnet-5-5", {}),
}
ASK = [{"role": "user", "content": "Is part 7 in stock?"}]
MARK = {"cache_control": {"type": "ephemeral"}}
CLOSED = {"type": "object", "required": ["n"], "additionalProperties": False}
SCHEMA = {**CLOSED, "properties": {"n": {"type": "integer"}}}
BOUNDED = {**CLOSED, "properties": {"n": {"type": "integer", "minimum": 1, "maximum": 9}}}
# LiteLLM removes `additionalProperties` from the tools that it sends to vLLM, and fanout does not.
OPEN = {name: value for name, value in BOUNDED.items() if name != "additionalProperties"}
TOOL = {"name": "stock", "description": "Count a part."}
CALL = {"name": "stock", "arguments": '{"n": 7}'}
RULES = [{"type": "text", "text": "Be brief.", **MARK}]
BODIES = {
    CHAT: {
        "temperature": {"temperature": 0.2, "stop": ["END"], "seed": 1, "presence_penalty": 0.1},
        "top_p": {"top_p": 0.9},
        "effort": {"reasoning_effort": "medium"},
        "schema": {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "a", "schema": BOUNDED},
            }
        },
        "json": {"response_format": {"type": "json_object"}},
        "tools": {
            "messages": [
                {"role": "system", "content": RULES},
                *ASK,
                {
                    "role": "assistant",
                    "tool_calls": [{"id": "c1", "type": "function", "function": CALL}],
                },
                {"role": "tool", "tool_call_id": "c1", "content": "3"},
            ],
            "tools": [{"type": "function", "function": {**TOOL, "parameters": OPEN}}],
            "tool_choice": "required",
            "parallel_tool_calls": False,
        },
    },
    RESPONSES: {
        "temperature": {"temperature": 0.2, "instructions": "Be brief."},
        "effort": {"reasoning": {"effort": "high"}},
        "schema": {"text": {"format": {"type": "json_schema", "name": "a", "schema": BOUNDED}}},
        "tools": {
            "input": [
                *ASK,
                {"type": "function_call", "call_id": "c1", **CALL},
                {"type": "function_call_output", "call_id": "c1", "output": "3"},
            ],
            "tools": [{"type": "function", **TOOL, "parameters": OPEN}],
            "tool_choice": {"type": "function", "name": "stock"},
        },
    },
    MESSAGES: {
        "temperature": {"temperature": 0.2, "stop_sequences": ["END"]},
        "effort": {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
        "budget": {"thinking": {"type": "enabled", "budget_tokens": 3000}},
        "schema": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        "tools": {
            "system": RULES,
            "messages": [
                *ASK,
                {
                    "role": "assistant",
                    "content": [
                        {"type": "tool_use", "id": "c1", "name": "stock", "input": {"n": 7}}
                    ],
                },
                {
                    "role": "user",
                    "content": [
                        {"type": "tool_result", "tool_use_id": "c1", "content": "3", **MARK}
                    ],
                },
            ],
            "tools": [{**TOOL, "input_schema": OPEN}],
            # The gateway would pass a forced choice on to the newest Claude, which rejects it.
            "tool_choice": {"type": "auto"},
        },
    },
}
# These say how the answer is delivered, or name a schema, and do not shape what the model writes.
DELIVERY = ("stream", "stream_options", "store", "include", "display")
ROUTES = {CHAT: "chat", RESPONSES: "responses", MESSAGES: "messages"}


def spelled_one_way(value, *, marks):
    """Remove the differences of spelling that the providers document as having no meaning."""
    if isinstance(value, list):
        parts = [spelled_one_way(item, marks=marks) for item in value]
        one_text = (
            len(parts) == 1 and isinstance(parts[0], dict) and parts[0].keys() == {"type", "text"}
        )
        return parts[0]["text"] if one_text else parts
    if not isinstance(value, dict):
        return value
    ignored = (*DELIVERY, *(() if marks else MARK))
    value = {
        k: spelled_one_way(v, marks=marks)
        for k, v in value.items()
        if k not in ignored and v is not None
    }
    if value.get("type") in ("message", "custom"):
        del value["type"]
    if value.get("role") == "developer":
        value["role"] = "system"
    if "schema" in value:
        value.pop("name", None)
    if "output_format" in value:
        value["output_config"] = {"format": value.pop("output_format")}
    return value


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    with MockUpstream() as upstream:
        listed = [
            {
                "model_name": name,
                "litellm_params": {
                    "model": model,
                    "api_key": "k",
                    **params,
                    "api_base": upstream.root if "claude" in model else upstream.url,
                    "input_cost_per_token": 1e-6,
                    "output_cost_per_token": 1e-6,
                },
            }
            for name, (model, params) in MODELS.items()
        ]
        config = {"model_list": listed, "litellm_settings": {"drop_params": True}}
        with Gateway(folder, config) as gateway:
            yield gateway, upstream


@pytest.mark.parametrize(("dialect", "case"), [(d, case) for d in BODIES for case in BODIES[d]])
def test_fanout_sends_what_the_gateway_sends(both, tmp_path, dialect, case):
    gateway, upstream = both
    usual = (
        {"input": ASK, "max_output_tokens": 8000}
        if dialect == RESPONSES
        else {"messages": ASK, "max_tokens": 8000}
    )
    body = usual | BODIES[dialect][case]

    def received():
        calls = {
            c.model: (c.path, spelled_one_way(c.body, marks="claude" in c.model))
            for c in upstream.calls
        }
        upstream.reset()
        return calls

    upstream.reset()
    for name in MODELS:
        assert gateway.post({"model": name, **body}, ROUTES[dialect]).status == 200
    through_the_gateway = received()
    (tmp_path / "requests.jsonl").write_text(json.dumps(request("r", dialect=dialect, raw=body)))
    config = gateway.folder / "litellm.yaml"
    lrp.fanout(tmp_path / "requests.jsonl", config, tmp_path / "out.jsonl", preflight=False)
    assert len(through_the_gateway) == len(MODELS)
    assert received() == through_the_gateway
