"""Featurised outcomes, and the checks that they can carry a policy."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrp.bundle.manifest import MIN_TRAIN_ROWS
from lrp.dialects.request import Request
from lrp.errors import InputError
from lrp.evaluate.evidence import Shapes, shapes_of
from lrp.features.builder import Featurizer
from lrp.features.types import Features
from lrp.outcomes.grades import Grades, Outcomes
from lrp.outcomes.split import split_of

# A policy that is blind to the request needs no predictions, only each target's mean. This lets
# a table of 100 requests have some failed calls.
MIN_BLIND_ROWS = 80
_MIN_SESSIONS = 25
_MIN_TARGET_SESSIONS = 10
_MIN_TEST_SESSIONS = 5
_MIN_SHARED_ROWS = 100
_TEST_SHARES = 0.03, 0.5
_MORE_SESSIONS = (
    "A session is never split, and equal prompts share one. Give each independent conversation "
    "its own session_id, or add more varied requests."
)


@dataclass(frozen=True)
class Corpus:
    """Requests as features and scalars, with their grades and their split.

    Attributes:
        requests: With `featurizer`, what the features were made from, unless they were loaded.
        answers: As in `Outcomes`.
    """

    features: Features
    shapes: Shapes
    grades: Grades
    split: NDArray[np.str_]
    requests: Sequence[Request] = ()
    featurizer: Featurizer | None = None
    answers: NDArray[np.object_] | None = None

    @classmethod
    def of(
        cls, outcomes: Outcomes, featurizer: Featurizer, seed: int, ray_address: str | None = None
    ) -> "Corpus":
        """Featurise outcomes, and split them by session."""
        return cls(
            featurizer.batch(outcomes.requests, ray_address=ray_address),
            shapes_of(outcomes.requests),
            outcomes.grades,
            split_of(outcomes.grades.session_id, seed),
            outcomes.requests,
            featurizer,
            outcomes.answers,
        )

    def read_as_in(self, training: NDArray[np.bool_]) -> "Corpus":
        """Return the same requests, read by a featurizer that has learned from only these."""
        if (old := self.featurizer) is None:
            return self
        new = old.trained_on(compress(self.requests, training), self.grades.session_id[training])
        rows = [row for row, each in enumerate(self.requests) if new.view(each) != old.view(each)]
        features = self.features
        if rows:
            features = features.with_rows(rows, new.batch([self.requests[row] for row in rows]))
        return replace(self, features=features, featurizer=new)

    def __len__(self) -> int:
        return len(self.shapes)

    def take(self, rows: NDArray[Any]) -> "Corpus":
        """Return the requests named by an index array or a mask."""
        features, grades = self.features.take(rows), self.grades.take(rows)
        kept = [self.requests[row] for row in np.arange(len(self))[rows]] if self.requests else ()
        answers = None if self.answers is None else self.answers[rows]
        return Corpus(
            features, self.shapes[rows], grades, self.split[rows], kept, self.featurizer, answers
        )

    def without_test(self) -> "Corpus":
        """Return the same requests, with those of the test split given to training."""
        return replace(self, split=without_test(self.split))

    def only(self, columns: list[int]) -> "Corpus":
        """Return the outcomes of some targets."""
        answers = None if self.answers is None else self.answers[:, columns]
        return replace(self, grades=self.grades.only(columns), answers=answers)


@dataclass(frozen=True)
class TargetChoice:
    """Which columns of the grades are trained, and which one is the anchor."""

    trained: list[int]
    anchor: int


def without_test(split: NDArray[np.str_]) -> NDArray[np.str_]:
    """Return a split in which nothing is held out."""
    return np.where(split == "test", "train", split)


def without_models(grades: Grades, names: Sequence[str], anchors: Iterable[str]) -> Grades:
    """Return the outcomes of all targets but those that `--exclude` names."""
    excluded = {column for name in names for column in _find(grades, name, "--exclude")}
    for anchor in anchors:
        if excluded.issuperset(_find(grades, anchor, "--anchor")):
            raise InputError(f"--exclude leaves out the anchor, {anchor!r}. Name another --anchor.")
    return grades.only([c for c in range(len(grades.targets)) if c not in excluded])


def choose_targets(
    grades: Grades,
    split: NDArray[np.str_],
    anchor: str | None,
    provider: str | None = None,
    *,
    blind: bool = False,
    held_out: bool = True,
) -> TargetChoice:
    """Pick the targets with enough rows, and the anchor, from the training rows alone.

    Args:
        blind: Whether a policy that is blind to the request will do, if rows are few.
        held_out: Whether the policy is to be judged on the test split, and not cross-validated.

    Raises:
        InputError: If the outcomes cannot carry a policy; it says why and what to do.
    """
    source, names = grades.source, [str(target) for target in grades.targets]
    if len(names) < 2:
        which = f"one model only, {names[0]!r}" if names else "no model"
        raise InputError(
            f"{source} has outcomes of {which}. Routing needs at least two: grade a second model "
            "on the same requests, or exclude fewer."
        )
    named = None if anchor is None else find_anchor(grades, anchor, provider)
    quality = grades.quality[split != "test"]
    graded = ~np.isnan(quality)
    rows, least = graded.sum(axis=0), MIN_TRAIN_ROWS
    short = named if named is not None and rows[named] < np.sort(rows)[-2] else np.argsort(rows)[-2]
    check = _check_split if held_out else _check_sessions
    if blind and rows[short] < least:
        least = MIN_BLIND_ROWS
    if (~np.isnan(grades.quality)).sum(axis=0).max() >= least / (0.85 if held_out else 1):
        check(grades, split)  # few sessions can be why the rows are few
    if rows[short] < least:
        wanted = 100 if blind else 250 if held_out else MIN_TRAIN_ROWS
        raise InputError(
            f"{source}: {names[short]!r} has {rows[short]} graded training rows; {least} are "
            f"needed, for the anchor and for at least one other model. Grade {wanted} or more "
            "requests on each" + ("." if blind or held_out else ", or leave out --floor.")
        )
    check(grades, split)
    trained = np.flatnonzero(rows >= least).tolist()
    for column in trained:
        sessions = len(set(grades.session_id[split != "test"][graded[:, column]]))
        if sessions < _MIN_TARGET_SESSIONS:
            raise InputError(
                f"{source}: {names[column]!r} was graded in {sessions} sessions only; "
                f"{_MIN_TARGET_SESSIONS} are needed. Grade it in more, or --exclude it."
            )
    best = _best(grades.take(split != "test"), trained) if named is None else named
    check_anchor(grades.take(split != "test"), best)
    return TargetChoice(trained, best)


def _best(grades: Grades, columns: list[int]) -> int:
    """Return the target of the highest quality, like for like.

    A plain mean would crown the model that was only given easy requests. So two targets are
    compared on the requests that they share or, in a log, by weighting out who was given what.
    """
    graded = ~np.isnan(grades.quality)
    weight = graded / np.where(grades.propensity > 0, grades.propensity, 1.0)
    quality, best = np.nan_to_num(grades.quality), columns[0]
    for column in columns[1:]:
        pair = [best, column]
        shared = graded[:, pair].all(axis=1, keepdims=True)
        weights = shared if shared.sum() >= _MIN_SHARED_ROWS else weight[:, pair]
        means = (quality[:, pair] * weights).sum(axis=0) / weights.sum(axis=0)
        best = pair[means.argmax()]
    return best


def find_anchor(grades: Grades, name: str, provider: str | None = None) -> int:
    """Return the column of the one target that `--anchor` names."""
    found = _find(grades, name, "--anchor")
    if len(found) > 1 and provider:
        found = [i for i in found if grades.targets[i].provider == provider] or found
    if len(found) > 1:
        choices = " or ".join(str(grades.targets[i]) for i in found)
        raise InputError(f"The anchor {name!r} has several providers. Write {choices}.")
    return found[0]


def _find(grades: Grades, name: str, flag: str) -> list[int]:
    spellings = [(str(t), t.model, f"{t.provider}:{t.model}") for t in grades.targets]
    found = [i for i, forms in enumerate(spellings) if name in forms] or [
        i for i, forms in enumerate(spellings) if name.strip().lower() in map(str.lower, forms)
    ]
    if found:
        return found
    nearest = difflib.get_close_matches(name, [full for full, *_ in spellings], n=8, cutoff=0)
    raise InputError(
        f"{flag}: {name!r} is not a model in {grades.source}. Name one that is: "
        f"{', '.join(model[:80] for model in nearest)}."
    )


def _check_sessions(grades: Grades, split: NDArray[np.str_]) -> None:
    sizes = Counter(grades.session_id.tolist())
    if len(sizes) < _MIN_SESSIONS or max(sizes.values()) > len(split) / 2:
        raise InputError(
            f"{grades.source}: its {len(grades):,} requests fall into {len(sizes):,} sessions, of "
            f"which the largest has {max(sizes.values()):,}. Cross-validation needs "
            f"{_MIN_SESSIONS} sessions, and none with over half of the requests. {_MORE_SESSIONS}"
        )


def _check_split(grades: Grades, split: NDArray[np.str_]) -> None:
    test = split == "test"
    least, most = _TEST_SHARES
    held = len(set(grades.session_id[test]))
    if held < _MIN_TEST_SESSIONS or not least <= test.mean() <= most:
        raise InputError(
            f"{grades.source}: its {len(grades):,} requests fall into "
            f"{len(set(grades.session_id)):,} sessions, which leaves {test.sum():,} requests in "
            f"{held:,} for the test split; it needs {_MIN_TEST_SESSIONS} sessions, and {least:.0%} "
            f"to {most:.0%} of the requests. {_MORE_SESSIONS}"
        )


def check_anchor(grades: Grades, anchor: int) -> None:
    """Refuse an anchor that no saving can be measured against."""
    name, price = str(grades.targets[anchor]), grades.prices[anchor]
    if not price.known:
        raise InputError(
            f"The anchor {name!r} has no price, so no saving can be measured. Add it to a --prices "
            "file with the columns model, input_usd_per_million and output_usd_per_million."
        )
    if not price.cost(1, 1):
        raise InputError(
            f"The anchor {name!r} costs nothing, so there is nothing to save. Correct its price, "
            "or name the model that you pay for with --anchor."
        )
    if not np.nansum(grades.quality[:, anchor]) > 0:
        raise InputError(
            f"The anchor {name!r} has a quality of 0 on every training row of {grades.source}. "
            "Check the quality column, or choose another --anchor."
        )
