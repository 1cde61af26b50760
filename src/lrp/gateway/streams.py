"""Tell whether a stream gave its whole answer, which LiteLLM does not always say."""

import re
from typing import Any

import litellm
from litellm.integrations.custom_guardrail import CustomGuardrail
from litellm.litellm_core_utils.streaming_handler import CustomStreamWrapper
from litellm.llms.anthropic.pass_through.messages import streaming_iterator as messages_stream
from litellm.types.guardrails import GuardrailEventHooks

from lrp.gateway.body import logged_token
from lrp.gateway.progress import IncompleteStream
from lrp.gateway.tracker import Tracker

_LAST_EVENT = re.compile(rb'"(finishReason|blockReason)":\s*"|"type":\s*"message_stop"')


def watch_chat_streams(tracker: Tracker) -> None:
    """Make it an error for a routed request that a provider's Chat stream just stops.

    LiteLLM would add a `finish_reason` of its own, even to a stream of nothing, such as a page of
    HTML. No callback hears of that in time for a fallback, so this wraps the method that does it.
    """
    finalize = CustomStreamWrapper._finalize_completed_stream

    async def finalize_if_whole(self: CustomStreamWrapper, cache_hit: bool) -> Any:
        details = getattr(self.logging_obj, "model_call_details", {})
        if progress := tracker.get(logged_token(details)):
            if not (self.received_finish_reason or self.intermittent_finish_reason):
                await self.aclose()  # type: ignore[no-untyped-call]
                self._log_stream_failure_and_raise(IncompleteStream())
            progress.counted = _counted(self.chunks)
        return await finalize(self, cache_hit)

    CustomStreamWrapper._finalize_completed_stream = finalize_if_whole  # type: ignore[method-assign]


def _counted(chunks: list[Any]) -> dict[str, Any]:
    """Return the usage that a stream's events report, each figure from the last that gives it."""
    counts: dict[str, Any] = {}
    for chunk in chunks:
        if usage := getattr(chunk, "usage", None):
            _update(counts, usage.model_dump())
    return counts


def _update(counts: dict[str, Any], later: dict[str, Any]) -> None:
    for name, value in later.items():
        if isinstance(value, dict):
            _update(counts.setdefault(name, {}), value)
        elif value is not None and (value or name not in counts):
            counts[name] = value


def is_guarded(data: dict[str, Any]) -> bool:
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
    """Say whether an event of a Responses, Messages or Gemini stream completes the answer."""
    raw = chunk.encode(errors="replace") if isinstance(chunk, str) else chunk
    if isinstance(raw, bytes) and _LAST_EVENT.search(raw):
        return True
    responses_ended = getattr(chunk, "type", None) in ("response.completed", "response.incomplete")
    return responses_ended or messages_stream.is_message_stop_chunk(raw)
