"""Any request in Chat form, for a grader to read.

`to_chat` refuses what Chat cannot say, as its result is sent to a model. Here such a part is kept
as text instead, since every answer must be gradable.
"""

from typing import Any

from lrp.dialects.answers import MALFORMED
from lrp.dialects.to_chat import Object, Untranslatable, as_text, present, to_chat

_OPAQUE_CHARS = 200


def readable_chat(body: Object) -> Object:
    """Return the body as Chat, with `messages` and whatever else shapes the answer."""
    if (chat := _translated(body)) is not None:
        return chat
    said = body.get("messages") or body.get("input") or []
    preamble = _translated({name: body.get(name) for name in ("system", "instructions")})
    messages = preamble["messages"] if preamble else []
    for item in said if isinstance(said, list) else [said]:
        messages += _messages_of(item)
    tools = [(_translated({"tools": [t]}) or {"tools": [t]})["tools"][0] for t in _tools_of(body)]
    apart = ("system", "instructions", "messages", "input", "tools", "functions")
    rest = _translated({name: value for name, value in body.items() if name not in apart}) or {}
    return present(rest | {"messages": messages, "tools": tools or None})


def assistant_message(content: str, tool_calls: list[Object] | None) -> Object:
    """Return an answer as Chat's message, with both of its fields always there."""
    return {"role": "assistant", "content": content, "tool_calls": tool_calls or []}


def _translated(body: Object) -> Object | None:
    try:
        return to_chat(body)
    except (Untranslatable, *MALFORMED):
        return None


def _tools_of(body: Object) -> list[Object]:
    tools = body.get("tools") or body.get("functions")
    return [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []


def _messages_of(item: Any) -> list[Object]:
    if (chat := _translated({"messages": [item]})) is not None:
        return list(chat["messages"])
    kind = str(item.get("type"))
    if "role" not in item:
        role = "assistant" if kind.endswith("_call") else "tool"
        return [{"role": role, "content": as_text(_without_blobs(item))}]
    content = item.get("content")
    parts = [_part_of(part) for part in (content if isinstance(content, list) else [content])]
    chat = _translated({"messages": [item | {"content": parts}]})
    return chat["messages"] if chat else [{"role": item["role"], "content": as_text(parts)}]


def _part_of(part: Any) -> Any:
    if _translated({"messages": [{"role": "user", "content": [part]}]}) is not None:
        return part
    if isinstance(part, dict) and part.get("type") == "tool_result":
        return part | {"content": as_text(_without_blobs(part.get("content")))}
    return {"type": "text", "text": as_text(_without_blobs(part))}


def _without_blobs(value: Any) -> Any:
    """Drop encoded images and encrypted state, which are long and say nothing as text."""
    if isinstance(value, dict):
        return {name: _without_blobs(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_blobs(item) for item in value]
    opaque = isinstance(value, str) and len(value) > _OPAQUE_CHARS and value.isascii()
    return "[data]" if opaque and len(value.split(maxsplit=1)) == 1 else value
