"""Limits on the size of a body, and on how long a provider may keep a request waiting."""

import asyncio
import re
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from litellm.litellm_core_utils.request_timeout_resolver import get_configured_request_timeout
from litellm.router import Router
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lrp.core.decision import Offer
from lrp.gateway.tracker import STOPPED
from lrp.runtime.router import Plan

# Every time limit is a multiple of this.
MINUTE_S = 60.0
# What a slow provider reads and writes in a minute.
_TOKENS_READ, _TOKENS_WRITTEN = 60_000, 1200
_LEAST_ANSWER_TOKENS, _ANSWER_HEADROOM = 1000, 4
_THINKING_MINUTES, _MOST_MINUTES = 10, 30
# In a team's own LiteLLM the limit also meets other groups, so it is above what providers take.
SHARED_MAX_BODY_MIB = 100
ROUTED_PATHS = re.compile(r"(/completions|/responses|/messages|:(streamG|g)enerateContent)/?$")
_ERROR_TYPES = {
    400: "invalid_request_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}

serving_task: ContextVar[asyncio.Task[Any] | None] = ContextVar("serving_task")
serving_scope: ContextVar[Scope] = ContextVar("serving_scope")


def time_limit(plan: Plan, offer: Offer, *, last: bool) -> float:
    """Return the seconds for which a provider may be silent, before or within its answer.

    A whole answer is silent until all of it is written, and a model may think in silence.

    Args:
        last: No other deployment is left, so there is nothing to gain by giving up early.
    """
    request = plan.request
    if last or request.reasoning_requested:
        return _MOST_MINUTES * MINUTE_S
    minutes = 1 + request.input_tokens / _TOKENS_READ
    estimates = zip(plan.offers, plan.decision.estimates if plan.decision else (), strict=False)
    predicted = next((each.out_tokens for on, each in estimates if on.target == offer.target), 0)
    if not request.stream:
        likely = max(_ANSWER_HEADROOM * (predicted or 0), _LEAST_ANSWER_TOKENS)
        minutes += (request.max_tokens or likely) / _TOKENS_WRITTEN
    elif offer.accepts_reasoning is None:  # the tokens that it usually writes may be its thinking
        minutes += _ANSWER_HEADROOM * (predicted or 0) / _TOKENS_WRITTEN
    if offer.accepts_reasoning:
        minutes = max(minutes, _THINKING_MINUTES)
    # LiteLLM keeps a client, with its connections, for each value that it is given.
    return round(min(minutes, _MOST_MINUTES) * 4) / 4 * MINUTE_S


def timeout_is_set(router: Router, params: Mapping[str, Any]) -> bool:
    """Say whether the operator gives a deployment a timeout that ours would hide.

    LiteLLM itself prefers any `stream_timeout`, and a timeout that the caller sends.
    """
    return bool(
        params.get("timeout")
        or params.get("request_timeout")
        or router.default_litellm_params.get("timeout")
        or router._explicit_timeout
        or get_configured_request_timeout()
    )


class RequestLimits:
    """Middleware that stands before all of LiteLLM's, and so before the check of the key.

    It refuses a body that is too large, and answers a request that a shutdown interrupts.

    Args:
        paths: Those whose bodies are limited; None for all.
    """

    def __init__(self, app: ASGIApp, max_mib: int, paths: re.Pattern[str] | None) -> None:
        self._app, self._max_bytes, self._paths = app, max_mib * 2**20, paths
        self._too_large = error_response(413, f"The body is over {max_mib} MiB (LRP_MAX_BODY_MIB).")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if self._paths is None or self._paths.search(scope["path"]):
            if (limited := await self._limited(scope, receive)) is None:
                return await self._too_large(scope, receive, send)
            receive = limited
        serving_task.set(asyncio.current_task())
        serving_scope.set(scope)
        try:
            await self._app(scope, receive, send)
        except asyncio.CancelledError as cancelled:
            if cancelled.args != (STOPPED,):
                raise
            with suppress(RuntimeError):  # a stream has begun, and the server will cut it
                stopping = error_response(503, "The gateway is stopping. Try again.")
                await stopping(scope, receive, send)

    async def _limited(self, scope: Scope, receive: Receive) -> Receive | None:
        """Return what reads the body, or None if that is too large."""
        headers = dict(scope["headers"])
        if b"content-length" in headers and b"transfer-encoding" not in headers:
            return receive if int(headers[b"content-length"]) <= self._max_bytes else None
        # LiteLLM would take an error while it reads for an empty body, so we read first.
        read: deque[Message] = deque()
        size = 0
        while not read or read[-1].get("more_body"):
            read.append(await receive())
            if (size := size + len(read[-1].get("body", b""))) > self._max_bytes:
                return None

        async def replay() -> Message:
            return read.popleft() if read else await receive()

        return replay


def error_response(status: int, message: str) -> JSONResponse:
    """Return an error that both the OpenAI and the Anthropic clients can read."""
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message, "code": str(status)}
    return JSONResponse({"type": "error", "error": error}, status)
