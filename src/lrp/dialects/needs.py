"""What a body holds that not every model would receive, and which translations carry it.

Everything is let in by name. A field, item, part or tool that is not listed here is unknown: it may
be a tool that the provider runs, or a reference to something that only one provider holds. Routing
keeps such a request on the anchor, and `lrp fanout` does not replay it.
"""

import re
from collections.abc import Iterator, Mapping
from enum import StrEnum, auto
from typing import Any, NamedTuple

from lrp.core.decision import Exclusion
from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES, Object, object_at
from lrp.dialects.turns import plain


class Need(StrEnum):
    """A kind of thing that a request needs its target to receive. `NEED_RULES` says who does.

    Stored evidence knows these by their order, so a new one goes last.
    """

    UNKNOWN_FIELD = auto()
    UNKNOWN_CONTENT = auto()
    STORED_STATE = auto()
    PREVIOUS_RESPONSE = auto()
    HOSTED_TOOL = auto()
    EMULATED_TOOL = auto()  # a hosted tool that LiteLLM can run itself, or the work of any
    WEB_SEARCH = auto()
    BUILT_IN_TOOL = auto()  # one that the provider defines and the caller runs
    OWN_DIALECT = auto()
    SAMPLING = auto()
    FILE = auto()
    LINKED_FILE = auto()
    RETURNED_FILE = auto()
    AUDIO = auto()
    SOURCE_TEXT = auto()  # a document or a search result that is given as text, to be cited


class NeedRule(NamedTuple):
    """How a need fares when a request is translated, as LiteLLM translates it.

    Attributes:
        exclusion: Why a target that it may not reach is ruled out.
        carried: The translations, from one dialect to another, that are known to keep it.
        dropped_from: The dialects out of which it is known to be lost.
    """

    exclusion: Exclusion
    carried: tuple[tuple[str, str], ...] = ()
    dropped_from: tuple[str, ...] = ()


NEED_RULES = {
    Need.UNKNOWN_FIELD: NeedRule(Exclusion.UNKNOWN_FIELD),
    Need.UNKNOWN_CONTENT: NeedRule(Exclusion.UNKNOWN_CONTENT),
    Need.STORED_STATE: NeedRule(Exclusion.STORED_STATE, dropped_from=(RESPONSES,)),
    Need.PREVIOUS_RESPONSE: NeedRule(Exclusion.STORED_STATE),
    Need.HOSTED_TOOL: NeedRule(Exclusion.HOSTED_TOOL, dropped_from=(RESPONSES, MESSAGES)),
    Need.EMULATED_TOOL: NeedRule(Exclusion.HOSTED_TOOL),
    Need.WEB_SEARCH: NeedRule(Exclusion.HOSTED_TOOL),
    Need.BUILT_IN_TOOL: NeedRule(Exclusion.TRANSLATION, dropped_from=(RESPONSES,)),
    Need.OWN_DIALECT: NeedRule(Exclusion.TRANSLATION),
    Need.SAMPLING: NeedRule(Exclusion.TRANSLATION, ((MESSAGES, CHAT),)),
    Need.FILE: NeedRule(Exclusion.NO_FILES, ((RESPONSES, CHAT), (MESSAGES, RESPONSES))),
    Need.LINKED_FILE: NeedRule(Exclusion.NO_FILES, ((MESSAGES, RESPONSES),)),
    Need.RETURNED_FILE: NeedRule(Exclusion.NO_FILES, ((MESSAGES, RESPONSES),), (RESPONSES,)),
    Need.AUDIO: NeedRule(Exclusion.NO_AUDIO, dropped_from=(RESPONSES,)),
    Need.SOURCE_TEXT: NeedRule(Exclusion.TRANSLATION, dropped_from=(MESSAGES,)),
}

