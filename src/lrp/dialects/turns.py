"""Flatten the messages of any dialect into turns, and tell who really speaks in each.

The user's role carries more than what a person says: harnesses put reminders, context and the
results of tools there too.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from pydantic import BaseModel

from lrp.errors import InputError

Role = Literal["system", "user", "assistant", "tool", "harness"]
BlockKind = Literal["task", "result", "harness", "material", "other"]

_MESSAGE_FIELDS = ("content", "tool_calls", "function_call", "audio", "refusal", "type")
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
    "ai": "assistant",
    "tool": "tool",
    "function": "tool",
}
_IMAGE_PARTS = {"image", "image_url", "input_image", "computer_screenshot"}
_FILE_PARTS = {"document", "file", "input_file", "input_audio", "video_url"}
_THOUGHTS = {"reasoning", "thinking", "redacted_thinking"}
_MESSAGE_KINDS = {"message", "text", "input_text", "tool_result", *_IMAGE_PARTS, *_FILE_PARTS}
_BOOKKEEPING = ("type", "id", "call_id", "status", "cache_control")
_EXACT_SIZE_CHARS = 32_768

QUESTION_MARKS = ("?", "\uff1f", "\u061f")
_MAX_TAGS = 64
_OPENING_TAG = re.compile(r"<([A-Za-z][\w:.-]{0,48})(?:[ =][^<>\n]{0,200})?>")
_TAG_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
# A tag is known by the words in its name, so that a harness we have not seen is read too.
_TOOL_WORDS = frozenset("tool function observation result results output stdout returncode".split())  # noqa: SIM905
_HARNESS_WORDS = _TOOL_WORDS.union(
    "system reminder reminders environment env workspace editor ide session harness hook "  # noqa: SIM905
    "notification permissions memory todo budget metadata instructions".split()
)
_PERSON_WORDS = frozenset(
    "task question query request prompt message feedback problem issue pr".split()  # noqa: SIM905
)
_WORDING_WORDS = ("description", "statement", "text")
_MATERIAL_WORDS = frozenset(
    "context document documents doc docs source sources passage passages file files "  # noqa: SIM905
    "attachment attachments notes rules examples background".split()
)
# The label with which a message begins: "Observation:", or "[read_file for 'a.py'] Result:".
_LABEL = re.compile(r"[\s#*]*(\[[^\]\n]{1,200}\](?: \w+:)?|[^:\n?]{1,60}:)")
_RESULT_LABEL = re.compile(
    r"observation:|\[.*\] (result|output)|\W*tool\W*$|\W*(tool|function|execution)"
    r"[ _](\S+ )?(results?|outputs?|response|returned)\b",
    re.IGNORECASE,
)
_OUTPUT_LABEL = re.compile(r"\W*(\S+ )?(results?|output|returned|stdout|exit code)\b", re.I)
_NOTICE_LABEL = re.compile(
    r"\[(?!.*\buser\b)|(system|automat\w+|reminder|notice|warning|context|environment)\b",
    re.IGNORECASE,
)
_CALL_IN_TEXT = re.compile(
    r'<(tool_|function[=_]|invoke )|(^|\n)Action\b.{0,8}:|"(tool|arguments)":'
    r"|</\w+_\w+(?<!answer)>\s*$"
)
_HEADING_CHARS = 40


class Turn(NamedTuple):
    """One message.

    Attributes:
        text: Its text parts, a line each.
        size: UTF-8 bytes sent to the model as text, tool calls and results included.
        files: Attachments that cannot be read here, such as a PDF or a recording.
        parts: The texts that came in the user's role, beside a tool result or not.
        other_size: The bytes of all else that it sends, such as parts of a kind we do not know.
        messages: If it stands for several messages, the text of each that is a person's.
    """

    role: Role
    text: str
    size: int
    images: int
    files: int = 0
    parts: tuple[str, ...] = ()
    other_size: int = 0
    messages: tuple[str, ...] = ()

    @property
    def is_item(self) -> bool:
        """Whether it is no message, but stands for work that was done, as a compaction does."""
        return self.role == "harness" and not self.parts


class Block(NamedTuple):
    """Text between a pair of tags. `start` and `stop` take the tags in.

    Attributes:
        kind: What the tag's name says that it holds; "other" may be part of a task, as HTML is.
    """

    kind: BlockKind
    start: int
    stop: int
    inner: slice
    tag: str


def utf8_size(text: str) -> int:
    """Return the size in UTF-8, from an even sample if the text is long and not ASCII."""
    if text.isascii():
        return len(text)
    sample = text[:: len(text) // _EXACT_SIZE_CHARS + 1]
    return len(sample.encode("utf-8", "replace")) * len(text) // len(sample)


def json_size(value: Any) -> int:
    """Return the size of `value` as compact JSON; 0 for what no provider could be sent."""
    try:
        return len(msgspec.json.encode(value))
    except (TypeError, ValueError, RecursionError):
        return 0


def size_beside(item: dict[str, Any], *counted: str) -> int:
    """Return the size of an item's fields, but for ids and those that are already counted."""
    rest = [v for name, v in item.items() if v and name not in counted and name not in _BOOKKEEPING]
    return json_size(rest) if rest else 0


