"""The answer scorer: what the answers so far say about every target's quality.

The prediction from the request is the prior. Each answer shifts the log-odds of every member of
the cascade, and each pair of answers shifts them again, by how far the two agree. So any set of
answers, in any order, has a score. A member is named by its position in the cascade.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from lrp.core.arrays import Floats
from lrp.features.answers import AGREEMENTS, Reading, agreement
from lrp.model.space import Arrays

Halves = NDArray[np.float16]
Pair = tuple[int, int]

# The first members may open a cascade. Only a pair that holds one of them is compared.
MOST_OPENERS = 3
_FILE = "scorer.safetensors"
_SUREST = 0.99
_MOST_SURPRISE = 3.0  # in log tokens


class SeenAnswer(NamedTuple):
    """An answer, with the tokens that its provider counted; None is unknown."""

    reading: Reading
    output_tokens: float | None = None


@dataclass(frozen=True)
class Shifts:
    """What the answers to some requests add to each member's log-odds. It holds no content.

    Attributes:
        alone: (requests, the member that answered, members).
        together: (requests, the `pairs` of members, members).
        checks: (requests, members): 1 where the team's check passed, 0 or NaN where not or unknown.
    """

    alone: Halves
    together: Halves
    checks: Halves

    def take(self, rows: NDArray[Any]) -> "Shifts":
        """Return the requests named by an index array or a mask."""
        return Shifts(self.alone[rows], self.together[rows], self.checks[rows])

    def quality(self, prior: Floats, answered: Sequence[int], rows: Any = slice(None)) -> Floats:
        """Return each member's quality on some requests, once these members have answered."""
        known = pairs(self.checks.shape[1])
        compared = [known.index(p) for p in combinations(sorted(answered), 2) if p in known]
        terms = [self.alone[rows, member] for member in answered]
        return shifted(prior, terms + [self.together[rows, place] for place in compared])


class AnswerScorer:
    """Holds only named arrays, which `lrp.model.scorer_training` made. Thread-safe.

    Its inputs are (requests, members): the predicted `quality` and `out_tokens`.
    """

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self.members = len(arrays["alone"])
        self._places = {pair: place for place, pair in enumerate(pairs(self.members))}

    def quality(
        self, quality: Floats, out_tokens: Floats, answers: Mapping[int, SeenAnswer]
    ) -> Floats:
        """Return each member's quality on one request, given the answers of some."""
        prior = log_odds(quality)
        alone = {m: self._alone(prior, out_tokens, m, [seen]) for m, seen in answers.items()}
        terms = list(alone.values())
        for a, b in combinations(sorted(answers), 2):
            if (a, b) in self._places:
                alike = np.array([agreement(answers[a].reading, answers[b].reading)])
                terms.append(self._together(prior, (a, b), alone[a], alone[b], alike))
        return shifted(quality, terms)

    def shifts(self, quality: Floats, out_tokens: Floats, answers: NDArray[np.object_]) -> Shifts:
        """Score every member's answer to many requests. A cell is a `SeenAnswer` or None."""
        prior, answered, shifts = log_odds(quality), answers.astype(bool), no_shifts(answers)
        for member in range(self.members):
            rows = answered[:, member]
            seen = answers[rows, member].tolist()
            shifts.alone[rows, member] = self._alone(prior[rows], out_tokens[rows], member, seen)
        for (a, b), place in self._places.items():
            rows = answered[:, a] & answered[:, b]
            alone = shifts.alone[rows, a], shifts.alone[rows, b]
            alike = agreements(answers[rows, a], answers[rows, b])
            shifts.together[rows, place] = self._together(prior[rows], (a, b), *alone, alike)
        return shifts

    def _alone(
        self, prior: Floats, out_tokens: Floats, member: int, answers: Sequence[SeenAnswer]
    ) -> Halves:
        buckets, weights = (self._arrays[f"{name}.{member}"] for name in ("buckets", "wording"))
        wording = np.zeros((len(answers), weights.shape[1]))
        for row, seen in enumerate(answers if len(buckets) else ()):
            grams = seen.reading.grams
            places = buckets.searchsorted(grams) % len(buckets)
            wording[row] = weights[places[buckets[places] == grams]].sum(axis=0)
            wording[row] *= (len(grams) or 1) ** -0.5
        habits = Habits(*self._arrays["habits"][member].tolist())
        inputs = answer_inputs(prior, out_tokens[:, member], member, answers, wording, habits)
        scores: Floats = (inputs * self._arrays["alone"][member]).sum(axis=2)
        return scores.astype(np.float16)

    def _together(
        self, prior: Floats, pair: Pair, one: Halves, other: Halves, alike: Floats
    ) -> Halves:
        weights = self._arrays["together"][self._places[pair]]
        scores: Floats = (pair_inputs(prior, pair, one, other, alike) * weights).sum(axis=2)
        return scores.astype(np.float16)

    def save(self, folder: Path) -> None:
        """Write the scorer into a folder."""
        arrays = {name: np.ascontiguousarray(array) for name, array in self._arrays.items()}
        (folder / _FILE).write_bytes(save(arrays))

    @classmethod
    def load(cls, folder: Path) -> "AnswerScorer":
        """Restore what `save` wrote."""
        return cls(load((folder / _FILE).read_bytes()))


