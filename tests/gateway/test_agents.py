"""The recipes of docs/agents.md. The Agents SDK runs for real; the others are composed bodies."""

import asyncio
import json

import agents
import openai
import pytest

from lrp.demo.upstream import Reply
from tests.gateway.samples import SCHEMA, SHORT, called, tool_step, user
from tests.support.gateway import MASTER_KEY

CACHED = {"cache_control": {"type": "ephemeral"}}


def claude_code(messages):
    return {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_entrypoint=cli;"},
            {"type": "text", "text": "You are a coding agent.", **CACHED},
        ],
        "messages": messages,
        "tools": [{"name": "stock", "description": "Count a part.", "input_schema": SCHEMA}],
        "metadata": {"user_id": "user_1_account__session_2"},
        "max_tokens": 32_000,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "medium"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "stream": True,
    }


def codex(items):
    function = {"type": "function", "name": "stock", "strict": False, "parameters": SCHEMA}
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    rules = [{"type": "input_text", "text": "<permissions instructions>Ask first.</permissions>"}]
    return {
        "instructions": "You are a coding agent.",
        "input": [{"type": "message", "role": "developer", "content": rules}, *items],
        "tools": [
            function,
            {"type": "custom", "name": "apply_patch", "description": "Edit.", "format": grammar},
            {"type": "namespace", "name": "mcp__shop", "description": "", "tools": [function]},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": None,
        "store": False,
        "stream": True,
        "include": [],
        "prompt_cache_key": "019a0000-0000-7000-8000-000000000000",
        "client_metadata": {"x-codex-installation-id": "1"},
    }


@pytest.mark.parametrize(
    ("harness", "dialect", "group"),
    [
        pytest.param(claude_code, "messages", "to-gpt", id="claude-code-translated"),
        pytest.param(claude_code, "messages", "to-haiku", id="claude-code"),
        pytest.param(codex, "responses", "to-haiku", id="codex-translated"),
        pytest.param(codex, "responses", "to-gpt", id="codex"),
    ],
)
def test_a_coding_agents_loop_is_routed_whole(gateway, upstream, harness, dialect, group):
    for messages in ([user(SHORT)], tool_step(SHORT, dialect)):
        answer = gateway.post({"model": group, **harness(messages)}, dialect)
        assert answer.status == 200, answer.text
        assert gateway.attempts(answer) == [("cheap", 200)]
    assert answer.lrp("label") == "lrp:tool-loop"
    last = upstream.calls[-1].request
    assert (last.task, last.in_tool_loop) == (SHORT, True)
    assert last.tool_count == len(harness([])["tools"])


def test_codex_stays_on_the_anchor_while_its_web_search_is_on(gateway, upstream):
    body = codex([user(SHORT)])
    body["tools"].append({"type": "web_search", "external_web_access": False})
    answer = gateway.post({"model": "auto", **body}, "responses")
    assert (called(upstream), gateway.row(answer).ruled_out) == (["strong"], "hosted_tool")


@pytest.mark.parametrize("chained", [False, True], ids=["whole-history", "previous-response-id"])
@pytest.mark.parametrize("group", ["auto", "translated"])
def test_the_agents_sdk_runs_a_tool_loop(gateway, upstream, group, chained):
    agents.set_tracing_disabled(True)
    upstream.script(Reply(tool_calls=[("stock", {"part": 7})]), Reply(text="Three."))

    @agents.function_tool
    def stock(part: int) -> str:
        """Count a part."""
        return f"3 of part {part}"

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=MASTER_KEY) as client:
            model = agents.OpenAIResponsesModel(group, client)
            agent = agents.Agent(name="Clerk", instructions="Be brief.", model=model, tools=[stock])
            return await agents.Runner.run(agent, SHORT, auto_previous_response_id=chained)

    assert asyncio.run(run()).final_output == "Three."
    assert called(upstream) == ["cheap", "cheap"]
    assert "3 of part 7" in json.dumps(upstream.calls[-1].body)
