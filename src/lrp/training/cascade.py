"""Choose the members of a cascade, and train the scorer of their answers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrp.bundle.manifest import CascadeCard
from lrp.core.notes import Note
from lrp.errors import ConfigError, InputError
from lrp.evaluate.evidence import Evidence
from lrp.model.predictions import Predictions
from lrp.model.scorer import MOST_OPENERS, AnswerScorer, SeenAnswer, Shifts
from lrp.model.scorer_training import fit_forecast, train_scorer
from lrp.outcomes.grades import Outcomes
from lrp.policy.config import DEFAULT_MAX_CALLS

_MOST_MEMBERS = 6
# A cascade is replayed call by call, so its members must have answered the same requests.
_LEAST_ANSWERED = 0.8
# Where the check is rarer, too few requests could lean on it.
_LEAST_CHECKED = 0.5
# Targets are ranked at this value of quality, as a multiple of the anchor's mean cost.
_TYPICAL_VALUE = 5.0

NO_OPENER = Note(
    "No cascade was tried. It needs the anchor and a cheaper model, each with a graded answer and "
    f"a cost on {_LEAST_ANSWERED:.0%} of the requests."
)

_Answers = NDArray[np.object_]


class FittedScorer(NamedTuple):
    """A scorer, its card for the manifest, and its out-of-fold shifts."""

    scorer: AnswerScorer
    card: CascadeCard
    out_of_fold: Shifts


def calls_allowed(cascade: bool, max_calls: int | None, *, tuned: bool) -> int:
    """Return the most calls that a request may take, or say which setting is wrong."""
    if not cascade:
        if max_calls not in (None, 1):
            raise ConfigError("--max-calls bounds a cascade. Add --cascade, or leave it out.")
        return 1
    if max_calls is not None and (not isinstance(max_calls, int) or max_calls < 1):
        raise ConfigError(f"max_calls is {max_calls}. Give a whole number from 1, such as 3.")
    if not tuned:
        raise ConfigError("A cascade is tuned to a share of the anchor's quality. Add --retain.")
    return min(max_calls or DEFAULT_MAX_CALLS, _MOST_MEMBERS)  # no member is asked twice


def check_answers(outcomes: Outcomes) -> list[Note]:
    """Refuse outcomes from which no cascade can learn, and say what of them goes unused."""
    texts, checks = _known_shares(outcomes.answers)
    if not (texts or checks):
        raise InputError(
            f"--cascade learns from the models' answers, and {outcomes.grades.source} has none. "
            "Add a column `response` with each answer, or a column `check_passed` with what your "
            "own check said of it, or give the folder that `lrp fanout` and `lrp judge` wrote."
        )
    if texts and 0 < checks < _LEAST_CHECKED:
        needed = f"{_LEAST_CHECKED:.0%} are needed"
        return [Note(f"check_passed is not used: {checks:.0%} of the answers have it; {needed}.")]
    return []


def learn_scorer(
    training: Evidence, answers: _Answers, anchor: int, max_calls: int, seed: int
) -> FittedScorer | None:
    """Train on the answers of the trained targets; None if no target could open a cascade."""
    openers, others = _members(training, answers, anchor)
    if not openers:
        return None
    columns, predictions = openers + others, training.predictions
    texts, checks = _known_shares(answers[:, openers])
    needs_check = checks >= _LEAST_CHECKED or (checks > 0 and not texts)
    seen = _as_served(answers[:, columns], needs_check)
    scorer, shifts = train_scorer(
        seen,
        quality=training.grades.quality[:, columns],
        predicted=predictions.quality[:, columns],
        out_tokens=predictions.out_tokens[:, columns],
        sessions=training.sessions,
        seed=seed,
    )
    forecast = fit_forecast(
        shifts, predictions.quality[:, columns], seen.astype(bool), len(openers)
    )
    card = CascadeCard(
        columns=columns,
        openers=len(openers),
        max_calls=max_calls,
        needs_check=needs_check,
        reads_text=texts > 0,
        forecast=forecast.round(6).tolist(),
    )
    return FittedScorer(scorer, card, shifts)


def score_answers(
    scorer: AnswerScorer | None,
    card: CascadeCard | None,
    predictions: Predictions,
    answers: _Answers | None,
) -> Shifts | None:
    """Score answers that the scorer has not seen; None if they lack what it learned from."""
    if scorer is None or card is None or answers is None:
        return None
    texts, checks = _known_shares(answers[:, card.columns])
    if len(answers) and ((card.reads_text and not texts) or (card.needs_check and not checks)):
        return None
    quality, tokens = predictions.quality[:, card.columns], predictions.out_tokens[:, card.columns]
    return scorer.shifts(quality, tokens, _as_served(answers[:, card.columns], card.needs_check))


def _members(training: Evidence, answers: _Answers, anchor: int) -> tuple[list[int], list[int]]:
    """Return the targets that give most for their cost, and those that are most often wanted."""
    grades = training.grades
    known = answers.astype(bool) & ~np.isnan(grades.quality + grades.cost_usd)
    enough = known.mean(axis=0) >= _LEAST_ANSWERED
    usable = [c for c, price in enumerate(grades.prices) if enough[c] and price.known]
    if anchor not in usable:
        return [], []
    quality, cost = (
        np.where(known, table, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        for table in (grades.quality, grades.cost_usd)
    )
    merit = quality * cost[anchor] - cost * quality[anchor]
    cheaper = [column for column in usable if cost[column] < cost[anchor]]
    openers = sorted(cheaper, key=lambda column: -merit[column])[:MOST_OPENERS]
    worth = _TYPICAL_VALUE * cost[anchor] * training.predictions.quality - cost
    wanted = np.bincount(np.array(usable)[worth[:, usable].argmax(axis=1)], minlength=len(cost))
    others = [column for column in usable if column not in openers]
    others.sort(key=lambda column: (column != anchor, -wanted[column], -quality[column]))
    return openers, others[: _MOST_MEMBERS - len(openers)]


def _known_shares(answers: _Answers | None) -> tuple[float, float]:
    """Return the shares of some answers that have a text, and that have a verdict."""
    readings = [] if answers is None else [seen.reading for seen in answers.ravel() if seen]
    texts = sum(reading.length > 0 for reading in readings)
    checks = sum(reading.check_passed is not None for reading in readings)
    return texts / max(len(readings), 1), checks / max(len(readings), 1)


def _as_served(answers: _Answers, checked: bool) -> Any:
    """Leave out the verdicts of a check that serving will not be asked to run."""

    def unchecked(seen: SeenAnswer | None) -> SeenAnswer | None:
        if seen is None or seen.reading.check_passed is None:
            return seen
        return seen._replace(reading=seen.reading._replace(check_passed=None))

    return answers if checked else np.frompyfunc(unchecked, 1, 1)(answers)
