"""Read a body of any dialect into a `Request`. Training, evaluation and serving all do so.

The request holds the text view: the bounded part of a conversation that decides how hard its task
is. A change to the view changes the features, so it needs a new feature version.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from lrp.dialects.turns import Turn, json_size, read_content, read_turns
from lrp.errors import InputError

Body = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]

BYTES_PER_TOKEN = 4
TOKENS_PER_IMAGE = 256
_EFFORTS = {"minimal": 1, "low": 2, "medium": 3, "high": 4, "xhigh": 5, "max": 5}
_CONTENT_FIELDS = ("messages", "input", "prompt", "system", "instructions", "previous_response_id")
_MAX_SPEAKERS = 50_000  # what follows is one turn, so that a flood of short lines stays cheap
_SPEAKER = re.compile(r"(?:^|\n)(system|user|assistant|tool): ")

TASK_CHARS = 4000
SYSTEM_CHARS = 400
TOOLS_CHARS = 800
# Earlier turns get what the task leaves of this. "Yes, do that" is as hard as what it refers
# to, while a long request speaks for itself.
HISTORY_CHARS = 2000
_HISTORY_TURNS = 3
_ANSWER_CHARS = 400
_HISTORY_MARK = "\f"


class Request(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What routing needs to know of a request, in bounded space.

    Everything describes the conversation as it stood at the last real user turn, so that each
    step of a tool loop looks like the first. Only `input_tokens`, `image_count` and
    `in_tool_loop` describe the whole body. Sizes are in UTF-8 bytes.

    Attributes:
        task: The latest user turn, clipped.
        context: What else bears on the task, clipped: the system prompt, earlier turns, tools.
        opening: The first user turn, clipped. It identifies a conversation.
        turn_tokens: Estimated input tokens up to the last user turn, tool schemas included.
        input_tokens: The same for the whole body: the size that a context window must hold.
        file_count: Attachments whose content is not in the view, such as PDFs and audio.
        reasoning_effort: 0 for none, then 1 to 5 for minimal, low, medium, high and xhigh.
        unread: It has text, of which only the sizes are known.
    """

    task: str = ""
    context: str = ""
    opening: str = ""
    turn_tokens: int = 0
    input_tokens: int = 0
    task_bytes: int = 0
    text_bytes: int = 0
    system_bytes: int = 0
    tool_bytes: int = 0
    message_count: int = 0
    user_turns: int = 0
    tool_count: int = 0
    image_count: int = 0
    file_count: int = 0
    stop_count: int = 0
    max_tokens: int = 0
    reasoning_effort: int = 0
    reasoning_requested: bool = False
    structured_output: bool = False
    temperature_set: bool = False
    stream: bool = False
    in_tool_loop: bool = False
    unread: bool = False

    @property
    def view(self) -> str:
        """The text that is embedded. The task comes last, where truncation keeps it."""
        return f"{self.context}\n\n{self.task}" if self.context else self.task

    @property
    def empty(self) -> bool:
        """True when there is nothing to predict from."""
        return not (self.task or self.unread)

    def __repr__(self) -> str:
        # A request may end up in a log line or a traceback; its text must not.
        return f"Request(input_tokens={self.input_tokens}, user_turns={self.user_turns})"


def read_request(body: Body, *, strict: bool = False) -> Request:
    """Read a prompt, a list of messages, or a Chat, Responses, Messages or `/route` body.

    Equivalent bodies in different dialects give equal requests. Parts of unknown shape are
    skipped, and a body with no text gives a request that is `empty`.

    Args:
        strict: Refuse a body or a message that is in none of the dialects. A server leaves that
            to the provider; a program is better told.
    """
    if isinstance(body, str | list | tuple):
        return _read_body({"messages": body}, strict)
    if not isinstance(body, Mapping):
        raise InputError(
            f"A request must be a string, a list of messages or a dict, not {type(body).__name__}."
        )
    if "targets" in body and "group" in body:
        return read_routed(body.get("request"), body.get("text"))
    if strict and body and body.keys().isdisjoint(_CONTENT_FIELDS):
        raise InputError(
            "A request that is a dict needs `messages`, `input` or `prompt`. Put a single message "
            "in a list."
        )
    return _read_body(body, strict)


