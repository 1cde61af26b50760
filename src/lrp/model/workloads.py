"""Recognise a request's workload, and learn which targets suit each workload."""

from typing import NamedTuple

import numpy as np

from lrp.core.arrays import Floats
from lrp.features.types import Ids
from lrp.model.layout import FOLDS
from lrp.model.ridge import FINAL, KernelRidge

# In requests: a workload of this size has half of its observed effect taken as real.
_PENALTIES = (30.0, 100.0, 300.0, 1000.0, 3000.0, 1e12)
_LEAST_SLOPE = 0.05


class Recogniser(NamedTuple):
    """A score for each workload, near 1 for a request's own and near 0 for the others.

    Attributes:
        weights: (landmarks, workloads); with `bias`, a linear map of the kernel.
        held_out: (requests, workloads), by the fit that left each request's fold out.
    """

    weights: Floats
    bias: Floats
    held_out: Floats


def fit_recogniser(ridge: KernelRidge, workload: Ids) -> Recogniser:
    """Regress on each request's workload, which is a number from 0."""
    labels = np.eye(workload.max() + 1)[workload]
    shares = labels.mean(axis=0)
    fit = ridge.fit(labels - shares)
    weights = np.asarray(fit.weights[FINAL], np.float64)
    return Recogniser(weights, shares - ridge.mean @ weights, fit.held_out + shares)


def workload_effects(
    scores: Floats, folds: Ids, quality: Floats, predicted: Floats
) -> tuple[Floats, Floats]:
    """Fit what the workload says about the differences between targets, beyond `predicted`.

    Those differences are mostly noise, so the kernel shrinks them hard in all of its hundreds of
    directions. The workloads are a few directions that the user has marked as ones that matter.

    Args:
        scores: The recogniser's, out of fold.
        quality: (requests, targets); NaN where not observed.

    Returns:
        The (workloads, targets) weights on the scores, in log-odds, and their sum for each
        request, out of fold.
    """
    seen = ~np.isnan(quality)
    left = np.nan_to_num(quality - predicted)
    common = left.sum(axis=1, keepdims=True) / np.maximum(seen.sum(axis=1, keepdims=True), 1)
    left, centred = (left - common) * seen, scores - scores.mean(axis=0)
    members = [folds == fold for fold in range(FOLDS)]
    grams = np.array([centred[own].T @ centred[own] for own in members])
    moments = np.array([centred[own].T @ left[own] for own in members])

    def solve(penalty: float, gram: Floats, moment: Floats) -> Floats:
        return np.asarray(np.linalg.solve(gram + penalty * np.eye(scores.shape[1]), moment))

    def by_fold(penalty: float) -> Floats:
        return solve(penalty, grams.sum(axis=0) - grams, moments.sum(axis=0) - moments)

    def error(penalty: float) -> float:
        weights = by_fold(penalty)
        return float((weights * (grams @ weights - 2 * moments)).sum())

    penalty, inside = min(_PENALTIES, key=error), scores.clip(0, 1) + 1e-9
    slope = inside.T @ (predicted * (1 - predicted)) / inside.sum(axis=0)[:, None]
    slope = np.maximum(slope, _LEAST_SLOPE)  # of the sigmoid, which turns quality into log-odds
    held_out = np.zeros_like(predicted)
    for own, weights in zip(members, by_fold(penalty), strict=True):
        held_out[own] = centred[own] @ (weights / slope)
    return solve(penalty, grams.sum(axis=0), moments.sum(axis=0)) / slope, held_out
