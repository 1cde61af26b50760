"""Find what a person asked among the text that an application put round it.

Three signs are used in turn. Sentences that much of the training traffic shares are a template.
Tags say what they hold. And in a long text, the task is the passage whose words are more like
those of training's tasks than like the rest of that text.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby, islice
from operator import itemgetter
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from lrp.dialects.request import (
    HISTORY_CHARS,
    SYSTEM_CHARS,
    TASK_CHARS,
    Request,
    clip,
    context_of,
    split_context,
)
from lrp.dialects.turns import blocks_of, utf8_size
from lrp.features.types import Ids, Singles

_BITS = 15
WORD_BUCKETS = 1 << _BITS
_FACTOR, _SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(64 - _BITS)
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_ALL_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"0" * 9)

_LONG_LINE = 120
# Less shared text than this is chance, and less text of its own is no task.
_LEAST_TEMPLATE, _LEAST_RUN, _LEAST_TASK = 100, 20, 8
_SETS = ("common", "template", "task_tags")
_FIRST = itemgetter(0)
# A word's evidence is the log of a ratio of frequencies, each with this much added.
_RARE = 3e-4
_LONG_PARAGRAPH = 400
_MOST_EVIDENCE = 3.0
_QUESTION_EVIDENCE = 2.0
# Every word leans towards the task if training has shown what else to expect, and otherwise away.
_LEAN_KNOWING, _LEAN_UNKNOWING = 0.1, -0.1
_FEW_WORDS = 500
_LEAST_EVIDENCE = 4.0
_UNLIKE_TASKS = -0.1
# What it costs to begin or end a task at a line's end or a sentence's, and not a paragraph's.
_AT_LINE, _AT_SENTENCE, _ELSEWHERE = 6.0, 10.0, 1e6
_COST_AFTER = np.full(256, _ELSEWHERE, np.float32)
_COST_AFTER[list(b".?!:")] = _AT_SENTENCE


class WordSpans(NamedTuple):
    """The words of a text: where each lies in `data`, and the hash bucket of its first bytes."""

    data: bytes
    starts: Ids
    stops: Ids
    buckets: Ids


def words_of(text: str) -> WordSpans:
    """Cut a text at white space, without a loop in Python."""
    data = f"\n\n{text}{' ' * 8}".encode("utf-8", "replace")
    inside = np.frombuffer(data, np.uint8) > ord(" ")
    edges = (inside[1:] != inside[:-1]).nonzero()[0] + 1
    starts, stops = edges[::2], edges[1::2]
    eights: NDArray[np.uint64] = np.ndarray(
        (len(data) - 7,), "<u8", data.translate(_ALL_DIGITS_ALIKE), strides=(1,)
    )
    keys = eights[starts] & _MASKS.take(stops - starts, mode="clip")
    return WordSpans(data, starts, stops, (keys * _FACTOR >> _SHIFT).view(np.int64))


def sentences_of(text: str) -> list[str]:
    """Return the lines of a text, and the sentences of its long lines. They join to the text."""
    found = []
    for line in text.splitlines(keepends=True):
        if len(line) <= _LONG_LINE:
            found.append(line)
        else:
            found += line.replace(". ", ". \0").replace("? ", "? \0").split("\0")
    return found


def hashes_of(sentences: list[str]) -> Iterator[int]:
    """Yield the hash of each sentence; 0 for a blank one."""
    return (crc32(sentence.strip().encode("utf-8", "replace")) for sentence in sentences)


@dataclass(frozen=True, eq=False)
class TaskFinder:
    """What training learned of the traffic's wording. It holds hashes and numbers, never text.

    Attributes:
        common: The hashes of the sentences that many sessions share.
        template: Those of them that come only in bulk, and so would hide a task.
        task_words: How frequent each bucket of words is in tasks; `other_words` in what was cut.
        usual_chars: If tags and templates leave more than this, it is searched for the task.
        plain_chars: The same for a turn that has neither.
        task_tags: The hashes of the tags that held the task in training, whatever their names say.
    """

    common: frozenset[int] = frozenset()
    template: frozenset[int] = frozenset()
    task_words: Singles = field(default_factory=lambda: np.zeros(WORD_BUCKETS, np.float32))
    other_words: Singles = field(default_factory=lambda: np.zeros(WORD_BUCKETS, np.float32))
    usual_chars: int = TASK_CHARS
    plain_chars: int = TASK_CHARS
    task_tags: frozenset[int] = frozenset()

    @cached_property
    def _lean(self) -> float:
        return _LEAN_KNOWING if self.other_words.any() else _LEAN_UNKNOWING

    def to_bytes(self) -> bytes:
        return save(
            {
                "common": np.array(sorted(self.common), np.uint32),
                "template": np.array(sorted(self.template), np.uint32),
                "task_tags": np.array(sorted(self.task_tags), np.uint32),
                "words": np.array([self.task_words, self.other_words]),
                "chars": np.array([self.usual_chars, self.plain_chars]),
            }
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "TaskFinder":
        arrays = load(data)
        common, template, tags = (frozenset(arrays[name].tolist()) for name in _SETS)
        (task_words, other_words), (usual, plain) = arrays["words"], arrays["chars"].tolist()
        return cls(common, template, task_words, other_words, usual, plain, tags)

    def read(self, request: Request) -> Request:
        """Return the request with what was asked as its task; itself, if nothing is round that."""
        if not request.said:
            return request
        *earlier, latest = request.said
        own = [text for text in earlier if self.has_own_words(text)] if earlier else earlier
        if own and len(latest) >= _LEAST_TEMPLATE and not self.has_own_words(latest):
            latest = own.pop()  # the last message is the application's
        found, rest = self.split(latest)
        if not rest and request.said == (*own, latest) and not any(map(self._is_wrapped, own)):
            return request
        task = clip(found, TASK_CHARS)
        asked = [self.split(text)[0] for text in own] if len(task) < HISTORY_CHARS else []
        answer = request.answer if own or not earlier else ""  # else it is a worked example's
        # A template is a system prompt in another place, and may tell as much.
        setup = f"{split_context(request.context)[0]}\n\n{clip(rest, SYSTEM_CHARS)}".strip()
        return msgspec.structs.replace(
            request,
            task=task,
            context=context_of(task, setup, asked, answer),
            task_bytes=request.task_bytes if found is request.said[-1] else utf8_size(found),
        )

    def _is_wrapped(self, text: str) -> bool:
        return bool(self.template) or "<" in text or len(text) > self.plain_chars

    def has_own_words(self, text: str) -> bool:
        """Say whether a text is more than sentences that many sessions share."""
        if not self.common:
            return len(text.strip()) > 0
        sentences = sentences_of(text)
        pairs = zip(sentences, hashes_of(sentences), strict=True)
        return any(key and key not in self.common for _, key in pairs)

    def split(self, text: str) -> tuple[str, str]:
        """Return the task of a user turn, and the rest, which is empty if it is all task."""
        task, rest = self.unwrap(text)
        if len(task) > (self.usual_chars if rest else self.plain_chars) and (
            passage := self.search(task)
        ):
            return passage[0], f"{rest}\n{passage[1]}"
        return task, rest

    def unwrap(self, text: str) -> tuple[str, str]:
        """Do as `split`, by tags and templates alone."""
        task, rest = self._without_blocks(text) if "<" in text else (text, "")
        if not self.template:
            return task, rest
        sentences, kept, cut = sentences_of(task), [], []
        keys = list(hashes_of(sentences))
        if self.template.isdisjoint(keys):
            return task, rest
        # A blank line goes with the sentence before it.
        fixed = accumulate(keys, lambda was, key: key in self.template if key else was, initial=0)
        for is_fixed, run in groupby(zip(islice(fixed, 1, None), sentences, strict=True), _FIRST):
            text = "".join([sentence for _, sentence in run])
            if is_fixed and len(text) >= _LEAST_RUN:
                cut.append(text)
                text = "\n\n"
            kept.append(text)
        own, template = "".join(kept).strip(), "".join(cut)
        if len(template) < _LEAST_TEMPLATE or len(own) < _LEAST_TASK:
            return task, rest
        return own, template + rest

    def _without_blocks(self, text: str) -> tuple[str, str]:
        """Drop a harness's blocks, and material too if the request has words of its own."""
        blocks = [block for block in blocks_of(text) if block.kind != "other"]
        for dropped in ({"harness", "result", "material"}, {"harness"}) if blocks else ():
            kept: list[str] = []
            cut: list[str] = []
            at = 0
            for block in blocks:
                kept.append(text[at : block.start].strip())
                drop = block.kind in dropped and crc32(block.tag.encode()) not in self.task_tags
                (cut if drop else kept).append(text[block.inner].strip())
                at = block.stop
            task = "\n\n".join(filter(None, (*kept, text[at:].strip())))
            if len(task) >= _LEAST_TASK and self.has_own_words(task):
                return task, "\n".join(cut) or " "
        return text, ""

    def search(self, text: str, *, doubting: bool = True) -> tuple[str, str] | None:
        """Return the passage most like a task and the rest, or None if no passage is like one.

        Args:
            doubting: Also give None unless the rest is clearly unlike a task.
        """
        data, starts, stops, buckets = words_of(text)
        if len(buckets) < 2:
            return None
        characters = np.frombuffer(data, np.uint8)
        last = characters.take(stops - 1)
        new_line = characters.take(starts - 1) == ord("\n")
        new_paragraph = new_line & (characters.take(starts - 2) == ord("\n"))
        others = np.maximum(self.other_words.take(buckets), _elsewhere(buckets, new_paragraph))
        evidence = np.log((self.task_words.take(buckets) + _RARE) / (others + _RARE))
        evidence = evidence.clip(-_MOST_EVIDENCE, _MOST_EVIDENCE)
        evidence[last == ord("?")] += _QUESTION_EVIDENCE
        totals = np.concatenate(([0], (evidence + self._lean).cumsum()))

        costs = np.concatenate(([0], _COST_AFTER.take(last)))
        costs[1:][characters.take(stops) == ord("\n")] = _AT_LINE
        costs[:-1][new_line] = _AT_LINE
        costs[:-1][new_paragraph] = costs[-1] = 0
        entries = totals + costs
        gains = totals - costs - np.minimum.accumulate(entries)
        stop = int(gains.argmax())
        if gains[stop] < _LEAST_EVIDENCE:
            return None
        start = int(entries[:stop].argmin())
        against = evidence[:start].sum() + evidence[stop:].sum()
        if doubting and against > _UNLIKE_TASKS * (len(buckets) - stop + start + _FEW_WORDS / 2):
            return None
        first, end = starts[start], stops[stop - 1]
        task = data[first:end].decode()
        if not self.has_own_words(task):  # it is a fixed instruction, and what varies is the rest
            return None
        return task, (data[:first] + data[end:]).decode().strip()


def _elsewhere(buckets: Ids, new_paragraph: NDArray[np.bool_]) -> NDArray[np.floating]:
    """Return how frequent each word is in the text outside its own paragraph."""
    new_paragraph = new_paragraph.copy()
    new_paragraph[::_LONG_PARAGRAPH] = True
    places = (buckets + new_paragraph.cumsum() * 7919) & (WORD_BUCKETS - 1)
    return (_repeats(buckets) - _repeats(places)) / np.float32(len(buckets) + _FEW_WORDS)


def _repeats(buckets: Ids) -> NDArray[np.int16]:
    counts = np.zeros(WORD_BUCKETS, np.int16)  # `bincount` would clear four times the memory
    np.add.at(counts, buckets, np.int16(1))
    return counts.take(buckets)
