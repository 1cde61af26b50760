"""Find what a person asked among the text that an application put round it.

Three signs are used in turn. Sentences that much of the training traffic shares are a template.
Tags say what they hold. And in a long text, the task is the passage whose words are more like
those of training's tasks than like the rest of that text.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby, islice, repeat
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
from lrp.dialects.tags import Block, blocks_of
from lrp.dialects.turns import QUESTION_MARKS, utf8_size
from lrp.features.types import Ids, Singles

_BITS = 15
WORD_BUCKETS = 1 << _BITS
_FACTOR, _SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(64 - _BITS)
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_ALL_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"0" * 9)
# The first bytes of kana and Chinese characters, and of their punctuation. Each begins three.
_UNSPACED_BYTES = (*range(0xE3, 0xEA), 0xEF)
_SPACED_BYTES = bytes(byte for byte in range(256) if byte not in _UNSPACED_BYTES)
_IS_UNSPACED = np.isin(range(256), _UNSPACED_BYTES)
_WIDE_MARKS = [
    (wide.encode(), f"  {plain}".encode())
    for wide, plain in zip("\u3002\uff1f\uff01\uff1a", ".?!:", strict=True)
]
_NEW_LINE = ord("\n")

_LONG_LINE = 120
_FULL_STOP = "\u3002"
# Less shared text than this is chance, and less text of its own is no task.
_LEAST_TEMPLATE, _LEAST_RUN, _LEAST_TASK = 100, 20, 8
_DROPPED = (
    ("harness", "result", "material", "unknown", "instructions"),
    ("harness", "result", "material", "unknown"),
    ("harness",),
)
# Shares of a text's words that training's tasks had: of what is usual in a task, and of all.
_LIKE_TASKS, _ALL_KNOWN = 0.8, 0.9
_ASIDE_CHARS = 600
_SETS = ("common", "template", "task_tags", "example_turns")
_FIRST = itemgetter(0)
# A word's evidence is the log of a ratio of frequencies, each with this much added.
_RARE = 3e-4
_LONG_PARAGRAPH, _SHORT_PARAGRAPH = 400, 100
_MOST_EVIDENCE = 3.0
_MARK_EVIDENCE = np.where(np.arange(256) == ord("?"), 2, 0).astype(np.float32)
# Every word leans towards the task if training has shown what else to expect, and otherwise away.
_LEAN_KNOWING, _LEAN_UNKNOWING = 0.1, -0.1
_FEW_WORDS = 500
_NEW_WORD, _ODD_STRETCH = 0.7, 45.0
_LEAST_EVIDENCE = 4.0
LEAST_CONTRAST = 0.1
LEAST_USUAL, LONG_TURN = 1200, 2500
# What it costs to begin or end a task at a line's end or a sentence's, and not a paragraph's.
_AT_LINE, _AT_SENTENCE, _ELSEWHERE = 6.0, 7.0, 1e6
_COST_AFTER = np.full(256, _ELSEWHERE, np.float32)
_COST_AFTER[list(b".?!:")] = _AT_SENTENCE


class WordSpans(NamedTuple):
    """The words of a text: where each lies in `data`, and the hash bucket of its first bytes.

    Attributes:
        marked: The same bytes, with ASCII's punctuation in place of the wide marks.
    """

    data: bytes
    marked: NDArray[np.uint8]
    starts: Ids
    stops: Ids
    buckets: Ids


class Passage(NamedTuple):
    """A task that was found in a text.

    Attributes:
        contrast: How unlike a task the rest is, as evidence a word; less if the rest is short.
    """

    task: str
    rest: str
    contrast: float


def words_of(text: str) -> WordSpans:
    """Cut a text at white space, and round each Chinese or Japanese character."""
    data = f"\n\n{text}{' ' * 8}".encode("utf-8", "replace")
    alike = data.translate(_ALL_DIGITS_ALIKE)
    unspaced = not text.isascii() and bool(data.translate(None, _SPACED_BYTES))
    for mark, plain in _WIDE_MARKS if unspaced else ():
        alike = alike.replace(mark, plain)
    marked = np.frombuffer(alike, np.uint8)
    inside = marked > ord(" ")
    if unspaced:
        cuts = ~inside[1:] | ~inside[:-1]
        leads = _IS_UNSPACED.take(marked).nonzero()[0]
        cuts[leads - 1] = cuts[leads + 2] = True
        starts, stops = (cuts & inside[1:]).nonzero()[0] + 1, (cuts & inside[:-1]).nonzero()[0] + 1
    else:
        edges = (inside[1:] != inside[:-1]).nonzero()[0] + 1
        starts, stops = edges[::2], edges[1::2]
    eights: NDArray[np.uint64] = np.ndarray((len(data) - 7,), "<u8", alike, strides=(1,))
    keys = eights[starts] & _MASKS.take(stops - starts, mode="clip")
    return WordSpans(data, marked, starts, stops, (keys * _FACTOR >> _SHIFT).view(np.int64))


def sentences_of(text: str) -> list[str]:
    """Return the lines of a text, and the sentences of its long lines. They join to the text."""
    found = []
    for line in text.splitlines(keepends=True):
        if len(line) <= _LONG_LINE:
            found.append(line)
        else:
            marked = line.replace(". ", ". \0").replace("? ", "? \0")
            found += marked.replace(_FULL_STOP, f"{_FULL_STOP}\0").split("\0")
    return found


def hashes_of(sentences: Iterable[str]) -> Iterator[int]:
    """Yield the hash of each sentence; 0 for a blank one."""
    return map(
        crc32, map(str.encode, map(str.strip, sentences), repeat("utf-8"), repeat("replace"))
    )


def _no_words() -> Singles:
    return np.zeros(WORD_BUCKETS, np.float32)


@dataclass(frozen=True, eq=False)
class TaskFinder:
    """What training learned of the traffic's wording. It holds hashes and numbers, never text.

    Attributes:
        common: The hashes of the sentences that many sessions share.
        template: Those of them that come only in bulk, and so would hide a task.
        task_words: How frequent each bucket of words is in tasks; `other_words` in what was cut.
        usual_chars: What tags and templates leave of nearly every turn is a task up to this size.
        plain_chars: The same for a turn that has neither.
        task_tags: The hashes of the tags that held the task in training, whatever their names say.
        usual_contrast: A text of a task's usual size is cut only at this `Passage.contrast`.
        fixed_words: How frequent each bucket is in what tags and templates set aside.
        example_turns: The `Request.turn_hashes` of worked examples.
    """

    common: frozenset[int] = frozenset()
    template: frozenset[int] = frozenset()
    task_words: Singles = field(default_factory=_no_words)
    other_words: Singles = field(default_factory=_no_words)
    usual_chars: int = TASK_CHARS
    plain_chars: int = TASK_CHARS
    task_tags: frozenset[int] = frozenset()
    usual_contrast: float = np.inf
    fixed_words: Singles = field(default_factory=_no_words)
    example_turns: frozenset[int] = frozenset()

    @cached_property
    def _knows_others(self) -> bool:
        return bool(self.other_words.any())

    @cached_property
    def _knows_wrapping(self) -> bool:
        return self._knows_others or bool(self.template)

    @cached_property
    def _likeness(self) -> Singles:
        """The evidence of each bucket of words, where one that no task had counts against."""
        evidence = _evidence(self.task_words, np.maximum(self.other_words, self.fixed_words))
        evidence[self.task_words == 0] -= _NEW_WORD
        return evidence

    def to_bytes(self) -> bytes:
        return save(
            {
                **{name: np.array(sorted(getattr(self, name)), np.uint32) for name in _SETS},
                "words": np.array([self.task_words, self.other_words, self.fixed_words]),
                "limits": np.array([self.usual_chars, self.plain_chars, self.usual_contrast]),
            }
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "TaskFinder":
        arrays = load(data)
        common, template, tags, turns = (frozenset(arrays[name].tolist()) for name in _SETS)
        (tasks, others, fixed), (usual, plain, contrast) = arrays["words"], arrays["limits"]
        return cls(
            common, template, tasks, others, int(usual), int(plain), tags, contrast, fixed, turns
        )

    def read(self, request: Request) -> Request:
        """Return the request with what was asked as its task; itself, if nothing is round that."""
        if not request.said:
            return request
        *earlier, latest = request.said
        own = [text for text in earlier if self.has_own_words(text)] if earlier else earlier
        if own and len(latest) >= _LEAST_TEMPLATE and not self.has_own_words(latest):
            latest = own.pop()  # the last message is the application's
        found, rest = self.split(latest)
        if request.interrupts and own and self._is_aside(found):
            # Be it a reminder or a correction, the earlier task is still to be done.
            found = "\n".join(
                [*(self.split(text)[0] for text in own[-request.interrupts :]), found]
            )
            del own[-request.interrupts :]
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
        return bool(self.template) or "</" in text or len(text) > self.plain_chars

    def has_own_words(self, text: str) -> bool:
        """Say whether a text is more than sentences that many sessions share."""
        if not self.common:
            return len(text.strip()) > 0
        return not self.common.issuperset(filter(None, hashes_of(sentences_of(text))))

    def split(self, text: str) -> tuple[str, str]:
        """Return the task of a user turn, and the rest, which is empty if it is all task."""
        if LEAST_USUAL < len(text) <= LONG_TURN and self._knows_wrapping and self._is_plain(text):
            return text, ""
        task, rest = self.unwrap(text)
        if len(task) > (LEAST_USUAL if rest or self._knows_others else LONG_TURN):
            unusual = len(task) > (self.usual_chars if rest else self.plain_chars)
            if passage := self.search(task, LEAST_CONTRAST if unusual else self.usual_contrast):
                return passage.task, f"{rest}\n{passage.rest}"
        return task, rest

    def unwrap(self, text: str) -> tuple[str, str]:
        """Do as `split`, by tags and templates alone."""
        task, rest = self._without_blocks(text) if "</" in text else (text, "")
        if not self.template:
            return task, rest
        sentences, kept, cut = sentences_of(task), [], []
        if self.template.isdisjoint(hashes_of(set(sentences))):
            return task, rest
        keys = hashes_of(sentences)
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
        """Drop a harness's blocks, and as many other kinds as leave words of the request's own."""
        blocks = [block for block in blocks_of(text) if block.kind != "other"]
        for dropped in _DROPPED if blocks else ():
            going = [
                block
                for block in blocks
                if block.kind in dropped and crc32(block.tag.encode()) not in self.task_tags
            ]
            task = _without(text, blocks, going)
            if staying := [block for block in going if self._may_be_task(text, block, task)]:
                going = [block for block in going if block not in staying]
                task = _without(text, blocks, going)
            if len(task) >= _LEAST_TASK and self.has_own_words(task):
                return task, "\n".join([text[block.inner].strip() for block in going]) or " "
        return text, ""

    def _may_be_task(self, text: str, block: Block, others: str) -> bool:
        """Say whether a block whose tag leaves it open reads more like the task than the others."""
        if block.kind not in ("instructions", "unknown") or _asks(others):
            return False
        inner = text[block.inner]
        if not len(others) / 2 < len(inner) <= self.usual_chars or not self.has_own_words(inner):
            return False
        return self._known_share(inner) > _LIKE_TASKS * float(self.task_words.sum())

    def _is_aside(self, text: str) -> bool:
        """Say whether a text is a remark on the work in hand, and not a request like training's."""
        return (
            len(text) <= _ASIDE_CHARS and not _asks(text) and self._known_share(text) < _ALL_KNOWN
        )

    def _known_share(self, text: str) -> float:
        """Return the share of a text's words that training's tasks had."""
        found = self.task_words.take(words_of(text).buckets)
        return np.count_nonzero(found) / max(len(found), 1)

    def search(self, text: str, least: float = LEAST_CONTRAST) -> "Passage | None":
        """Return the passage most like a task, if the rest has at least this `contrast`."""
        data, marked, starts, stops, buckets = words_of(text)
        if len(buckets) < 2:
            return None
        before = marked.take(starts - 1) == _NEW_LINE
        new_paragraph = before & (marked.take(starts - 2) == _NEW_LINE)
        others = np.maximum(self.other_words.take(buckets), self._elsewhere(buckets, new_paragraph))
        evidence = _evidence(self.task_words.take(buckets), others)
        last = marked.take(stops - 1)
        evidence += _MARK_EVIDENCE.take(last)
        lean = _LEAN_KNOWING if self._knows_others else _LEAN_UNKNOWING
        totals = np.concatenate(([0], (evidence + lean).cumsum()))

        costs = np.concatenate(([0], _COST_AFTER.take(last)))
        costs[1:][marked.take(stops) == _NEW_LINE] = _AT_LINE
        costs[:-1][before] = _AT_LINE
        costs[:-1][new_paragraph] = costs[-1] = 0
        entries = totals + costs
        gains = totals - costs - np.minimum.accumulate(entries)
        stop = int(gains.argmax())
        if gains[stop] < _LEAST_EVIDENCE:
            return None
        start = int(entries[:stop].argmin())
        others = len(buckets) - stop + start
        against = others * lean - (totals[-1] - totals[stop] + totals[start])
        if (contrast := float(against) / (others + _FEW_WORDS / 2)) < least:
            return None
        first, end = starts[start], stops[stop - 1]
        task = data[first:end].decode(errors="ignore")
        if not self.has_own_words(task):  # it is a fixed instruction, and what varies is the rest
            return None
        return Passage(task, (data[:first] + data[end:]).decode(errors="ignore").strip(), contrast)

    def _is_plain(self, text: str) -> bool:
        """Say quickly that a text has no tags, and no stretch of words that is unlike a task."""
        if "</" in text:
            return False
        totals = self._likeness.take(words_of(text).buckets).cumsum()
        return bool((np.maximum.accumulate(totals) - totals).max(initial=0) < _ODD_STRETCH)

    def _elsewhere(self, buckets: Ids, new_paragraph: NDArray[np.bool_]) -> NDArray[np.floating]:
        """Return how frequent each word is in the text outside its own paragraph."""
        # With no paragraphs and nothing else to go by, the text is compared in small pieces.
        whole = self._knows_others or np.count_nonzero(new_paragraph) * _LONG_PARAGRAPH > len(
            buckets
        )
        new_paragraph = new_paragraph.copy()
        new_paragraph[:: _LONG_PARAGRAPH if whole else _SHORT_PARAGRAPH] = True
        places = (buckets + new_paragraph.cumsum() * 7919) & (WORD_BUCKETS - 1)
        repeats = np.maximum(_repeats(buckets) - _repeats(places), 0)  # places may collide
        return np.asarray(repeats / (len(buckets) + _FEW_WORDS), np.float32)


def _without(text: str, blocks: list[Block], going: list[Block]) -> str:
    """Return a text without some of its blocks, and without the tags of the others."""
    kept, at = [], 0
    for block in blocks:
        kept += [text[at : block.start], "" if block in going else text[block.inner]]
        at = block.stop
    return "\n\n".join(filter(None, map(str.strip, (*kept, text[at:]))))


def _asks(text: str) -> bool:
    return any(mark in text for mark in QUESTION_MARKS)


def _evidence(in_tasks: NDArray[np.floating], in_others: NDArray[np.floating]) -> Singles:
    ratios = np.log((in_tasks + _RARE) / (in_others + _RARE), dtype=np.float32)
    return np.asarray(ratios.clip(-_MOST_EVIDENCE, _MOST_EVIDENCE))


def _repeats(buckets: Ids) -> NDArray[np.int32]:
    counts = np.zeros(WORD_BUCKETS, np.int32)  # `bincount` would clear twice the memory
    np.add.at(counts, buckets, np.int32(1))
    return counts.take(buckets)