# The fields that shape an answer, in each dialect.
_COMMON = "tools tool_choice temperature top_p "
SHAPING = {
    CHAT: _COMMON + "messages functions function_call parallel_tool_calls response_format stop "
    "seed presence_penalty frequency_penalty logit_bias reasoning reasoning_effort thinking "
    "verbosity top_k min_p repetition_penalty chat_template_kwargs cache_control",
    RESPONSES: _COMMON + "input instructions parallel_tool_calls text reasoning truncation",
    MESSAGES: _COMMON + "messages system stop_sequences top_k thinking output_config output_format "
    "cache_control",
}
# A body also says who asked, how to deliver the answer, and how a gateway is to route it.
_ENVELOPE = (
    "model max_tokens max_completion_tokens max_output_tokens max_tool_calls n best_of logprobs "
    "top_logprobs prediction include include_reasoning stream stream_options store background "
    "user safety_identifier metadata client_metadata session_id tags usage diagnostics moderation "
    "service_tier speed inference_geo context_management betas anthropic_beta anthropic_version "
    "prompt_cache_key prompt_cache_retention prompt_cache_options api_key api_base api_version "
    "base_url headers extra_headers timeout request_timeout max_retries num_retries fallbacks "
    "context_window_fallbacks disable_fallbacks models provider route transforms cache caching "
    "no-log guardrails drop_params additional_drop_params allowed_openai_params"
)
_FIELDS = frozenset(" ".join([*SHAPING.values(), _ENVELOPE]).split())
FIELD_NEEDS = {
    **dict.fromkeys(("conversation", "prompt", "container"), Need.STORED_STATE),
    **dict.fromkeys(("store", "background", "inference_geo", "top_logprobs"), Need.OWN_DIALECT),
    **dict.fromkeys(("stop", "stop_sequences", "top_k"), Need.SAMPLING),
    "previous_response_id": Need.PREVIOUS_RESPONSE,
    "web_search_options": Need.WEB_SEARCH,
    "mcp_servers": Need.EMULATED_TOOL,
}
_MESSAGE_KEYS = re.compile(
    r"content|parts|tool_calls|function_call|annotations|parsed|cache_control|thinking_blocks"
    r"|reasoning\w*|\w*metadata\w*|provider_specific_fields|extra_content|prompt_cache_breakpoint"
)


def _by_type(*rows: tuple[str, Need | None]) -> list[tuple[re.Pattern[str], Need | None]]:
    return [(re.compile(pattern), need) for pattern, need in rows]


# None stands for what reaches every target. Anthropic's tools have a date after the name.
_TOOLS = _by_type(
    ("function|custom|namespace", None),
    ("apply_patch|shell|local_shell|computer|computer_use_preview", Need.BUILT_IN_TOOL),
    (r"tool_search|(bash|text_editor|computer|memory)_\d{8}", Need.OWN_DIALECT),
    (r"web_search\w*", Need.WEB_SEARCH),
    (r"mcp|mcp_toolset|file_search|tool_search_tool\w*|advisor\w*", Need.EMULATED_TOOL),
    (r"code_interpreter|image_generation|code_execution\w*|web_fetch\w*", Need.HOSTED_TOOL),
)
_ITEMS = _by_type(
    ("message|reasoning|additional_tools|(function|custom_tool)_call(_output)?", None),
    ("(apply_patch|shell|local_shell|computer)_call(_output)?", Need.BUILT_IN_TOOL),
    ("tool_search_(call|output)", Need.OWN_DIALECT),
    (r"item_reference|compaction\w*", Need.STORED_STATE),
    (r"(web_search|file_search|code_interpreter|image_generation)_call", Need.EMULATED_TOOL),
    (r"mcp_\w+", Need.EMULATED_TOOL),
)
_PARTS = _by_type(
    ("(input_|output_)?text|(redacted_)?thinking|tool_use|tool_result", None),
    ("image|image_url|input_image|computer_screenshot", None),
    ("document|file|input_file", Need.FILE),
    ("input_audio", Need.AUDIO),
    ("search_result", Need.SOURCE_TEXT),
    ("tool_reference|refusal", Need.OWN_DIALECT),
    ("compaction|container_upload", Need.STORED_STATE),
    (r"(server|mcp)_tool_use|\w+_tool_result", Need.EMULATED_TOOL),
)
_MAX_DEPTH = 4


class Holding(NamedTuple):
    """One thing in a body: "field", "item", "part" or "tool", and the caller's name for it."""

    need: Need
    place: str
    name: object


def needs_of(body: Mapping[str, Any]) -> frozenset[Need]:
    """Return what a body of any dialect needs of its target. Most need nothing."""
    return frozenset([each.need for each in holdings(body)])


