"""Write a sample of requests, and on request their answers, as rows that `lrp collect` reads."""

import fcntl
import logging
import os
import random
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, get_args

import msgspec

from lrp.gateway.flight import Flight
from lrp.gateway.settings import Settings
from lrp.outcomes import rows
from lrp.outcomes.private import prepare_private
from lrp.outcomes.rowfile import MAX_ROW_BYTES, encode_row

MAX_WAITING_BYTES = 256 * 2**20
_SOURCE = "content_capture"
_OPENING = b'{"schema_version":'

log = logging.getLogger("lrp.gateway")


class Capture:
    """Appends to files that all workers share, from a thread, so that no request waits.

    Raises:
        InputError, OSError: At once, if a file cannot be written.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._requests = Path(settings.capture)
        self._answers = Path(settings.capture_answers) if settings.capture_answers else None
        for path in filter(None, (self._requests, self._answers)):
            prepare_private(path)
            _append(path, b"")
        self._writer = ThreadPoolExecutor(1, "lrp-capture")
        self._lock = threading.Lock()
        self._waiting_bytes = self._lost = 0

    def wants(self, flight: Flight, body: Mapping[str, Any]) -> bool:
        """Draw for a request. One that leans on a stored response could not be replayed."""
        return (
            flight.caller.project in self._settings.capture_project
            and flight.entry.dialect in get_args(rows.Dialect)
            and bool(body.get("messages") or body.get("input"))
            and not any(
                body.get(name) for name in ("previous_response_id", "conversation", "no-log")
            )
            and random.random() < self._settings.capture_rate
        )

    def write(self, flight: Flight, answer: Any) -> None:
        """Queue a finished request, with the `response` that LiteLLM logged for it."""
        size = len(flight.captured or b"")
        with self._lock:
            if self._waiting_bytes + size > MAX_WAITING_BYTES:
                self._lose("the disk is too slow")
                return
            self._waiting_bytes += size
        self._writer.submit(self._store, flight, answer, size)

    def close(self) -> None:
        """Write what waits."""
        self._writer.shutdown()

    def _store(self, flight: Flight, answer: Any, size: int) -> None:
        try:
            _append(self._requests, encode_row(_request_row(flight)))
            if self._answers and (row := _response_row(flight, answer)):
                _append(self._answers, encode_row(row))
        except Exception as error:  # its text may quote the request
            self._lose(getattr(error, "strerror", None) or type(error).__name__)
        with self._lock:
            self._waiting_bytes -= size

    def _lose(self, cause: str) -> None:
        self._lost += 1
        if self._lost.bit_count() == 1:  # at each doubling
            log.error("Requests not captured so far: %d. The latest: %s.", self._lost, cause)


def _request_row(flight: Flight) -> rows.RequestRow:
    entry, caller = flight.entry, flight.caller
    return rows.RequestRow(
        request_id=entry.request_id,
        source=_SOURCE,
        captured_at=rows.now(),
        group=entry.group,
        dialect=entry.dialect or "",
        caller=rows.Caller(caller.project, caller.environment),
        # A key made from the opening differs by API key, and equal prompts must share a session.
        session_key=caller.key if caller.source == "conversation_id" else None,
        turn_index=max(flight.request.user_turns - 1, 0),
        raw={"model": entry.group, **msgspec.json.decode(flight.captured or b"{}")},
    )


def _response_row(flight: Flight, answer: Any) -> rows.ResponseRow | None:
    entry, used = flight.entry, flight.entry.usage
    if entry.served is None or not isinstance(answer, Mapping):
        return None
    text, calls, finish = _read_answer(answer)
    if text == "redacted-by-litellm" or not (text or calls):
        return None
    usage = None
    if used.input_tokens is not None and used.output_tokens is not None:
        usage = rows.Usage(used.input_tokens, used.output_tokens, used.cached_input_tokens)
    return rows.ResponseRow(
        request_id=entry.request_id,
        source=_SOURCE,
        target=rows.TargetRef(*entry.served),
        duration_ms=entry.latency_ms,
        ttfb_ms=entry.ttfb_ms,
        status="ok",
        content=text.encode("utf-8", "replace").decode(),
        tool_calls=calls or None,
        finish_reason=finish,
        usage=usage,
        cost_usd=entry.cost_usd,
    )


def _read_answer(answer: Mapping[str, Any]) -> tuple[str, list[rows.Object], str | None]:
    """LiteLLM logs a Responses answer in its own shape, and any other in Chat's."""
    if choices := answer.get("choices"):
        message = choices[0].get("message") or {}
        calls = [
            _call(call.get("id"), call["function"])
            for call in message.get("tool_calls") or ()
            if call.get("function")
        ]
        return message.get("content") or "", calls, choices[0].get("finish_reason")
    items = answer.get("output") or ()
    parts = [part for item in items if item.get("type") == "message" for part in item["content"]]
    calls = [_call(item.get("call_id"), item) for item in items if item["type"] == "function_call"]
    return "".join(part.get("text") or "" for part in parts), calls, None


def _call(call_id: str | None, function: Mapping[str, Any]) -> rows.Object:
    named = {"name": function.get("name"), "arguments": function.get("arguments")}
    return {"id": call_id, "type": "function", "function": named}


def _append(path: Path, line: bytes) -> None:
    """Add a whole line or nothing. The file is opened each time, so it can be moved away."""
    if len(line) > MAX_ROW_BYTES:
        raise OSError(0, "a row is over 32 MiB")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if not _OPENING.startswith(os.pread(descriptor, len(_OPENING), 0)):
            raise OSError(0, "this is not a file of rows. Name a new one", str(path))
        os.fchmod(descriptor, 0o600)
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":  # a killed worker's last row
            tail = os.pread(descriptor, MAX_ROW_BYTES, max(size - MAX_ROW_BYTES, 0))
            os.ftruncate(descriptor, size := size - len(tail.rpartition(b"\n")[2]))
        if os.write(descriptor, line) < len(line):
            os.ftruncate(descriptor, size)
            raise OSError(0, "the disk is full")
    finally:
        os.close(descriptor)
