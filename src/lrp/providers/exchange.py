"""One call to a model, through its provider's SDK. It never raises for a failed call."""

import asyncio
import json
import time
from dataclasses import dataclass
from typing import Any

import httpx2

from lrp.core.prices import Usage
from lrp.dialects.answers import MALFORMED, Answer, ReportedError, read_answer
from lrp.outcomes.rows import ResponseStatus
from lrp.providers.clients import Clients
from lrp.providers.failures import ProviderError, read_error, retry_after
from lrp.providers.streams import Assembler

MAX_ANSWER_BYTES = 4 * 2**20  # even if every byte needs escaping, its row stays within the limit
# A stream that is still flowing is being paid for, so it gets longer than a silent call does.
STREAM_TIMEOUTS = 5
_MAX_STREAM_BYTES = 256 * 2**20
_UNREACHED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


@dataclass(repr=False)
class Exchange:
    """What came of one call.

    Attributes:
        usage: The tokens that were counted, even if the call then failed.
        free: True if the provider cannot have charged for it.
        transient: True if the same call may well succeed.
    """

    status: ResponseStatus = "upstream_error"
    error_class: str | None = None
    answer: Answer | None = None
    error: ProviderError | None = None
    usage: Usage | None = None
    http_status: int | None = None
    duration_ms: float = 0.0
    ttfb_ms: float | None = None
    request_id: str | None = None
    retry_after: float | None = None
    free: bool = False
    transient: bool = False
    streamed: bool = False


async def exchange(clients: Clients, path: str, content: bytes) -> Exchange:
    """Post a body, and read the reply whether or not it is a stream."""
    sdk, result, events = clients.sdk, Exchange(), Assembler()
    async with clients.borrow() as client:
        began = time.perf_counter()
        try:
            async with asyncio.timeout(clients.timeout * STREAM_TIMEOUTS):
                # Untyped, as the SDKs' own methods know neither other servers' fields nor replies.
                options = {"cast_to": object, "stream": True, "stream_cls": sdk.AsyncStream[object]}
                async with await client.post(path, content=content, **options) as stream:
                    await _read(stream, events, result, began)
        except (sdk.APIConnectionError, httpx2.RequestError, TimeoutError) as error:
            _note_broken(error, result)
        except sdk.APIError as error:
            if isinstance(error, sdk.APIStatusError):
                _note_headers(error.response, result)
            _note_error(error.body, result, begun=events.started)
        except ReportedError as error:
            result.usage = error.usage
            _note_error(error.body, result, begun=events.started or error.begun)
        except MALFORMED:
            result.error_class = "invalid_reply"
        result.duration_ms = _since(began)
    if answer := result.answer:
        empty = not (answer.content.strip() or answer.tool_calls or answer.refused)
        result.status, result.usage = "refused" if answer.refused else "ok", answer.usage
        result.error_class, result.transient = "empty_reply" if empty else None, False
    return result


async def _read(stream: Any, events: Assembler, result: Exchange, began: float) -> None:
    reply: httpx2.Response = stream.response
    _note_headers(reply, result)
    result.streamed = reply.headers.get("content-type", "").lower().startswith("text/event-stream")
    if not result.streamed:
        body = bytearray()
        async for chunk in reply.aiter_bytes():
            if result.ttfb_ms is None and chunk.strip():  # blanks only keep the connection open
                result.ttfb_ms = _since(began)
            body += chunk
            _check_size(len(body), MAX_ANSWER_BYTES)
        result.answer = read_answer(json.loads(body))
        return
    try:
        async for event in stream:
            events.add(event)
            if events.started and result.ttfb_ms is None:
                result.ttfb_ms = _since(began)
            _check_size(reply.num_bytes_downloaded, _MAX_STREAM_BYTES)
    except Exception:
        if not events.finished:  # a whole answer is kept, however its connection ended
            raise
    if not events.finished:
        raise httpx2.ReadError("the stream ended early")
    _check_size(len(json.dumps(whole := events.body())), MAX_ANSWER_BYTES)
    result.answer = read_answer(whole)


def _note_headers(reply: httpx2.Response, result: Exchange) -> None:
    result.http_status, result.retry_after = reply.status_code, retry_after(reply.headers)
    result.request_id = reply.headers.get("x-request-id") or reply.headers.get("request-id")


def _note_broken(error: BaseException, result: Exchange) -> None:
    causes = (error, error.__cause__)  # the SDKs wrap what the transport raised
    result.error_class, result.transient = "transport_error", True
    if any(isinstance(cause, _UNREACHED) for cause in causes):
        result.error_class, result.free = "connection_failed", True
    elif any(isinstance(cause, httpx2.TimeoutException | TimeoutError) for cause in causes):
        result.status = result.error_class = "timeout"


def _note_error(body: object, result: Exchange, *, begun: bool) -> None:
    """Read an error alike whether it came as the reply's status or inside a success."""
    status = result.http_status or 200
    result.error = error = read_error(body, status, told_to_wait=result.retry_after is not None)
    result.error_class = "reported_error" if status < 300 else f"http_{status}"
    result.transient = error.transient
    result.free = not (begun or result.usage or error.may_have_run)
    if error.filtered:
        result.answer = Answer(finish_reason="content_filter", refused=True, usage=result.usage)


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise ValueError("the reply is too long")


def _since(began: float) -> float:
    return round((time.perf_counter() - began) * 1000, 3)
