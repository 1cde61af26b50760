"""The fields of a caller's body: those that make the request, and those that steer LiteLLM."""

import json
from collections.abc import Mapping, MutableMapping
from typing import Any

# Lists of what is wanted, since LiteLLM keeps keys and headers in the same dict.
_CONTENT_FIELDS = {
    "openai-chat": ("messages",),
    "openai-responses": ("input", "instructions"),
    "anthropic": ("messages", "system"),
    "openai-completions": ("prompt",),
}
_SHAPE_FIELDS = frozenset(
    {
        *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
        *("response_format", "text", "output_format", "output_config", "verbosity"),
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "stop", "stop_sequences"),
        *("reasoning", "reasoning_effort", "thinking"),
        *("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty"),
        "stream",
    }
)
_NOT_IN_EXTRA_BODY = _SHAPE_FIELDS.union(*_CONTENT_FIELDS.values(), ("model", "models"))
# Read by the router before any deployment is chosen.
_ROUTER_CONTROLS = (
    *("fallbacks", "context_window_fallbacks", "content_policy_fallbacks", "max_fallbacks"),
    *("num_retries", "retry_policy", "model_group_retry_policy", "user_config"),
    *("specific_deployment", "_excluded_deployment_ids"),
)
# Read after it: each narrows the choice, or sends the call somewhere else than was chosen.
_CALL_CONTROLS = (
    *("_excluded_deployment_ids", "_retry_skipped_deployment_ids", "_target_order"),
    *("api_key", "api_base", "base_url", "custom_llm_provider", "litellm_credential_name"),
    *("deployment_id", "engine", "azure", "model_id", "models", "model_list"),
    *("context_window_fallback_dict", "max_retries", "retry_strategy"),
)


def request_fields(data: Mapping[str, Any], dialect: str | None) -> dict[str, Any]:
    """Return the fields that describe the request itself.

    Content under another dialect's name is left out: the policy would read it, and the model not.
    """
    own = _CONTENT_FIELDS.get(dialect or "", ())
    return {name: value for name, value in data.items() if name in _SHAPE_FIELDS or name in own}


def drop_router_controls(data: MutableMapping[str, Any]) -> None:
    """Remove a caller's own fallbacks and retries."""
    for name in _ROUTER_CONTROLS:
        data.pop(name, None)


def drop_call_controls(data: MutableMapping[str, Any]) -> None:
    """Remove what would change the chosen deployment, or the request after it was judged."""
    for name in _CALL_CONTROLS:
        data.pop(name, None)
    if isinstance(extra := data.get("extra_body"), dict):  # laid over the provider's body
        data["extra_body"] = {
            name: value for name, value in extra.items() if name not in _NOT_IN_EXTRA_BODY
        }


def to_json(value: Any) -> bytes:
    """Encode what a caller sent, with a question mark for any lone surrogate."""
    text = json.dumps(
        value, ensure_ascii=False, separators=(",", ":"), default=lambda part: part.model_dump()
    )
    return text.encode("utf-8", "replace")
