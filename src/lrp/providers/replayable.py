"""Say whether a request is whole and harmless, and so may be replayed.

Everything is let in by name. What is not listed may be a tool that the provider runs, with effects
and a cost that we cannot bound, or a reference to something that only one provider holds.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES, Object

# The fields that shape an answer. Only these are sent on.
_COMMON = "tools tool_choice temperature top_p "
SENT = {
    CHAT: _COMMON + "messages functions function_call parallel_tool_calls response_format stop "
    "seed presence_penalty frequency_penalty logit_bias reasoning reasoning_effort thinking "
    "verbosity top_k min_p repetition_penalty chat_template_kwargs cache_control",
    RESPONSES: _COMMON + "input instructions parallel_tool_calls text reasoning truncation",
    MESSAGES: _COMMON + "messages system stop_sequences top_k thinking output_config output_format "
    "cache_control",
}
# A logged body also says who asked, how to deliver the answer, and how a gateway is to route it.
_LEFT_OUT = (
    "model max_tokens max_completion_tokens max_output_tokens max_tool_calls n best_of logprobs "
    "top_logprobs prediction include include_reasoning stream stream_options store background "
    "user safety_identifier metadata client_metadata session_id tags usage diagnostics moderation "
    "service_tier speed inference_geo context_management betas anthropic_beta anthropic_version "
    "prompt_cache_key prompt_cache_retention prompt_cache_options api_key api_base api_version "
    "base_url headers extra_headers timeout request_timeout max_retries num_retries fallbacks "
    "context_window_fallbacks disable_fallbacks models provider route transforms cache caching "
    "no-log guardrails drop_params additional_drop_params allowed_openai_params"
)
_FIELDS = frozenset(" ".join([*SENT.values(), _LEFT_OUT]).split())
# Tools that the caller runs. Anthropic's have a date after the name.
_TOOLS = re.compile(
    r"function|custom|namespace|apply_patch|local_shell|computer|computer_use_preview"
    r"|(bash|text_editor|computer|memory)_\d{8}"
)
_CALLS = ("function", "custom_tool", "apply_patch", "shell", "local_shell", "computer")
_ITEMS = {"message", "reasoning", "tool_search_call", "tool_search_output"}
_ITEMS |= {f"{tool}_call{end}" for tool in _CALLS for end in ("", "_output")}
_PARTS = {
    *("text", "input_text", "output_text", "refusal", "thinking", "redacted_thinking"),
    *("image", "image_url", "input_image", "computer_screenshot", "input_audio"),
    *("document", "file", "input_file", "search_result"),
    *("tool_use", "tool_result", "tool_reference"),
}


def obstacle(body: Object, removed: Collection[str] = ()) -> str | None:
    """Name the first thing that keeps a request from being replayed, without its content.

    Args:
        removed: Fields that the user has chosen to leave out.
    """
    return next(_obstacles({name: v for name, v in body.items() if name not in removed}), None)


def _obstacles(body: Object) -> Iterator[str]:
    for name, value in body.items():
        known = (
            name in _FIELDS
            or name.startswith("litellm_")
            or (name, value) == ("modalities", ["text"])
        )
        if not known and value not in (None, False, "", []):
            yield f"the field {_shown(name)}"
    yield from _in_tools(body.get("tools"))
    yield from _in_parts(body.get("system"))
    for item in _objects(body.get("messages") or body.get("input")):
        kind = "message" if "role" in item else item.get("type", "item_reference")
        if kind not in _ITEMS or item.get("audio"):
            yield f"an item of type {_shown(kind)}"
        elif kind != "reasoning":
            yield from _in_tools(item.get("tools"))
            yield from _in_parts(item.get("content"))
            yield from _in_parts(item.get("output"))


def _in_tools(tools: Any) -> Iterator[str]:
    for tool in _objects(tools):
        kind = str(tool.get("type") or "function")
        if kind == "shell":
            callers = (tool.get("environment") or {"type": "local"}).get("type") == "local"
        elif kind == "tool_search":
            callers = tool.get("execution") == "client"
        else:
            callers = bool(_TOOLS.fullmatch(kind)) and bool(
                tool.keys() & {"type", "name", "function"}
            )
        if not callers:
            yield f"a tool of type {_shown(kind)}, which the provider may run itself"
        yield from _in_tools(tool.get("tools"))


def _in_parts(parts: Any) -> Iterator[str]:
    for part in _objects(parts):
        kind = part.get("type", "text")
        source = next((p for p in map(part.get, ("source", "file")) if isinstance(p, dict)), part)
        linked = kind == "document" and source.get("type") == "url"  # its size has no bound
        if kind not in _PARTS:
            yield f"a part of type {_shown(kind)}"
        elif linked or source.get("file_id") or source.get("file_url"):
            yield "a file that is not in the request"
        yield from _in_parts(part.get("content"))


def _objects(value: Any) -> list[Object]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _shown(name: object) -> str:
    return (
        f"`{name}`" if re.fullmatch(r"[\w.:-]{1,40}", str(name), re.ASCII) else "of no known name"
    )
