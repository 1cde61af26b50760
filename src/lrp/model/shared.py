"""The shared learner: pooled ridges, calibrated on out-of-fold scores."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lrp.core.arrays import Floats
from lrp.model.calibration import fit_sigmoid, token_shift
from lrp.model.layout import FOLDS, Layout, chunks
from lrp.model.pooling import Pooled, pool
from lrp.model.ridge import FINAL, KernelRidge
from lrp.model.space import Arrays
from lrp.model.workloads import Recogniser, workload_effects


class Learned(NamedTuple):
    """A learner's arrays for `Predictor`, and its out-of-fold (requests, targets) predictions."""

    arrays: Arrays
    uncalibrated: Floats
    quality: Floats
    out_tokens: Floats
    spread: Floats


def learn_shared(
    layout: Layout,
    ridge: KernelRidge,
    quality: Floats,
    out_tokens: Floats,
    members: int,
    recogniser: Recogniser | None = None,
) -> Learned:
    """Fit all targets together. NaN is not observed."""
    good = pool(layout, ridge, quality, wording=True)
    long = pool(layout, ridge, np.log1p(out_tokens), wording=False)
    slope, level = _calibrate(good)
    odds = good.held_out * slope + level
    shifts = np.array(
        [
            token_shift(scores[~np.isnan(tokens)], tokens[~np.isnan(tokens)])
            for scores, tokens in zip(long.held_out.T, out_tokens.T, strict=True)
        ]
    )
    weights = good.kernel[FINAL] * slope
    if recogniser is not None:
        effects, held_out = workload_effects(
            recogniser.held_out, layout.folds, quality, expit(odds)
        )
        weights, odds = weights + recogniser.weights @ effects, odds + held_out
    kernel = np.hstack((weights, long.kernel[FINAL]))
    bias = np.append(level, shifts) - ridge.mean @ kernel
    by_fold = (good.kernel[:FOLDS] * slope).transpose(1, 0, 2)
    arrays = {
        "kernel_weights": kernel,
        "wording_weights": good.wording,
        "wording_loadings": np.hstack((good.loadings * slope, np.zeros_like(good.loadings))),
        "bias": bias,
        "deviations": _deviations(by_fold[:, :members]),
    }
    means = np.nanmean(quality, axis=0)
    return Learned(
        {name: array.astype(np.float32) for name, array in arrays.items()},
        np.clip(good.held_out + means, 0, 1),
        expit(odds),
        np.exp(long.held_out + shifts),
        _held_out_spread(layout, by_fold, odds),
    )


def _calibrate(pooled: Pooled) -> Floats:
    """Return the targets' slopes, and their intercepts.

    A sigmoid, because the steps of an isotonic curve are noise in the differences between
    targets, and the differences are what routing acts on.
    """
    lines = []
    for scores, labels in zip(pooled.held_out.T, pooled.labels.T, strict=True):
        seen = ~np.isnan(labels)
        scores, labels = scores[seen], labels[seen]
        chance = np.clip(scores - scores.mean() + labels.mean(), 0.05, 0.95)
        # The scores are already in units of quality, and this slope would keep them so.
        slope = 1 / float((chance * (1 - chance)).mean())
        lines.append(fit_sigmoid(scores, labels, slope=slope, noise=float((labels - scores).var())))
    return np.array(lines).T


def _deviations(by_fold: Floats) -> Floats:
    """Turn (landmarks, folds, targets) weights into the members' departures from the model.

    Fits that share most of their rows differ too little, so the jackknife's factor widens them
    to the spread that refits on fresh samples would have.
    """
    count = by_fold.shape[1]
    widen = ((FOLDS - 1) ** 2 / FOLDS * count / max(count - 1, 1)) ** 0.5
    return np.asarray((by_fold - by_fold.mean(axis=1, keepdims=True)) * widen)


def _held_out_spread(layout: Layout, by_fold: Floats, odds: Floats) -> Floats:
    spread = np.zeros_like(odds)
    for fold in range(FOLDS):
        # The one fit that never saw a request differs from the rest by that request's outcome.
        deviations = _deviations(np.delete(by_fold, fold, axis=1)).astype(np.float32)
        for rows in chunks(np.flatnonzero(layout.folds == fold)):
            kernel = np.exp(layout.landmarks.closeness(layout.points(rows)))
            spread[rows] = expit(odds[rows, None] + np.tensordot(kernel, deviations, 1)).std(axis=1)
    return spread
