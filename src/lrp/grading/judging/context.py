"""Choose the part of a request that a judge is shown.

A judge reads a request once for each vote, so a whole transcript would cost many times what the
request cost live. It gets the turn that is being answered, and of the rest the passages that share
the rarest words with that turn and with an answer.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from lrp.dialects.request import clip
from lrp.dialects.to_chat import Object, as_text, present

CONTEXT_CHARS = 6000
OMITTED = "[...]"
_LATEST_FACTOR = 5  # the turn being answered gets this many times the room of the earlier ones
_PASSAGE = re.compile(r".{1,400}\Z|.{100,400}\n|.{100,400}\s|.{1,400}", re.DOTALL)
_WORD = re.compile(r"[\u3040-\u9fff]|\w{2,}")
_TURN_CHARS = 40  # what a turn's role and punctuation take
_EARLIER_ATTACHMENTS = 2


class JudgeContext(NamedTuple):
    """The fields of the judge's document that describe the request, and its images and files."""

    fields: Object
    attachments: list[Object]


class _Excerpt(NamedTuple):
    turn: int
    position: int
    text: str


def context_for(request: Object, answer: Object, room: int = CONTEXT_CHARS) -> JudgeContext:
    """Return what a judge needs of a Chat request in order to grade answers such as `answer`.

    Args:
        room: Characters for the system prompt and the earlier turns. The tools get half as many.
    """
    messages = request["messages"]
    latest = _latest(messages)
    texts, attachments = _texts(messages, latest)
    wanted = _words(" ".join([as_text(answer), *(texts[turn][:room] for turn in latest)]))
    earlier = [turn for turn in range(len(messages)) if turn not in latest]
    # The instructions, the first task and the last reply matter whatever their words.
    by_role = {
        role: [turn for turn in earlier if messages[turn]["role"] == role]
        for role in ("system", "user", "assistant")
    }
    framing = [*by_role["system"][:1], *by_role["user"][:1], *by_role["assistant"][-1:]]
    spare = max(room - sum(len(texts[turn]) for turn in latest), 0)
    kept = _select(texts, latest, latest, _words(as_text(answer)), room * _LATEST_FACTOR)
    kept |= _select(texts, earlier, framing, wanted, room + spare // 2)
    conversation: list[Object] = []
    for shown, turns in groupby(range(len(messages)), kept.__contains__):
        if shown:
            conversation += [{"role": messages[t]["role"], "content": kept[t]} for t in turns]
        else:
            conversation.append({"messages_left_out": len(list(turns))})
    fields = {
        "tools": _tools(request.get("tools"), room // 2),
        "response_format": _bounded(request.get("response_format"), room),
        "conversation": conversation,
    }
    return JudgeContext(present(fields), attachments)


def tools_called(request: Object, answers: Iterable[Object], room: int) -> list[Any] | None:
    """Return the definitions of the tools that the answers call, if the context lacks them."""
    tools = request.get("tools") or []
    if len(as_text(tools)) <= room // 2:
        return None
    names = {call["name"] for answer in answers for call in answer.get("tool_calls", ())}
    called = [tool for tool in tools if function_of(tool).get("name") in names]
    return [_definition(tool, room // max(len(called), 3)) for tool in called] or None


def _latest(messages: list[Object]) -> list[int]:
    """Return the turns being answered: what the user last said, and all since the last reply."""
    roles = [message["role"] for message in messages]
    replies = [turn for turn, role in enumerate(roles) if role == "assistant"]
    since = [t for t in range(max(replies, default=-1) + 1, len(roles)) if roles[t] != "system"]
    return sorted({*since, *[turn for turn, role in enumerate(roles) if role == "user"][-1:]})


def _texts(messages: list[Object], latest: list[int]) -> tuple[list[str], list[Object]]:
    """Return each message as text, and the images and files that go beside the document."""
    contents = [message.get("content") for message in messages]
    parts: list[list[Object]] = [one if isinstance(one, list) else [] for one in contents]
    files = [(t, p) for t, some in enumerate(parts) for p in some if p["type"] != "text"]
    older = [id(part) for turn, part in files if turn not in latest][-_EARLIER_ATTACHMENTS:]
    attachments = [part for turn, part in files if turn in latest or id(part) in older]
    numbers = {id(part): number for number, part in enumerate(attachments, 1)}
    texts = []
    for message, some in zip(messages, parts, strict=True):
        pieces = [p.get("text", f"[attachment {numbers.get(id(p), 'left out')}]") for p in some]
        calls = map(function_of, message.get("tool_calls") or ())
        made = [f"[calls {call.get('name')} with {call.get('arguments')}]" for call in calls]
        texts.append("\n".join(filter(None, [*(pieces or [message.get("content")]), *made])))
    return texts, attachments


def _select(
    texts: list[str], turns: list[int], framing: list[int], wanted: set[str], room: int
) -> dict[int, str]:
    """Return what fits of these turns. Those in `framing` keep at least their two ends."""
    if sum(len(texts[turn]) + _TURN_CHARS for turn in turns) <= room:
        return {turn: texts[turn] for turn in turns}
    passages = [
        _Excerpt(turn, position, text)
        for turn in turns
        for position, text in enumerate(_PASSAGE.findall(texts[turn]))
    ]
    ends = {passage.turn: passage.position for passage in passages}
    shared = {passage: _words(passage.text) & wanted for passage in passages}
    counts = Counter(word for words in shared.values() for word in words)
    rarity = {word: math.log(len(passages) / count) ** 2 for word, count in counts.items()}

    def worth(passage: _Excerpt) -> tuple[bool, float, int, int]:
        frames = passage.turn in framing and passage.position in (0, ends[passage.turn])
        score = math.fsum(rarity[word] for word in shared[passage])
        return frames, score, passage.turn, -passage.position

    chosen = []
    for passage in sorted(passages, key=worth, reverse=True):
        if (room := room - len(passage.text) - _TURN_CHARS) < 0:
            break
        chosen.append(passage)
    by_turn = groupby(sorted(chosen), lambda passage: passage.turn)
    return {turn: "".join(_with_gaps(some, ends[turn])) for turn, some in by_turn}


def _with_gaps(passages: Iterable[_Excerpt], last: int) -> Iterator[str]:
    expected = 0
    for passage in passages:
        yield passage.text if passage.position == expected else OMITTED + passage.text
        expected = passage.position + 1
    if expected <= last:
        yield OMITTED


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.replace("\\n", " ").casefold()))


def _tools(tools: list[Object] | None, room: int) -> Any:
    """Return the tools whole if they fit, and else each name with the start of its description."""
    if not tools or len(as_text(tools)) <= room:
        return tools
    each = room // 2 // len(tools)
    briefs = [
        f"{f.get('name', f.get('type'))}: {str(f.get('description', ''))[:each]}"
        for f in map(function_of, tools)
    ]
    return _bounded(briefs, 2 * room)


def _definition(tool: Object, room: int) -> Any:
    function = function_of(tool)
    brief = {"description": clip(str(function.get("description", "")), room // 4)}
    return _bounded(function | brief, room)


def _bounded(value: Any, room: int) -> Any:
    return value if len(text := as_text(value)) <= room else clip(text, room)


def function_of(tool_or_call: Object) -> Object:
    """Return the part of a tool, or of a call to one, that holds its name."""
    return tool_or_call.get("function") or tool_or_call.get("custom") or tool_or_call
