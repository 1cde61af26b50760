"""Turn a request to Gemini's own API into a Chat body, spelled as its REST API or its SDK does."""

from typing import Any

from lrp.dialects.to_chat import Object, as_text, chat_call, present
from lrp.grading.collect.parsed import Skip, as_object, as_objects

_SETTINGS = {
    "temperature": "temperature",
    "topp": "top_p",
    "maxoutputtokens": "max_tokens",
    "stopsequences": "stop",
    "seed": "seed",
}
_TOOL_CHOICES = {"ANY": "required", "NONE": "none"}


def is_contents(items: list[Object]) -> bool:
    """Tell Gemini's turns from OpenTelemetry's, whose parts each have a `type`."""
    parts = [part for item in items for part in as_objects(item.get("parts"))]
    return bool(parts) and not any("type" in part for part in parts)


def chat_body(request: Object) -> Object | Skip:
    """Return the Chat body that asks the same, or why there is none."""
    fields = _fields(request)
    fields |= _fields(fields.get("config")) | _fields(fields.get("generationconfig"))
    if fields.get("cachedcontent"):
        return Skip.STORED
    tools = [_fields(tool) for tool in as_objects(fields.get("tools"))]
    if any(tool.keys() - {"functiondeclarations"} for tool in tools):
        return Skip.HOSTED
    turns = [turn | {"role": "system"} for turn in _turns(fields.get("systeminstruction"))]
    messages = _messages(turns + _turns(fields.get("contents")))
    if messages is None:
        return Skip.CUT_SHORT
    declared = [each for tool in tools for each in as_objects(tool.get("functiondeclarations"))]
    mode = _fields(_fields(fields.get("toolconfig")).get("functioncallingconfig")).get("mode")
    body = {ours: fields.get(theirs) for theirs, ours in _SETTINGS.items()} | {
        "model": fields.get("model"),
        "messages": messages,
        "tools": [_tool(_fields(each)) for each in declared] or None,
        "tool_choice": _TOOL_CHOICES.get(str(mode or "").upper()),
        "response_format": _response_format(fields),
    }
    return present(body)


def _fields(value: Any) -> Object:
    fields = as_object(value).items()
    return {name.replace("_", "").lower(): each for name, each in fields if each is not None}


def _turns(contents: Any) -> list[Object]:
    """The SDK takes a turn, a part or a text, or a list of them."""
    items = contents if isinstance(contents, list) else [contents] if contents else []
    if all(isinstance(item, dict) and "parts" in item for item in items):
        return items
    return [{"parts": items}]


def _messages(turns: list[Object]) -> list[Object] | None:
    messages: list[Object] = []
    waiting: list[Object] = []  # calls need no id there, so results are matched by name
    for number, turn in enumerate(turns):
        content: list[Object] = []
        calls: list[Object] = []
        for given in turn["parts"] if isinstance(turn["parts"], list) else [turn["parts"]]:
            part = {"text": given} if isinstance(given, str) else _fields(given)
            if call := _fields(part.get("functioncall")):
                name = f"call_{number}_{len(calls)}"
                calls.append(chat_call(name, call.get("name"), call.get("args") or {}))
            elif result := _fields(part.get("functionresponse")):
                asked = [each for each in waiting if each["function"]["name"] == result.get("name")]
                if not asked:
                    return None
                waiting.remove(asked[0])
                said = as_text(result.get("response", ""))
                messages.append({"role": "tool", "tool_call_id": asked[0]["id"], "content": said})
            elif not part.get("thought"):
                if (piece := _content_part(part)) is None:
                    return None
                content.append(piece)
        waiting += calls
        if content or calls:
            only_text = len(content) == 1 and "text" in content[0]
            message = {"role": turn.get("role") or "user", "tool_calls": calls or None}
            message["role"] = "assistant" if message["role"] == "model" else message["role"]
            messages.append(
                present(message) | {"content": content[0]["text"] if only_text else content or None}
            )
    return messages


def _content_part(part: Object) -> Object | None:
    if isinstance(part.get("text"), str):
        return {"type": "text", "text": part["text"]}
    blob = _fields(part.get("inlinedata"))
    if str(blob.get("mimetype")).startswith("image/") and blob.get("data"):
        url = f"data:{blob['mimetype']};base64,{blob['data']}"
        return {"type": "image_url", "image_url": {"url": url}}
    return None


def _tool(declared: Object) -> Object:
    function = {name: declared.get(name) for name in ("name", "description")}
    schema = declared.get("parametersjsonschema") or _json_schema(declared.get("parameters"))
    return {"type": "function", "function": present(function | {"parameters": schema})}


def _response_format(fields: Object) -> Object | None:
    schema = fields.get("responsejsonschema") or _json_schema(fields.get("responseschema"))
    if schema := as_object(schema):
        return {"type": "json_schema", "json_schema": {"name": "response", "schema": schema}}
    return {"type": "json_object"} if fields.get("responsemimetype") == "application/json" else None


def _json_schema(schema: Any) -> Any:
    """Gemini writes types in capitals, and its SDK writes a null for each keyword that is unset."""
    if isinstance(schema, list):
        return [_json_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else _json_schema(value)
        for key, value in present(schema).items()
    }
