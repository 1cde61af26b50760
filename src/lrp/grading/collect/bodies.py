"""Make a logged body fit to replay: what shapes the answer, with no key and no answer in it."""

from typing import Any

from lrp.dialects.request import CAPS
from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES, Object
from lrp.grading.collect.parsed import Skip, as_number, as_object, as_objects
from lrp.outcomes.headings import OTHER_ROLE_NAMES
from lrp.outcomes.rows import MESSAGE_FIELDS

NUMBERS = (*CAPS, "temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
SETTINGS = (
    *("tool_choice", "functions", "function_call", "parallel_tool_calls", "response_format"),
    *("stop", "stop_sequences", "reasoning", "reasoning_effort", "verbosity", "thinking"),
    *("text", "truncation", "output_config", "output_format", "stream"),
)
STORED_STATE = ("previous_response_id", "conversation")
HOSTED = ("container", "mcp_servers", "web_search_options")

# Logs also hold user ids, headers and gateway settings, so fields are let in by name.
_KEPT = ("model", "system", "instructions", "messages", "input", "tools", *NUMBERS, *SETTINGS)
_CREDENTIALS = ("authorization", "authorization_token", "headers")
_NOT_FOR_A_PROVIDER = ("weight", "provider_specific_fields", "additional_kwargs")
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


def dialect_of(body: Object) -> str:
    """Tell the dialect from the shape of a body."""
    if not body.get("messages"):
        return RESPONSES
    parts = [part for m in as_objects(body["messages"]) for part in _parts(m.get("content"))]
    anthropic = (
        any(body.get(name) for name in ("system", "stop_sequences", "thinking"))
        or any("input_schema" in tool for tool in as_objects(body.get("tools")))
        or any(p.get("type") in ("tool_use", "tool_result") or "source" in p for p in parts)
    )
    chat_only = any(message.get("tool_calls") for message in as_objects(body["messages"]))
    return MESSAGES if anthropic and not chat_only else CHAT


def is_stored_prompt(value: Any) -> bool:
    """Tell the `prompt` of a Responses body, which names a template, from a prompt's text."""
    fields = as_object(value)
    return "id" in fields and fields.keys() <= {"id", "version", "variables"}


def missing_part(body: Object) -> Skip | None:
    """Say why a replay would not be the request that was sent, if the body shows that."""
    items = as_objects(body["input"]) if isinstance(body.get("input"), list) else []
    results = [item for item in items if str(item.get("type")).endswith("_call_output")]
    calls = {str(item.get("call_id")) for item in items if str(item.get("type")).endswith("_call")}
    if (
        any(body.get(name) for name in STORED_STATE)
        or is_stored_prompt(body.get("prompt"))
        or any(item.get("type") == "item_reference" or item.keys() == {"id"} for item in items)
        or any(str(result.get("call_id")) not in calls for result in results)
    ):
        return Skip.STORED
    return Skip.HOSTED if any(body.get(name) not in (None, "", []) for name in HOSTED) else None


def replayable(body: Object, dialect: str, *, drop_answer: bool) -> Object:
    """Return the body without its secrets and, if `drop_answer`, without its last reply."""
    body = body | {name: as_number(body[name]) for name in NUMBERS if name in body}
    body = {name: body[name] for name in _KEPT if body.get(name) not in (None, "", [], {})}
    if isinstance(tools := body.get("tools"), list):
        body["tools"] = [_without(tool, _CREDENTIALS) for tool in tools]
    turns = "messages" if "messages" in body else "input"
    if isinstance(body.get(turns), list):
        items = [_with_usual_role(_without(item, _NOT_FOR_A_PROVIDER)) for item in body[turns]]
        while drop_answer and items and _is_reply(items[-1]):
            items.pop()
        body[turns] = items
        if dialect == MESSAGES:
            _move_system_out(body)
    return body


def has_known_roles(body: Object) -> bool:
    """Tell whether each message has a role that providers accept."""
    messages = body.get("messages", [])
    return isinstance(messages, list) and all(
        isinstance(message, dict) and message.get("role") in _ROLES for message in messages
    )


def plain_fields(body: Object) -> Object:
    """Return the body as the plain fields of a request row; none if its content needs `raw`."""
    messages = body.get("messages") or []
    preamble = body.get("system") or body.get("instructions")
    simple = isinstance(messages, list) and all(
        isinstance(message, dict)
        and message.keys() <= set(MESSAGE_FIELDS)
        and isinstance(message.get("content"), str | None)
        for message in messages
    )
    if not simple or not isinstance(preamble, str | None):
        return {}
    fields = {name: body.get(name) for name in ("messages", "input", "tools", "response_format")}
    fields |= {"system": preamble, "max_tokens": next((body[c] for c in CAPS if c in body), None)}
    return {name: value for name, value in fields.items() if value}


def _parts(content: Any) -> list[Object]:
    return as_objects(content) if isinstance(content, list) else []


def _without(item: Any, names: tuple[str, ...]) -> Any:
    return {k: v for k, v in item.items() if k not in names} if isinstance(item, dict) else item


def _with_usual_role(item: Any) -> Any:
    if not isinstance(item, dict) or not isinstance(item.get("role"), str):
        return item
    role = item["role"].strip().lower()
    return item | {"role": OTHER_ROLE_NAMES.get(role, role)}


def _is_reply(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    kind = str(item.get("type"))
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def _move_system_out(body: Object) -> None:
    """Loggers show an Anthropic system prompt as a first message, which that API refuses."""
    first = next(iter(body.get("messages") or ()), None)
    if isinstance(first, dict) and first.get("role") == "system" and "system" not in body:
        body["system"] = body["messages"].pop(0).get("content")
