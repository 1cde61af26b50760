"""Learn a `TaskFinder` from the text of training requests. It never sees a grade."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from zlib import crc32

import numpy as np

from lrp.dialects.request import TASK_CHARS, Request
from lrp.dialects.tags import blocks_of
from lrp.dialects.turns import QUESTION_MARKS
from lrp.features.finder import (
    LEAST_USUAL,
    LONG_TURN,
    WORD_BUCKETS,
    Passage,
    TaskFinder,
    hashes_of,
    sentences_of,
    words_of,
)
from lrp.features.types import Ids, Singles

_SAMPLE, _SAMPLE_CHARS = 1500, 30_000_000
# Nothing is kept of a sentence or a word that fewer sessions share.
_SENTENCE_SESSIONS, _WORD_SESSIONS = 10, 5
_COMMON_SHARE = 0.03
# A few fixed lines hide nothing and often say what kind of task this is, so they are kept. A
# template is what nearly always comes among much fixed text, or in a long turn.
_BULK_OF_COMMON, _NEARLY_ALWAYS = 700, 0.95
_USUAL, _LONGEST_PLAIN = 0.995, 10_000
_SURE_CONTRAST, _CONTRAST_MARGIN = 0.2, 1.25
_MANY_LONG, _SMALL_PART = 1 / 4, 1 / 6
_ROUNDS = 3
_FEW_WORDS = 50
_RARE = 1e-4
_MOST_EXPECTED = 2
_NEARLY_BEST = 0.75
_ENOUGH_TASKS = 100
_WORD = re.compile(r"\b[^\W\d]+\b")
_LEAST_OWN_LETTERS = 20


def learn_finder(requests: Iterable[Request], sessions: Iterable[str]) -> TaskFinder:
    """Return the finder for traffic like these requests, from one request of each session."""
    first: dict[str, Request] = {}
    for session, request in zip(sessions, requests, strict=True):
        if request.said:
            first.setdefault(session, request)
    chosen = sorted(first, key=lambda name: crc32(name.encode("utf-8", "replace")))[:_SAMPLE]
    said = [first[session].said for session in chosen]
    sizes = np.cumsum([sum(map(len, turns)) for turns in said])
    said = said[: max(int(sizes.searchsorted(_SAMPLE_CHARS)), _ENOUGH_TASKS)]
    finder = _with_template(said)
    turns = [turns[-1] for turns in said]
    finder = replace(finder, task_tags=_task_tags(finder, turns))
    finder = replace(finder, example_turns=_examples([first[name] for name in chosen]))
    return _with_words(finder, turns) if turns else finder


def _examples(requests: list[Request]) -> frozenset[int]:
    """Return the hashes of the user turns that many sessions hold, and that none ends with."""
    shared = Counter(turn for request in requests for turn in set(request.turn_hashes))
    last = {turn for request in requests for turn in request.turn_hashes[-1:]}
    return frozenset(t for t, count in shared.items() if count >= _SENTENCE_SESSIONS) - last


def _with_template(said: list[tuple[str, ...]]) -> TaskFinder:
    sizes = []
    for turn in (turn for turns in said for turn in turns):
        sentences = sentences_of(turn)
        sizes.append(dict(zip(hashes_of(sentences), map(len, sentences), strict=True)))
    shared: Counter[int] = Counter()
    each_turn = iter(sizes)
    for turns in said:
        shared.update(set().union(*(next(each_turn) for _ in turns)))
    least = max(_SENTENCE_SESSIONS, _COMMON_SHARE * len(said))
    common = frozenset(key for key, count in shared.items() if key and count >= least)
    anywhere: Counter[int] = Counter()
    in_bulk: Counter[int] = Counter()
    for turn_sizes in sizes:
        keys = common.intersection(turn_sizes)
        anywhere.update(keys)
        fixed = sum(turn_sizes[key] for key in keys)
        if fixed >= _BULK_OF_COMMON or sum(turn_sizes.values()) >= LONG_TURN:
            in_bulk.update(keys)
    template = (key for key in common if in_bulk[key] >= _NEARLY_ALWAYS * anywhere[key])
    return TaskFinder(common, frozenset(template))


def _task_tags(finder: TaskFinder, turns: list[str]) -> frozenset[int]:
    """Find the tags without which a turn is only a form, with at most a name or a number in it."""
    inside: defaultdict[str, list[str]] = defaultdict(list)
    left: defaultdict[str, list[str]] = defaultdict(list)
    for turn in turns:
        if blocks := {block.tag: turn[block.inner] for block in blocks_of(turn)}:
            task = finder.unwrap(turn)[0]
            for tag, text in blocks.items():
                inside[tag].append(text)
                left[tag].append(task)
    return frozenset(
        crc32(tag.encode())
        for tag, texts in inside.items()
        if len(texts) >= _SENTENCE_SESSIONS
        and _own_letters(left[tag]) < _LEAST_OWN_LETTERS <= _own_letters(texts)
    )


def _own_letters(texts: list[str]) -> float:
    """Return the median length of a text without its numbers and the words that most texts have."""
    words = [_WORD.findall(text[:TASK_CHARS]) for text in texts]
    shared = Counter(word for each in words for word in set(each))
    return float(
        np.median([sum(len(w) for w in each if 2 * shared[w] <= len(texts)) for each in words])
    )


def _with_words(finder: TaskFinder, turns: list[str]) -> TaskFinder:
    """Learn the words of tasks, by finding tasks with what is known so far and counting again."""
    unwrapped = [finder.unwrap(turn) for turn in turns]
    finder = replace(finder, fixed_words=_frequencies(rest for _, rest in unwrapped))
    # What a template wraps may be a document and a question, though it is not long.
    is_long = [
        len(text) > (LEAST_USUAL if rest and finder.template else LONG_TURN)
        for text, rest in unwrapped
    ]
    short = [text for (text, _), long in zip(unwrapped, is_long, strict=True) if not long]
    long = [text for (text, _), long in zip(unwrapped, is_long, strict=True) if long]
    finder = replace(finder, task_words=_frequencies(short), other_words=_frequencies(long))
    if len(short) < _ENOUGH_TASKS:
        finder = replace(finder, task_words=_frequencies([*short, *_guesses(long, finder)]))
    for _ in range(_ROUNDS if long else 0):
        found = [pair for text in long if (pair := finder.search(text, -np.inf))]
        tasks = [*short, *(each.task for each in found)]
        others = _frequencies([each.rest for each in found])
        finder = replace(finder, task_words=_frequencies(tasks), other_words=others)
    pairs = [pair for text in long if (pair := finder.search(text))]
    if _is_wrapping(pairs, len(long), len(turns)):
        tasks = [*short, *(each.task for each in pairs)]
        return _with_limits(finder, tasks, _usual(tasks))
    # The long texts are long tasks, so others of their size are to be read whole too.
    tasks = [*short, *long]
    plain = min(max(LONG_TURN, *map(len, tasks)), _LONGEST_PLAIN)
    words = _frequencies(tasks)
    finder = replace(finder, task_words=words, other_words=np.zeros_like(words))
    return _with_limits(finder, tasks, plain)


def _with_limits(finder: TaskFinder, tasks: list[str], plain: int) -> TaskFinder:
    """Say how long tasks are, and how much contrast there may be within one."""
    least = LEAST_USUAL if finder.template or finder.other_words.any() else LONG_TURN
    within = (finder.search(task) for task in tasks if least < len(task) <= plain)
    most = max((passage.contrast for passage in within if passage), default=0)
    contrast = max(_CONTRAST_MARGIN * most, _SURE_CONTRAST)
    return replace(finder, usual_chars=_usual(tasks), plain_chars=plain, usual_contrast=contrast)


def _is_wrapping(found: list[Passage], long: int, turns: int) -> bool:
    """Say whether the long turns hold short tasks, or are only the longest of the tasks."""
    if len(found) < max(long / 2, _COMMON_SHARE * turns):
        return False
    share = np.median([len(task) / (len(task) + len(rest)) for task, rest, _ in found])
    return bool(len(found) >= turns * _MANY_LONG or share <= _SMALL_PART)


def _usual(tasks: list[str]) -> int:
    lengths = [len(task) for task in tasks if len(task) <= TASK_CHARS] or [TASK_CHARS]
    return max(int(np.quantile(lengths, _USUAL)), LEAST_USUAL)


def _guesses(texts: list[str], finder: TaskFinder) -> list[str]:
    """Return paragraphs that may be tasks: of the places to look, those whose words stand out."""
    places = list(zip(*(_places(text, finder.other_words) for text in texts), strict=True))
    contrasts = [
        float(words @ np.log((words + _RARE) / (finder.other_words + _RARE)))
        for words in map(_frequencies, places)
    ]
    pairs = zip(places, contrasts, strict=True)
    return [text for place, own in pairs if own >= _NEARLY_BEST * max(contrasts) for text in place]


def _places(text: str, usual_words: Singles) -> list[str]:
    """Return the first paragraph, the likeliest others and the last; "" if it is most of the text.

    Those are the last question, and the paragraph that has to itself the most of the words that
    are usual in the traffic: each text has one task, while the words of documents recur.
    """
    gap = "\n\n" if "\n\n" in text else "\n" if "\n" in text else ". "
    paragraphs, words = text.split(gap), words_of(text)
    breaks = np.cumsum([len(part.encode("utf-8", "replace")) + len(gap) for part in paragraphs])
    place = np.searchsorted(breaks + 2, words.starts, side="right")
    here, in_all = _repeats(place * WORD_BUCKETS + words.buckets), _repeats(words.buckets)
    expected = np.minimum(usual_words[words.buckets] * len(place), _MOST_EXPECTED)
    own = (here == in_all) * expected / here
    apart = paragraphs[np.bincount(place, own - own.sum() / max(len(own), 1), 1).argmax()]
    asked = [part for part in paragraphs if part.rstrip().endswith(QUESTION_MARKS)]
    chosen = paragraphs[0], gap.join(dict.fromkeys([apart, *asked[-1:]])), paragraphs[-1]
    return [paragraph if len(paragraph) < len(text) / 2 else "" for paragraph in chosen]


def _repeats(keys: Ids) -> Ids:
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse]


def _frequencies(texts: Iterable[str]) -> Singles:
    """Return the share of each bucket of words. A long text weighs little more than a short one."""
    shares, shared = np.zeros(WORD_BUCKETS), np.zeros(WORD_BUCKETS, np.int64)
    for text in texts:
        buckets, counts = np.unique(words_of(text).buckets, return_counts=True)
        shares[buckets] += counts / (counts.sum() + _FEW_WORDS)
        shared[buckets] += 1
    shares /= shares.sum() or 1
    return np.where(shared >= _WORD_SESSIONS, shares, 0).astype(np.float32)
