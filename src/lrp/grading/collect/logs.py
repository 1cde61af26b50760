"""Read one record of an OpenAI or Anthropic batch, a LiteLLM log or a Langfuse export."""

import json
from typing import Any

from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES, Object
from lrp.grading.collect import gemini, otel
from lrp.grading.collect.bodies import NUMBERS, STORED_STATE
from lrp.grading.collect.parsed import (
    ParsedRequest,
    Skip,
    as_number,
    as_object,
    as_objects,
    decoded,
    first_label,
    first_name,
    timestamp,
)

COLUMNS = (
    *("custom_id", "url", "body", "params", "request", "response"),
    *("id", "request_id", "call_type", "messages", "model", "model_parameters", "metadata"),
    *("proxy_server_request", "session_id", "trace_id", "start_time", "team_id"),
    *("type", "input", "environment", "prompt_name", "trace_name", "timestamp"),
    *("provided_model_name", "bookmarked", "prompt", "output", "model_group", "key"),
)
BATCH, LITELLM, LANGFUSE = "batch of requests", "LiteLLM log", "Langfuse export"

_ENDPOINTS = {"chat/completions": CHAT, "responses": RESPONSES, "messages": MESSAGES}
_CALL_TYPES = {
    **dict.fromkeys(("completion", "acompletion"), CHAT),
    **dict.fromkeys(("responses", "aresponses"), RESPONSES),
    "anthropic_messages": MESSAGES,
    "": "",  # a failed call's spend log has none
}
_REDACTED = "redacted-by-litellm"
_CUT_MARKS = (
    "(litellm_truncated skipped ",
    "[base64_data truncated: ",
    "@@@langfuseMedia:",
    "<truncated due to size exceeding limit>",
)
# Langfuse's OpenAI wrapper records these when the caller set nothing; many models refuse them.
_FILLED_IN = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}


def format_of(record: Object) -> str | None:
    """Name the log that a record, keyed by `COLUMNS`, comes from; None if it is a table's row."""
    if "prompt" in record:
        return None
    if "call_type" in record or "proxy_server_request" in record:
        return LITELLM
    observation = {"trace_id", "type", "start_time"} <= record.keys()
    trace = {"timestamp", "bookmarked"} <= record.keys()
    if observation or trace:
        return LANGFUSE
    if "custom_id" in record and record.keys() & {"body", "params", "response"}:
        return BATCH
    request = as_object(record.get("request"))
    return BATCH if request.keys() & {"messages", "input", "contents"} else None


def read_batch(record: Object) -> ParsedRequest | Skip:
    """Read a line of a batch input file, or of a log of `request` and `response` pairs."""
    body = as_object(record.get("body") or record.get("params") or record.get("request"))
    if not body:
        return Skip.NO_CONTENT
    if "contents" in body:
        if isinstance(converted := gemini.chat_body(body), Skip):
            return converted
        body = converted
    dialect = MESSAGES if record.get("params") else ""
    if url := str(record.get("url") or "").partition("?")[0].rstrip("/"):
        dialect = next((name for end, name in _ENDPOINTS.items() if url.endswith(end)), "")
        if not dialect:
            return Skip.NOT_A_CHAT
    return ParsedRequest(
        body,
        request_id=first_name(*map(record.get, ("custom_id", "request_id", "key"))),
        session=first_name(record.get("session_id")),
        dialect=dialect,
        logged=False,  # the answer is elsewhere, so a last assistant turn is the caller's own
    )


def read_litellm(record: Object) -> ParsedRequest | Skip:
    """Read a standard logging payload, or a row of the proxy's spend logs."""
    dialect = _CALL_TYPES.get(str(record.get("call_type") or ""))
    if dialect is None:
        return Skip.NOT_A_CHAT
    body = as_object(record.get("proxy_server_request"))
    body = as_object(body.get("body")) or body
    if not (body.get("messages") or body.get("input")):
        said = decoded(record.get("messages"))
        if isinstance(said, str) and said:
            said = [{"role": "user", "content": said}]
        body = as_object(record.get("model_parameters")) | {"model": record.get("model")}
        body["input" if dialect == RESPONSES else "messages"] = said
        body = _with_unlogged(body, record.get("response"))
    metadata = as_object(record.get("metadata"))
    return _unless_damaged(body) or ParsedRequest(
        body,
        request_id=first_name(record.get("request_id"), record.get("id")),
        session=first_name(as_object(body.get("metadata")).get("session_id")),
        # Given no session, LiteLLM fills these with a new id for each call.
        trace=first_name(record.get("session_id"), record.get("trace_id")),
        project=first_name(metadata.get("user_api_key_team_alias"), record.get("team_id")),
        time=timestamp(record.get("start_time")),
        dialect=dialect,
        model_group=first_name(record.get("model_group")),
    )


