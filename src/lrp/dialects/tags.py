"""Find the tagged blocks of a text, and tell from their names what they hold."""

import re
from typing import Literal, NamedTuple

BlockKind = Literal["task", "result", "harness", "instructions", "material", "unknown", "other"]

_MAX_TAGS = 64
_OPENING_TAG = re.compile(r"<([A-Za-z][\w:.-]{0,48})(?:[ =][^<>\n]{0,200})?>")
_TAG_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
# A tag is known by the words in its name, so that a harness we have not seen is read too.
_TOOL_WORDS = frozenset("tool function observation result results output stdout returncode".split())  # noqa: SIM905
_HARNESS_WORDS = _TOOL_WORDS.union(
    "system reminder reminders environment env workspace editor ide session harness hook "  # noqa: SIM905
    "notification permissions memory todo budget metadata".split()
)
_PERSON_WORDS = frozenset(
    "task question query request prompt message feedback problem issue pr".split()  # noqa: SIM905
)
_WORDING_WORDS = ("description", "statement", "text")
_MATERIAL_WORDS = frozenset(
    "context document documents doc docs source sources passage passages file files "  # noqa: SIM905
    "attachment attachments notes rules examples background".split()
)


class Block(NamedTuple):
    """Text between a pair of tags. `start` and `stop` take the tags in.

    Attributes:
        kind: What the tag's name says that it holds. "instructions" may be a harness's or a
            person's. A name that says nothing is "unknown", or "other" if one word, as in HTML.
    """

    kind: BlockKind
    start: int
    stop: int
    inner: slice
    tag: str


def blocks_of(text: str) -> list[Block]:
    """Return the outermost tagged blocks of a text, but for those in fenced code."""
    blocks: list[Block] = []
    at = fences = 0
    for _ in range(_MAX_TAGS):
        start = text.find("<", at)
        if start < 0:
            break
        fences += text.count("```", at, start) if text.find("`", at, start) >= 0 else 0
        at = start + 1
        if fences % 2 == 0 and (tag := _OPENING_TAG.match(text, start)):
            closing = f"</{tag[1]}>"
            if (end := text.find(closing, tag.end())) >= 0:
                at = end + len(closing)
                blocks.append(Block(_kind_of(tag[1]), start, at, slice(tag.end(), end), tag[1]))
    return blocks


def _kind_of(tag: str) -> BlockKind:
    words = [word.lower() for word in _TAG_WORDS.findall(tag)]
    if not _HARNESS_WORDS.isdisjoint(words):
        return "harness" if _TOOL_WORDS.isdisjoint(words) else "result"
    if "instructions" in words:
        return "instructions"
    subject = words[-2] if len(words) > 1 and words[-1] in _WORDING_WORDS else words[-1]
    if subject in _PERSON_WORDS or words == ["user", "input"]:
        return "task"
    if not _MATERIAL_WORDS.isdisjoint(words):
        return "material"
    return "unknown" if len(words) > 1 else "other"


def only_blocks(text: str, *kinds: BlockKind) -> bool:
    """Say whether a text is nothing but blocks of these kinds, under a heading at most."""
    if text[:80].lstrip()[:1] not in ("<", "#") or not (blocks := blocks_of(text)):
        return False
    heading = text[: blocks[0].start].strip()
    stops, starts = [b.stop for b in blocks], [*(b.start for b in blocks[1:]), len(text)]
    return (
        all(block.kind in kinds for block in blocks)
        and (not heading or (heading[0] == "#" and "\n" not in heading))
        and not any(text[stop:start].strip() for stop, start in zip(stops, starts, strict=True))
    )
