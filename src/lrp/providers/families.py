"""Fit a body to what its model accepts, as LiteLLM does in the gateway with `drop_params`.

A model is known by its family and version, so a newer one is treated like the newest that is known.
A body for any other model is left as it is.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from lrp.dialects.to_chat import (
    CHAT,
    MESSAGES,
    RESPONSES,
    THINKING_BUDGETS,
    Object,
    effort_of,
    present,
    without_cache_marks,
)

Version = tuple[int, int]

_MINOR = r"(?:[-.](\d{1,2})(?!\d))?"
_CLAUDE = re.compile(rf"claude-(?:[a-z]+-)?(?:(\d+){_MINOR}|preview)")
_GPT = re.compile(r"(?:^|[/:])(?:chat)?gpt-(\d)(?:\.(\d+))?")
_O_SERIES = re.compile(r"(?:^|[/:])o\d(?:[-/]|$)")
_SIGNING_GEMINI = re.compile(r"gemini-(?:[3-9]|(?:flash|pro)(?:-lite)?-latest)")
_MISTRAL = re.compile(r"(?:mi[sx]|code|dev|magi|mini|pix)s?tral")
# Google's stand-in for the signature of a call that another model made.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_LEAST_BUDGET = 1024
# Claude refuses these in an output schema, so they are said in words.
_CONSTRAINTS = {
    "minItems": "minimum number of items: {}",
    "maxItems": "maximum number of items: {}",
    "uniqueItems": "all array items must be unique",
    "minimum": "minimum value: {}",
    "maximum": "maximum value: {}",
    "exclusiveMinimum": "exclusive minimum value: {}",
    "exclusiveMaximum": "exclusive maximum value: {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "minimum length: {}",
    "maxLength": "maximum length: {}",
    "minProperties": "minimum number of properties: {}",
    "maxProperties": "maximum number of properties: {}",
}


def is_claude(name: str) -> bool:
    return "claude" in name.lower()


def is_openai_reasoner(name: str) -> bool:
    """Say whether a model is one of OpenAI's that think, and so want `max_completion_tokens`."""
    return bool(_O_SERIES.search(name)) or (_version(_GPT, name) or (0, 0)) >= (5, 0)


def fitted(body: Object, dialect: str, name: str, cap: int) -> Object:
    """Return the body without what the model of this name would reject it for."""
    body, name = dict(body), name.lower()
    if version := _version(_CLAUDE, name):
        _fit_claude(body, dialect, name, version)
    elif _GPT.search(name) or _O_SERIES.search(name):
        body = _fit_openai(without_cache_marks(body), dialect, name)
    elif dialect == CHAT and _SIGNING_GEMINI.search(name):
        body["messages"] = [_signed(message) for message in body["messages"]]
    elif dialect == CHAT and _MISTRAL.search(name):
        _rename_calls(body, lambda old: old if re.fullmatch(r"[^\W_]{9}", old) else _hashed(old, 9))
    if dialect == MESSAGES:
        _rename_calls(body, lambda old: re.sub(r"[^\w-]", "_", old, flags=re.ASCII))
        body["messages"] = [_without_unsigned_thinking(message) for message in body["messages"]]
    elif dialect == RESPONSES and isinstance(body.get("input"), list):
        body["input"] = _without_stored_thinking(body["input"])
    body = fit_budgets(body, cap)
    if dialect == MESSAGES and _thinking(body) == "enabled":
        _drop_sampling(body)
    return present(body)


def _version(pattern: re.Pattern[str], name: str) -> Version | None:
    found = pattern.search(name)
    return (int(found[1] or 5), int(found[2] or 0)) if found else None


def _fit_claude(body: Object, dialect: str, name: str, version: Version) -> None:
    if version >= (4, 7):
        _drop_sampling(body)
    elif body.get("temperature") is not None:  # it takes one or the other
        body["top_p"] = None
    if dialect != MESSAGES:
        return
    config, thinking = dict(body.get("output_config") or {}), _thinking(body)
    choice = body.get("tool_choice") or {}
    forced = choice.get("type") in ("any", "tool")
    if version >= (5, 1) and "haiku" not in name:  # it always thinks, so no tool can be forced
        body["thinking"] = None if thinking == "disabled" else body.get("thinking")
        if forced:
            body["tool_choice"] = present(choice | {"type": "auto", "name": None})
    if version >= (4, 7) and thinking == "enabled":
        budget = body["thinking"]["budget_tokens"]
        config.setdefault(
            "effort", "xhigh" if budget >= THINKING_BUDGETS["xhigh"] else effort_of(budget)
        )
        body["thinking"] = {"type": "adaptive"}
    elif version < (4, 6):
        knows_effort = version == (4, 5) and "opus" in name and thinking != "adaptive"
        effort = None if knows_effort else config.pop("effort", None)
        if thinking == "adaptive" or (effort and not thinking):
            budget = THINKING_BUDGETS.get(effort or "medium", _LEAST_BUDGET)
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if version < (3, 7) or forced:
            body["thinking"] = None
    if config.get("effort") == "xhigh" and version < (4, 7):
        config["effort"] = "high"
    if form := config.get("format"):
        config["format"] = {**form, "schema": _in_words(form["schema"])}
    body["output_config"] = config or None
    if body.get("tools"):
        body["tools"] = [
            {**tool, "input_schema": _in_words(tool["input_schema"])}
            if tool.get("strict")
            else tool
            for tool in body["tools"]
        ]


