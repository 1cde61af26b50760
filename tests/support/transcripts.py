"""One agent conversation, written in each of the three dialects."""

import json

SYSTEM = "You are a coding agent. Read before you edit, and run the tests after each change. " * 30
TOOL = {
    "name": "read_file",
    "description": "Return the text of a file in the repository.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
}
ARGUMENTS = {"path": "src/queue.py", "lines": [1, 200]}


def chat(steps):
    """Each step is ("user", text), ("assistant", text) or ("tool", result)."""
    messages = [{"role": "system", "content": SYSTEM}]
    for number, (kind, text) in enumerate(steps):
        if kind != "tool":
            messages.append({"role": kind, "content": text})
            continue
        function = {"name": "read_file", "arguments": json.dumps(ARGUMENTS)}
        call = {"id": f"c{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": text})
    tools = [{"type": "function", "function": TOOL}]
    return {"messages": messages, "tools": tools, "max_completion_tokens": 900}


def responses(steps):
    items = []
    for number, (kind, text) in enumerate(steps):
        if kind != "tool":
            part = {"type": "input_text" if kind == "user" else "output_text", "text": text}
            items.append({"type": "message", "role": kind, "content": [part]})
            continue
        call = {"call_id": f"c{number}", "name": "read_file", "arguments": json.dumps(ARGUMENTS)}
        items.append({"type": "reasoning", "summary": []})
        items.append({"type": "function_call", **call})
        items.append({"type": "function_call_output", "call_id": f"c{number}", "output": text})
    tools = [{"type": "function", **TOOL}]
    return {"instructions": SYSTEM, "input": items, "tools": tools, "max_output_tokens": 900}


def anthropic(steps):
    messages = []
    for number, (kind, text) in enumerate(steps):
        if kind != "tool":
            messages.append({"role": kind, "content": [{"type": "text", "text": text}]})
            continue
        use = {"type": "tool_use", "id": f"c{number}", "name": "read_file", "input": ARGUMENTS}
        result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": text}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    tool = {"name": TOOL["name"], "description": TOOL["description"]}
    return {
        "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
        "messages": messages,
        "tools": [{**tool, "input_schema": TOOL["parameters"]}],
        "max_tokens": 900,
    }


DIALECTS = (chat, responses, anthropic)
OPENING = [("user", "The queue loses jobs under load. Find the race and fix it.")]
LOOP = [*OPENING, ("tool", "def pop(self): ...\n" * 400), ("tool", "2 failed, 31 passed")]
FOLLOW_UP = [
    *LOOP,
    ("assistant", "The lock is released too early. Shall I move it?"),
    ("user", "Yes."),
]