def read_turns(messages: Any, strict: bool = False) -> list[Turn]:
    """Read Chat or Anthropic `messages`, or Responses `input`. With `strict`, refuse any other."""
    if isinstance(messages, str):
        return [Turn("user", messages, utf8_size(messages), 0, 0, (messages,))]
    items = list(map(plain, messages if isinstance(messages, list | tuple) else [messages]))
    if strict and messages is not None and not all(known := list(map(_is_message, items))):
        raise InputError(
            f"Message {known.index(False) + 1} is not in the form of Chat, Responses or Anthropic "
            "Messages. Give dicts with `role` and `content`; a framework's own messages must be "
            "converted first, as by LangChain's convert_to_openai_messages."
        )
    return [turn for item in items if (turn := _read_item(item)) is not None]


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return isinstance(item, str)
    if "role" in item:
        # Frameworks keep the text under a key of their own, where it would be taken for none.
        spoken = len(item) == 1 or not item.keys().isdisjoint(_MESSAGE_FIELDS)
        return isinstance(item["role"], str) and spoken
    # An item of Responses has a type. Other formats use that key for who speaks.
    kind = item.get("type")
    return isinstance(kind, str) and kind not in (*_ROLES, "human", "user", "chat", "constructor")


def read_content(role: Role, content: Any, *, depth: int = 0) -> Turn:
    """Read a string or a list of parts. A message that carries a tool result is a tool turn."""
    from_user = role == "user"
    if isinstance(content, str):
        return Turn(role, content, utf8_size(content), 0, 0, (content,) if from_user else ())
    texts: list[str] = []
    size = images = files = other = 0
    for part in map(plain, content if isinstance(content, list | tuple) else [content]):
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, dict):
            kind = part["type"] if isinstance(part.get("type"), str) else ""
            if isinstance(text := part.get("text"), str):
                texts.append(text)
            elif kind in _IMAGE_PARTS:
                images += 1
            elif kind.endswith("tool_use"):
                size += _call_size(part.get("name"), part.get("input"))
            elif kind.endswith("tool_result") and depth == 0:
                result = read_content("tool", part.get("content"), depth=1)
                size, images = size + result.size, images + result.images
                other += result.other_size
                role = "tool" if from_user else role
            elif kind in _FILE_PARTS:
                readable = _document_text(source := part.get("source"))
                texts += readable
                files += not readable
                if isinstance(source, dict) and "content" in source:
                    other += json_size(source["content"])
            elif kind not in _THOUGHTS:
                other += size_beside(part)
    text, parts = "\n".join(texts), tuple(texts) if from_user else ()
    return Turn(role, text, size + utf8_size(text), images, files, parts, other)


def plain(value: Any) -> Any:
    """Return an SDK's response, message or block as a dict, and anything else as it is."""
    if not hasattr(value, "model_dump"):
        return value
    # Pydantic's warning about a field of an unexpected type quotes the field.
    return value.model_dump(warnings=False) if isinstance(value, BaseModel) else value.model_dump()


def _document_text(source: Any) -> list[str]:
    plain = isinstance(source, dict) and source.get("type") == "text"
    return [source["data"]] if plain and isinstance(source.get("data"), str) else []


def _read_item(item: Any) -> Turn | None:
    if isinstance(item, str):
        return read_content("user", item)
    if not isinstance(item, dict):
        return None
    role = item.get("role")
    if not isinstance(role, str):
        return _read_responses_item(item)
    turn = read_content(_ROLES.get(role.lower(), "user"), item.get("content"))
    if len(item) == 2 and "content" in item:
        return turn
    size, images, other = turn.size, turn.images, turn.other_size
    calls = item.get("tool_calls")
    for call in calls if isinstance(calls, list) else [{"function": item.get("function_call")}]:
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
            size += _call_size(function.get("name"), function.get("arguments"))
        elif isinstance(call, dict):
            other += size_beside(call)
    if "parts" in item:  # a router's normalised message: its images are only there
        images += read_content("user", item["parts"]).images
    return turn._replace(size=size, images=images, other_size=other)


def _read_responses_item(item: dict[str, Any]) -> Turn | None:
    kind = item.get("type")
    if not isinstance(kind, str) or kind in _MESSAGE_KINDS:
        return read_content("user", item.get("content", item))
    if kind.endswith("_call_output"):
        turn = read_content("tool", item.get("output"), depth=1)
        return turn._replace(other_size=turn.other_size + size_beside(item, "output"))
    if kind.endswith("_call"):
        size = _call_size(item.get("name"), item.get("arguments", item.get("input")))
        picture = "result" if kind == "image_generation_call" else ""
        other = size_beside(item, "name", "arguments", "input", picture)
        return Turn("assistant", "", size, 0, other_size=other)
    return None if kind in _THOUGHTS else Turn("harness", "", 0, 0, other_size=size_beside(item))