class Habits(NamedTuple):
    """How a member answered in training. Lengths are in log tokens.

    Attributes:
        counted: 1 if its tokens were counted. If not, lengths are always taken from the text.
        slope, intercept: Give the length from the logarithm of the characters.
        surprise: The mean of the length less the predicted one.
    """

    counted: float
    slope: float
    intercept: float
    shortest: float = -np.inf
    longest: float = np.inf
    usual: float = 0.0
    surprise: float = 0.0
    pass_rate: float = 0.0

    def lengths(self, answers: Sequence[SeenAnswer]) -> Floats:
        """Return the length of each answer, within the range that training saw."""
        tokens = np.array([seen.output_tokens for seen in answers], float)
        read = self.slope * np.log1p([seen.reading.length for seen in answers]) + self.intercept
        lengths: Floats = np.where((tokens >= 0) & bool(self.counted), np.log1p(tokens), read)
        return np.minimum(np.maximum(lengths, self.shortest), self.longest)


def pairs(members: int) -> list[Pair]:
    """Return the pairs of members whose answers are compared."""
    return [pair for pair in combinations(range(members), 2) if pair[0] < MOST_OPENERS]


def no_shifts(answers: NDArray[np.object_]) -> Shifts:
    """Return shifts of zero for (requests, members) answers, with the verdicts of their checks."""
    count, members = answers.shape
    checks = [seen.reading.check_passed if seen else None for seen in answers.ravel()]
    return Shifts(
        np.zeros((count, members, members), np.float16),
        np.zeros((count, len(pairs(members)), members), np.float16),
        np.array(checks, np.float16).reshape(count, members),
    )


def log_odds(quality: Floats) -> Floats:
    """Return the log-odds of qualities, none of which is taken as certain."""
    inside = np.minimum(np.maximum(quality, 1 - _SUREST), _SUREST)
    return np.asarray(np.log(inside / (1 - inside)))


def shifted(quality: Floats, terms: Sequence[NDArray[Any]]) -> Floats:
    """Add some terms to the log-odds of qualities."""
    return np.tanh(sum(terms, log_odds(quality)) * 0.5) * 0.5 + 0.5 if terms else quality


def agreements(one: NDArray[np.object_], other: NDArray[np.object_]) -> Floats:
    """Return the `agreement` of two members' answers to each of some requests."""
    found = [agreement(a.reading, b.reading) for a, b in zip(one, other, strict=True)]
    return np.array(found, float).reshape(-1, AGREEMENTS)


def answer_inputs(
    prior: Floats,
    out_tokens: Floats,
    member: int,
    answers: Sequence[SeenAnswer],
    wording: Floats,
    habits: Habits,
) -> Floats:
    """Return (requests, members, inputs) for one member's answers. The check is the first input."""
    readings, own = [seen.reading for seen in answers], prior[:, member]
    lengths = habits.lengths(answers)
    surprise = lengths - np.log1p(out_tokens) - habits.surprise
    surprise = np.minimum(np.maximum(surprise, -_MOST_SURPRISE), _MOST_SURPRISE)
    lengths -= habits.usual
    shared = (
        [0.0 if r.check_passed is None else r.check_passed - habits.pass_rate for r in readings],
        *wording.T,
        *(lengths, lengths**2, surprise, np.abs(surprise), surprise * own, own),
        [reading.marked for reading in readings],
        [reading.calls_tools for reading in readings],
    )
    return _by_member(shared, [prior])


def pair_inputs(prior: Floats, pair: Pair, one: Halves, other: Halves, alike: Floats) -> Floats:
    """Return (requests, members, inputs) for two answers. Their equality is the first input."""
    shifts = one, other
    own = [prior[:, m] + shift[:, m] for m, shift in zip(pair, shifts, strict=True)]
    same = alike[:, 0]
    shared = (*alike.T, *own, *(same * each for each in own))
    return _by_member(shared, [*shifts, prior, prior * same[:, None]])


def _by_member(shared: Sequence[Any], each: Sequence[NDArray[Any]]) -> Floats:
    """Join inputs that all members share with those that differ, and a last one that is 1."""
    inputs = np.ones((*each[0].shape, len(shared) + len(each) + 1))
    inputs[:, :, : len(shared)] = np.array(shared, float).T[:, None]
    for place, values in enumerate(each, len(shared)):
        inputs[:, :, place] = values
    return inputs
