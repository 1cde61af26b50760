"""Read a Claude Code transcript: a request for each thing that a person typed."""

import re
from collections.abc import Iterable, Iterator

from lrp.dialects.to_chat import CHAT, Object
from lrp.grading.collect.parsed import (
    ParsedRequest,
    Skip,
    as_object,
    as_objects,
    first_name,
    timestamp,
)

NAME = "Claude Code transcript"
NOTE = (
    "A transcript holds neither the system prompt nor the tools, so its requests are plain chat. "
    "To grade the agent itself, capture its traffic with `lrp gateway`."
)
# The program's own entries, which may open a file.
_OWN_KEYS = {"sessionId", "leafUuid", "snapshot"}
_NOT_TYPED = re.compile(r"<(command|local-command|bash)-\w+>|\[Request interrupted by user")


def is_entry(record: Object) -> bool:
    """Tell whether a record is a line of a transcript."""
    own = bool(record.keys() & _OWN_KEYS) and not record.keys() & {"traceId", "input", "prompt"}
    return own and isinstance(record.get("type"), str) and "messages" not in record


def read_entries(
    entries: Iterable[tuple[str, Object]],
) -> Iterator[tuple[str, ParsedRequest | Skip]]:
    """Yield each typed turn with the turns before it on its branch of the conversation."""
    # For each entry: the messages up to it, and why they cannot be replayed.
    branches: dict[str, tuple[list[Object], Skip | None]] = {"": ([], None)}
    last = ""
    for place, entry in entries:
        if not (name := first_name(entry.get("uuid"))):
            continue
        parent = first_name(entry.get("parentUuid", last))
        messages, gap = branches.get(parent, ([], Skip.CUT_SHORT))
        message = as_object(entry.get("message"))
        role, content = message.get("role"), message.get("content")
        blocks = as_objects(content) if isinstance(content, list) else []
        kinds = {str(block.get("type")) for block in blocks}
        if any(kind.endswith(("tool_use", "tool_result")) for kind in kinds):
            gap = Skip.NO_SCHEMA
        elif kinds - {"text", "thinking", "redacted_thinking"}:
            gap = gap or Skip.CUT_SHORT
        texts = [str(block.get("text")) for block in blocks if block.get("type") == "text"]
        text = content if isinstance(content, str) else "\n\n".join(texts)
        if text and role in ("user", "assistant") and not _NOT_TYPED.match(text):
            messages = [*messages, {"role": role, "content": text}]
            typed = not (entry.get("isMeta") or entry.get("isCompactSummary"))
            if role == "user" and typed and "tool_result" not in kinds:
                yield place, _request(entry, messages, gap)
        branches[last := name] = messages, gap


def _request(entry: Object, messages: list[Object], gap: Skip | None) -> ParsedRequest:
    return ParsedRequest(
        {"messages": messages},
        request_id=first_name(entry.get("uuid")),
        session=first_name(entry.get("sessionId")),
        time=timestamp(entry.get("timestamp")),
        dialect=CHAT,
        gap=gap,
    )
