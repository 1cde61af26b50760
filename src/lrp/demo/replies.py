"""What the mock provider answers, and how each dialect spells it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lrp.dialects.to_chat import Object

_CHUNK_CHARS = 16


@dataclass(frozen=True)
class Reply:
    """One answer, or one fault.

    Attributes:
        tool_calls: Pairs of a function's name and its arguments.
        input_tokens: Counts left as None are a quarter of the characters.
        thinking_tokens: The part of the output that was thinking. With `hides_thinking`, Chat shows
            it in `total_tokens` alone, as Gemini does.
        truncated: The output cap ended it.
        cached_tokens: The part of the input that was read from a prompt cache.
        cache_write_tokens: The part that was written to it, `cache_write_1h_tokens` of them for an
            hour. Only Messages tells the two apart.
        usage: False leaves the token counts out, as some servers do.
        cost: A billed cost, and `provider` a serving provider, as OpenRouter reports them.
        status: Any but 200 gives an error body, with `text` as its message, and `code`
            and `param` as OpenAI gives them. A `code` with 200 is an error inside a success.
        delay: Seconds before the first byte; `chunk_delay` is the pause between stream events.
        cut_after: End a stream after this many events.
        raw: Send exactly these bytes instead.
    """

    text: str = ""
    tool_calls: Sequence[tuple[str, Mapping[str, Any]]] = ()
    refused: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    thinking_tokens: int = 0
    hides_thinking: bool = False
    truncated: bool = False
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    usage: bool = True
    cost: float | None = None
    provider: str | None = None
    status: int = 200
    code: str | int | None = None
    param: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0.0
    chunk_delay: float = 0.0
    cut_after: int | None = None
    raw: bytes | None = None

    @property
    def failed(self) -> bool:
        return self.status != 200 or self.code is not None


def error_body(reply: Reply) -> Object:
    """Return an error that both the OpenAI and the Anthropic clients can read."""
    kinds = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}
    kind = kinds.get(reply.status, "api_error" if reply.status >= 500 else "invalid_request_error")
    error = {"type": kind, "message": reply.text or kind, "code": reply.code or kind}
    return {"type": "error", "error": {**error, "param": reply.param}}


def error_event(reply: Reply, dialect: str) -> Object:
    """Return an error as a stream carries it. Only Responses does not nest it."""
    body = error_body(reply)
    if dialect == "openai-responses":
        return {**body["error"], "type": "error", "sequence_number": 0}
    return body


def chat_body(reply: Reply, model: str, serial: int) -> Object:
    message: Object = {"role": "assistant", "content": reply.text}
    if reply.refused:
        message |= {"content": None, "refusal": reply.text or "No."}
    if reply.tool_calls:
        message["content"] = reply.text or None
        message["tool_calls"] = [
            {
                "id": f"call_{serial}_{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(reply.tool_calls)
        ]
    finish = "length" if reply.truncated else "tool_calls" if reply.tool_calls else "stop"
    body: Object = {"id": f"chatcmpl-{serial}", "object": "chat.completion", "created": 1}
    body |= {"model": model, "choices": [{"index": 0, "message": message, "finish_reason": finish}]}
    if reply.provider:
        body["provider"] = reply.provider
    if reply.usage:
        body["usage"] = _openai_usage(reply, "prompt_tokens", "completion_tokens")
        if reply.hides_thinking:
            body["usage"]["completion_tokens"] -= reply.thinking_tokens
            del body["usage"]["completion_tokens_details"]
    return body


def chat_events(body: Object, *, usage: bool) -> Iterator[Object]:
    head = {name: value for name, value in body.items() if name not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    choice = body["choices"][0]
    message = choice["message"]
    deltas: list[Object] = [{"role": "assistant", "content": ""}]
    for name in ("content", "refusal"):
        deltas += [{name: piece} for piece in _pieces(message.get(name) or "")]
    for index, call in enumerate(message.get("tool_calls", ())):
        opening = {"name": call["function"]["name"], "arguments": ""}
        deltas.append({"tool_calls": [{**call, "index": index, "function": opening}]})
        for piece in _pieces(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    for delta in deltas:
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if usage and "usage" in body:
        yield {**head, "choices": [], "usage": body["usage"]}


def responses_body(reply: Reply, model: str, serial: int) -> Object:
    part: Object = {"type": "output_text", "text": reply.text, "annotations": []}
    if reply.refused:
        part = {"type": "refusal", "refusal": reply.text or "No."}
    output: list[Object] = []
    if reply.text or not reply.tool_calls:
        message = {"type": "message", "role": "assistant", "content": [part]}
        output.append({**message, "id": f"msg_{serial}", "status": "completed"})
    for index, (name, arguments) in enumerate(reply.tool_calls):
        ids = {"id": f"fc_{serial}_{index}", "call_id": f"call_{serial}_{index}"}
        call = {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
        output.append({**call, **ids, "status": "completed"})
    body: Object = {"id": f"resp_{serial}", "object": "response", "created_at": 1, "model": model}
    body |= {"status": "completed", "output": output, "error": None, "incomplete_details": None}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if reply.truncated:
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if reply.usage:
        body["usage"] = _openai_usage(reply, "input_tokens", "output_tokens")
    return body


def responses_events(body: Object) -> Iterator[Object]:
    started: Object = {**body, "status": "in_progress", "output": [], "usage": None}
    events: list[Object] = [{"type": "response.created", "response": started}]
    for index, item in enumerate(body["output"]):
        empty: Object = {"content": []} if item["type"] == "message" else {"arguments": ""}
        opened = {**item, **empty, "status": "in_progress"}
        events.append({"type": "response.output_item.added", "output_index": index, "item": opened})
        place = {"output_index": index, "item_id": item["id"]}
        events += [{**event, **place} for event in _item_events(item)]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{body['status']}", "response": body})
    return ({**event, "sequence_number": number} for number, event in enumerate(events))


def messages_body(reply: Reply, model: str, serial: int) -> Object:
    content: list[Object] = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [
        {"type": "tool_use", "id": f"toolu_{serial}_{index}", "name": name, "input": arguments}
        for index, (name, arguments) in enumerate(reply.tool_calls)
    ]
    stop = "refusal" if reply.refused else "tool_use" if reply.tool_calls else "end_turn"
    stop = "max_tokens" if reply.truncated else stop
    body: Object = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": model}
    body |= {"content": content, "stop_reason": stop, "stop_sequence": None}
    if reply.usage:
        written, hour = reply.cache_write_tokens, reply.cache_write_1h_tokens
        body["usage"] = {
            "input_tokens": (reply.input_tokens or 0) - reply.cached_tokens - written,
            "output_tokens": reply.output_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "cache_creation_input_tokens": written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": written - hour,
                "ephemeral_1h_input_tokens": hour,
            },
        }
    return body


def messages_events(body: Object) -> Iterator[Object]:
    started: Object = {**body, "content": [], "stop_reason": None}
    ending: Object = {"delta": {"stop_reason": body["stop_reason"], "stop_sequence": None}}
    if "usage" in body:
        started["usage"] = {**body["usage"], "output_tokens": 1}
        ending["usage"] = {"output_tokens": body["usage"]["output_tokens"]}
    yield {"type": "message_start", "message": started}
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            opened = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
        else:
            opened, pieces = {**block, "input": {}}, _pieces(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": opened}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", **ending}
    yield {"type": "message_stop"}


def _item_events(item: Object) -> Iterator[Object]:
    if item["type"] == "function_call":
        for piece in _pieces(item["arguments"]):
            yield {"type": "response.function_call_arguments.delta", "delta": piece}
        done = {"arguments": item["arguments"], "name": item["name"]}
        yield {"type": "response.function_call_arguments.done", **done}
        return
    part = item["content"][0]
    name = "text" if part["type"] == "output_text" else "refusal"
    place = {"content_index": 0, "logprobs": []}
    yield {"type": "response.content_part.added", "content_index": 0, "part": {**part, name: ""}}
    for piece in _pieces(part[name]):
        yield {"type": f"response.{part['type']}.delta", "delta": piece, **place}
    yield {"type": f"response.{part['type']}.done", name: part[name], **place}
    yield {"type": "response.content_part.done", "content_index": 0, "part": part}


def _openai_usage(reply: Reply, read: str, written: str) -> Object:
    return {
        read: reply.input_tokens,
        written: reply.output_tokens,
        "total_tokens": (reply.input_tokens or 0) + (reply.output_tokens or 0),
        f"{read}_details": {
            "cached_tokens": reply.cached_tokens,
            "cache_write_tokens": reply.cache_write_tokens,
        },
        f"{written}_details": {"reasoning_tokens": reply.thinking_tokens},
        **({} if reply.cost is None else {"cost": reply.cost}),
    }


def _pieces(text: str) -> list[str]:
    size = max(_CHUNK_CHARS, len(text) // 8)
    return [text[start : start + size] for start in range(0, len(text), size)]
