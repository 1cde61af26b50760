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
from msgspec.structs import replace

from lrp.core.trace import Attempt, Trace
from lrp.dialects.answers import Answer, read_answer
from lrp.gateway.progress import Progress
from lrp.gateway.route_body import to_json
from lrp.gateway.settings import GatewaySettings
from lrp.outcomes import rows
from lrp.outcomes.private import prepare_private
from lrp.outcomes.rowfile import MAX_ROW_BYTES, Row, encode_row, mend_last_line

MAX_WAITING_BYTES = 256 * 2**20
_SOURCE = "content_capture"
# A row would not hold these fields, and so would look whole without them.
_AT_THE_PROVIDER = (
    *("previous_response_id", "conversation", "prompt"),
    *("container", "mcp_servers", "web_search_options"),
)
_NO_LOG = {
    *("no-log", "no_log", "turn_off_message_logging", "mask_input"),
    *("x-litellm-enable-message-redaction", "litellm-enable-message-redaction"),
}
_HOLDERS = {
    *("headers", "requester_metadata", "user_api_key_metadata", "user_api_key_team_metadata"),
    *("logging", "callback_settings", "callback_vars"),
}
_OPENING = b'{"schema_version":'

log = logging.getLogger("lrp.gateway")


class Capture:
    """Appends to files that all workers share, from a thread, so that no request waits.

    Raises:
        InputError, OSError: At once, if a file cannot be written.
    """

    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._requests = Path(settings.capture)
        self._answers = Path(settings.capture_answers) if settings.capture_answers else None
        for path, kind in ((self._requests, rows.RequestRow), (self._answers, rows.ResponseRow)):
            if path:
                prepare_private(path)
                _append(path, kind, b"")
        self._writer = ThreadPoolExecutor(1, "lrp-capture")
        self._lock = threading.Lock()
        self._waiting_bytes = self._lost = 0

    def sample(
        self, trace: Trace, call: Mapping[str, Any], body: Mapping[str, Any]
    ) -> bytes | None:
        """Return a request that is drawn as JSON, before LiteLLM changes it in place."""
        wanted = (
            trace.project in self._settings.capture_project
            and random.random() < self._settings.capture_rate
            and may_keep(trace, call, body)
        )
        return to_json(body) if wanted else None

    def write(self, progress: Progress, answer: Any) -> None:
        """Queue a finished request, with the `response` that LiteLLM logged for it."""
        size = len(progress.captured or b"")
        with self._lock:
            if self._waiting_bytes + size > MAX_WAITING_BYTES:
                self._lose("the disk is too slow")
                return
            self._waiting_bytes += size
        self._writer.submit(self._store, progress, answer, size)

    def close(self) -> None:
        """Write what waits."""
        self._writer.shutdown()

    def _store(self, progress: Progress, answer: Any, size: int) -> None:
        try:
            asked = request_row(progress, progress.captured or b"{}")
            _append(self._requests, rows.RequestRow, encode_row(asked))
            if self._answers and (row := response_row(progress, answer)):
                row = replace(row, selected=progress.trace.added_ms is not None or None)
                _append(self._answers, rows.ResponseRow, encode_row(row))
        except Exception as error:  # its text may quote the request
            self._lose(getattr(error, "strerror", None) or type(error).__name__)
        with self._lock:
            self._waiting_bytes -= size

    def _lose(self, cause: str) -> None:
        self._lost += 1
        if self._lost.bit_count() == 1:  # at each doubling
            log.error("Requests not captured so far: %d. The latest: %s.", self._lost, cause)


def may_keep(trace: Trace, call: Mapping[str, Any], body: Mapping[str, Any]) -> bool:
    """Say whether a request may be stored, and could be replayed from its row."""
    return (
        trace.dialect in get_args(rows.Dialect)
        and bool(body.get("messages") or body.get("input"))
        and all(call.get(name) in (None, "", []) for name in _AT_THE_PROVIDER)
        and not _asks_for_no_log(call)
    )


def _asks_for_no_log(call: Mapping[str, Any]) -> bool:
    """Say whether a request, its key or its team says so, in any of LiteLLM's ways.

    `store: false` is not one: it is about the provider's copy, and agents send it on every call.
    """
    places = [call, call.get("extra_body"), call.get("metadata"), call.get("litellm_metadata")]
    places.append(getattr(call.get("litellm_logging_obj"), "standard_callback_dynamic_params", {}))
    for place in places:  # it grows, by what the places hold
        if not isinstance(place, Mapping):
            continue
        for name, value in place.items():
            if name in _HOLDERS:
                places += value if isinstance(value, list) else [value]
            elif str(name).lower() in _NO_LOG and value and str(value).lower() != "false":
                return True
    return False


def request_row(progress: Progress, body: bytes) -> rows.RequestRow:
    """Return a request as a row, from its body in JSON."""
    trace, call = progress.trace, progress.plan.call
    return rows.RequestRow(
        request_id=trace.request_id,
        source=_SOURCE,
        captured_at=rows.now(),
        group=trace.group,
        dialect=trace.dialect or "",
        caller=rows.Caller(call.project, call.environment),
        # A key made from the opening differs by API key, and equal prompts must share a session.
        session_key=trace.conversation_key if progress.key_source == "conversation_id" else None,
        turn_index=max(progress.plan.request.user_turns - 1, 0),
        raw={"model": trace.group, **msgspec.json.decode(body)},
    )


def response_row(progress: Progress, answer: Any) -> rows.ResponseRow | None:
    """Return the `response` that LiteLLM logged as a row, if it holds the answer."""
    trace = progress.trace
    if trace.target is None or trace.final_attempt is None or not isinstance(answer, Mapping):
        return None
    said = read_answer(dict(answer))
    if said.content == "redacted-by-litellm" or not (said.content or said.tool_calls):
        return None
    return answer_row(trace, trace.final_attempt, said)


def answer_row(trace: Trace, attempt: Attempt, said: Answer) -> rows.ResponseRow:
    """Return one call's answer as a row. A cascade's other calls are in none of its figures."""
    alone = trace.accepted is None
    return rows.ResponseRow(
        request_id=trace.request_id,
        source=_SOURCE,
        target=rows.TargetRef(*attempt.target),
        duration_ms=trace.duration_ms if alone else attempt.duration_ms,
        ttfb_ms=trace.ttfb_ms,
        status="refused" if attempt.status == "refused" else "ok",
        content=said.content,
        tool_calls=said.tool_calls or None,
        finish_reason=said.finish_reason,
        usage=attempt.usage,
        cost_usd=trace.cost_usd if alone else attempt.cost_usd,
    )


def _append(path: Path, kind: type[Row], line: bytes) -> None:
    """Add a whole line or nothing. The file is opened each time, so it can be moved away."""
    if len(line) > MAX_ROW_BYTES:
        raise OSError(0, "a row is over 32 MiB")
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if not _OPENING.startswith(os.pread(descriptor, len(_OPENING), 0)):
            raise OSError(0, "this is not a file of rows. Name a new one", str(path))
        os.fchmod(descriptor, 0o600)
        size = mend_last_line(descriptor, path, kind)
        if os.write(descriptor, line) < len(line):
            os.ftruncate(descriptor, size)
            raise OSError(0, "the disk is full")
    finally:
        os.close(descriptor)
