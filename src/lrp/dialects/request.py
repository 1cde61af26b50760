"""Read a body of any dialect into a `Request`. Training, evaluation and serving all do so.

The request holds the text view: the bounded part of a conversation that decides how hard its task
is. A change to the view changes the features, so it needs a new feature version.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any
from zlib import crc32

import msgspec

from lrp.dialects.needs import Need, needs_of
from lrp.dialects.speakers import attribute, literally
from lrp.dialects.turns import (
    QUESTION_MARKS,
    Turn,
    json_size,
    read_content,
    read_turns,
    size_beside,
    thought_size,
    utf8_size,
)
from lrp.errors import InputError

Body = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]

BYTES_PER_TOKEN = 4
TOKENS_PER_IMAGE = 256
_EFFORTS = {"minimal": 1, "low": 2, "medium": 3, "high": 4, "xhigh": 5, "max": 5}
_CONTENT_FIELDS = ("messages", "input", "prompt", "system", "instructions", "previous_response_id")
CAPS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_PLAIN_FIELDS = frozenset(("messages", "model", "temperature", "stream", *CAPS))
_PLAIN_KEYS = frozenset(("role", "content"))
_ROUTERS_FIELDS = ("raw", "input_parts", "no_cache")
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
# A task is looked for in this much of a turn. Of a longer one, in its ends and round some of its
# question marks, which can be found without reading it.
SEARCHED_CHARS = 400_000
_END_CHARS = 3000
_QUESTIONS, _QUESTION_REACH = 4, 800
_IDENTIFYING_TURNS = 256
_DECLARED = ("name", "description", "parameters", "input_schema", "strict")


class Request(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What routing needs to know of a request, in bounded space.

    Everything describes the conversation as it stood when a person last spoke, so that each
    step of a tool loop looks like the first. Only `input_tokens`, `image_count`, `needs` and
    `in_tool_loop` describe the whole body. Sizes are in UTF-8 bytes.

    Attributes:
        task: The latest user turn, clipped.
        context: What else bears on the task, clipped: the system prompt, earlier turns, tools.
        said: Longer excerpts of the user turns behind `context` and, last, `task`. The features
            look in them for what was asked.
        answer: The model's last words before the task, clipped.
        opening: A person's first message, clipped, with a checksum of what was cut.
        turn_hashes: A hash of each such message from the first on. They identify a conversation.
        turn_tokens: Estimated input tokens up to the last user turn, tool schemas included.
        input_tokens: The same for the whole body, earlier thinking too: what a window must hold.
        file_count: Attachments whose content is not in the view, such as PDFs and audio.
        reasoning_effort: 0 for none, then 1 to 5 for minimal, low, medium, high and xhigh.
        thinking_tokens: The budget that the request sets for thinking, if any.
        interrupts: How many of the latest user turns came between a tool's result and the answer.
        needs: What it holds that not every target would receive.
        unread: It has text, of which only the sizes are known.
        literal: The request with every message taken at its role's word, if that is another.
            Version 1 of the features reads it so.
    """

    task: str = ""
    context: str = ""
    said: tuple[str, ...] = ()
    answer: str = ""
    opening: str = ""
    turn_hashes: tuple[int, ...] = ()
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
    thinking_tokens: int = 0
    structured_output: bool = False
    temperature_set: bool = False
    stream: bool = False
    in_tool_loop: bool = False
    interrupts: int = 0
    needs: frozenset[Need] = frozenset()
    unread: bool = False
    literal: "Request | None" = None

    @property
    def view(self) -> str:
        """The text that is embedded. The task comes last, where truncation keeps it."""
        return f"{self.context}\n\n{self.task}" if self.context else self.task

    @property
    def content(self) -> str:
        """The view, and a checksum of a task that it clips, whose ends may be a template's."""
        latest = self.said[-1] if self.said else ""
        return f"{self.view}\n{_checksum(latest)}" if len(latest) > TASK_CHARS else self.view

    @property
    def empty(self) -> bool:
        """True when there is nothing to predict from."""
        return not (self.task or self.unread)

    def task_tokens(self, found: int | None = None) -> int:
        """Return the part of `turn_tokens` that is the task; all of it if that is unknown.

        Args:
            found: The bytes that the features read as the task. By default, the latest user turn.
        """
        size = found or self.task_bytes
        return min(size // BYTES_PER_TOKEN + 1, self.turn_tokens) if size else self.turn_tokens

    def __repr__(self) -> str:
        # A request may end up in a log line or a traceback; its text must not.
        return f"Request(input_tokens={self.input_tokens}, user_turns={self.user_turns})"


def read_request(body: Body, *, strict: bool = False) -> Request:
    """Read a prompt, a list of messages, or a Chat, Responses, Messages or `/route` body.

    Equivalent bodies in different dialects give equal requests. Parts of unknown shape count
    by their bytes, and a body with no text gives a request that is `empty`.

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
        own = {name: value for name, value in request.items() if name not in _ROUTERS_FIELDS}
        if not (read := _read_body(own)).empty or read.image_count:
            return read
    if not isinstance(text, str):
        return Request()
    if not _SPEAKER.match(text):
        return _read_body({"messages": text})
    pieces = _SPEAKER.split(text, maxsplit=_MAX_SPEAKERS)
    pairs = zip(pieces[1::2], pieces[2::2], strict=True)
    return _read_body({"messages": [{"role": role, "content": said} for role, said in pairs]})


def _read_body(body: Mapping[str, Any], strict: bool = False) -> Request:
    request = _read_conversation(body, strict)
    if _is_plain(body):
        return request
    thoughts = thought_size(body.get("messages") or body.get("input")) // BYTES_PER_TOKEN
    size = request.input_tokens + thoughts
    return msgspec.structs.replace(request, needs=needs_of(body), input_tokens=size)


def _is_plain(body: Mapping[str, Any]) -> bool:
    """Say quickly whether a body is nothing but messages of text."""
    if not _PLAIN_FIELDS.issuperset(body):
        return False
    return isinstance(messages := body.get("messages"), str) or (
        isinstance(messages, list)
        and all(
            type(each) is dict and each.keys() == _PLAIN_KEYS and type(each["content"]) is str
            for each in messages
        )
    )


def _read_conversation(body: Mapping[str, Any], strict: bool) -> Request:
    turns = read_turns(body.get("messages") or body.get("input") or body.get("prompt"), strict)
    if preamble := body.get("system") or body.get("instructions"):
        turns.insert(0, read_content("system", preamble))
    spoken = turns[1:] if turns and turns[0].role == "system" else turns
    if len(spoken) == 1 and spoken[0].role == "user" and len(spoken[0].parts) == 1:
        return _request_of(body, turns)
    attributed = attribute(turns)
    request = _request_of(body, attributed)
    if attributed == turns and all(turn.role != "harness" for turn in turns):
        return request
    literal = _request_of(body, literally(turns, attributed, request.in_tool_loop))
    literal = msgspec.structs.replace(literal, said=(), answer="", turn_hashes=(), interrupts=0)
    return msgspec.structs.replace(request, literal=literal)


def _request_of(body: Mapping[str, Any], turns: list[Turn]) -> Request:
    asked = [position for position, turn in enumerate(turns) if turn.role == "user"]
    end = asked[-1] + 1 if asked else 0
    later = turns[end:]
    in_tool_loop = bool(later) and any(turn.role == "tool" or turn.is_item for turn in later)
    if not asked or (turns[-1].role == "harness" and not in_tool_loop):
        end, later = len(turns), []
    frozen = turns[:end]

    system = "\n".join([turn.text for turn in frozen if turn.role == "system"])
    spoken = [position for position in asked if turns[position].text]
    tools_text, tool_bytes, tool_count, other_bytes = _read_tools(
        body.get("tools") or body.get("functions")
    )
    texts, answer, context = [turns[position].text for position in spoken], "", ""
    if spoken:
        # The opening states the job; the latest turns refine it.
        recent = texts if len(texts) <= _HISTORY_TURNS else [texts[0], *texts[-_HISTORY_TURNS:]]
        task, said = clip(texts[-1], TASK_CHARS), tuple(map(_excerpt, recent))
        if spoken[-1] or tools_text:
            answer = _last_answer(turns[: spoken[-1]])
            context = context_of(task, _setup_of(system, tools_text), said[:-1], answer)
    else:  # the system prompt may be the whole task, unless the task is in a stored response
        task = "" if in_tool_loop else clip(system, TASK_CHARS)
        said = (_excerpt(system),) if task else ()

    opening, hashes = _identity([turns[position] for position in spoken], said)
    form = _read_format(body)
    text_bytes = images = files = 0
    for turn in frozen:
        text_bytes, other_bytes = text_bytes + turn.size, other_bytes + turn.other_size
        images, files = images + turn.images, files + turn.files
    turn_bytes = text_bytes + tool_bytes + other_bytes + (_schema_size(form) if form else 0)
    turn_tokens = input_tokens = _tokens(turn_bytes, images)
    if later:
        images += sum([turn.images for turn in later])
        input_tokens = _tokens(turn_bytes + sum([t.size + t.other_size for t in later]), images)
    requested, effort = _read_reasoning(body)
    stop = body.get("stop") or body.get("stop_sequences")
    return Request(
        task=task,
        context=context,
        said=said,
        answer=answer,
        opening=opening,
        turn_hashes=hashes,
        turn_tokens=turn_tokens,
        input_tokens=input_tokens,
        task_bytes=_task_size(turns[spoken[-1]]) if spoken else text_bytes,
        text_bytes=text_bytes,
        system_bytes=utf8_size(system),
        tool_bytes=tool_bytes,
        message_count=_count_messages(frozen),
        user_turns=len(asked),
        tool_count=tool_count,
        image_count=images,
        file_count=files,
        stop_count=len(stop) if isinstance(stop, list) else int(bool(stop)),
        max_tokens=_read_output_cap(body),
        reasoning_effort=effort,
        reasoning_requested=requested,
        thinking_tokens=_read_thinking_budget(body) if requested else 0,
        structured_output=_field(form, "type") in ("json_schema", "json_object"),
        temperature_set=body.get("temperature") is not None,
        stream=body.get("stream") is True,
        in_tool_loop=in_tool_loop,
        interrupts=_interruptions(turns, spoken) if len(spoken) > 1 else 0,
    )


def _interruptions(turns: list[Turn], spoken: list[int]) -> int:
    return len(list(takewhile(lambda at: turns[at - 1].role == "tool", spoken[:0:-1])))


def _identity(spoken: list[Turn], said: tuple[str, ...]) -> tuple[str, tuple[int, ...]]:
    """Return the `opening` and the `turn_hashes`. With no user turn, `said` is the system's."""
    if len(spoken) > 1 or (spoken and spoken[0].messages):
        texts = [text for turn in spoken for text in turn.messages or (turn.text,)]
        said = tuple(map(_excerpt, texts[:_IDENTIFYING_TURNS]))
    if not said:
        return "", ()
    hashes = tuple(map(_checksum, said))
    opening = clip(said[0], TASK_CHARS)
    # The ends of a long text may be those of a template.
    return f"{opening}\n{hashes[0]}" if len(said[0]) > TASK_CHARS else opening, hashes


def _checksum(text: str) -> int:
    return crc32(text.strip().encode("utf-8", "replace"))


def _tokens(size: int, images: int) -> int:
    return size // BYTES_PER_TOKEN + images * TOKENS_PER_IMAGE + 1


def _task_size(turn: Turn) -> int:
    return utf8_size(turn.text) if len(turn.parts) > 1 else turn.size


def _last_answer(turns: Sequence[Turn]) -> str:
    """Return as much of the model's last words as `context_of` can use."""
    text = next((t.text for t in reversed(turns) if t.role == "assistant" and t.text), "")
    half = _ANSWER_CHARS // 2 + 1
    return text if len(text) <= 2 * half else text[:half] + text[-half:]


def _excerpt(text: str) -> str:
    if len(text) <= SEARCHED_CHARS:
        return text
    pieces, at, stop = [text[:_END_CHARS]], _END_CHARS, len(text) - _END_CHARS
    sign = next((mark for mark in reversed(QUESTION_MARKS) if mark in text), "?")
    while len(pieces) <= _QUESTIONS and (mark := text.find(sign, at, stop)) >= 0:
        start, at = max(mark - _QUESTION_REACH, at), min(mark + _QUESTION_REACH, stop)
        pieces.append(text[start:at])
    return "\n\n".join([*pieces, text[stop:]])


def _count_messages(turns: Sequence[Turn]) -> int:
    # Dialects split tool calls and results into messages differently, so a run of them is one.
    count, previous = 0, ""
    for turn in turns:
        if turn.role != "system":
            count += turn.role == "user" or turn.role != previous
            previous = turn.role
    return count


def _read_tools(tools: Any) -> tuple[str, int, int, int]:
    """Return the tools' names and descriptions, their size and number, and the size of all else.

    That is what a tool of another kind holds, such as the tools of a namespace or a grammar.
    """
    if not isinstance(tools, list | tuple):
        return "", 0, 0, 0
    declared, other = [], 0
    for tool in tools:
        if isinstance(tool, dict):
            inner = tool["function"] if isinstance(tool.get("function"), dict) else tool
            other += size_beside(inner, *_DECLARED)
            declared.append(
                {
                    "name": inner.get("name") or inner.get("type"),
                    "description": inner.get("description"),
                    "parameters": inner.get("parameters") or inner.get("input_schema"),
                }
            )
    if not declared:
        return "", 0, 0, 0
    share = max(TOOLS_CHARS // len(declared), 40)
    lines = [
        " ".join([v[:share] for v in (tool["name"], tool["description"]) if isinstance(v, str)])
        for tool in declared[: TOOLS_CHARS // share]
    ]
    return "\n".join([line[:share] for line in lines]), json_size(declared), len(declared), other


def _read_output_cap(body: Mapping[str, Any]) -> int:
    for name in CAPS:
        cap = body.get(name)
        if isinstance(cap, int | float) and 0 < cap < 2**53:
            return int(cap)
    return 0


def with_cap(body: Mapping[str, Any], cap: int) -> dict[str, Any]:
    """Return a copy of a body whose output cap is no higher than `cap`."""
    above = [name for name in CAPS if isinstance(body.get(name), int | float) and body[name] > cap]
    return {**body, **dict.fromkeys(above, cap)}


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


def _read_thinking_budget(body: Mapping[str, Any]) -> int:
    budget = _field(body.get("thinking"), "budget_tokens")
    return int(budget) if isinstance(budget, int | float) and 0 < budget < 2**53 else 0


def _read_format(body: Mapping[str, Any]) -> Any:
    return (
        body.get("response_format")
        or _field(body.get("text"), "format")
        or _field(body.get("output_config"), "format")
        or body.get("output_format")
    )


def _schema_size(form: Any) -> int:
    schema = _field(_field(form, "json_schema") or form, "schema")
    return json_size(schema) if schema else 0


def clip(text: str, limit: int) -> str:
    """Keep both ends of a long text: instructions stand before or after pasted material."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}\n{text[len(text) - limit // 2 :]}"
    text = text.strip()
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    # A lone surrogate is legal in JSON, and no tokenizer accepts one.
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def _setup_of(system: str, tools: str) -> str:
    """The system prompt is cut short, because an agent's is long and the same for every task."""
    return "\n\n".join(filter(None, (clip(system, SYSTEM_CHARS), clip(tools, TOOLS_CHARS))))


def context_of(task: str, setup: str, asked: Sequence[str], answer: str) -> str:
    """Return the text that goes before the task: the setup, earlier turns and the last answer.

    Tool results are left out: they are bulky, and say what was found rather than what is asked.
    """
    setup, room = setup.replace(_HISTORY_MARK, "\n"), HISTORY_CHARS - len(task)
    if (asked or answer) and room > 0:
        answer = clip(answer, min(_ANSWER_CHARS, room // 4))
        pieces = [clip(text, (room - len(answer)) // len(asked)) for text in asked]
        if history := "\n\n".join(filter(None, (*pieces, answer))):
            return f"{setup}{_HISTORY_MARK}{history}"
    return setup


def split_context(context: str) -> tuple[str, str]:
    """Return the setup (system prompt and tools) and the history that `context_of` joined."""
    setup, _, history = context.partition(_HISTORY_MARK)
    return setup, history
