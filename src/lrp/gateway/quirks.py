"""Questions about LiteLLM's own objects that it has no single call for."""

from typing import Any

import litellm
from litellm.integrations.custom_guardrail import CustomGuardrail
from litellm.llms.anthropic.pass_through.messages import streaming_iterator as messages_stream
from litellm.proxy import proxy_server
from litellm.types.guardrails import GuardrailEventHooks


def answer_is_guarded(data: dict[str, Any]) -> bool:
    """Say whether any guardrail will read the answer to this request."""
    guardrails = [each for each in litellm.callbacks if isinstance(each, CustomGuardrail)]
    return any(
        each.should_run_guardrail(data, GuardrailEventHooks.post_call) for each in guardrails
    )


def is_failure(chunk: Any) -> bool:
    """Say whether an event of a Responses or Messages stream reports an error."""
    responses_failed = getattr(chunk, "type", None) in ("response.failed", "error")
    return responses_failed or messages_stream.is_provider_error_chunk(chunk)


def is_last(chunk: Any) -> bool:
    """Say whether an event of a Responses or Messages stream completes the answer."""
    responses_ended = getattr(chunk, "type", None) in ("response.completed", "response.incomplete")
    return responses_ended or messages_stream.is_message_stop_chunk(chunk)


def is_about_the_key(error: Exception) -> bool:
    """With no database, LiteLLM answers a wrong key with 400, and a missing one with 500."""
    if type(error) is Exception:
        return str(error).startswith(("No api key passed in", "Malformed API Key"))
    return getattr(error, "message", None) == "No connected db."


def ask_for_usage(data: dict[str, Any]) -> None:
    """LiteLLM asks a Chat stream for its usage only if the whole group is of OpenAI's kind."""
    options = data.get("stream_options") or {}
    refused = proxy_server.general_settings.get("always_include_stream_usage") is False
    if data.get("stream") is True and isinstance(options, dict) and not refused:
        if not options.get("include_usage"):
            data["_litellm_strip_stream_usage"] = True  # the caller does not expect that chunk
        data["stream_options"] = {**options, "include_usage": True}
