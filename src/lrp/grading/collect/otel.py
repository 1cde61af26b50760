"""Read OpenTelemetry spans and events that follow the GenAI semantic conventions."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from lrp.dialects.to_chat import CHAT, Object, as_text, chat_call, present
from lrp.grading.collect.bodies import NUMBERS
from lrp.grading.collect.parsed import (
    ParsedRequest,
    Skip,
    as_object,
    as_objects,
    decoded,
    first_label,
    first_name,
    timestamp,
)

NAME = "OpenTelemetry export"
_LITELLM_OPERATIONS = ("completion", "acompletion", "responses", "aresponses", "anthropic_messages")
_CHAT_OPERATIONS = (None, "chat", "generate_content", "text_completion", *_LITELLM_OPERATIONS)
_NESTING = (
    ("resourceSpans", "scopeSpans", "spans"),
    ("batches", "scopeSpans", "spans"),
    ("resourceLogs", "scopeLogs", "logRecords"),
)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")


def is_telemetry(record: Object) -> bool:
    """Tell whether a record is an OTLP request, or one span as an SDK prints it."""
    if any(outer in record for outer, _, _ in _NESTING):
        return True
    return "attributes" in record and bool(record.keys() & {"context", "spanId", "span_id"})


def spans_in(record: Object) -> Iterator[Object]:
    """Yield each span or log record, with its `resource`."""
    if "attributes" in record:
        yield record
    for outer, middle, inner in _NESTING:
        for group in as_objects(record.get(outer)):
            for scope in as_objects(group.get(middle)):
                for span in as_objects(scope.get(inner)):
                    yield span | {"resource": group.get("resource")}


def read_span(span: Object) -> ParsedRequest | Skip:
    """Rebuild the Chat body of a call from its span."""
    events = as_objects(span.get("events"))
    facts = {k: v for part in (*events, span) for k, v in _attributes(part).items()}
    about_a_model = any(name.startswith("gen_ai.") for name in facts)
    if not about_a_model or facts.get("gen_ai.operation.name") not in _CHAT_OPERATIONS:
        return Skip.NOT_A_CHAT
    messages = _messages(facts, events)
    if not messages:
        return Skip.CUT_SHORT if messages is None else Skip.NO_CONTENT
    body = {name: facts.get(f"gen_ai.request.{name}") for name in ("model", *NUMBERS)}
    body |= {"messages": messages, "stop": facts.get("gen_ai.request.stop_sequences")}
    body["tools"] = _tools(facts)
    if any(name.endswith(".previous_response_id") and value for name, value in facts.items()):
        return Skip.STORED
    if not body["tools"] and _used_tools(facts, messages):
        return Skip.NO_SCHEMA
    if facts.get("gen_ai.output.type") == "json":
        # A span never holds the schema. Without one, the API wants the prompt to ask for JSON.
        if "json" not in json.dumps(messages).lower():
            return Skip.NO_SCHEMA
        body["response_format"] = {"type": "json_object"}
    resource, ids = _attributes(as_object(span.get("resource"))), as_object(span.get("context"))
    nanoseconds = span.get("startTimeUnixNano") or span.get("timeUnixNano")
    service = first_label(resource.get("service.name"))
    return ParsedRequest(
        body,
        request_id=first_name(
            span.get("spanId"), span.get("span_id"), ids.get("span_id")
        ).removeprefix("0x"),
        session=first_name(facts.get("gen_ai.conversation.id"), facts.get("session.id")),
        project="" if service.startswith("unknown_service") else service,
        environment=first_label(resource.get("deployment.environment.name")),
        workload=first_label(facts.get("gen_ai.agent.name")),
        time=timestamp(nanoseconds, per_second=10**9) or timestamp(span.get("start_time")),
        dialect=CHAT,
    )


def chat_messages(logged: Any) -> list[Object] | None:
    """Turn messages made of `parts` into Chat messages; None if some part cannot be rebuilt."""
    messages: list[Object] = []
    for message in as_objects(logged):
        if not (rebuilt := _rebuild(message) if "parts" in message else [message]):
            return None
        messages += rebuilt
    return messages


def _rebuild(message: Object) -> list[Object] | None:
    # LiteLLM leaves Chat's own parts and tool fields as they were.
    results: list[Object] = []
    content, calls = [], as_objects(message.get("tool_calls"))
    for part in as_objects(message["parts"]):
        if (kind := part.get("type")) == "tool_call":
            calls.append(chat_call(part.get("id"), part.get("name"), part.get("arguments") or {}))
        elif kind == "tool_call_response":
            result = as_text(part.get("response", part.get("result", "")))
            results.append({"role": "tool", "tool_call_id": part.get("id"), "content": result})
        elif kind != "reasoning":
            if (piece := _content_part(part)) is None:
                return None
            content.append(piece)
    if not (content or calls):
        return results
    only_text = len(content) == 1 and "text" in content[0]
    said = content[0]["text"] if only_text else content or None
    extra = present({"tool_calls": calls or None, "tool_call_id": message.get("tool_call_id")})
    return [*results, {"role": message.get("role"), "content": said, **extra}]


def _content_part(part: Object) -> Object | None:
    kind, content = part.get("type"), part.get("content", part.get("text"))
    if kind == "text" and isinstance(content, str):
        return {"type": "text", "text": content}
    if part.get("modality") == "image" and kind in ("uri", "blob"):
        url = part.get("uri") or f"data:{part.get('mime_type')};base64,{content}"
        return {"type": "image_url", "image_url": {"url": url}}
    return part if kind == "image_url" else None


def _messages(facts: Object, events: list[Object]) -> list[Object] | None:
    logged = decoded(facts.get("gen_ai.input.messages") or facts.get("gen_ai.prompt"))
    if isinstance(logged, str) and logged:
        if logged.startswith(("[", "{")):  # JSON that a limit on attribute length cut off
            return None
        logged = [{"role": "user", "content": logged}]
    logged = as_object(logged).get("messages") or logged
    logged = as_objects(logged) or _numbered_messages(facts) or _event_messages(events)
    system = decoded(facts.get("gen_ai.system_instructions"))
    if logged and system and logged[0].get("role") != "system":
        parts = [p for item in as_objects(system) for p in as_objects(item.get("parts", [item]))]
        if not isinstance(system, str) and not any(part.get("content") for part in parts):
            return None
        said = {"content": system} if isinstance(system, str) else {"parts": parts}
        logged.insert(0, {"role": "system", **said})
    return chat_messages(logged)


def _numbered_messages(facts: Object) -> list[Object]:
    """Read the older form, with attributes such as `gen_ai.prompt.0.content`."""
    messages = []
    for fields in _numbered(facts, "gen_ai.prompt"):
        content = fields.get("content")
        parts = as_objects(content)
        is_parts = parts and all(p.get("type") in ("text", "image_url") for p in parts)
        message = {"role": fields.get("role", "user"), "content": parts if is_parts else content}
        calls = _numbered(fields, "tool_calls")
        extra = {
            "tool_calls": [
                chat_call(c.get("id"), c.get("name"), c.get("arguments")) for c in calls
            ],
            "tool_call_id": fields.get("tool_call_id"),
        }
        messages.append(message | {name: value for name, value in extra.items() if value})
    return messages


def _event_messages(events: list[Object]) -> list[Object]:
    """Read the older form with one span event for each message."""
    messages = []
    for event in events:
        if role := _MESSAGE_EVENT.fullmatch(str(event.get("name"))):
            fields = _attributes(event)
            fields = as_object(fields.get("gen_ai.event.content")) or fields
            message = {"role": role[1], "content": fields.get("content")}
            if calls := as_objects(fields.get("tool_calls")):
                message["tool_calls"] = calls
            messages.append(
                message | {"tool_call_id": fields.get("id")} if role[1] == "tool" else message
            )
    return messages


def _tools(facts: Object) -> list[Object]:
    tools = []
    declared = as_objects(facts.get("gen_ai.tool.definitions"))
    for tool in declared or _numbered(facts, "llm.request.functions"):
        tool = as_object(tool.get("function")) or tool
        function = {name: tool[name] for name in ("name", "description") if tool.get(name)}
        if schema := as_object(tool.get("parameters") or tool.get("input_schema")):
            function["parameters"] = schema
        tools.append({"type": "function", "function": function})
    # By default some instrumentations log only the tools' names.
    return tools if any(len(tool["function"]) > 1 for tool in tools) else []


def _used_tools(facts: Object, messages: list[Object]) -> bool:
    endings = str(facts.get("gen_ai.response.finish_reasons"))
    offered = bool(as_objects(facts.get("gen_ai.tool.definitions")))
    return offered or "tool" in endings or any(m.get("tool_calls") for m in messages)


def _numbered(facts: Object, prefix: str) -> list[Object]:
    items: dict[int, Object] = defaultdict(dict)
    for name, value in facts.items():
        if found := re.fullmatch(rf"{re.escape(prefix)}\.(\d{{1,6}})\.(.+)", name):
            items[int(found[1])][found[2]] = value
    return [items[number] for number in sorted(items)]


def _attributes(holder: Object) -> Object:
    attributes = holder.get("attributes")
    return attributes if isinstance(attributes, dict) else _pairs(attributes)


def _pairs(pairs: Any) -> Object:
    return {str(pair.get("key")): _value(pair.get("value")) for pair in as_objects(pairs)}


def _value(wrapped: Any) -> Any:
    """Unwrap an OTLP value, such as {"intValue": "5"}."""
    kind, value = next(iter(as_object(wrapped).items()), ("", None))
    if kind == "arrayValue":
        return [_value(item) for item in as_objects(as_object(value).get("values"))]
    if kind == "kvlistValue":
        return _pairs(as_object(value).get("values"))
    return (
        int(str(value)) if kind == "intValue" and re.fullmatch(r"-?\d{1,20}", str(value)) else value
    )
