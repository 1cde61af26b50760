"""Find the part of a reply that is its answer."""

import json
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

Extract = Literal["whole", "final", "code", "boxed", "json_field"]

_FENCE = re.compile(r"(?P<indent>[ \t]*+)(?P<bar>`{3,}+|~{3,}+)[ \t]*+(?P<language>[\w+#-]*+)[^`]*")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
STATED = re.compile(
    r"(?:\banswer\** is\b\**:?|(?:^[#*> ]*+|[.!] \**|\b(?:final|correct) )answer\** ?:)"
    r"(?:\*\*(?=\s))?\s*(\S.*)|^#### (-?\$?\d\S*)\s*\Z",
    re.IGNORECASE | re.MULTILINE,
)
# What follows a stated answer: a full stop, a reason, or a remark in brackets.
AFTERWORD = re.compile(r"(?<=[\w*)$])(?:\.(?:$| +[A-Z])|,? (?:because|since) | \([^()]*\)\.?$)")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"', re.DOTALL)
_BOXES = 4
_LENIENT = json.JSONDecoder(strict=False)


class CodeBlock(NamedTuple):
    """A fenced block of code. `language` is in lower case, and may be empty.

    `lead` is the last line of prose before it.
    """

    language: str
    code: str
    lead: str


class Box(NamedTuple):
    """A box, and where it stands in the reply. `content` is None if it was never closed."""

    content: str | None
    start: int
    end: int


def extract(reply: str, how: Extract, field: str = "answer") -> str | None:
    """Return the part of `reply` that `how` selects, or None if there is no such part."""
    if how == "whole":
        return reply
    reply = without_thinking(reply)
    if how == "boxed":
        return last_boxed(reply)
    if how == "json_field":
        return json_field(reply, field)
    if how == "final" and (stated := stated_answer(reply, field)) is not None:
        return stated
    blocks = code_blocks(reply)
    if blocks and (how == "code" or reply.strip().endswith("```")):
        return blocks[-1].code
    return reply


def without_thinking(reply: str) -> str:
    """Drop the reasoning that open models write before their answer, in `<think>` tags."""
    if reply.lstrip().startswith("<think>"):
        return reply.partition("</think>")[2]
    return reply


def stated_answer(reply: str, field: str) -> str | None:
    """Return what the reply marks as its answer: a JSON field, a box, or an "Answer:" line."""
    if (value := json_field(reply, field)) is not None:
        return last_boxed(value) or value
    if (value := last_boxed(reply)) is not None:
        return value
    if stated := STATED.findall(reply):
        line: str = "".join(stated[-1]).strip()
        if not line.startswith(("```", "\\[", "$$")) or len(line.split()) > 1:
            return AFTERWORD.split(line)[0].strip("*` ")
    return None


def code_blocks(reply: str, languages: Collection[str] = ()) -> list[CodeBlock]:
    """Return the fenced blocks in order: those in `languages` if there are any, else all.

    A block that was never closed runs to the end of the reply.
    """
    found: list[tuple[str, list[str], str]] = []
    bar = indent = lead = ""
    for line in reply.replace("\r\n", "\n").split("\n"):
        fence = _FENCE.fullmatch(line)
        if not bar:
            if fence:
                bar, indent = fence["bar"], fence["indent"]
                found.append((fence["language"].lower(), [], lead))
            lead = "" if fence else line.strip() or lead
        elif fence and line.strip().startswith(bar) and not line.strip().strip(bar[0]):
            bar = ""
        else:
            found[-1][1].append(line.removeprefix(indent))
    blocks = [CodeBlock(language, "\n".join(lines), lead) for language, lines, lead in found]
    return [block for block in blocks if block.language in languages] or blocks


def last_boxed(reply: str) -> str | None:
    r"""Return the content of the last `\boxed{...}`."""
    return found[-1].content if (found := boxes(reply)) else None


def boxes(reply: str) -> list[Box]:
    """Return the last few boxes of a reply, in order."""
    return [_box_at(reply, opening) for opening in list(_BOX.finditer(reply))[-_BOXES:]]


def _box_at(reply: str, opening: re.Match[str]) -> Box:
    depth = 1
    for brace in re.compile(r"\\.|[{}]").finditer(reply, opening.end()):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return Box(reply[opening.end() : brace.start()], opening.start(), brace.end())
    return Box(None, opening.start(), len(reply))


def json_field(reply: str, field: str) -> str | None:
    """Return the value of a JSON object's field as text, even if the rest is not valid JSON.

    Models often break the JSON round a sound answer, with a raw line break or LaTeX in their
    reasoning. Then the last mention of the field counts.
    """
    blocks = code_blocks(reply, ["json"])
    try:
        value = _LENIENT.decode(blocks[-1].code if blocks else reply)[field]
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    starts = [key.end() for key in re.finditer(rf'"{re.escape(field)}"\s*:\s*', reply)]
    if not starts:
        return None
    try:
        value, end = _LENIENT.raw_decode(reply, starts[-1])
        if reply[end:].lstrip()[:1] in ("", ",", "}"):
            return value if isinstance(value, str) else reply[starts[-1] : end]
    except (ValueError, RecursionError):
        pass
    rest = reply[starts[-1] :].partition("\n")[0].strip().removesuffix(",")
    if rest.count("}") > rest.count("{"):
        rest = rest.removesuffix("}").rstrip()
    if (quoted := _QUOTED.match(rest)) and rest[quoted.end() :].lstrip().startswith(","):
        return quoted[1]
    return rest[1:-1] if len(rest) > 1 and rest[0] == rest[-1] == '"' else rest
