"""What a cascade reads of an answer: its end, its final answer, and how far two answers agree.

Only a bounded part is read, so a long answer takes no longer than a short one.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrp.features.embedder import grams_of
from lrp.features.hashed import hash_words
from lrp.features.types import Ids

AGREEMENTS = 7

_READ_CHARS = 1200
_ENDS = 5, 20, _READ_CHARS  # in tokens
_SET_BITS = 2048
_WORDING_TOKENS = 160
_MOST_CALLS = 8
_LONGEST_ARGUMENTS = 2400
_SHORT_FINAL = 2

# The ways in which a final answer is commonly set apart, the most telling first.
_MARKED = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r'"\s*:\s*("(?:[^"\\]|\\.)*+"|\[[^:]{0,400}\]|[\w.+-]++)\s*+\}[\s}\]`]*+$',
        r"<([a-z_]{3,20})>((?:(?!<\1>).)*?)</\1>",
        r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}",
        r"(?:answer|result)\b\W{0,3}(?:is\b|:|=)[\s:*]*+([^\n]+?)(?:\.\s|\n|$)",
    )
]
_NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
_WORD = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d_]+")
_PADDING = re.compile(r"(?<=\d),(?=\d{3}\b)|(?<=\d)\.0+\b|\\(?:text|left|right|n)")


class Reading(NamedTuple):
    """All that is kept of an answer.

    Attributes:
        length: Of the whole answer, in characters.
        final: The words and numbers of its final answer, or of its tool calls.
        marked: Whether the final answer was set apart. If not, it is the last line.
        number: The last number in the final answer, if there is one.
        ends: For each of `_ENDS`, a set of hashed tokens, as the bits of a number.
        grams: The hash buckets of its last tokens and token pairs.
        check_passed: What the team's own check said of it; None is unknown.
    """

    length: int
    calls_tools: bool
    final: tuple[str, ...]
    marked: bool
    number: str
    ends: tuple[int, ...]
    grams: NDArray[np.int32]
    check_passed: bool | None = None

    def __repr__(self) -> str:
        return f"Reading({self.length} characters)"


def read_reply(
    content: str, tool_calls: Sequence[Any] = (), check_passed: bool | None = None
) -> Reading:
    """Read an answer. Tool calls have the Chat shape, and count in place of any text."""
    length = len(content)
    if tool_calls:
        called = [call.get("function") or {} for call in tool_calls[:_MOST_CALLS]]
        pairs = [(str(each.get("name")), str(each.get("arguments") or "{}")) for each in called]
        length += sum(len(name) + len(given) for name, given in pairs)
        content = _clipped("\n".join(sorted(f"{n[:200]} {_in_order(given)}" for n, given in pairs)))
    text = content[-2 * _READ_CHARS :].rstrip()[-_READ_CHARS:].replace("\r\n", "\n")
    text = text.encode("utf-8", "replace").decode().lower()
    final, marked = (text, True) if tool_calls else _final_answer(text)
    final, ids = _PADDING.sub("", final), hash_words(text)
    return Reading(
        length=length,
        calls_tools=bool(tool_calls),
        final=tuple(_WORD.findall(final) or final.split()),
        marked=marked,
        number="".join(_NUMBER.findall(final)[-1:]),
        ends=tuple(_as_bits(ids[-size:]) for size in _ENDS),
        grams=grams_of(ids[-_WORDING_TOKENS:]),
        check_passed=check_passed,
    )


def agreement(one: Reading, other: Reading) -> tuple[float, ...]:
    """Return how far two answers agree, in `AGREEMENTS` ways, each from 0 to 1."""
    same = bool(one.final) and one.final == other.final
    words, others = set(one.final), set(other.final)
    ends = zip(one.ends, other.ends, strict=True)
    return (
        same,
        same and len("".join(one.final)) <= _SHORT_FINAL,  # as two guesses well may
        same or (bool(one.number) and one.number == other.number),
        len(words & others) / (len(words | others) or 1),
        *((a & b).bit_count() / ((a | b).bit_count() or 1) for a, b in ends),
    )


def _as_bits(ids: Ids) -> int:
    bits = np.zeros(_SET_BITS, np.bool_)
    bits[ids % _SET_BITS] = True
    return int.from_bytes(np.packbits(bits).tobytes())


def _final_answer(text: str) -> tuple[str, bool]:
    for pattern in _MARKED:
        if found := list(pattern.finditer(text)):
            return found[-1][pattern.groups], True
    return text.rstrip("`\n ").rpartition("\n")[2], False


def _in_order(arguments: str) -> str:
    """Spell a call's arguments so that spacing and the order of keys do not count."""
    if len(arguments) > _LONGEST_ARGUMENTS:
        return _clipped(arguments)
    try:
        return json.dumps(json.loads(arguments), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return arguments


def _clipped(text: str) -> str:
    half = _READ_CHARS // 2
    return text if len(text) <= _READ_CHARS else text[:half] + text[-half:]


BLANK = read_reply("")