def read_routed(request: Any, text: Any = None) -> Request:
    """Read the `request` and `text` fields of a `/route` body, best source first."""
    if isinstance(request, Mapping):
        raw = request.get("raw")
        if isinstance(raw, Mapping) and (raw.get("messages") or raw.get("input")):
            return _read_body(raw)
        if not (read := _read_body(request)).empty or read.image_count:
            return read
    if not isinstance(text, str):
        return Request()
    if not _SPEAKER.match(text):
        return _read_body({"messages": text})
    pieces = _SPEAKER.split(text, maxsplit=_MAX_SPEAKERS)
    pairs = zip(pieces[1::2], pieces[2::2], strict=True)
    return _read_body({"messages": [{"role": role, "content": said} for role, said in pairs]})


def _read_body(body: Mapping[str, Any], strict: bool = False) -> Request:
    turns = read_turns(body.get("messages") or body.get("input") or body.get("prompt"), strict)
    if preamble := body.get("system") or body.get("instructions"):
        turns.insert(0, read_content("system", preamble))
    asked = [position for position, turn in enumerate(turns) if turn.role == "user"]
    end = asked[-1] + 1 if asked else len(turns)
    in_tool_loop = any(turn.role == "tool" for turn in (turns[end:] if asked else turns))
    frozen = turns[:end]

    system = "\n".join([turn.text for turn in frozen if turn.role == "system"])
    spoken = [position for position in asked if turns[position].text]
    tools_text, tool_bytes, tool_count = _read_tools(body.get("tools") or body.get("functions"))
    if spoken:
        task = clip(turns[spoken[-1]].text, TASK_CHARS)
        context = context_of(task, turns[: spoken[-1]], system, tools_text)
    else:  # the system prompt may be the whole task, unless the task is in a stored response
        task, context = "" if in_tool_loop else clip(system, TASK_CHARS), ""

    text_bytes = sum([turn.size for turn in frozen])
    images = sum([turn.images for turn in frozen])
    turn_tokens = _tokens(text_bytes + tool_bytes, images)
    later_images = sum([turn.images for turn in turns[end:]])
    all_bytes = text_bytes + tool_bytes + sum([turn.size for turn in turns[end:]])
    requested, effort = _read_reasoning(body)
    stop = body.get("stop") or body.get("stop_sequences")
    return Request(
        task=task,
        context=context,
        opening=clip(turns[spoken[0]].text, TASK_CHARS) if len(spoken) > 1 else task,
        turn_tokens=turn_tokens,
        input_tokens=_tokens(all_bytes, images + later_images),
        task_bytes=turns[spoken[-1]].size if spoken else text_bytes,
        text_bytes=text_bytes,
        system_bytes=read_content("system", system).size if system else 0,
        tool_bytes=tool_bytes,
        message_count=_count_messages(frozen),
        user_turns=len(asked),
        tool_count=tool_count,
        image_count=images + later_images,
        file_count=sum([turn.files for turn in frozen]),
        stop_count=len(stop) if isinstance(stop, list) else int(bool(stop)),
        max_tokens=_read_output_cap(body),
        reasoning_effort=effort,
        reasoning_requested=requested,
        structured_output=_wants_structure(body),
        temperature_set=body.get("temperature") is not None,
        stream=body.get("stream") is True,
        in_tool_loop=in_tool_loop,
    )


def _tokens(size: int, images: int) -> int:
    return size // BYTES_PER_TOKEN + images * TOKENS_PER_IMAGE + 1