def read_langfuse(record: Object) -> ParsedRequest | Skip:
    """Read an observation. Only a generation's input is what a model was sent."""
    if str(record.get("type")).upper() != "GENERATION":
        return Skip.NOT_A_CHAT
    said = decoded(record.get("input"))
    if not said:
        return Skip.NO_CONTENT
    given = _langfuse_input(said)
    if "contents" in given or gemini.is_contents(as_objects(given.get("messages"))):
        native = _langfuse_settings(record) | {"contents": given.get("messages")}
        if isinstance(converted := gemini.chat_body(native | given), Skip):
            return converted
        given = converted
    body = _with_unlogged(_langfuse_settings(record) | given, record.get("output"))
    metadata = as_object(record.get("metadata"))
    if previous := metadata.get("previous_response_id"):
        body["previous_response_id"] = previous
    if not (body.get("messages") or body.get("input")):
        return Skip.UNKNOWN
    if any("parts" in message for message in as_objects(body.get("messages"))):
        if (messages := otel.chat_messages(body["messages"])) is None:
            return Skip.CUT_SHORT
        body["messages"] = messages
    return _unless_damaged(body) or ParsedRequest(
        body,
        request_id=first_name(record.get("id")),
        session=first_name(record.get("session_id")),
        environment=first_label(record.get("environment")),
        workload=first_label(record.get("prompt_name"), record.get("trace_name")),
        time=timestamp(record.get("start_time")),
    )


READERS = {BATCH: read_batch, LITELLM: read_litellm, LANGFUSE: read_langfuse}


def _with_unlogged(body: Object, answer: Any) -> Object:
    """Restore what a logger left out of a Responses request. The answer repeats it."""
    echo = as_object(answer)
    # An answer in another dialect, or the model's own JSON, may have fields with these names.
    if echo.get("object", "response" if "input" in body else None) != "response":
        return body
    names = ("instructions", "tools", "prompt", *STORED_STATE)
    return body | {name: echo[name] for name in names if echo.get(name) and not body.get(name)}


def _langfuse_input(said: Any) -> Object:
    if isinstance(said, str):
        return {"messages": [{"role": "user", "content": said}]}
    if isinstance(said, dict):
        return {"messages": [said]} if "role" in said else said
    items = as_objects(said)
    if gemini.is_contents(items):
        return {"contents": said}
    if not all("role" in item or "type" in item for item in items):
        return {}
    if any("role" not in item or _has_input_parts(item) for item in items):
        return {"input": items}
    # The LangChain integration lists tool definitions as messages with the role "tool".
    tools = [item["content"] for item in items if _is_definition(item)]
    return {"messages": [item for item in items if not _is_definition(item)], "tools": tools}


def _has_input_parts(message: Object) -> bool:
    parts = message["content"] if isinstance(message.get("content"), list) else []
    return any(str(part.get("type")).startswith("input_t") for part in as_objects(parts))


def _is_definition(message: Object) -> bool:
    content = message.get("content")
    named = isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})
    return message.get("role") == "tool" and named


def _langfuse_settings(record: Object) -> Object:
    settings = {"model": record.get("model") or record.get("provided_model_name")}
    for name, value in as_object(record.get("model_parameters")).items():
        if name in NUMBERS:
            value = as_number(value)
        elif isinstance(value, str):  # some integrations store every parameter as text
            value = {"true": True, "false": False, "none": None}.get(value.lower(), decoded(value))
        if name not in _FILLED_IN or value != _FILLED_IN[name]:
            settings[name] = value
    form = as_object((as_object(record.get("metadata")) | settings).get("response_format"))
    return settings | {"response_format": form if "type" in form else None}


def _unless_damaged(body: Object) -> Skip | None:
    said = body.get("messages") or body.get("input")
    if not said or _REDACTED in [said, *(item.get("content") for item in as_objects(said))]:
        return Skip.NO_CONTENT
    text = json.dumps(
        [body.get(n) for n in ("messages", "input", "system", "instructions", "tools")]
    )
    return Skip.CUT_SHORT if any(mark in text for mark in _CUT_MARKS) else None
