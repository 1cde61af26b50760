"""Requests that the tests share. The policy sends short prompts to cheap, and long to strong."""

SHORT = "What is 17 plus 26? Give only the number."
LONG = "Review this module and list each defect that you find. " * 200
WORDS = "one two three four five six seven eight nine ten " * 3
LEARNED = "lrp:cheapest-above-floor"
SCHEMA = {"type": "object", "properties": {"part": {"type": "integer"}}}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "stock", "parameters": SCHEMA}}],
    "responses": [{"type": "function", "name": "stock", "parameters": SCHEMA}],
    "messages": [{"name": "stock", "input_schema": SCHEMA}],
}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
PDF_DATA = "data:application/pdf;base64,JVBERi0xLjQ="
PDF = {"type": "file", "file": {"filename": "lease.pdf", "file_data": PDF_DATA}}


def user(content):
    return {"role": "user", "content": content}


def turns(first, second):
    return [user(first), {"role": "assistant", "content": "43"}, user(second)]


def tool_step(prompt, dialect="chat"):
    """Return a conversation that has just received a tool's result."""
    arguments = '{"part": 7}'
    call = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": arguments}}
    use = {"type": "tool_use", "id": "c1", "name": "stock", "input": {"part": 7}}
    rest = {
        "chat": [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "3"},
        ],
        "responses": [
            {"type": "function_call", "call_id": "c1", "name": "stock", "arguments": arguments},
            {"type": "function_call_output", "call_id": "c1", "output": "3"},
        ],
        "messages": [
            {"role": "assistant", "content": [use]},
            user([{"type": "tool_result", "tool_use_id": "c1", "content": "3"}]),
        ],
    }
    return [user(prompt), *rest[dialect]]


def chat(model, prompt=SHORT, **fields):
    return {"model": model, "messages": [user(prompt)], **fields}


def called(upstream):
    return [call.model for call in upstream.calls]


def body_of(dialect, model, prompt=SHORT, **fields):
    if dialect == "responses":
        return {"model": model, "input": prompt, **fields}
    return chat(model, prompt, max_tokens=256, **fields)
