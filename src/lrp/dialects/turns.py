"""Flatten the messages of any dialect into turns. Parts of unknown shape are skipped."""

from typing import Any, Literal, NamedTuple

import msgspec

from lrp.errors import InputError

Role = Literal["system", "user", "assistant", "tool"]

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
_EXACT_SIZE_CHARS = 32_768


class Turn(NamedTuple):
    """One message.

    Attributes:
        text: What a person or the model wrote; empty for a tool result.
        size: UTF-8 bytes sent to the model as text, tool calls and results included.
        files: Attachments that cannot be read here, such as a PDF or a recording.
    """

    role: Role
    text: str
    size: int
    images: int
    files: int = 0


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


def read_turns(messages: Any, strict: bool = False) -> list[Turn]:
    """Read Chat or Anthropic `messages`, or Responses `input`. With `strict`, refuse any other."""
    if isinstance(messages, str):
        return [Turn("user", messages, utf8_size(messages), 0)]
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
        return isinstance(item["role"], str) and ("content" in item or "parts" not in item)
    # An item of Responses has a type. Other formats use that key for who speaks.
    kind = item.get("type")
    return isinstance(kind, str) and kind not in (*_ROLES, "human", "user", "chat", "constructor")


def read_content(role: Role, content: Any, *, depth: int = 0) -> Turn:
    """Read a string or a list of parts. A message that carries a tool result is a tool turn."""
    if isinstance(content, str):
        return Turn(role, content, utf8_size(content), 0)
    texts: list[str] = []
    size = images = files = 0
    for part in map(plain, content if isinstance(content, list | tuple) else [content]):
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, dict):
            kind = part.get("type")
            if isinstance(text := part.get("text"), str):
                texts.append(text)
            elif not isinstance(kind, str):
                continue
            elif kind in _IMAGE_PARTS:
                images += 1
            elif kind.endswith("tool_use"):
                size += _call_size(part.get("name"), part.get("input"))
            elif kind.endswith("tool_result") and depth == 0:
                result = read_content("tool", part.get("content"), depth=1)
                size, images = size + result.size, images + result.images
                role = "tool" if role == "user" else role
            elif kind in _FILE_PARTS:
                readable = _document_text(part.get("source"))
                texts += readable
                files += not readable
    text = "\n".join(texts)
    return Turn(role, text, size + utf8_size(text), images, files)


def plain(value: Any) -> Any:
    """Return an SDK's response, message or block as a dict, and anything else as it is."""
    return value.model_dump() if hasattr(value, "model_dump") else value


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
    if len(item) == 2:
        return turn
    size, images = turn.size, turn.images
    calls = item.get("tool_calls")
    for call in calls if isinstance(calls, list) else [{"function": item.get("function_call")}]:
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
            size += _call_size(function.get("name"), function.get("arguments"))
    if "parts" in item:  # a router's normalised message: its images are only there
        images += read_content("user", item["parts"]).images
    return turn._replace(size=size, images=images)


def _read_responses_item(item: dict[str, Any]) -> Turn | None:
    kind = item.get("type")
    if isinstance(kind, str) and kind.endswith("_call_output"):
        return read_content("tool", item.get("output"), depth=1)
    if isinstance(kind, str) and kind.endswith("_call"):
        arguments = item.get("arguments", item.get("input"))
        return Turn("assistant", "", _call_size(item.get("name"), arguments), 0)
    if kind == "reasoning":
        return None
    return read_content("user", item.get("content", item))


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