def _fit_openai(body: Object, dialect: str, name: str) -> Object:
    longest = 40 if dialect == CHAT else 64
    _rename_calls(body, lambda old: old if len(old) <= longest else f"call_{_hashed(old, 24)}")
    if dialect == MESSAGES:  # only a gateway serves these models so, and it does the rest
        return body
    body |= dict.fromkeys(("top_k", "thinking", "min_p", "repetition_penalty"))
    version = _version(_GPT, name) or (0, 0)
    if not is_openai_reasoner(name):
        body["text"] = present((body.get("text") or {}) | {"verbosity": None}) or None
        return body | dict.fromkeys(("reasoning", "reasoning_effort", "verbosity"))
    plain = not re.search(r"-(codex|pro|chat)", name)
    takes = {
        "minimal": version == (5, 0),
        "none": version >= (5, 1) and plain,
        "xhigh": version >= (5, 2),
        "max": version >= (6, 0),
    }
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    if not takes.get(str(effort), True):
        effort = body["reasoning_effort"] = body["reasoning"] = None
    thinks_unasked = not ((5, 1) <= version <= (5, 4) and plain)
    if effort != "none" and (effort or thinks_unasked):
        _drop_sampling(body)
    return body | dict.fromkeys(("stop", "presence_penalty", "frequency_penalty", "logit_bias"))


def _thinking(body: Object) -> str | None:
    return (body.get("thinking") or {}).get("type")


def _drop_sampling(body: Object) -> None:
    body |= {
        "temperature": 1 if body.get("temperature") == 1 else None,
        "top_p": None,
        "top_k": None,
    }


def fit_budgets(body: Object, cap: int) -> Object:
    """Keep a thinking budget under the cap. A small cap, as the preflight's, allows none."""
    for name, key in (("thinking", "budget_tokens"), ("reasoning", "max_tokens")):
        if isinstance(asked := body.get(name), dict) and 0 < cap <= (asked.get(key) or 0):
            body = body | {name: {**asked, key: cap - 1} if cap > _LEAST_BUDGET else None}
    return body


def _in_words(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    moved = [
        k
        for k in _CONSTRAINTS
        if k in schema and (k, schema[k]) not in (("minItems", 0), ("minItems", 1))
    ]
    kept = {"anyOf" if k == "oneOf" else k: v for k, v in schema.items() if k not in moved}
    if notes := [
        _CONSTRAINTS[key].format(schema[key]) for key in moved if schema[key] is not False
    ]:
        kept["description"] = f"{schema.get('description', '')} Note: {', '.join(notes)}.".lstrip()
    for key in kept.keys() & {"properties", "$defs", "definitions"}:
        kept[key] = {name: _in_words(inner) for name, inner in kept[key].items()}
    for key in kept.keys() & {"anyOf", "allOf"}:
        kept[key] = [_in_words(inner) for inner in kept[key]]
    if "items" in kept:
        kept["items"] = _in_words(kept["items"])
    is_object = kept.get("type") == "object" or "properties" in kept
    return kept | {"additionalProperties": False} if is_object else kept


def _rename_calls(body: Object, rename: Callable[[str], str]) -> None:
    """Give each tool call, and its result, an id of the form that the model takes."""

    def renamed(part: Any, *, is_call: bool = False) -> Any:
        if not isinstance(part, dict):
            return part
        own = ["id"] if is_call or part.get("type") == "tool_use" else []
        keys = [*own, "call_id", "tool_call_id", "tool_use_id"]
        changed: Object = {key: rename(part[key]) for key in keys if isinstance(part.get(key), str)}
        for key in ("content", "tool_calls"):
            if isinstance(part.get(key), list):
                changed[key] = [renamed(inner, is_call=key == "tool_calls") for inner in part[key]]
        return part | changed

    for name in ("messages", "input"):
        if isinstance(body.get(name), list):
            body[name] = [renamed(item) for item in body[name]]


def _hashed(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def _signed(message: Object) -> Object:
    if not message.get("tool_calls"):
        return message
    first, *rest = message["tool_calls"]
    return {**message, "tool_calls": [{"extra_content": _NO_SIGNATURE, **first}, *rest]}


def _without_unsigned_thinking(message: Object) -> Object:
    """A gateway shows another provider's thinking as a block that no Claude model has signed."""
    if not isinstance(blocks := message.get("content"), list):
        return message
    kept = [b for b in blocks if b.get("type") != "thinking" or b.get("signature")]
    return {**message, "content": kept or blocks}


def _without_stored_thinking(items: list[Object]) -> list[Object]:
    """Thinking that is only an id cannot be found again, and an item's own id would ask for it."""
    kept = [i for i in items if i.get("type") != "reasoning" or i.get("encrypted_content")]
    if len(kept) == len(items):
        return items
    return [
        i if i.get("type") == "reasoning" else {k: v for k, v in i.items() if k != "id"}
        for i in kept
    ]