def _count_messages(turns: Sequence[Turn]) -> int:
    # Dialects split tool calls and results into messages differently, so a run of them is one.
    count, previous = 0, ""
    for turn in turns:
        if turn.role != "system":
            count += turn.role == "user" or turn.role != previous
            previous = turn.role
    return count


def _read_tools(tools: Any) -> tuple[str, int, int]:
    """Return the tools' names and descriptions, the size of their schemas, and their number."""
    if not isinstance(tools, list | tuple):
        return "", 0, 0
    declared = []
    for tool in tools:
        if isinstance(tool, dict):
            inner = tool["function"] if isinstance(tool.get("function"), dict) else tool
            declared.append(
                {
                    "name": inner.get("name") or inner.get("type"),
                    "description": inner.get("description"),
                    "parameters": inner.get("parameters") or inner.get("input_schema"),
                }
            )
    if not declared:
        return "", 0, 0
    share = max(TOOLS_CHARS // len(declared), 40)
    lines = [
        " ".join([v[:share] for v in (tool["name"], tool["description"]) if isinstance(v, str)])
        for tool in declared[: TOOLS_CHARS // share]
    ]
    return "\n".join([line[:share] for line in lines]), json_size(declared), len(declared)


def _read_output_cap(body: Mapping[str, Any]) -> int:
    for name in ("max_completion_tokens", "max_output_tokens", "max_tokens"):
        cap = body.get(name)
        if isinstance(cap, int | float) and 0 < cap < 2**53:
            return int(cap)
    return 0


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _read_reasoning(body: Mapping[str, Any]) -> tuple[bool, int]:
    reasoning = body.get("reasoning")
    effort = (
        body.get("reasoning_effort")
        or _field(reasoning, "effort")
        or _field(body.get("output_config"), "effort")
    )
    level = _EFFORTS.get(effort, 0) if isinstance(effort, str) else 0
    thinking = _field(body.get("thinking"), "type") in ("enabled", "adaptive")
    return level > 0 or thinking or _field(reasoning, "requested") is True, level


def _wants_structure(body: Mapping[str, Any]) -> bool:
    form = (
        body.get("response_format")
        or _field(body.get("text"), "format")
        or _field(body.get("output_config"), "format")
        or body.get("output_format")
    )
    return _field(form, "type") in ("json_schema", "json_object")


def clip(text: str, limit: int) -> str:
    """Keep both ends of a long text: instructions stand before or after pasted material."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}\n{text[len(text) - limit // 2 :]}"
    text = text.strip()
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    # A lone surrogate is legal in JSON, and no tokenizer accepts one.
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def context_of(task: str, earlier: Sequence[Turn], system: str, tools: str) -> str:
    """Return the text that goes before the task.

    Tool results are left out: they are bulky, and say what was found rather than what is asked.
    The system prompt is cut short, because an agent's is long and the same for every task.
    """
    setup = "\n\n".join(filter(None, (clip(system, SYSTEM_CHARS), clip(tools, TOOLS_CHARS))))
    setup = setup.replace(_HISTORY_MARK, "\n")
    room = HISTORY_CHARS - len(task)
    if earlier and room > 0:
        asked = [turn.text for turn in earlier if turn.role == "user" and turn.text]
        if len(asked) > _HISTORY_TURNS:  # the opening states the job; the latest ones refine it
            asked = [asked[0], *asked[1 - _HISTORY_TURNS :]]
        answer = next((t.text for t in reversed(earlier) if t.role == "assistant" and t.text), "")
        answer = clip(answer, min(_ANSWER_CHARS, room // 4))
        pieces = [clip(text, (room - len(answer)) // len(asked)) for text in asked]
        if history := "\n\n".join(filter(None, (*pieces, answer))):
            return f"{setup}{_HISTORY_MARK}{history}"
    return setup


def split_context(context: str) -> tuple[str, str]:
    """Return the setup (system prompt and tools) and the history that `context_of` joined."""
    setup, _, history = context.partition(_HISTORY_MARK)
    return setup, history
