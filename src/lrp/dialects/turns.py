"""Flatten the messages of any dialect into turns, each in the role that it came in."""

from typing import Any, Literal, NamedTuple

import msgspec
from pydantic import BaseModel

from lrp.errors import InputError

Role = Literal["system", "user", "assistant", "tool", "harness"]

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
_RECORDINGS = ("audio", "video", "_url")
_THOUGHT_FIELDS = ("reasoning", "reasoning_content", "thinking_blocks")
# Earlier thinking is signed by the model that wrote it, and of no use to any other.
THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_MESSAGE_KINDS = {"message", "text", "input_text", "tool_result", *_IMAGE_PARTS, *_FILE_PARTS}
_BOOKKEEPING = ("type", "id", "call_id", "status", "cache_control")
_EXACT_SIZE_CHARS = 32_768

QUESTION_MARKS = ("?", "\uff1f", "\u061f")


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
            elif kind in _FILE_PARTS or kind.endswith(_RECORDINGS):
                readable = _document_text(source := part.get("source"))
                texts += readable
                files += not readable
                if isinstance(source, dict) and "content" in source:
                    other += json_size(source["content"])
            elif kind not in THOUGHTS:
                other += size_beside(part)
    text, parts = "\n".join(texts), tuple(texts) if from_user else ()
    return Turn(role, text, size + utf8_size(text), images, files, parts, other)


def thought_size(messages: Any) -> int:
    """Return the bytes of the model's earlier thinking. It is in no turn, but it takes room."""
    size = 0
    for item in map(plain, messages if isinstance(messages, list | tuple) else ()):
        if isinstance(item, dict) and item.get("role", "assistant") == "assistant":
            content = item.get("content") if "role" in item else [item]
            for part in map(plain, content if isinstance(content, list | tuple) else ()):
                if isinstance(part, dict) and part.get("type") in THOUGHTS:
                    size += size_beside(part, "signature")
            size += max(json_size(item[name]) if item.get(name) else 0 for name in _THOUGHT_FIELDS)
    return size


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
    return None if kind in THOUGHTS else Turn("harness", "", 0, 0, other_size=size_beside(item))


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