def holdings(body: Mapping[str, Any]) -> Iterator[Holding]:
    """Yield each thing in a body that is not known to reach every target."""
    for name, value in body.items():
        if _says_nothing(name, value):
            continue
        if name == "extra_body" and isinstance(value, dict):  # an SDK lays it over the body
            yield from holdings({key: each for key, each in value.items() if key != name})
        elif need := FIELD_NEEDS.get(name):
            yield Holding(need, "field", name)
        elif not (name in _FIELDS or str(name).startswith("litellm_")):
            yield Holding(Need.UNKNOWN_FIELD, "field", name)
    yield from _in_tools(body.get("tools"), 0)
    yield from _in_parts(body.get("system"), 0)
    for item in _objects(body.get("messages") or body.get("input")):
        yield from _in_item(item)


def _says_nothing(name: str, value: Any) -> bool:
    if name == "prompt":  # the text of a completion, unless it names a stored prompt
        return not isinstance(value, dict)
    # An empty object can switch a feature on, as `web_search_options` does.
    return value in (None, False, "", []) or (name, value) == ("modalities", ["text"])


def _in_item(item: Object) -> Iterator[Holding]:
    if "role" in item and item.get("type") in (None, "message"):
        for key, value in item.items() if len(item) > 2 else ():
            # An id or a time says nothing to a model; a list or an object may.
            if isinstance(value, list | dict) and value and not _MESSAGE_KEYS.fullmatch(str(key)):
                yield Holding(Need.UNKNOWN_CONTENT, "field", key)
        yield from _in_parts(item.get("content"), int(item["role"] == "tool"))
        return
    kind = item.get("type") or "item_reference"
    if need := _need_of(kind, _ITEMS):
        yield Holding(need, "item", kind)
    if kind != "reasoning":
        yield from _in_tools(item.get("tools"), 0)
        yield from _in_parts(item.get("content"), 0)
        if isinstance(output := item.get("output"), list):
            yield from _in_parts(output, 1)


def _in_tools(tools: Any, depth: int) -> Iterator[Holding]:
    for tool in _objects(tools):
        # A tool with no type and no name is a provider's own, such as {"googleSearch": {}}.
        kind = tool.get("type") or ("function" if tool.keys() & {"name", "function"} else None)
        need = _need_of(kind, _TOOLS) if depth < _MAX_DEPTH else Need.UNKNOWN_CONTENT
        if kind == "shell" and object_at(tool, "environment").get("type", "local") != "local":
            need = Need.HOSTED_TOOL
        elif kind == "tool_search" and tool.get("execution") != "client":
            need = Need.EMULATED_TOOL
        if need:
            yield Holding(need, "tool", kind)
        elif "tools" in tool:
            yield from _in_tools(tool["tools"], depth + 1)


def _in_parts(parts: Any, depth: int) -> Iterator[Holding]:
    """`depth` is above 0 inside a tool's result."""
    for part in _objects(parts):
        if (kind := part.get("type", "text")) == "text":
            continue
        need = _need_of(kind, _PARTS) if depth < _MAX_DEPTH else Need.UNKNOWN_CONTENT
        source = object_at(part, "source") or object_at(part, "file") or part
        if source.get("file_id"):
            need = Need.STORED_STATE
        elif need is Need.FILE and source.get("type") in ("text", "content"):
            need = Need.SOURCE_TEXT
        elif str(object_at(part, "image_url").get("url"))[:20] == "data:application/pdf":
            need = Need.FILE
        elif need is Need.FILE and (source.get("file_url") or source.get("type") == "url"):
            yield Holding(Need.LINKED_FILE, "part", kind)
        if need:
            yield Holding(Need.RETURNED_FILE if need is Need.FILE and depth else need, "part", kind)
        elif "content" in part:
            yield from _in_parts(part["content"], depth + 1)


def _need_of(kind: object, known: list[tuple[re.Pattern[str], Need | None]]) -> Need | None:
    for pattern, need in known if isinstance(kind, str) else ():
        if pattern.fullmatch(str(kind)):
            return need
    return Need.UNKNOWN_CONTENT


def _objects(value: Any) -> list[Object]:
    if value is None or isinstance(value, str):
        return []
    items = map(plain, value if isinstance(value, list | tuple) else [value])
    return [item for item in items if isinstance(item, dict)]
