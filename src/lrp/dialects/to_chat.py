"""Turn a Responses or Anthropic Messages body into Chat, the form that translation goes through.

The reading goes by shape, since a request row may hold Chat messages beside another dialect's
tools. What Chat cannot say raises `Untranslatable`: a call with part of its input missing
would be paid for and graded as if it were the real one.
"""

import json
from typing import Any

from lrp.dialects.turns import THOUGHTS

Object = dict[str, Any]

CHAT, RESPONSES, MESSAGES = "openai-chat", "openai-responses", "anthropic"
# The tokens of thinking that each named effort stands for, as LiteLLM has it.
THINKING_BUDGETS = {"low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16_384}

_MARK = "cache_control"
_SHARED = (
    "temperature",
    "top_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "verbosity",
    _MARK,
)


class Untranslatable(Exception):
    """The request cannot be replayed faithfully on this endpoint. An argument says why."""


def to_chat(body: Object, *, cache_marks: bool = False) -> Object:
    """Return the Chat body, without a model or an output cap.

    Args:
        cache_marks: Keep each `cache_control`. Text that has one stays a list of parts.
    """
    body = body if cache_marks else without_cache_marks(body)
    messages: list[Object] = []
    if preamble := body.get("system") or body.get("instructions"):
        messages.append({"role": "system", "content": _content(_as_list(preamble))})
    for item in _as_list(body.get("messages") or body.get("input")):
        _add_item(messages, item if isinstance(item, dict) else {"role": "user", "content": item})
    choice, config = body.get("tool_choice"), body.get("output_config") or {}
    serial = isinstance(choice, dict) and choice.get("disable_parallel_tool_use")
    effort = (body.get("reasoning") or {}).get("effort") or config.get("effort")
    if (thinking := body.get("thinking") or {}).get("type") in ("enabled", "adaptive"):
        effort = effort or effort_of(thinking.get("budget_tokens") or THINKING_BUDGETS["medium"])
    chat = {
        "messages": messages,
        "tools": [
            _tool(tool) | cache_mark(tool)
            for tool in body.get("tools") or body.get("functions") or ()
        ]
        or None,
        "tool_choice": _tool_choice(choice),
        "parallel_tool_calls": False if serial else body.get("parallel_tool_calls"),
        "response_format": _response_format(body),
        "reasoning_effort": body.get("reasoning_effort") or effort,
        "stop": body.get("stop") or body.get("stop_sequences"),
        **{name: body.get(name) for name in _SHARED},
    }
    return present(chat)


def effort_of(budget: int) -> str:
    """Return the effort, of the three that every thinking model knows, for a budget of tokens."""
    return next((name for name in ("high", "medium") if budget >= THINKING_BUDGETS[name]), "low")


def without_cache_marks(part: Any) -> Any:
    """Return a body, or any part of one, with no `cache_control`. Tool arguments are left alone."""
    if isinstance(part, list):
        return [without_cache_marks(item) for item in part]
    if not isinstance(part, dict):
        return part
    nested = ("system", "messages", "tools", "content", "tool_calls")
    return {k: without_cache_marks(v) if k in nested else v for k, v in part.items() if k != _MARK}


def cache_mark(part: Any) -> Object:
    """Return a part's `cache_control` as fields to add to its translation."""
    return present({_MARK: part.get(_MARK)}) if isinstance(part, dict) else {}


def present(fields: Object) -> Object:
    """Return the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def object_at(parent: Object, name: str) -> Object:
    """Return the object in a field; an empty one if the field holds anything else."""
    return value if isinstance(value := parent.get(name), dict) else {}


def chat_call(identifier: Any, name: Any, arguments: Any) -> Object:
    """Return a tool call as Chat spells it."""
    function = {"name": name, "arguments": as_text(arguments)}
    return {"id": identifier, "type": "function", "function": function}


def as_text(value: Any) -> str:
    """Return a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _add_item(messages: list[Object], item: Object) -> None:
    kind = item.get("type")
    if "role" in item:
        _add_message(messages, item)
    elif kind == "function_call":
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": None})
        call = chat_call(item["call_id"], item["name"], item["arguments"])
        messages[-1]["tool_calls"] = [*messages[-1].get("tool_calls", ()), call]
    elif kind == "function_call_output":
        messages.append(_tool_result(item["call_id"], item["output"], {}))
    elif kind not in THOUGHTS:
        raise Untranslatable


def _add_message(messages: list[Object], item: Object) -> None:
    parts, calls, results = [], list(item.get("tool_calls") or ()), []
    for part in _as_list(item.get("content")):
        kind = part.get("type") if isinstance(part, dict) else "text"
        if kind == "tool_use":
            calls.append(chat_call(part["id"], part["name"], part["input"]))
        elif kind == "tool_result":
            results.append(_tool_result(part["tool_use_id"], part.get("content"), cache_mark(part)))
        elif kind not in THOUGHTS:
            parts.append(part)
    messages += results
    if parts or calls or not results:
        role = "system" if item["role"] == "developer" else item["role"]
        extras = {name: item.get(name) for name in ("tool_call_id", "name")}
        content = _content(parts, cache_mark(item)) or (None if calls else "")
        messages.append(
            {"role": role, "content": content, **present({**extras, "tool_calls": calls or None})}
        )


def _tool_result(identifier: Any, output: Any, mark: Object) -> Object:
    content = _content(_as_list(output), mark)
    if isinstance(content, list) and any(part["type"] != "text" for part in content):
        raise Untranslatable  # a Chat tool message holds text only
    return {"role": "tool", "tool_call_id": identifier, "content": content}


def _content(parts: list[Any], last_mark: Object | None = None) -> str | list[Object]:
    converted = [_part(part) | cache_mark(part) for part in parts]
    if converted and last_mark:
        converted[-1] |= last_mark
    if all(part["type"] == "text" and _MARK not in part for part in converted):
        return "\n".join(part["text"] for part in converted)
    return converted


def _part(part: Any) -> Object:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind, source = part.get("type"), part.get("source") or {}
    if isinstance(text := part.get("text", part.get("refusal")), str):
        return {"type": "text", "text": text}
    if kind in ("image_url", "file", "input_audio"):
        return dict(part)
    if kind == "input_image" and part.get("image_url"):
        image = present({"url": part["image_url"], "detail": part.get("detail")})
        return {"type": "image_url", "image_url": image}
    if kind == "input_file" and part.get("file_data"):
        return _file(part["file_data"], part.get("filename"))
    if kind == "document" and source.get("type") == "text":
        return {"type": "text", "text": source["data"]}
    if source.get("type") == "base64":
        url = f"data:{source['media_type']};base64,{source['data']}"
        return {"type": "image_url", "image_url": {"url": url}} if kind == "image" else _file(url)
    if kind == "image" and source.get("type") == "url":
        return {"type": "image_url", "image_url": {"url": source["url"]}}
    raise Untranslatable


def _file(data: str, name: str | None = None) -> Object:
    return {"type": "file", "file": {"file_data": data, "filename": name or "document.pdf"}}


def _tool(tool: Object) -> Object:
    if "function" in tool:
        return {"type": "function", "function": tool["function"]}
    if "input_schema" not in tool and tool.get("type", "function") != "function":
        raise Untranslatable
    function = {name: tool.get(name) for name in ("name", "description", "strict")}
    function["parameters"] = tool.get("parameters") or tool.get("input_schema")
    return {"type": "function", "function": present(function)}


def _tool_choice(choice: Any) -> Any:
    if not isinstance(choice, dict) or "function" in choice:
        return choice
    if "name" in choice:
        return {"type": "function", "function": {"name": choice["name"]}}
    return {"any": "required", "auto": "auto", "none": "none"}[choice["type"]]


def _response_format(body: Object) -> Object | None:
    form: Object | None = (
        body.get("response_format")
        or (body.get("text") or {}).get("format")
        or (body.get("output_config") or {}).get("format")
        or body.get("output_format")
    )
    if not form or form.get("type") != "json_schema" or "json_schema" in form:
        return form
    named = {"name": "answer", **{key: value for key, value in form.items() if key != "type"}}
    if "name" not in form and _is_closed(form.get("schema")):  # Messages always enforces it
        named.setdefault("strict", True)
    return {"type": "json_schema", "json_schema": named}


def _is_closed(schema: Any) -> bool:
    """Say whether OpenAI could enforce a schema: each object requires all its keys, and no more."""
    if not isinstance(schema, dict):
        return not isinstance(schema, list) or all(map(_is_closed, schema))
    if schema.get("type") == "object":
        required = set(schema.get("required", ())) == set(schema.get("properties", ()))
        if not required or schema.get("additionalProperties") is not False:
            return False
    return all(map(_is_closed, schema.values()))
