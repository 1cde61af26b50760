"""The LiteLLM callback: it only passes each of the proxy's events to the right place."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self
from urllib.parse import quote

from fastapi import HTTPException
from litellm.integrations.custom_logger import CustomLogger
from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER
from litellm.proxy import proxy_server

from lrp.core.litellm_config import info_of, is_routed, target_of
from lrp.core.targets import Target
from lrp.core.trace import Trace
from lrp.dialects.request import with_cap
from lrp.gateway import streams
from lrp.gateway.body import (
    DIALECTS,
    arrange_fallbacks,
    ask_for_usage,
    cache_apart,
    follow_gemini_bridge,
    forget_fallback,
    is_our_fallback,
    logged_token,
    pass_on_conversation,
    picked_of,
    reset_token,
    token_of,
)
from lrp.gateway.continuations import Continuations
from lrp.gateway.dispatch import Dispatcher, no_fallback, not_by_name
from lrp.gateway.names import AnchorNames
from lrp.gateway.progress import IncompleteStream, Progress
from lrp.gateway.screening import Selection
from lrp.gateway.tracker import Tracker


# Unless `_PROXY_` is in its name, a callback hears nothing of a request whose body says `no-log`.
# Every hook must be defined on this very class: LiteLLM ignores some that are inherited.
class LRP_PROXY_Callback(CustomLogger):
    """Routes the groups that have opted in, and leaves every other request as it is."""

    def __init__(self, tracker: Tracker, dispatcher: Dispatcher, names: AnchorNames) -> None:
        super().__init__()
        self._tracker, self._dispatcher, self._names = tracker, dispatcher, names
        self._continuations = Continuations()

    async def close(self) -> None:
        """Take the usage that LiteLLM has queued, and store every row."""
        with suppress(TimeoutError):
            await asyncio.wait_for(GLOBAL_LOGGING_WORKER.flush(), 5)
        await self._tracker.close()

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: Any
    ) -> None:
        router, model, routed = proxy_server.llm_router, data.get("model"), False
        if router is not None and isinstance(model, str) and call_type in DIALECTS:
            model = data["model"] = self._names.resolve(model, router, user_api_key_dict)
            names = [name.strip() for name in model.split(",")]  # LiteLLM calls each of a list
            for name in names:
                group = router.get_model_list(name, team_id=user_api_key_dict.team_id) or ()
                if routed := any(map(is_routed, group)):
                    if len(names) > 1:
                        raise not_by_name()
                    arrange_fallbacks(data, router, len(group))
        if routed and call_type == "acompletion":
            ask_for_usage(data)
        reset_token(data, routed=routed)

    async def async_filter_deployments(
        self,
        model: str,
        healthy_deployments: list[Any],
        messages: Any,
        request_kwargs: dict[str, Any] | None = None,
        parent_otel_span: Any = None,
    ) -> list[dict[str, Any]]:
        if proxy_server.llm_router is None or request_kwargs is None:
            return healthy_deployments
        pick = Selection(
            proxy_server.llm_router, model, healthy_deployments, request_kwargs, messages
        )
        return await self._dispatcher.choose(pick)

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: Any) -> None:
        follow_gemini_bridge(kwargs)
        metadata = picked_of(kwargs)
        if not info_of(metadata) or getattr(call_type, "value", None) not in DIALECTS:
            return
        deployment = {**metadata, "litellm_params": {"model": metadata.get("deployment")}}
        if progress := self._tracker.get(token_of(kwargs)):
            if progress.refusal:  # an operator's fallback that names a deployment is not filtered
                raise progress.refusal
            name = info_of(metadata)["id"]
            if progress.plan.request.needs and name not in progress.offers:
                raise progress.failure or no_fallback()
            forget_fallback(kwargs)
            self._adapt(progress, name, kwargs, call_type.value)
            if space := _cache_space(progress, target_of(deployment)):
                cache_apart(kwargs, space)
            progress.begin_attempt(name, target_of(deployment))
        elif is_our_fallback(kwargs):
            raise no_fallback()
        elif is_routed(metadata) and metadata.get("model_group") == info_of(metadata)["id"]:
            # Called by its id, which skips the filter.
            raise not_by_name()

    def _adapt(self, progress: Progress, deployment: str, call: dict[str, Any], kind: str) -> None:
        """Fit a call to its deployment. LiteLLM gives each attempt its own copy of the call."""
        if cap := progress.caps.get(deployment):
            call.update(with_cap(call, cap))
        if kind == "aresponses":
            translated = (offer := progress.offers.get(deployment)) and offer.dialect
            progress.asked = self._continuations.resume(call) if translated else None
            pass_on_conversation(call)
            if translated:  # only a hint to OpenAI's cache, for which LiteLLM would refuse others
                call.pop("prompt_cache_key", None)

    async def async_post_call_failure_deployment_hook(
        self,
        request_data: Mapping[str, Any],
        exception: Exception,
        call_type: Any,
        fallback_depth: int | None = None,
    ) -> None:
        if progress := self._tracker.get(token_of(request_data)):
            progress.fail_attempt(exception)

    async def async_post_call_response_headers_hook(
        self,
        data: dict[str, Any],
        user_api_key_dict: Any,
        response: Any,
        request_headers: Any = None,
        litellm_call_info: Any = None,
    ) -> dict[str, str] | None:
        token = token_of(data)
        if (progress := self._tracker.get(token)) is None:
            return None
        if response is not None:
            progress.sent()
            # The next turn may come before the usage of this one is known.
            await self._tracker.router.arecord(progress.plan, progress.trace, finished=False)
            if not progress.trace.stream:
                if progress.asked:
                    self._continuations.keep(data, progress.asked, response)
                self._tracker.delivered(token)
        return _headers(progress.trace)

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: Any, request_data: dict[str, Any]
    ) -> AsyncGenerator[Any, None]:
        token = token_of(request_data)
        if (progress := self._tracker.get(token)) is None:
            async for chunk in response:
                yield chunk
            return
        progress.streaming, chunk, ended = True, None, False
        kept = bool(progress.captured or progress.drawn)
        progress.guarded = kept and streams.is_guarded(request_data)
        try:
            async for chunk in response:
                progress.sent()
                ended = ended or streams.is_last(chunk)
                if ended and progress.asked and hasattr(chunk, "response"):
                    self._continuations.keep(request_data, progress.asked, chunk.response)
                yield chunk
            if streams.is_failure(chunk):  # a stream can fail without raising
                progress.fail(IncompleteStream())
            elif not ended and progress.trace.dialect in ("anthropic", "gemini"):
                raise IncompleteStream  # LiteLLM passes these on unread
        except Exception as error:
            progress.fail(error)
            raise
        except BaseException:
            if not ended:  # some clients hang up as soon as they have it
                progress.abandon()
            raise
        finally:
            self._tracker.delivered(token)

    async def async_post_call_failure_hook(
        self,
        request_data: dict[str, Any],
        original_exception: Exception,
        user_api_key_dict: Any,
        traceback_str: str | None = None,
    ) -> HTTPException | None:
        if progress := self._tracker.get(token := token_of(request_data)):
            progress.fail(original_exception)
            self._tracker.delivered(token)
        elif _is_about_the_key(original_exception):
            return HTTPException(401, "The API key is missing or wrong.")
        return None

    async def async_log_success_event(
        self, kwargs: dict[str, Any], response_obj: Any, start_time: Any, end_time: Any
    ) -> None:
        if logged := kwargs.get("standard_logging_object"):
            self._tracker.billed(logged_token(kwargs), logged)


def _cache_space(progress: Progress, target: Target) -> str | None:
    """In a rollout, only the anchor's own answers may reach the control or outlast a policy."""
    if progress.held is not None:
        return None if target == progress.trace.anchor else _spell(target)
    return progress.trace.policy_name or progress.trace.arm


