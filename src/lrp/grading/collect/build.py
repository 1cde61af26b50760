"""Make request rows of what the readers found, each with an id and a session."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from lrp.dialects.request import read_request
from lrp.dialects.to_chat import Object
from lrp.errors import InputError
from lrp.grading.collect.bodies import (
    dialect_of,
    has_known_roles,
    missing_part,
    plain_fields,
    replayable,
)
from lrp.grading.collect.parsed import ParsedRequest, Skip
from lrp.grading.inputs import check_request
from lrp.outcomes.bodies import digest, past_shared_turns, session_of
from lrp.outcomes.rowfile import MAX_ROW_BYTES, decode_row
from lrp.outcomes.rows import RequestRow

_MAX_COPIED_CHARS = 2**20  # a larger body is stored once, as `raw`
_ROW_OVERHEAD = 1024


@dataclass(repr=False)
class NewRow:
    """A row, and what is needed to compare it with others.

    Attributes:
        content: The same for two requests that ask the same.
        trace: A possible session, as in `ParsedRequest`.
        turn_hashes: Those of the request, if it named no session and we gave it one.
    """

    place: str
    row: RequestRow
    content: str
    trace: str = ""
    turn_hashes: tuple[int, ...] = ()


def from_row(place: str, row: RequestRow) -> NewRow | Skip:
    """Check a request row that the user brought, and give it a session if it has none."""
    check_request(row, place)
    if missing_part(row.body()) is Skip.STORED:
        return Skip.STORED
    hashes: tuple[int, ...] = ()
    if not row.session_key:
        request = read_request(row.body())
        opening, hashes = session_of(request, row.request_id), request.turn_hashes
        scope = [row.group, row.caller.project, row.caller.environment, opening]
        row = replace(row, session_key=f"sha256:{digest(json.dumps(scope))}")
    return NewRow(place, row, _content_name(row.body()), turn_hashes=hashes)


def from_parsed(place: str, parsed: ParsedRequest, source: str) -> NewRow | Skip:
    """Make the row of a request. One that has no id is named by its content."""
    if gap := parsed.gap or missing_part(parsed.body):
        return gap
    dialect = parsed.dialect or dialect_of(parsed.body)
    body = replayable(parsed.body, dialect, drop_answer=parsed.logged)
    if not has_known_roles(body):
        return Skip.UNKNOWN
    request = read_request(body)
    if not (body.get("messages") or body.get("input")) or not (
        request.text_bytes or request.image_count
    ):
        return Skip.NO_CONTENT
    content = _content_name(body)
    tags = [parsed.session, parsed.group, parsed.project, parsed.environment, parsed.workload]
    plain = plain_fields(body) if len(repr(body)) < _MAX_COPIED_CHARS else {}
    fields = {
        "schema_version": "lrp.request.v1",
        "request_id": parsed.request_id
        or (digest(json.dumps([content, tags])) if any(tags) else content),
        "source": "synthetic" if parsed.synthetic else source,
        "captured_at": parsed.time,
        "group": parsed.group,
        "dialect": dialect,
        "caller": {"project": parsed.project, "environment": parsed.environment},
        "workload": parsed.workload or None,
        "session_key": parsed.session or session_of(request, content),
        "turn_index": max(request.user_turns - 1, 0),
        "verifier": parsed.verifier,
        "raw": None if plain == body else body,
        **plain,
    }
    unnamed = ("", ()) if parsed.session else (parsed.trace, request.turn_hashes)
    return NewRow(place, _checked(place, fields), content, *unnamed)


def settle_sessions(entries: Sequence[NewRow]) -> None:
    """Separate conversations that only open alike, and join requests that share a trace id."""
    named = [entry.row.session_key or "" for entry in entries]
    own = past_shared_turns(named, [entry.turn_hashes for entry in entries])
    for entry, session in zip(entries, own, strict=True):
        entry.row = replace(entry.row, session_key=session)
    contents = defaultdict(set)
    for entry in entries:
        contents[entry.trace].add(entry.content)
    for entry in entries:
        if entry.trace and len(contents[entry.trace]) > 1:
            entry.row = replace(entry.row, session_key=entry.trace)


def _content_name(body: Object) -> str:
    asked = {name: value for name, value in body.items() if name not in ("model", "stream")}
    return digest(json.dumps(asked, sort_keys=True))


def _checked(place: str, fields: Object) -> RequestRow:
    try:
        # A log that was cut off may hold half of a surrogate pair.
        line = json.dumps(fields, ensure_ascii=False, allow_nan=False).encode(errors="replace")
    except ValueError:
        raise InputError(f"{place}: the request holds NaN or Infinity. Remove it.") from None
    if len(line) > MAX_ROW_BYTES - _ROW_OVERHEAD:
        raise InputError(f"{place}: the request is over 32 MiB. Shorten or remove it.")
    return decode_row(line, RequestRow, place)
