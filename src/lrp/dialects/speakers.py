"""Tell who really speaks in each turn.

The user's role carries more than what a person says: harnesses put reminders, context and the
results of tools there too. Text in doubt is a person's, since a person's new request that is taken
for a step of a tool loop would stay on a model that was chosen for another.
"""

import re
from collections.abc import Iterator, Sequence

from lrp.dialects.tags import BlockKind, only_blocks
from lrp.dialects.turns import QUESTION_MARKS, Role, Turn, read_content

# The label with which a message begins: "Observation:", or "[read_file for 'a.py'] Result:".
_LABEL = re.compile(r"[\s#*]*(\[[^\]\n]{1,200}\](?: \w+:)?|[^:\n?]{1,60}:)")
_RESULT_LABEL = re.compile(
    r"observation:|\[.*\] (result|output)|\W*tool\W*$|\W*(tool|function|execution)"
    r"[ _](\S+ )?(results?|outputs?|response|returned)\b",
    re.IGNORECASE,
)
_OUTPUT_LABEL = re.compile(r"\W*(\S+ )?(results?|output|returned|stdout|exit code)\b", re.I)
_NOTICE_LABEL = re.compile(r"\W*(system|automat\w+|reminder|notice|environment)\b", re.I)
_BRACKETED = re.compile(r"\s*\[(?!.*\buser\b)[^\]]*\]\s*", re.IGNORECASE)
_QUESTION = re.compile(rf"\?(\s|$)|[{''.join(QUESTION_MARKS[1:])}]")
_ONE_LINE_OF_WORDS = re.compile(r"\s*[^\d\n{\[]*\s*")
_CALL_IN_TEXT = re.compile(
    r'<(tool_|function[=_]|invoke )|(^|\n)Action\b.{0,8}:|"(tool|arguments)":'
    r"|</\w+_\w+(?<!answer)>\s*$"
)
_ADDED: tuple[BlockKind, ...] = ("harness", "instructions", "result")
_HEADING_CHARS, _NOTICE_CHARS = 40, 2000


def attribute(turns: Sequence[Turn]) -> list[Turn]:
    """Return the turns by who speaks in them, alike for every dialect.

    What comes in the user's role between two other turns is one turn. It stays the user's only if
    a person says something in it, and its text is then without the parts that a harness added.
    Otherwise it is the tool's if it follows or holds a result, and else the harness's.
    """
    found: list[Turn] = []
    known: set[str] = set()
    before: Turn | None = None
    for turn in _joined(turns):
        if turn.role == "user":
            begun = before and (known or before.role == "tool")
            role = _speaker(turn, before, known) if before and begun else "user"
            if role == "user" and len(turn.parts) > 1:
                turn = turn._replace(text=_own_text(turn) or turn.text)
            known.update(_repeatable(turn, before))
            turn = turn if role == "user" else turn._replace(role=role, text="")
        found.append(turn)
        if turn.role in ("assistant", "tool"):
            before = turn
        elif turn.is_item and known and not (before and before.text):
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
    return "\n".join([part for part in turn.parts if not only_blocks(part, *_ADDED)])


def _repeatable(turn: Turn, before: Turn | None) -> list[str]:
    """Return how a harness's later messages may begin. A person's task is known only in full."""
    own = [part for part in turn.parts if not only_blocks(part, *_ADDED)]
    if len(own) == 1 and not (before and before.role == "tool"):
        return [own[0], *(part[:_HEADING_CHARS] for part in turn.parts if part is not own[0])]
    return [part[:_HEADING_CHARS] for part in turn.parts or ("",)]


def _speaker(turn: Turn, before: Turn, known: set[str]) -> Role:
    """Say who wrote a message in the user's role, after the model has begun to answer."""
    written = [part for part in turn.parts if part and not part.isspace()]
    parts = [part for part in written if not only_blocks(part, "harness", "instructions")]
    if before.role == "assistant":
        if not (parts and _is_result(parts[0], before.text)):
            parts += [part for part in written if _instructs(part, known)]
            return "user" if parts or turn.images or turn.files or not written else "harness"
        # A result's heading may be a part of its own.
        parts = parts[2 if parts[0][-4:].rstrip().endswith(":") else 1 :]
    return "tool" if all(_is_added(part, known) for part in parts) else "user"


def _instructs(text: str, known: set[str]) -> bool:
    """Say whether a block is new instructions. A harness's have a heading, or were sent before."""
    is_new = text[:80].lstrip().startswith("<") and text[:_HEADING_CHARS] not in known
    return is_new and not only_blocks(text, "harness")


def _is_added(text: str, known: set[str]) -> bool:
    """Say whether a text that came before the model could answer a result is a harness's."""
    if only_blocks(text, *_ADDED, "material", "unknown", "other") or _is_result(text, ""):
        return True
    if _QUESTION.search(text[-_NOTICE_CHARS:]):
        return text in known
    is_notice = _NOTICE_LABEL.match(_label(text)) or _BRACKETED.fullmatch(text[:_NOTICE_CHARS])
    return bool(is_notice) or text in known or text[:_HEADING_CHARS] in known


def _is_result(text: str, answer: str) -> bool:
    """Say whether a text is a tool's result, by its own heading and by the answer before it."""
    label, first = _label(text), text[:80].lstrip()[:1]
    asks = text[-4:].rstrip().endswith(QUESTION_MARKS)
    if asks and answer and not _CALL_IN_TEXT.search(answer[-1000:]):
        return False  # a person has pasted what they saw, and asks about it
    if _RESULT_LABEL.match(label) or (first == "<" and only_blocks(text, "result", "harness")):
        return True
    if first.isalpha() and not _OUTPUT_LABEL.match(label):
        return False  # a sentence; even a call may be a worked example, with a request after it
    if _CALL_IN_TEXT.search(answer[-1000:]):
        return not (asks or only_blocks(text, "task"))
    if _ONE_LINE_OF_WORDS.fullmatch(text[:_NOTICE_CHARS]):
        return False  # a person's verdict on some code
    return bool(_OUTPUT_LABEL.match(label)) and answer[-8:].rstrip().endswith(("```", "}", ")"))


def _label(text: str) -> str:
    found = _LABEL.match(text, 0, 300)
    return found[1] if found else ""


def literally(turns: list[Turn], attributed: list[Turn], in_tool_loop: bool) -> list[Turn]:
    """Return the turns up to where a person last spoke, each in the role that it came in."""
    roles = [turn.role for turn in attributed]
    end = len(turns)
    if in_tool_loop and "user" in roles:
        # Attribution keeps every turn of the model and of the system, so they mark the place.
        later = roles[len(roles) - roles[::-1].index("user") :]
        for _ in range(later.count("assistant") + later.count("system")):
            end -= 1
            while turns[end].role not in ("assistant", "system"):
                end -= 1
        while end > 1 and turns[end - 1].role != "user" and not turns[end - 1].parts:
            end -= 1
    kept = [turn._replace(role="user") if turn.role == "harness" else turn for turn in turns[:end]]
    if "user" in roles and kept and kept[-1].role == "tool" and kept[-1].parts:
        kept.append(read_content("user", kept[-1].parts))  # the person spoke beside a result
    return kept
