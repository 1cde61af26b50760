"""Train the answer scorer, and score each training request's answers from the other requests."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from threadpoolctl import threadpool_limits

from lrp.core.arrays import Floats
from lrp.dialects.request import BYTES_PER_TOKEN
from lrp.features.types import Features, Ids, offsets_of
from lrp.model.layout import FOLDS, Wording, inner_folds
from lrp.model.ridge import FINAL, fit_wording
from lrp.model.scorer import (
    AnswerScorer,
    Habits,
    SeenAnswer,
    Shifts,
    agreements,
    answer_inputs,
    log_odds,
    no_shifts,
    pair_inputs,
    pairs,
)

# Ridge penalties on standardised inputs. The first input, a check or an equal final answer, is
# expected to say much, and the others little.
_PENALTY, _FIRST_PENALTY, _LEVEL_PENALTY = 25.0, 2.0, 1.0
# An answer says much the same of every member that did not give it. Their weights are drawn this
# far together, or noise in their differences would look like a reason to prefer one.
_POOLING = 0.5
_MOST_STEPS, _MOST_HALVINGS = 30, 20
_SETTLED = 0.01  # a gain in log-likelihood that is not worth another step
_LEAST_CURVATURE = 0.02  # keeps Newton's steps short where an input all but settles the label


class TrainedScorer(NamedTuple):
    """A scorer, with its out-of-fold shifts for the training requests."""

    scorer: AnswerScorer
    out_of_fold: Shifts


def train_scorer(
    answers: NDArray[np.object_],
    *,
    quality: Floats,
    predicted: Floats,
    out_tokens: Floats,
    sessions: NDArray[Any],
    seed: int,
) -> TrainedScorer:
    """Learn what answers add to the predictions. Every matrix is (requests, members).

    Args:
        answers: A `SeenAnswer`, or None where the member gave none.
        quality: NaN where not observed.
        predicted, out_tokens: The predictions from the request, out of fold.
    """
    session = np.unique(sessions, return_inverse=True)[1]
    folds = inner_folds(session, np.random.default_rng(seed))
    prior, answered, shifts = log_odds(predicted), answers.astype(bool), no_shifts(answers)
    arrays: dict[str, NDArray[Any]] = {}
    all_habits, alone, together = [], [], []
    with threadpool_limits(1):
        for member in range(answers.shape[1]):
            rows = answered[:, member]
            seen, expected = answers[rows, member].tolist(), out_tokens[rows, member]
            wording = _wording_of(seen, session[rows], folds[rows])
            worded = fit_wording(wording, _misses((quality - predicted)[rows], member))
            arrays[f"buckets.{member}"] = wording.buckets
            arrays[f"wording.{member}"] = worded.weights[FINAL].astype(np.float32)
            all_habits.append(habits := _habits(seen, expected))
            inputs = answer_inputs(prior[rows], expected, member, seen, worded.held_out, habits)
            weights, scores = _fit_logistic(
                inputs, prior[rows], quality[rows], folds[rows], [member]
            )
            alone.append(weights)
            shifts.alone[rows, member] = scores
        for place, (a, b) in enumerate(pairs(answers.shape[1])):
            rows = answered[:, a] & answered[:, b]
            one, other = shifts.alone[rows, a], shifts.alone[rows, b]
            alike = agreements(answers[rows, a], answers[rows, b])
            inputs = pair_inputs(prior[rows], (a, b), one, other, alike)
            weights, shifts.together[rows, place] = _fit_logistic(
                inputs, prior[rows] + one + other, quality[rows], folds[rows], [a, b]
            )
            together.append(weights)
    learned = {"habits": all_habits, "alone": alone, "together": together}
    arrays |= {name: np.array(values) for name, values in learned.items()}
    return TrainedScorer(AnswerScorer(arrays), shifts)


def fit_forecast(shifts: Shifts, predicted: Floats, answered: NDArray[Any], openers: int) -> Floats:
    """Describe what asking each opener may reveal, as two cases: bad news of it, and good.

    Returns:
        (the opener asked before, or the last place for none; the opener; the case; numbers). The
        numbers are the case's chance if the answer is right, its chance if the answer is wrong,
        and its mean shift of each member's log-odds.
    """
    forecast = np.zeros((openers + 1, openers, 2, 2 + predicted.shape[1]))
    for place, opener in np.ndindex(openers + 1, openers):
        before = [place] if place not in (opener, openers) else []
        rows = answered[:, [*before, opener]].all(axis=1)
        old, new = (shifts.quality(predicted[rows], s, rows) for s in (before, [*before, opener]))
        change = log_odds(new) - log_odds(old)
        good = change[:, opener] > change[:, opener].sum() / max(len(change), 1)
        cases = np.array([~good, good], float)
        counts = cases @ np.column_stack((new[:, opener], 1 - new[:, opener])) + 1
        means = cases @ change / (cases.sum(axis=1, keepdims=True) + 1)
        forecast[place, opener] = np.hstack((counts / counts.sum(axis=0), means))
    return forecast


def _wording_of(answers: list[SeenAnswer], session: Ids, folds: Ids) -> Wording:
    grams, nothing = [seen.reading.grams for seen in answers], np.zeros((len(answers), 0), "f4")
    features = Features(nothing, nothing, np.concatenate(grams), offsets_of(list(map(len, grams))))
    return Wording.of(features, np.unique(session, return_inverse=True)[1], folds)


def _misses(left: Floats, member: int) -> Floats:
    """Return what the prediction missed of a member's own quality, and of the others' mean."""
    left = np.nan_to_num(left)
    both = np.column_stack((left[:, member], np.delete(left, member, axis=1).mean(axis=1)))
    return np.asarray(both - both.mean(axis=0))


def _habits(answers: list[SeenAnswer], out_tokens: Floats) -> Habits:
    tokens = np.log1p(np.array([seen.output_tokens for seen in answers], float))
    characters, counted = np.log1p([seen.reading.length for seen in answers]), ~np.isnan(tokens)
    habits = Habits(0.0, 1.0, -np.log(BYTES_PER_TOKEN))
    if counted.mean() > 0.5:
        x, y = characters[counted], tokens[counted]
        slope = ((x - x.mean()) * y).mean() / x.var() if np.ptp(x) else 0.0
        habits = Habits(1.0, slope, y.mean() - slope * x.mean())
    lengths = habits.lengths(answers)
    checks = [s.reading.check_passed for s in answers if s.reading.check_passed is not None]
    return habits._replace(
        shortest=lengths.min(),
        longest=lengths.max(),
        usual=lengths.mean(),
        surprise=(lengths - np.log1p(out_tokens)).mean(),
        pass_rate=sum(checks) / max(len(checks), 1),
    )


def _fit_logistic(
    inputs: Floats, offsets: Floats, labels: Floats, folds: Ids, answered: list[int]
) -> tuple[Floats, Floats]:
    """Fit a logistic regression for each member, on top of some log-odds.

    An input that never varies gets no weight, so serving ignores what training never saw.

    Args:
        inputs: (requests, members, inputs), of which the last is 1.
        answered: The members whose answers the inputs describe.

    Returns:
        The (members, inputs) weights, and each request's scores with its fold left out. Those
        are one Newton step away from the whole fit.
    """
    mean, spread = inputs.mean(axis=0), inputs.std(axis=0)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    mean[:, -1], scale[:, -1] = 0, 1
    design = np.ascontiguousarray(((inputs - mean) * scale).transpose(1, 0, 2))
    seen, targets = ~np.isnan(labels.T), np.nan_to_num(labels.T)
    penalty = np.array([_FIRST_PENALTY, *[_PENALTY] * (inputs.shape[2] - 2), _LEVEL_PENALTY])

    def slopes(weights: Floats, rows: Any) -> tuple[Floats, Floats]:
        part = design[:, rows]
        chance = expit(offsets.T[:, rows] + (part @ weights[:, :, None])[:, :, 0])
        bend = np.maximum(chance * (1 - chance), _LEAST_CURVATURE) * seen[:, rows]
        miss = (targets[:, rows] - chance) * seen[:, rows]
        return part.transpose(0, 2, 1) @ (part * bend[:, :, None]), (miss[:, None] @ part)[:, 0]

    def loss(weights: Floats) -> Floats:
        scores = offsets.T + (design @ weights[:, :, None])[:, :, 0]
        misfit = ((np.logaddexp(0, scores) - targets * scores) * seen).sum(axis=1)
        return np.asarray(misfit + weights**2 @ penalty / 2)

    def stepped(weights: Floats, curvature: Floats, slope: Floats) -> Floats:
        pull = (slope - penalty * weights)[:, :, None]
        return weights + np.linalg.solve(curvature + np.diag(penalty), pull)[:, :, 0]

    def pooled(weights: Floats) -> Floats:
        weights, others = weights.copy(), np.delete(np.arange(len(weights)), answered)
        own = weights[others, :-1]
        weights[others, :-1] += _POOLING * (own.sum(axis=0) / max(len(own), 1) - own)
        return weights

    weights, scores = np.zeros_like(mean), np.zeros(labels.shape)
    before = loss(weights)
    for _ in range(_MOST_STEPS):
        step = stepped(weights, *slopes(weights, slice(None))) - weights
        # Where a rare input contradicts a sure prior, whole steps swing between the two extremes.
        for _ in range(_MOST_HALVINGS):
            if not (worse := (after := loss(weights + step)) > before + 1e-6).any():
                break
            step[worse] /= 2
        weights, gain, before = weights + step, before - after, after
        if gain.max() < _SETTLED:
            break
    curvature, slope = slopes(weights, slice(None))
    for rows in (folds == fold for fold in range(FOLDS)):
        own_curvature, own_slope = slopes(weights, rows)
        without = pooled(stepped(weights, curvature - own_curvature, slope - own_slope))
        scores[rows] = (design[:, rows] @ without[:, :, None])[:, :, 0].T
    weights = pooled(weights) * scale
    weights[:, -1] -= (weights * mean).sum(axis=1)
    return weights, scores
