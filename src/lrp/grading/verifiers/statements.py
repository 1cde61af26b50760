"""Find what a reply commits to. Where there is any doubt of that, find nothing.

The lists of words here only ever withhold a verdict, so a word too many costs no accuracy.
"""

import re
from typing import NamedTuple

from lrp.grading.verifiers.extract import (
    AFTERWORD,
    STATED,
    boxes,
    code_blocks,
    json_field,
    last_boxed,
    without_thinking,
)
from lrp.grading.verifiers.values import read_json

DOUBT = re.compile(
    r"\b(?:not|no|never|neither|nor|or|if|unless|but|however|although|though|while|whereas|wrong"
    r"|incorrect|false|mistake\w*|might|may|maybe|perhaps|could|would|thought|many|some|people"
    r"|often|common\w*|except|cannot|note|check\w*|verif\w+)\b|n['\u2019]t\b|\?",
    re.IGNORECASE,
)
DECLINES = re.compile(r"\bI(?: am|.m)? (?:do not|don.t|cannot|can.t|not sure|unable|have no idea)")
_SECOND_THOUGHTS = re.compile(
    r"\b(?:wait|actually|however|but|correction|instead|sorry|mistake|oops|or|rather|again"
    r"|reconsider|wrong|incorrect|hmm|final answer|\w+illions?|thousands?|also)\b"
    r"|\banswer\W*:|\bno,",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_TAGGED = re.compile(r"<answer>(.*)</answer>\s*\Z", re.DOTALL)
_LINK = re.compile(r"\s(?:is|are|was|were|equals):?\s|\b[Ii]t's\s|(?<![<>!=])==?|(?<=\w\w):\**\s")
_CLAUSES = re.compile(r"[,;]\s|\band\b")
_THEREFORE = re.compile(r"\W*(?:so|therefore|thus|hence)\b,?", re.IGNORECASE)
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")


class Statement(NamedTuple):
    """The part of a reply that stands as its answer.

    Attributes:
        after: What the reply goes on to say.
        scope: All the text in which the answer might be, if `text` turns out not to be it.
        marked: False if `text` is just the whole reply.
    """

    text: str
    after: str
    scope: str
    marked: bool = True

    @classmethod
    def of(cls, text: str, after: str = "") -> "Statement":
        return cls(text, after, f"{text} {after}")


def final_statement(reply: str, field: str) -> Statement:
    """Return the answer that a reply marks and then leaves standing, or else the whole reply."""
    reply = without_thinking(reply)
    if (value := json_field(reply, field)) is not None:
        return Statement.of(last_boxed(value) or value)
    if tagged := _TAGGED.search(reply):
        return Statement.of(last_boxed(tagged[1]) or tagged[1].strip())
    if marked := _boxed(reply) if boxes(reply) else _labelled(reply):
        return marked
    if (blocks := code_blocks(reply)) and reply.strip().endswith("```"):
        return Statement(blocks[-1].code, "", reply)
    return Statement(reply, "", reply, marked=False)


def conclusions(text: str, *, numeric: bool) -> list[str]:
    """Return the values that prose asserts in plain form: "... is VALUE" or "VALUE is the ...".

    A number may end any reasoning. Other values must be in the only sentence or follow a "so",
    since an explanation goes on to name other things in the same form.
    """
    if isinstance(fields := read_json(text), dict):
        return [str(value) for value in fields.values()] if len(fields) == 1 else []
    *earlier, sentence = _SENTENCE_END.split(text.strip())
    drawn = _THEREFORE.match(sentence)
    *lead, value = _LINK.split(sentence[drawn.end() :] if drawn else sentence)
    if DOUBT.search(" ".join(lead or [value])) or _CLAUSES.search(" ".join(lead[1:])):
        return []
    if numeric:
        # "9 * 2 = 18. So she makes $18 a day." The last sentence repeats the last result.
        result = _DIGITS.findall(" ".join(earlier).rpartition("=")[2])[:1]
        if not lead and "=" in "".join(earlier) and _DIGITS.findall(value) == result != []:
            return [re.sub(r"^.*?(?=[-$€£*]*\d)|(?<=\d)(\**\s\w+)\s.*", r"\1", value)]
        return [value] if lead else []
    if not lead or (earlier and not drawn) or _CLAUSES.search(lead[0]):
        return []
    described = len(lead) == 1 and value.startswith("the ")
    plain = not (DOUBT.search(value) or _CLAUSES.search(value))
    return [value, lead[0]] if described and plain else [value]


def _boxed(reply: str) -> Statement | None:
    *earlier, last = boxes(reply)
    paragraph = reply.rfind("\n\n", 0, last.start)
    rivals = any(box.start > paragraph and box.content != last.content for box in earlier)
    after = reply[last.end :]
    if last.content is None or rivals or _doubted(reply[: last.start], after):
        return None
    return Statement.of(last.content, after)


def _labelled(reply: str) -> Statement | None:
    if not (marks := list(STATED.finditer(reply))):
        return None
    mark = marks[-1]
    start = mark.start(mark.lastindex or 0)
    text = AFTERWORD.split(reply[start : mark.end()].strip())[0]
    label, after = reply[mark.start() : start], reply[start + len(text) :]
    heads_a_passage = "\n" in label and re.search(r"\w", after)
    if heads_a_passage or _doubted(reply[: mark.start() + 1], after):
        return None
    if ":" in label:
        return Statement.of(text, after)
    # "The answer is" also occurs in passing, so the reply must not end on another number.
    last = _DIGITS.findall(after)[-1:]
    moves_on = last and _DIGITS.search(text) and last[0] not in _DIGITS.findall(text)
    return None if moves_on else Statement(text, after, reply)


def _doubted(before: str, after: str) -> bool:
    lead = _SENTENCE_END.split(before)[-1]
    return bool(DOUBT.search(lead) or _SECOND_THOUGHTS.search(after) or after.startswith("?"))
