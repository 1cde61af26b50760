"""Featurised outcomes, and the checks that they can carry a policy."""

import difflib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrp.bundle.manifest import MIN_TRAIN_ROWS
from lrp.errors import InputError
from lrp.evaluate.evidence import Shapes, shapes_of
from lrp.features.builder import Featurizer
from lrp.features.types import Features
from lrp.outcomes.grades import Grades, Outcomes
from lrp.outcomes.split import split_of

_MIN_TEST_SESSIONS = 5
_MIN_SHARED_ROWS = 100
_TEST_SHARES = 0.03, 0.5


@dataclass(frozen=True)
class Corpus:
    """Requests as features and scalars, with their grades and their split."""

    features: Features
    shapes: Shapes
    grades: Grades
    split: NDArray[np.str_]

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
        )

    def __len__(self) -> int:
        return len(self.shapes)

    def take(self, rows: NDArray[Any]) -> "Corpus":
        """Return the requests named by an index array or a mask."""
        features, grades = self.features.take(rows), self.grades.take(rows)
        return Corpus(features, self.shapes[rows], grades, self.split[rows])

    def only(self, columns: list[int]) -> "Corpus":
        """Return the outcomes of some targets."""
        return replace(self, grades=self.grades.only(columns))


@dataclass(frozen=True)
class TargetChoice:
    """Which columns of the grades are trained, and which one is the anchor."""

    trained: list[int]
    anchor: int


def choose_targets(
    grades: Grades, split: NDArray[np.str_], anchor: str | None, provider: str | None = None
) -> TargetChoice:
    """Pick the targets with enough rows, and the anchor, from the training rows alone.

    Raises:
        InputError: If the outcomes cannot carry a policy; it says why and what to do.
    """
    source, names = grades.source, [str(target) for target in grades.targets]
    if len(names) < 2:
        raise InputError(
            f"{source} has outcomes of one model only, {names[0]!r}. Routing needs at least two: "
            "grade a second model on the same requests."
        )
    named = None if anchor is None else _find_anchor(grades, anchor, provider)
    quality = grades.quality[split != "test"]
    rows = (~np.isnan(quality)).sum(axis=0)
    trained = np.flatnonzero(rows >= MIN_TRAIN_ROWS).tolist()
    if (~np.isnan(grades.quality)).sum(axis=0).max() * 0.85 >= MIN_TRAIN_ROWS:
        _check_split(grades, split)
    if len(trained) < 2 or (named is not None and named not in trained):
        short = named if named is not None and named not in trained else np.argsort(-rows)[1]
        raise InputError(
            f"{source}: {names[short]!r} has {rows[short]} graded training rows; {MIN_TRAIN_ROWS} "
            "are needed, for the anchor and for at least one other model. The test split takes "
            "15%, so grade 250 or more requests on each."
        )
    _check_split(grades, split)
    best = _best(grades.take(split != "test"), trained) if named is None else named
    _check_anchor(grades, best, float(np.nanmean(quality[:, best])))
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


def _find_anchor(grades: Grades, name: str, provider: str | None) -> int:
    spellings = [(str(t), t.model, f"{t.provider}:{t.model}") for t in grades.targets]
    found = [i for i, forms in enumerate(spellings) if name in forms] or [
        i for i, forms in enumerate(spellings) if name.strip().lower() in map(str.lower, forms)
    ]
    if len(found) > 1 and provider:
        found = [i for i in found if grades.targets[i].provider == provider] or found
    if len(found) == 1:
        return found[0]
    if found:
        choices = " or ".join(spellings[i][0] for i in found)
        raise InputError(f"The anchor {name!r} has several providers. Write {choices}.")
    names = [full for full, *_ in spellings]
    nearest = difflib.get_close_matches(name, names, n=8, cutoff=0)
    raise InputError(
        f"The anchor {name!r} is not a model in {grades.source}. Set --anchor to one that is: "
        f"{', '.join(model[:80] for model in nearest)}."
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
            f"to {most:.0%} of the requests. A session is never split, and equal prompts share "
            "one. Give each independent conversation its own session_id, or add more varied "
            "requests."
        )


def _check_anchor(grades: Grades, anchor: int, quality: float) -> None:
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
    if not quality > 0:
        raise InputError(
            f"The anchor {name!r} has a quality of 0 on every training row of {grades.source}. "
            "Check the quality column, or choose another --anchor."
        )
