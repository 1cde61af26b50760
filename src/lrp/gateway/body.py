"""The dict in which LiteLLM carries a request: the caller's fields, LiteLLM's own, and ours."""

import secrets
from collections.abc import Mapping, MutableMapping
from contextvars import ContextVar
from typing import Any

import litellm
from litellm.proxy import proxy_server
from litellm.proxy._types import UserAPIKeyAuth
from litellm.router import Router
from litellm.router_utils.fallback_event_handlers import get_fallback_model_group
from litellm.types.utils import all_litellm_params

from lrp.dialects.needs import FIELD_NEEDS

# LiteLLM's names for the calls that make a model write. Others, such as fetching a stored
# response, name their deployment and are not routed.
DIALECTS = {
    "acompletion": "openai-chat",
    "aresponses": "openai-responses",
    "anthropic_messages": "anthropic",
    "atext_completion": "openai-completions",
    "agenerate_content": "gemini",
    "agenerate_content_stream": "gemini",
}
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
_NOT_OTHER_FIELDS = _NOT_IN_EXTRA_BODY.union(all_litellm_params) - {"prompt"}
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
_TOKEN = "lrp_token"
# LiteLLM skips a fallback equal to an earlier one. This key makes each differ, and the router
# removes it before the call.
_HOP_KEY = "_excluded_deployment_ids"
_HOP = "lrp-hop-"

_gemini_token: ContextVar[str] = ContextVar("gemini_token")


def dialect_of(data: Mapping[str, Any]) -> str | None:
    """Return the dialect in which the caller spoke, whatever LiteLLM has bridged it to."""
    return DIALECTS.get(getattr(data.get("litellm_logging_obj"), "call_type", ""))


def request_fields(data: Mapping[str, Any], dialect: str | None) -> dict[str, Any]:
    """Return the fields that describe the request itself.

    Content under another dialect's name is left out: the policy would read it, and the model not.
    """
    own = _CONTENT_FIELDS.get(dialect or "", ())
    return {name: value for name, value in data.items() if name in _SHAPE_FIELDS or name in own}


