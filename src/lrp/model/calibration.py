"""Small regressions on out-of-fold scores."""

import numpy as np
from scipy.special import expit

from lrp.core.arrays import Floats

_STEPS = 60
_LONGEST_STEP = 4.0
_LEVEL_PENALTY = 1e-3
_LEAST_SLOPE_PENALTY = 0.05
# Over the variance of the labels round the prior: a slope is doubted by about 0.5.
_SLOPE_PENALTY = 20.0


def fit_sigmoid(scores: Floats, labels: Floats, *, slope: float, noise: float) -> Floats:
    """Return the slope and intercept, in log-odds, that map scores to labels in [0, 1].

    The slope leans to the given one, the more so the greater the labels' variance round it.
    """
    design = np.column_stack((scores, np.ones(len(scores))))
    penalty = np.array([max(_SLOPE_PENALTY * noise, _LEAST_SLOPE_PENALTY), _LEVEL_PENALTY])
    prior = np.array([slope, 0.0])
    line = prior.copy()
    for _ in range(_STEPS):
        chance = expit(design @ line)
        curvature = (design.T * (chance * (1 - chance))) @ design + np.diag(penalty)
        step = np.linalg.solve(curvature, design.T @ (labels - chance) - penalty * (line - prior))
        line += step / max(1.0, np.abs(step).max() / _LONGEST_STEP)
        if np.abs(step).max() < 1e-4:
            break
    return line


def fit_shrunk(inputs: Floats, labels: Floats, *, prior: Floats, doubt: float | Floats) -> Floats:
    """Return linear weights (for centred inputs), given normal priors on them.

    Args:
        inputs: (rows, inputs).
        labels: (rows,).
        prior: The mean of each weight's prior; `doubt` is its standard deviation.
    """
    if len(labels) < 2:
        return prior
    centred, left = inputs - inputs.mean(axis=0), labels - inputs @ prior
    penalty = (left.var() + 1e-9) / np.broadcast_to(doubt, prior.shape) ** 2
    return prior + np.linalg.solve(centred.T @ centred + np.diag(penalty), centred.T @ left)


def token_shift(log_tokens: Floats, tokens: Floats) -> float:
    """Return what to add to predicted log tokens so that their total is the observed one."""
    return float(np.log((tokens.sum() + 1e-6) / (np.exp(log_tokens).sum() + 1e-6)))