def _call_size(name: Any, arguments: Any) -> int:
    # Chat sends arguments as JSON text and Anthropic as an object. Counting both without the
    # spaces after separators makes one call the same size in every dialect.
    if not isinstance(arguments, str):
        try:
            arguments = msgspec.json.encode(arguments).decode()
        except (TypeError, ValueError, RecursionError):
            arguments = ""
    size: int = utf8_size(arguments) - arguments.count(": ") - arguments.count(", ")
    return size + (len(name) if isinstance(name, str) else 0)


def attribute(turns: Sequence[Turn]) -> list[Turn]:
    """Return the turns by who speaks in them, alike for every dialect.

    What comes in the user's role between two other turns is one turn. It stays the user's only if
    a person says something in it, and its text is then without the parts that a harness added.
    Otherwise it is the tool's if it follows or holds a result, and else the harness's.
    """
    found: list[Turn] = []
    headings: set[str] = set()
    before: Turn | None = None
    for turn in _joined(turns):
        if turn.role == "user":
            begun = before and (headings or before.role == "tool")
            role = _speaker(turn, before, headings) if before and begun else "user"
            if role == "user" and len(turn.parts) > 1:
                turn = turn._replace(text=_own_text(turn) or turn.text)
            headings.update([part[:_HEADING_CHARS] for part in turn.parts or ("",)])
            turn = turn if role == "user" else turn._replace(role=role, text="")
        found.append(turn)
        if turn.role in ("assistant", "tool"):
            before = turn
        elif turn.is_item and headings and not (before and before.text):
            before = turn._replace(role="tool")
    return found


def _joined(turns: Sequence[Turn]) -> Iterator[Turn]:
    """Yield the turns with each run of text in the user's role as one, apart from any result."""
    run: list[Turn] = []
    for turn in turns:
        if turn.role == "user":
            run.append(turn)
            continue
        if run:
            yield _merged(run)
            run = []
        if turn.parts:
            run = [read_content("user", turn.parts)]
            turn = turn._replace(text="", size=turn.size - run[0].size, parts=())
        yield turn
    if run:
        yield _merged(run)


def _merged(run: Sequence[Turn]) -> Turn:
    if len(run) == 1:
        return run[0]
    return read_content("user", [part for turn in run for part in turn.parts])._replace(
        images=sum(turn.images for turn in run),
        files=sum(turn.files for turn in run),
        other_size=sum(turn.other_size for turn in run),
        messages=tuple(filter(None, map(_own_text, run))),
    )


def _own_text(turn: Turn) -> str:
    return "\n".join([part for part in turn.parts if not _only_blocks(part, "harness", "result")])


def _speaker(turn: Turn, before: Turn, headings: set[str]) -> Role:
    """Say who wrote a message in the user's role, after the model has begun to answer."""
    written = [part for part in turn.parts if part and not part.isspace()]
    parts = [part for part in written if not _only_blocks(part, "harness")]
    if before.role == "assistant":
        if not (parts and _is_result(parts[0], before.text)):
            return "user" if parts or turn.images or turn.files or not written else "harness"
        # A result's heading may be a part of its own.
        parts = parts[2 if parts[0][-4:].rstrip().endswith(":") else 1 :]
    # The model has not answered yet. Only text that is new, plain and unlabelled interrupts it.
    added = (
        _only_blocks(part, "harness", "result", "material", "other")
        or _NOTICE_LABEL.match(_label(part))
        or _is_result(part, "")
        or part[:_HEADING_CHARS] in headings
        for part in parts
    )
    return "tool" if all(added) else "user"


def _is_result(text: str, answer: str) -> bool:
    """Say whether a text is a tool's result, by its own heading and by the answer before it."""
    label, first = _label(text), text[:80].lstrip()[:1]
    asks = text[-4:].rstrip().endswith("?")
    if asks and answer and not _CALL_IN_TEXT.search(answer[-1000:]):
        return False  # a person has pasted what they saw, and asks about it
    if _RESULT_LABEL.match(label) or (first == "<" and _only_blocks(text, "result", "harness")):
        return True
    if first.isalpha() and not _OUTPUT_LABEL.match(label):
        return False  # a sentence; even a call may be a worked example, with a request after it
    if _CALL_IN_TEXT.search(answer[-1000:]):
        return not (asks or _only_blocks(text, "task"))
    return bool(_OUTPUT_LABEL.match(label)) and answer[-8:].rstrip().endswith(("```", "}", ")"))


def _label(text: str) -> str:
    found = _LABEL.match(text, 0, 300)
    return found[1] if found else ""


def _only_blocks(text: str, *kinds: str) -> bool:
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
    subject = words[-2] if len(words) > 1 and words[-1] in _WORDING_WORDS else words[-1]
    if subject in _PERSON_WORDS or words == ["user", "input"]:
        return "task"
    return "material" if len(words) > 1 or words[0] in _MATERIAL_WORDS else "other"
