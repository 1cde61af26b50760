"""Turn a Chat body, as `to_chat` writes it, into a Responses or an Anthropic Messages body."""

import json
from typing import Any

from lrp.dialects.to_chat import Object, Untranslatable, cache_mark, present, without_cache_marks

_ANTHROPIC_EFFORTS = {"none": None, "minimal": "low"}
_CHOICES = {"required": "any", "auto": "auto", "none": "none"}


def to_responses(chat: Object) -> Object:
    """Return the Responses body. It has no stop sequences, so those are left out."""
    form, choice, effort = (
        chat.get(n) for n in ("response_format", "tool_choice", "reasoning_effort")
    )
    if form and "json_schema" in form:
        form = {"type": "json_schema", **form["json_schema"]}
    if isinstance(choice, dict):
        choice = {"type": "function", "name": choice["function"]["name"]}
    # Responses takes a tool to be strict unless told otherwise, and Chat the opposite.
    tools = [{"type": "function", "strict": False, **t["function"]} for t in chat.get("tools", ())]
    body = {
        "input": [item for message in chat["messages"] for item in _items(message)],
        "tools": tools or None,
        "tool_choice": choice,
        "text": present({"format": form, "verbosity": chat.get("verbosity")}) or None,
        "reasoning": {"effort": effort} if effort else None,
        **{name: chat.get(name) for name in ("temperature", "top_p", "parallel_tool_calls")},
    }
    return present(body)


def to_messages(chat: Object) -> Object:
    """Return the Anthropic Messages body."""
    system = [block for m in chat["messages"] if m["role"] == "system" for block in _blocks(m)]
    messages: list[Object] = []
    for message in chat["messages"]:
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] == "system" or not (blocks := _blocks(message)):
            continue
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    form, effort = chat.get("response_format") or {}, chat.get("reasoning_effort", "none")
    config: Object = present({"effort": _ANTHROPIC_EFFORTS.get(effort, effort)})
    if "json_schema" in form:
        config["format"] = {"type": "json_schema", "schema": form["json_schema"]["schema"]}
    stop = chat.get("stop")
    body = {
        "system": system
        if any(map(cache_mark, system))
        else "\n\n".join(b["text"] for b in system) or None,
        "messages": messages,
        "tools": [
            _anthropic_tool(tool["function"]) | cache_mark(tool) for tool in chat.get("tools", ())
        ]
        or None,
        "tool_choice": _anthropic_choice(chat) if chat.get("tools") else None,
        "thinking": {"type": "adaptive"} if "effort" in config else None,
        "output_config": config or None,
        "stop_sequences": [stop] if isinstance(stop, str) else stop,
        "temperature": min(chat["temperature"], 1) if "temperature" in chat else None,
        "top_p": chat.get("top_p"),
        **cache_mark(chat),
    }
    return present(body)


def _items(message: Object) -> list[Object]:
    content = message["content"]
    if message["role"] == "tool":
        result = {"call_id": message["tool_call_id"], "output": content}
        return [{"type": "function_call_output", **result}]
    if isinstance(content, list):
        content = [_input_part(part) for part in content]
    said = [] if content is None else [{"role": message["role"], "content": content}]
    return said + [
        {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message.get("tool_calls", ())
    ]


def _input_part(part: Object) -> Object:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "image_url":
        image = part["image_url"]
        detail = image.get("detail", "auto")
        return {"type": "input_image", "image_url": image["url"], "detail": detail}
    if part["type"] == "file":
        return {"type": "input_file", **part["file"]}
    raise Untranslatable


def _blocks(message: Object) -> list[Object]:
    content = message["content"] or []
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"]}
        mark = cache_mark(content[-1]) if content else {}
        return [{**result, "content": without_cache_marks(content), **mark}]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [_block(part) | cache_mark(part) for part in parts] + [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": json.loads(call["function"]["arguments"] or "{}"),
        }
        for call in message.get("tool_calls", ())
    ]


def _block(part: Object) -> Object:
    if part["type"] == "text":
        return part
    if part["type"] == "image_url":
        return {"type": "image", "source": _source(part["image_url"]["url"])}
    if part["type"] == "file":
        return {"type": "document", "source": _source(part["file"]["file_data"])}
    raise Untranslatable


def _source(url: str) -> Object:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "base64", "media_type": media_type, "data": data}


def _anthropic_tool(function: Object) -> Object:
    tool = {name: function.get(name) for name in ("name", "description", "strict")}
    return present({**tool, "input_schema": function.get("parameters") or {"type": "object"}})


def _anthropic_choice(chat: Object) -> Object:
    wanted: Any = chat.get("tool_choice", "auto")
    if isinstance(wanted, dict):
        choice = {"type": "tool", "name": wanted["function"]["name"]}
    else:
        choice = {"type": _CHOICES[wanted]}
    if chat.get("parallel_tool_calls") is False and wanted != "none":
        choice["disable_parallel_tool_use"] = True
    return choice
