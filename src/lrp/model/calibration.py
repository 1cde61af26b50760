"""Turn scores into calibrated qualities."""

import numpy as np
from scipy.special import expit

from lrp.model.predictions import Floats

_STEPS = 50


def fit_logistic(scores: Floats, labels: Floats, penalty: float | Floats) -> Floats:
    """Return the weights, then the intercept, of a ridge logistic fit to labels in [0, 1]."""
    design = np.column_stack((scores, np.ones(len(scores))))
    penalties = np.append(np.broadcast_to(penalty, scores.shape[1]), 1e-3)
    weights = np.zeros(design.shape[1])
    for _ in range(_STEPS):
        chance = expit(design @ weights)
        curvature = (design.T * (chance * (1 - chance))) @ design + np.diag(penalties)
        step = np.linalg.solve(curvature, design.T @ (labels - chance) - penalties * weights)
        weights += step
        if np.abs(step).max() < 1e-5:
            break
    return weights