def other_fields(
    data: Mapping[str, Any], dialect: str | None, scope: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the caller's fields that `request_fields` leaves out, and LiteLLM does not act on.

    Args:
        scope: That of the HTTP request, in which LiteLLM notes the names that the caller sent.
    """
    if dialect == "gemini":
        return {}
    sent = {*scope.get("parsed_body", [()])[0], *FIELD_NEEDS} - _NOT_OTHER_FIELDS
    if dialect != "openai-responses":
        sent.discard("prompt")
    return {name: data[name] for name in sent if name in data}


def metadata_of(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return the proxy's own metadata. Its key differs by dialect; the other is the caller's.

    A Gemini call comes to have the proxy's under both keys, of which ours has the token.
    """
    own = [
        values
        for name in ("litellm_metadata", "metadata")
        if isinstance(values := data.get(name), dict)
        and isinstance(values.get("user_api_key_auth"), UserAPIKeyAuth)
    ]
    return max(own, key=lambda values: _TOKEN in values, default={})


def picked_of(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the metadata in which the router names the deployment that it picked."""
    picked = data.get("litellm_metadata") if dialect_of(data) == "gemini" else metadata_of(data)
    return picked if isinstance(picked, dict) else {}


def token_of(data: Mapping[str, Any]) -> str:
    """Return what a request is tracked by.

    The call id alone will not do, as callers can choose it. Nor will the secret alone: the calls
    that a guardrail or a traffic mirror makes inherit the request's metadata.
    """
    return f"{metadata_of(data).get(_TOKEN)}/{data.get('litellm_call_id')}"


def logged_token(details: Mapping[str, Any]) -> str:
    """Do as `token_of`, from the details that LiteLLM keeps of a call for its logs."""
    call = {
        **(details.get("litellm_params") or {}),
        "litellm_call_id": details.get("litellm_call_id"),
    }
    return details.get(_TOKEN) or token_of(call)


def follow_gemini_bridge(data: Mapping[str, Any]) -> None:
    """Have the Chat call into which LiteLLM turns a Gemini one logged as that, not under a new id.

    Call it before each call to a provider. The two are made one after the other, in one task.
    """
    if dialect_of(data) == "gemini":
        _gemini_token.set(token_of(data))
    elif token := _gemini_token.get(None):
        data["litellm_logging_obj"].model_call_details[_TOKEN] = token


def reset_token(data: Mapping[str, Any], *, routed: bool) -> None:
    """Discard any token that the caller sent, and give a routed request a new one."""
    for name in ("litellm_metadata", "metadata"):
        if isinstance(values := data.get(name), dict):
            values.pop(_TOKEN, None)
    if routed:
        give_token(data)


def give_token(data: Mapping[str, Any]) -> None:
    """Give a request a token, unless it has one."""
    metadata_of(data).setdefault(_TOKEN, secrets.token_hex(16))


def drop_call_controls(data: MutableMapping[str, Any]) -> None:
    """Remove what would change the chosen deployment, or the request after it was judged."""
    for name in _CALL_CONTROLS:
        data.pop(name, None)
    if isinstance(extra := data.get("extra_body"), dict):  # laid over the provider's body
        data["extra_body"] = {
            name: value for name, value in extra.items() if name not in _NOT_IN_EXTRA_BODY
        }


def pass_on_conversation(data: MutableMapping[str, Any]) -> None:
    """LiteLLM leaves `conversation` out of a Responses call, even where it translates nothing."""
    if conversation := data.get("conversation"):
        data["extra_body"] = {**(data.get("extra_body") or {}), "conversation": conversation}


def cache_apart(data: MutableMapping[str, Any], name: str) -> None:
    """Give a call its own part of LiteLLM's response cache, which knows only the group."""
    if litellm.cache is not None:
        asked = data["cache"] if isinstance(data.get("cache"), dict) else {}
        outer = asked.get("namespace") or metadata_of(data).get("redis_namespace")
        parts = outer or litellm.cache.namespace, f"lrp-{name}"
        data["cache"] = {**asked, "namespace": ":".join(map(str, filter(None, parts)))}


def ask_for_usage(data: dict[str, Any]) -> None:
    """LiteLLM asks a Chat stream for its usage only if the whole group is of OpenAI's kind."""
    options = data.get("stream_options") or {}
    refused = proxy_server.general_settings.get("always_include_stream_usage") is False
    if data.get("stream") is True and isinstance(options, dict) and not refused:
        if not options.get("include_usage"):
            data["_litellm_strip_stream_usage"] = True  # the caller does not expect that chunk
        data["stream_options"] = {**options, "include_usage": True}


def arrange_fallbacks(data: MutableMapping[str, Any], router: Router, group_size: int) -> None:
    """Replace a request's fallbacks and retries: each deployment once, then the operator's own.

    LiteLLM's `enable_weighted_failover` would come back for the next deployment in every group, and
    under one routing strategy only. So a routed request falls back to its own group, again and
    again, and each time the hook says who is next.
    """
    for name in _ROUTER_CONTROLS:
        data.pop(name, None)
    names = [data["model"]] * (group_size - 1) + configured_fallbacks(router, data["model"])
    data["fallbacks"] = [
        {"model": name, _HOP_KEY: [f"{_HOP}{number}"]} for number, name in enumerate(names)
    ]
    data["context_window_fallbacks"] = data["content_policy_fallbacks"] = None
    data["num_retries"] = 0
    # An `order` in the configuration makes LiteLLM add a hop for each of its values.
    data["max_fallbacks"] = len(names) + group_size


def configured_fallbacks(router: Router, group: str) -> list[str]:
    """Return the operator's own fallbacks for a group."""
    names, _ = get_fallback_model_group(list(router.fallbacks or ()), group)
    return [name for name in names or () if isinstance(name, str) and name != group]


def is_our_fallback(request: Mapping[str, Any]) -> bool:
    """Say whether LiteLLM is following a fallback that `arrange_fallbacks` listed."""
    marks = request.get(_HOP_KEY)
    return isinstance(marks, list) and len(marks) == 1 and str(marks[0]).startswith(_HOP)


def forget_fallback(request: MutableMapping[str, Any]) -> None:
    """Remove our mark, which the router leaves on a fallback that names a deployment."""
    request.pop(_HOP_KEY, None)