def _is_about_the_key(error: Exception) -> bool:
    """With no database, LiteLLM answers a wrong key with 400, and a missing one with 500."""
    if type(error) is Exception:
        return str(error).startswith(("No api key passed in", "Malformed API Key"))
    return getattr(error, "message", None) == "No connected db."


def _headers(trace: Trace) -> dict[str, str]:
    """Tell the caller how the request was routed, as far as that is known."""
    headers = {
        "x-lrp-request-id": trace.request_id,
        "x-lrp-label": trace.decision and str(trace.decision.label),
        "x-lrp-recommended": _spell(trace.recommended),
        "x-lrp-served": _Served(trace),
    }
    return {name: value for name, value in headers.items() if value}


class _Served(str):
    """The served target as it stands when the header is written.

    LiteLLM asks for a stream's headers when a provider has answered 200, and sends them with the
    first event. If that event is an error, a fallback serves, and the hook is not asked again.
    """

    _trace: Trace

    def __new__(cls, trace: Trace) -> Self:
        served = super().__new__(cls, _spell(trace.target))
        served._trace = trace
        return served

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return _spell(self._trace.target).encode(encoding, errors)


@lru_cache(maxsize=1024)
def _spell(target: Target | None) -> str:
    return "" if target is None else quote(str(target), safe="/:@+ ")
