"""Keep a call's answer out of LiteLLM's logs and its cache, until it is known to be the one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from litellm.caching.caching_handler import LLMCachingHandler
from litellm.cost_calculator import get_usage_object
from litellm.litellm_core_utils.core_helpers import bind_budget_reservation_to_callbacks
from litellm.litellm_core_utils.litellm_logging import Logging
from litellm.types.utils import Usage

_MARK = "lrp_withheld"


@dataclass(repr=False)
class _WithheldCall:
    """What LiteLLM would have done with one answer, and its logging object as the call left it."""

    cache_writes: list[Callable[[], Any]] = field(default_factory=list)
    sync_logs: list["partial[None]"] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)
    usage: Usage | None = None
    cost_usd: float = 0.0


def withhold_on_request() -> None:
    """Let `WithheldLogs` put off the two things that LiteLLM cannot defer by itself."""
    handler: Any = LLMCachingHandler
    logging: Any = Logging
    set_cache = handler.async_set_cache
    log_sync = logging.handle_sync_success_callbacks_for_async_calls

    async def set_cache_or_wait(self: Any, *args: Any, **named: Any) -> None:
        logged = (named.get("kwargs") or {}).get("litellm_logging_obj")
        if call := getattr(logged, _MARK, None):
            call.cache_writes.append(partial(set_cache, self, *args, **named))
        else:
            await set_cache(self, *args, **named)

    def log_sync_or_wait(self: Any, *args: Any, **named: Any) -> None:
        if call := getattr(self, _MARK, None):
            call.sync_logs.append(partial(log_sync, self, *args, **named))
        else:
            log_sync(self, *args, **named)

    handler.async_set_cache = set_cache_or_wait
    logging.handle_sync_success_callbacks_for_async_calls = log_sync_or_wait


class WithheldLogs:
    """Gives each call the request's one logging object as it was before the first.

    In the end the object is as the accepted call left it, and owes what the others cost.
    """

    def __init__(self, logging: Logging) -> None:
        self._logging, self._calls = logging, list[_WithheldCall]()
        logging.defer_async_logging = True  # the proxy logs after its post-call guardrails
        self._blank = vars(logging.attempt_scoped_copy())
        setattr(logging, _MARK, _WithheldCall())

    @property
    def from_cache(self) -> bool:
        """Whether LiteLLM's cache gave the answer, which is then logged already."""
        return self._logging.async_success_log_enqueued

    def begin_call(self) -> None:
        """Prepare for a call after the first."""
        self._restore(self._blank)
        setattr(self._logging, _MARK, _WithheldCall())

    def answered(self, response: Any = None) -> int:
        """Note that the call under way was answered, and return its number among such calls."""
        call: _WithheldCall = vars(self._logging).pop(_MARK)
        # Where a request is translated, the first result is in the provider's own form.
        result = call.sync_logs[0].keywords.get("result", response) if call.sync_logs else response
        with suppress(Exception):  # a bill that cannot be read must not cost the caller its answer
            call.usage = get_usage_object(result)
            priced = getattr(result, "_hidden_params", {}).get("response_cost")
            call.cost_usd = priced or self._logging.response_cost_calculator(result=result) or 0.0
        call.state = vars(self._logging.attempt_scoped_copy())
        self._calls.append(call)
        return len(self._calls) - 1

    def bill_of(self, number: int) -> tuple[dict[str, Any], float]:
        """Return the token counts of an answered call, and its cost by LiteLLM's prices."""
        call = self._calls[number]
        return call.usage.model_dump() if call.usage else {}, call.cost_usd

    async def release(self, number: int) -> None:
        """Let LiteLLM go on as if this had been the only answer."""
        accepted = self._calls.pop(number)
        if self._calls or _MARK in vars(self._logging):
            self._restore(accepted.state)
            # A call that failed has handed the key's reservation back.
            bind_budget_reservation_to_callbacks(self._logging.litellm_params)
        self._owe()
        for log in accepted.sync_logs:
            log()
        for write in accepted.cache_writes:
            await write()

    def discard_all(self) -> None:
        """Leave only the costs, which LiteLLM bills as it logs the request's failure."""
        self._restore(self._calls[0].state)
        self._logging.enqueue_deferred_logging = None
        self._owe()

    def _owe(self) -> None:
        for call in self._calls:
            self._logging.owe_failed_attempt_on_success(call.usage or Usage(), call.cost_usd)

    def _restore(self, state: dict[str, Any]) -> None:
        own = vars(self._logging)
        own.clear()
        own.update(state, model_call_details=dict(state["model_call_details"]))
