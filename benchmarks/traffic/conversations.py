"""A conversation in no dialect, and its body in each of the three."""

import json
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

Body = dict[str, Any]


class User(NamedTuple):
    """A message in the user's role, whoever wrote it, as one or more text parts."""

    parts: tuple[str, ...]


class Assistant(NamedTuple):
    text: str


class ToolUse(NamedTuple):
    """A function call and its result."""

    name: str
    arguments: dict[str, Any]
    result: str


Step = User | Assistant | ToolUse


def user(*parts: str) -> User:
    return User(parts)


@dataclass(frozen=True)
class Conversation:
    """All that one call sends. `tools` have a name, a description and parameters."""

    steps: tuple[Step, ...]
    system: str = ""
    tools: tuple[Body, ...] = ()
    max_tokens: int | None = None

    def then(self, *steps: Step) -> "Conversation":
        return replace(self, steps=(*self.steps, *steps))


def chat(conversation: Conversation) -> Body:
    """Return the body for Chat Completions."""
    messages: list[Body] = []
    if conversation.system:
        messages.append({"role": "system", "content": conversation.system})
    for number, step in enumerate(conversation.steps):
        if isinstance(step, User):
            content = step.parts[0] if len(step.parts) == 1 else _parts("text", step.parts)
            messages.append({"role": "user", "content": content})
        elif isinstance(step, Assistant):
            messages.append({"role": "assistant", "content": step.text})
        else:
            function = {"name": step.name, "arguments": json.dumps(step.arguments)}
            call = {"id": f"call_{number}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": step.result})
    tools = [{"type": "function", "function": tool} for tool in conversation.tools]
    return _present(messages=messages, tools=tools, max_completion_tokens=conversation.max_tokens)


def responses(conversation: Conversation) -> Body:
    """Return the body for Responses."""
    items: list[Body] = []
    for number, step in enumerate(conversation.steps):
        if isinstance(step, User):
            content = _parts("input_text", step.parts)
            items.append({"type": "message", "role": "user", "content": content})
        elif isinstance(step, Assistant):
            content = _parts("output_text", (step.text,))
            items.append({"type": "message", "role": "assistant", "content": content})
        else:
            call, arguments = {"call_id": f"call_{number}"}, json.dumps(step.arguments)
            items += [
                {"type": "function_call", **call, "name": step.name, "arguments": arguments},
                {"type": "function_call_output", **call, "output": step.result},
            ]
    return _present(
        instructions=conversation.system,
        input=items,
        tools=[{"type": "function", **tool} for tool in conversation.tools],
        max_output_tokens=conversation.max_tokens,
    )


def messages(conversation: Conversation, *, cache: bool = False) -> Body:
    """Return the body for Anthropic Messages, where roles take turns and neighbours are merged.

    Args:
        cache: Mark the system prompt and the last block for caching, as coding agents do.
    """
    turns: list[Body] = []

    def add(role: str, *blocks: Body) -> None:
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += blocks

    for number, step in enumerate(conversation.steps):
        if isinstance(step, User):
            add("user", *_parts("text", step.parts))
        elif isinstance(step, Assistant):
            add("assistant", *_parts("text", (step.text,)))
        else:
            use = {"id": f"toolu_{number}", "name": step.name, "input": step.arguments}
            add("assistant", {"type": "tool_use", **use})
            add("user", {"type": "tool_result", "tool_use_id": use["id"], "content": step.result})
    system = _parts("text", (conversation.system,)) if conversation.system else []
    for block in [*system, turns[-1]["content"][-1]] if cache else ():
        block["cache_control"] = {"type": "ephemeral"}
    tools = [
        {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
        for t in conversation.tools
    ]
    return _present(system=system, messages=turns, tools=tools, max_tokens=conversation.max_tokens)


DIALECTS = {"chat": chat, "responses": responses, "messages": messages}


def _parts(kind: str, texts: tuple[str, ...]) -> list[Body]:
    return [{"type": kind, "text": text} for text in texts]


def _present(**fields: Any) -> Body:
    return {name: value for name, value in fields.items() if value}
