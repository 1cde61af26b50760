"""Train a predictor, and predict each training request from the others."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from lrp.core.arrays import Floats
from lrp.core.prices import ASSUMED_OUTPUT_TOKENS
from lrp.errors import InputError
from lrp.features.scalars import TASK_BYTES
from lrp.features.types import Features, Ids
from lrp.model.layout import lay_out
from lrp.model.predictions import Predictions
from lrp.model.predictor import Predictor
from lrp.model.ridge import KernelRidge
from lrp.model.shared import learn_shared
from lrp.model.workloads import fit_recogniser

LEARNERS = ("shared", "lightgbm")


class Trained(NamedTuple):
    """A model, its out-of-fold predictions for the training requests, and a content-free log."""

    predictor: Predictor
    out_of_fold: Predictions
    log: dict[str, Any]


def train(
    features: Features,
    *,
    quality: Floats,
    out_tokens: Floats,
    sessions: NDArray[Any],
    valid: NDArray[np.bool_],
    workload: Ids | None = None,
    learner: str = "shared",
    ensemble_size: int = 5,
    seed: int = 42,
) -> Trained:
    """Learn each target's quality and output tokens. Equal inputs give equal bytes.

    Args:
        features: Of every request that is not held out for the test.
        quality: (requests, targets) in [0, 1]; NaN where not observed. So is `out_tokens`.
        sessions: Each request's session. Inner folds never split one.
        valid: The requests on which ``lightgbm`` stops early. ``shared`` learns from all alike.
        workload: Each request's workload as a number from 0, if they are to be recognised.
        learner: One of `LEARNERS`.
        ensemble_size: 1 for no spread, or up to 5 members.
    """
    if np.isnan(quality).all(axis=0).any():
        raise InputError("A target has no graded training request. Grade it, or leave it out.")
    out_tokens = _with_every_target(out_tokens)
    # BLAS adds up in an order that depends on its number of threads.
    with threadpool_limits(1):
        layout = lay_out(features, sessions, seed)
        ridge = KernelRidge(layout)
        recogniser = None if workload is None else fit_recogniser(ridge, workload)
        if learner == "shared":
            learned = learn_shared(layout, ridge, quality, out_tokens, ensemble_size, recogniser)
        else:
            from lrp.model.boosting import learn_trees

            learned = learn_trees(layout, quality, out_tokens, valid, ensemble_size, seed)
    spread = learned.spread if ensemble_size > 1 else None
    log = {
        "learner": learner,
        "landmarks": len(layout.landmarks.points),
        "ngram_buckets": len(layout.buckets),
        "brier_before": np.nanmean((learned.uncalibrated - quality) ** 2, axis=0).tolist(),
        "brier_after": np.nanmean((learned.quality - quality) ** 2, axis=0).tolist(),
    }
    arrays, recognised = {**layout.arrays(), **learned.arrays}, None
    if recogniser is not None:
        arrays["workload_weights"] = recogniser.weights.astype(np.float32)
        arrays["workload_bias"] = recogniser.bias.astype(np.float32)
        recognised = recogniser.held_out.argmax(axis=1)
    sizes = features.scalars[:, TASK_BYTES].astype(np.int64)
    out_of_fold = Predictions(
        learned.quality, learned.out_tokens, spread, layout.novelty, layout.topic, recognised, sizes
    )
    return Trained(Predictor(arrays), out_of_fold, log)


def _with_every_target(out_tokens: Floats) -> Floats:
    """Give a target with no token counts the mean of the others' on each request."""
    seen = ~np.isnan(out_tokens)
    if not seen.any():
        return np.full(out_tokens.shape, float(ASSUMED_OUTPUT_TOKENS))
    counts = seen.sum(axis=1, keepdims=True)
    typical = np.nansum(out_tokens, axis=1, keepdims=True) / np.where(counts, counts, np.nan)
    return np.where(seen.any(axis=0), out_tokens, typical)
