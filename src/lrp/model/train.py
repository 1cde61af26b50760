"""Train a predictor, and predict each training request from the others."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from lrp.features.types import Features
from lrp.model.calibration import fit_logistic
from lrp.model.predictions import Floats, Predictions
from lrp.model.predictor import Predictor
from lrp.model.space import Space, squared_distances

LEARNERS = ("shared", "lightgbm")


class Trained(NamedTuple):
    """A model, its out-of-fold predictions for the training requests, and a content-free log."""

    predictor: Predictor
    out_of_fold: Predictions
    log: dict[str, Any]


@threadpool_limits.wrap(1)
def train(
    features: Features,
    *,
    quality: Floats,
    out_tokens: Floats,
    sessions: NDArray[Any],
    valid: NDArray[np.bool_],
    learner: str = "shared",
    ensemble_size: int = 5,
    seed: int = 42,
) -> Trained:
    """Train on (requests, targets) outcomes, in which NaN is not observed."""
    rng = np.random.default_rng(seed)
    n, m = quality.shape
    session = np.unique(sessions, return_inverse=True)[1]
    folds = rng.permutation(session.max() + 1)[session] % 5
    logs = np.log1p(features.scalars)
    varied = np.ptp(logs, axis=0) > 0
    scale = varied * 0.5 / np.maximum(logs.std(0), 1e-3) / max(varied.sum(), 1) ** 0.5
    frame = features.embedding.mean(0), logs.min(0), logs.max(0), logs.mean(0), scale.astype("f4")
    points = Space(*frame, logs, folds, logs).points(features.embedding, features.scalars)
    marks = points[rng.permutation(n)[: max(min(n // 6, 500), 1)]]
    owner = squared_distances(points, marks).argmin(1)
    marks = np.array([points[owner == k].mean(0) for k in np.unique(owner)])
    distances = squared_distances(points, marks)
    familiar = np.array([max(np.quantile(distances.min(1), 0.975) * 1.2, 0.2)], np.float32)
    topics = squared_distances(marks, marks[:16]).argmin(1)
    space = Space(*frame, marks, topics, familiar)
    kernel = np.exp(-0.7 * distances).astype(float)
    prior = np.exp(-0.7 * squared_distances(marks, marks).astype(float)) + 1e-3 * np.eye(len(marks))
    labels = np.hstack((quality, np.log1p(out_tokens)))
    means = np.nansum(labels, 0) / np.maximum((~np.isnan(labels)).sum(0), 1)
    centred = np.nan_to_num(labels - means)

    def solve(rows: NDArray[Any]) -> Floats:
        part = kernel[rows]
        return np.linalg.solve(part.T @ part + 2 * prior, part.T @ centred[rows])

    fits = [solve(folds >= 0), *(solve(folds != fold) for fold in range(5))]
    scores = np.zeros_like(centred)
    for fold in range(5):
        scores[folds == fold] = kernel[folds == fold] @ fits[fold + 1]
    seen = ~np.isnan(labels)
    lines = np.array(
        [fit_logistic(scores[seen[:, j], j, None], quality[seen[:, j], j], 0.01) for j in range(m)]
    )
    shift = np.log(
        (np.nansum(out_tokens, 0) + 1e-6) / ((np.exp(scores) * seen)[:, m:].sum(0) + 1e-6)
    )
    members = np.array([fit[:, :m] * lines[:, 0] for fit in fits[:ensemble_size]])
    heads = {"members": members, "bias": lines[:, 1], "tokens": fits[0][:, m:], "token_bias": shift}
    predictor = Predictor(space, {name: array.astype(np.float32) for name, array in heads.items()})
    inside = predictor.batch(features, spread=True)
    calibrated = 1 / (1 + np.exp(-scores[:, :m] * lines[:, 0] - lines[:, 1]))
    tokens = np.exp(scores[:, m:] + shift)
    log = {
        "learner": learner,
        "brier_before": np.nanmean(((scores + means)[:, :m] - quality) ** 2, 0).tolist(),
        "brier_after": np.nanmean((calibrated - quality) ** 2, 0).tolist(),
    }
    held = Predictions(calibrated, tokens, inside.spread, inside.novelty, inside.topic)
    return Trained(predictor, held, log)
