"""One HTTP call to a model. It never raises for a failed call, and keeps no error text."""

import asyncio
import json
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import httpx2

from lrp.dialects.answers import MALFORMED, Answer, ReportedError, read_answer
from lrp.dialects.streams import Assembler
from lrp.outcomes.rows import ResponseStatus

MAX_ANSWER_BYTES = 4 * 2**20  # even if every byte needs escaping, its row stays within the limit
# A stream that is still flowing is being paid for, so it gets longer than a silent call does.
STREAM_TIMEOUTS = 5
_MAX_STREAM_BYTES = 256 * 2**20
_FILTERED = ("content_filter", "content_policy_violation")
_PROXY_TIMEOUTS = (408, 504, 524)


@dataclass(repr=False)
class Exchange:
    """What came of one call.

    Attributes:
        free: True if the provider cannot have charged for it.
        transient: True if the same call may well succeed.
        complaint: The provider's error message. It may quote the prompt, so it is never stored.
    """

    status: ResponseStatus = "upstream_error"
    error_class: str | None = None
    answer: Answer | None = None
    http_status: int | None = None
    duration_ms: float = 0.0
    ttfb_ms: float | None = None
    request_id: str | None = None
    retry_after: float | None = None
    free: bool = False
    transient: bool = False
    streamed: bool = False
    complaint: str = ""


async def exchange(
    client: httpx2.AsyncClient, url: str, headers: dict[str, str], content: bytes, timeout: float
) -> Exchange:
    """Post a body, and read the reply whether or not it is a stream."""
    result, began = Exchange(), time.perf_counter()
    try:
        async with (
            asyncio.timeout(timeout * STREAM_TIMEOUTS),
            client.stream("POST", url, headers=headers, content=content, timeout=timeout) as reply,
        ):
            await _read_reply(reply, result, began)
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError):
        result.error_class, result.free, result.transient = "connection_failed", True, True
    except (httpx2.TimeoutException, TimeoutError):
        result.status, result.error_class, result.transient = "timeout", "timeout", True
    except httpx2.RequestError:
        result.error_class, result.transient = "transport_error", True
    except ReportedError:
        result.error_class, result.transient = "reported_error", True
    except MALFORMED:
        result.error_class = "invalid_reply"
    if answer := result.answer:
        empty = not (answer.content.strip() or answer.tool_calls or answer.refused)
        result.status = "refused" if answer.refused else "ok"
        result.error_class, result.transient = "empty_reply" if empty else None, False
    result.duration_ms = _since(began)
    return result


async def _read_reply(reply: httpx2.Response, result: Exchange, began: float) -> None:
    result.http_status = reply.status_code
    result.request_id = reply.headers.get("x-request-id") or reply.headers.get("request-id")
    if not reply.is_success:
        await _read_failure(reply, result)
    elif reply.headers.get("content-type", "").lower().startswith("text/event-stream"):
        result.streamed = True
        await _read_stream(reply, result, began)
    else:
        result.answer = read_answer(json.loads(await _read_body(reply, result, began)))


async def _read_body(reply: httpx2.Response, result: Exchange, began: float) -> bytearray:
    body = bytearray()
    async for chunk in reply.aiter_bytes():
        if result.ttfb_ms is None and chunk.strip():  # blanks only keep the connection open
            result.ttfb_ms = _since(began)
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            raise ValueError
    return body


async def _read_stream(reply: httpx2.Response, result: Exchange, began: float) -> None:
    stream = Assembler()
    try:
        async for event in httpx2.EventSource(reply, max_event_size=MAX_ANSWER_BYTES):
            if event.data == "[DONE]":
                stream.finished = True
            elif event.data:
                stream.add(json.loads(event.data))
            if stream.started and result.ttfb_ms is None:
                result.ttfb_ms = _since(began)
            if reply.num_bytes_downloaded > _MAX_STREAM_BYTES:
                raise ValueError
    except httpx2.RequestError:
        if not stream.finished:  # a whole answer is kept, however its connection ended
            raise
    if not stream.finished:
        raise httpx2.ReadError("the stream ended early")
    body = stream.body()
    if len(json.dumps(body)) > MAX_ANSWER_BYTES:
        raise ValueError
    result.answer = read_answer(body)


async def _read_failure(reply: httpx2.Response, result: Exchange) -> None:
    code = reply.status_code
    result.error_class = f"http_{code}"
    result.transient = code in (408, 429) or (code >= 500 and code != 501)
    result.free = code not in _PROXY_TIMEOUTS  # the model may have run on behind the proxy
    result.retry_after = retry_after(reply.headers)
    with suppress(*MALFORMED, httpx2.RequestError):
        error = json.loads(await _read_body(reply, Exchange(), 0))["error"]
        result.complaint = str(error.get("message", "") if isinstance(error, dict) else error)
        if code == 400 and error.get("code") in _FILTERED:
            result.answer = Answer(finish_reason="content_filter", refused=True)


def retry_after(headers: httpx2.Headers) -> float | None:
    """Return the seconds that the provider asks us to wait, given as a number or a date."""
    value, seconds = headers.get("retry-after", ""), math.nan
    with suppress(ValueError, OverflowError):
        seconds = parsedate_to_datetime(value).timestamp() - time.time()
    with suppress(ValueError):
        seconds = float(value)
    with suppress(ValueError):
        seconds = float(headers.get("retry-after-ms", "")) / 1000
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def _since(began: float) -> float:
    return round((time.perf_counter() - began) * 1000, 3)
