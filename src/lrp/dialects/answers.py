"""Read a model's reply, in any dialect, into one `Answer`."""

import math
from dataclasses import dataclass, field
from typing import Any

from lrp.core.prices import MAX_COST_USD, Usage
from lrp.dialects.to_chat import Object, as_text, chat_call, object_at

MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
_FINISHES = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "completed": "stop",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_BUILT_IN_ARGUMENTS = ("action", "actions", "operation")
_CACHE_READS = ("cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")


class ReportedError(Exception):
    """The reply began as a success, and then said that the call had failed.

    Attributes:
        body: The part of the reply that holds the error. It may quote the prompt.
        begun: Whether the model had written anything.
    """

    def __init__(self, body: Object, usage: Usage | None = None, *, begun: bool = False) -> None:
        super().__init__()
        self.body, self.usage, self.begun = body, usage, begun


@dataclass(frozen=True, repr=False)
class Answer:
    """What a model said. Tool calls and the finish reason are spelt as in Chat."""

    content: str = ""
    tool_calls: list[Object] = field(default_factory=list)
    finish_reason: str | None = None
    refused: bool = False
    usage: Usage | None = None
    billed_usd: float | None = None
    provider: str | None = None


def read_answer(body: Object) -> Answer:
    """Read a whole reply. One of no known shape raises one of `MALFORMED`."""
    usage, choice = object_at(body, "usage"), (body.get("choices") or [{}])[0]
    for part in (body, choice):
        if (
            part.get("error")
            or part.get("status") == "failed"
            or part.get("finish_reason") == "error"
        ):
            begun = body.get("output") or object_at(choice, "message").get("content")
            raise ReportedError(part, read_usage(usage), begun=bool(begun))
    read = _read_chat if "choices" in body else _read_output if "output" in body else _read_blocks
    content, refusal, calls, finish = read(body)
    finish = _FINISHES.get(finish, finish) if isinstance(finish, str) else None
    provider = body.get("provider")
    return Answer(
        content=_clean(content or refusal),
        tool_calls=[chat_call(*map(_clean, call)) for call in calls],
        finish_reason="tool_calls" if calls and finish == "stop" else finish and _clean(finish),
        refused=bool(refusal) or finish == "content_filter",
        usage=read_usage(usage),
        billed_usd=read_bill(usage),
        provider=_clean(provider) if isinstance(provider, str) and provider else None,
    )


_Read = tuple[str, str, list[tuple[Any, Any, Any]], Any]


def _read_chat(body: Object) -> _Read:
    if not body["choices"] and body.get("usage"):  # paid for, so it is an answer, if an empty one
        return "", "", [], None
    choice = body["choices"][0]
    message = choice["message"]
    calls = message.get("tool_calls") or []
    if message.get("function_call"):
        calls = [{"function": message["function_call"]}]
    found = [(call.get("id"), *_called(call.get("function") or call["custom"])) for call in calls]
    refusal = message.get("refusal") or ""
    return text_of(message.get("content")), refusal, found, choice.get("finish_reason")


def _read_output(body: Object) -> _Read:
    items = body["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    # A call that waits for the caller has a `call_id`, whatever its tool.
    calls = [
        (item.get("call_id"), *_called(item))
        for item in items
        if item["type"] == "function_call"
        or (
            item["type"].endswith("_call")
            and item.get("call_id")
            and item.get("execution") != "server"
        )
    ]
    finish = (body.get("incomplete_details") or {}).get("reason") or body.get("status")
    return text_of(parts), "".join(part.get("refusal") or "" for part in parts), calls, finish


def _called(call: Object) -> tuple[Any, Any]:
    """Return a call's name and arguments. A built-in tool's is named by its type, as `shell`."""
    if "name" in call:
        return call["name"], call.get("arguments", call.get("input"))
    arguments = {name: call[name] for name in _BUILT_IN_ARGUMENTS if call.get(name)}
    return call["type"].removesuffix("_call"), call.get("arguments") or arguments


def _read_blocks(body: Object) -> _Read:
    blocks = body["content"]
    calls = [(b.get("id"), b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
    return text_of(blocks), "", calls, body.get("stop_reason")


def text_of(content: Any) -> str:
    """Return the text of a string or of a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return "" if content is None else as_text(content)


def read_usage(usage: Object) -> Usage | None:
    """Read the `usage` of a reply in any dialect, or LiteLLM's; None if it did not count."""
    read = _first_count(usage, "prompt_tokens", "input_tokens")
    output = _first_count(usage, "completion_tokens", "output_tokens")
    if read is None or output is None:
        return None
    details = object_at(usage, "prompt_tokens_details") or object_at(usage, "input_tokens_details")
    lifetimes = object_at(usage, "cache_creation") or object_at(
        details, "cache_creation_token_details"
    )
    counts = {**usage, **{name: count for name, count in details.items() if count}}
    cached = _first_count(counts, *_CACHE_READS) or 0
    hour = _count(lifetimes.get("ephemeral_1h_input_tokens")) or 0
    brief = _count(lifetimes.get("ephemeral_5m_input_tokens")) or 0
    written = max(_first_count(counts, *_CACHE_WRITES) or 0, hour + brief)
    if usage.get("prompt_tokens") is None and not details:  # Messages counts the cache apart
        read += cached + written
    elif total := _count(usage.get("total_tokens")):
        # Some servers bill thinking as output, and show it in the total alone.
        output = max(output, total - read)
    counted = Usage(read, output, cached or None, written or None, hour or None)
    # Two zeros are how some servers say that they did not count.
    return counted if (read or output) and counted.plausible else None


def _first_count(counts: Object, *names: str) -> int | None:
    found = [count for name in names if (count := _count(counts.get(name))) is not None]
    return next(filter(None, found), 0) if found else None


def read_bill(usage: Object) -> float | None:
    """Return what the provider says that a call cost, if its `usage` does."""
    amounts = [usage.get("cost")]
    if usage.get("is_byok"):  # `cost` is then only OpenRouter's fee
        amounts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    known = [a for a in amounts if isinstance(a, int | float) and 0 <= a <= MAX_COST_USD]
    return float(sum(known)) if len(known) == len(amounts) else None


def _count(value: Any) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < math.inf else None


def _clean(value: Any) -> str:
    # A reply cut at its cap can end in half of a surrogate pair, which UTF-8 cannot hold.
    text = "" if value is None else as_text(value)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
