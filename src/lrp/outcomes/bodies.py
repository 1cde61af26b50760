"""Build the request that a table row describes, and read each distinct one only once."""

import hashlib
import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import polars as pl

from lrp.dialects.request import Request, read_request
from lrp.outcomes.table import Table

CONTENT = ("prompt", "messages", "system", "tools")
# User turns that go on in this many ways are an application's, such as worked examples.
_MANY_WAYS = 8
_NOT_JSON = (
    "expected a JSON list, with double quotes (write it with json.dumps). A spreadsheet cuts "
    "cells off at 32,767 characters, so keep long ones in JSON Lines or Parquet."
)


class RequestRecord(NamedTuple):
    """A request with what its file says of it. What the file does not say is ""."""

    request_id: str
    request: Request
    body: dict[str, Any]
    session_id: str
    group: str
    project: str
    workload: str

    def __repr__(self) -> str:
        return f"RequestRecord(request_id={self.request_id!r})"


def body_of(table: Table, index: int, cells: dict[str, str | None]) -> dict[str, Any] | None:
    """Return the Chat body of a row, given its `CONTENT` cells; None if it has no request."""
    prompt, system = cells.get("prompt"), cells.get("system")
    body = _parse(table, index, "messages", cells.get("messages"))
    if not body and prompt:
        body = _as_messages(prompt) or [{"role": "user", "content": prompt}]
    if not body:
        return None
    if isinstance(body, list) or "role" in body:
        body = {"messages": body if isinstance(body, list) else [body]}
    if system and not isinstance(body.get("messages"), list):
        body.setdefault("instructions", system)
    elif system and (first := {"role": "system", "content": system}) not in body["messages"][:1]:
        body["messages"].insert(0, first)
    if tools := _parse(table, index, "tools", cells.get("tools")):
        body["tools"] = tools if isinstance(tools, list) else [tools]
    return dict(body)


def _parse(table: Table, index: int, column: str, text: str | None) -> Any:
    try:
        value = json.loads(text, strict=False) if text else None
    except (ValueError, RecursionError):
        raise table.error(index, column, _NOT_JSON) from None
    if not isinstance(value, list | dict | None):
        raise table.error(index, column, _NOT_JSON)
    return value


def _as_messages(prompt: str) -> list[Any] | None:
    """Return the messages that a `prompt` cell holds, as chat data sets and eval tools write it."""
    if not (prompt.startswith("[") and '"role"' in prompt):
        return None
    try:
        items = json.loads(prompt)
    except (ValueError, RecursionError):
        return None
    return items if all(isinstance(item, dict) and "role" in item for item in items) else None


def session_of(request: Request, fallback: str) -> str:
    """Return the session of a request that names none: one for each opening user turn."""
    opening = " ".join(request.opening.split())
    return "sha256:" + digest(unicodedata.normalize("NFC", opening) or fallback)


def past_shared_turns(sessions: Sequence[str], turns: Sequence[tuple[int, ...]]) -> list[str]:
    """Return the sessions of `session_of` anew, each named by the first turn that is its own.

    Args:
        turns: The `turn_hashes` of each request.
    """
    following: dict[int, set[int]] = defaultdict(set)
    for hashes in turns:
        for prefix, turn in zip(_prefixes(hashes), hashes[1:], strict=False):
            following[prefix].add(turn)
    shared = {prefix for prefix, ways in following.items() if len(ways) >= _MANY_WAYS}
    # The same question is one session, whether it is asked alone or after examples.
    alone = {
        hashes[0]: name for name, hashes in zip(sessions, turns, strict=True) if len(hashes) == 1
    }
    found = []
    for name, hashes in zip(sessions, turns, strict=True):
        pairs = zip(_prefixes(hashes), hashes[1:], strict=False)
        own = [turn for prefix, turn in pairs if prefix in shared]
        found.append(alone.get(own[-1], f"sha256:{digest(str(own[-1]))}") if own else name)
    return found


def with_own_sessions(records: list[RequestRecord]) -> list[RequestRecord]:
    """Return the records with `past_shared_turns` applied to the sessions that we named."""
    if all(len(record.request.turn_hashes) < 2 for record in records):
        return records
    named = [session_of(record.request, record.request_id) for record in records]
    own = past_shared_turns(named, [record.request.turn_hashes for record in records])
    return [
        record._replace(session_id=new) if record.session_id == old else record
        for record, old, new in zip(records, named, own, strict=True)
    ]


def _prefixes(hashes: tuple[int, ...]) -> Iterator[int]:
    return accumulate(hashes, lambda before, turn: hash((before, turn)))


def digest(text: str) -> str:
    """Return a short name for a text, the same on every machine."""
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:24]


class Contents:
    """The distinct requests of a table, gathered batch by batch so that no full text is kept."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self._by_digest: dict[str, int] = {}
        self._by_cells: dict[int, int | None] = {}

    @property
    def digests(self) -> list[str]:
        """A name for each request, which depends on its content alone."""
        return list(self._by_digest)

    def swap_in(self, table: Table) -> Table:
        """Replace the content columns by `content`: a position in `requests`, or null."""
        present = [column for column in CONTENT if column in table]
        cells = pl.DataFrame([table.text(column) for column in CONTENT])
        keys = cells.hash_rows()
        firsts = keys.arg_unique()
        distinct = keys.gather(firsts).to_list()
        new = [row for row, key in zip(firsts, distinct, strict=True) if key not in self._by_cells]
        # Saving a table must not change its requests, nor make two of one.
        tidy = pl.col(present).str.replace_all("\r\n?", "\n").str.strip_chars().str.normalize("NFC")
        rows = cells[new].select(tidy).iter_rows(named=True) if present and new else ()
        for index, key, row in zip(new, keys.gather(new), rows, strict=False):
            self._by_cells[key] = self._add(body_of(table, index, row))
        found = pl.Series([self._by_cells.get(key) for key in distinct], dtype=pl.UInt32)
        content = keys.replace_strict(keys.gather(firsts), found, return_dtype=pl.UInt32)
        # An all-null stand-in keeps the column known to `Table.require`.
        blanks = [pl.lit(None).alias(column) for column in present]
        return table.with_frame(table.frame.with_columns(*blanks, content=content))

    def _add(self, body: dict[str, Any] | None) -> int | None:
        if body is None:
            return None
        position = self._by_digest.setdefault(
            digest(json.dumps(body, sort_keys=True)), len(self.requests)
        )
        if position == len(self.requests):
            self.requests.append(read_request(body))
        return position
