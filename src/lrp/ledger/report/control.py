"""What the routed conversations would have cost on the anchor, judged from the control.

This is a survey's regression estimator. The control is a random sample with known chances, so the
estimate is sound whether or not the regression is: a good covariate only narrows the interval.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from lrp.core.arrays import Floats
from lrp.evaluate.intervals import Measure

# The interval is shown as 95%. A sample of skewed costs often lacks the dearest, so it takes more.
_LEVEL = 0.98
LEAST_CONTROLS = 5
_LEAST_EFFECTIVE = 3
_MOST_CHANCE = 0.999

# A conversation while one share applied to it, from the first request that the policy would move.
CONVERSATION = np.dtype(
    [
        ("cluster", np.uint32),  # equal for the parts of a conversation that outlasts a share
        ("routed", np.bool_),
        ("chance", np.float32),  # of being routed
        ("starts", np.float32),  # equal first prompts share a key, so there may be many
        ("predicted", np.float32),  # the anchor's predicted cost of those first requests
        ("paid", np.float64),
        ("guessed", np.float32),  # the part of `paid` that stands in for unknown costs
        ("repriced", np.float32),  # its real tokens at the anchor's price
    ]
)
Conversations = NDArray[np.void]


def saving_of(conversations: Conversations) -> Measure | None:
    """Return what the routed ones saved in USD, or None if the control is too small to say."""
    routed, control = (conversations[conversations["routed"] == arm] for arm in (True, False))
    chance = _chance(control)
    weight = chance / (1 - chance)  # the routed conversations that each stands for
    _, cluster = np.unique(control["cluster"], return_inverse=True)
    if not len(routed) or len(mass := np.bincount(cluster, weight)) < LEAST_CONTROLS:
        return None
    if (effective := mass.sum() ** 2 / (mass @ mass)) < _LEAST_EFFECTIVE:
        return None

    sample, wanted = _covariates(control), _covariates(routed).sum(axis=0)
    stretch, residual = _regress(sample, control["paid"], weight, wanted)
    on_anchor = float(weight * stretch @ control["paid"])
    errors = np.bincount(cluster, stretch * residual * np.sqrt(chance) / (1 - chance))
    # Without one more conversation's error, equal costs would claim that none can ever differ.
    variance = errors @ errors + (on_anchor / effective / 2) ** 2
    critical = float(stdtrit(effective - 1, (1 + _LEVEL) / 2))
    down = critical * np.sqrt(variance)
    up = critical * np.sqrt(max(variance, _variance_by_routed(routed)))

    guessed = float(np.abs(weight * stretch) @ control["guessed"])
    paid = float(routed["paid"].sum())
    low = max(on_anchor - down - guessed, 0.0) - paid - float(routed["guessed"].sum())
    high = on_anchor + up + guessed - paid + float(routed["guessed"].sum())
    return Measure(max(on_anchor, 0.0) - paid, float(low), float(high))


def _chance(conversations: Conversations) -> Floats:
    return np.minimum(conversations["chance"].astype(np.float64), _MOST_CHANCE)


def _covariates(conversations: Conversations) -> Floats:
    return np.stack([conversations["starts"], conversations["predicted"]], 1, dtype=np.float64)


def _regress(x: Floats, y: Floats, weight: Floats, wanted: Floats) -> tuple[Floats, Floats]:
    """Fit costs whose spread grows with their size. No covariate may lower a cost.

    Returns:
        The factors by which the weights must stretch for the sample's covariates to add up to
        `wanted`, and each residual from a fit without that conversation.
    """
    scale = weight @ x
    x, wanted = x[:, scale > 0] / scale[scale > 0], wanted[scale > 0] / scale[scale > 0]
    scaled = x / x.sum(axis=1, keepdims=True).clip(np.finfo(np.float32).tiny)
    inverse = np.linalg.pinv(scaled.T @ (x * weight[:, None]), rcond=1e-6)
    slopes = inverse @ (scaled.T @ (weight * y))
    if len(slopes) > 1 and slopes.min() < 0:
        best = [int(slopes.argmax())]
        return _regress(x[:, best], y, weight, wanted[best])
    leverage = weight * np.einsum("ij,ij->i", scaled @ inverse, x)
    return scaled @ (inverse @ wanted), (y - x @ slopes) / (1 - leverage.clip(max=0.9))


def _variance_by_routed(routed: Conversations) -> float:
    """Return the estimate's variance as the routed arm shows it.

    That arm is up to 19 times as large, so it has the rare dear conversations that the control
    may lack. Its costs are the policy's doing, so they may widen the interval but never move it.
    """
    x, ones = _covariates(routed), np.ones(len(routed))
    _, residual = _regress(x, routed["repriced"].astype(np.float64), ones, x.sum(axis=0))
    return float(residual**2 @ (1 / (1 - _chance(routed))))
