"""The policies that a learned one is compared with, as shares of each request per target."""

import numpy as np
from scipy.optimize import linprog

from lrp.bundle.manifest import Manifest
from lrp.core.arrays import Codes, Floats
from lrp.core.targets import Target
from lrp.evaluate.evidence import Evidence
from lrp.evaluate.replay import Replay, shares_of
from lrp.policy.config import Config


def baseline_shares(
    manifest: Manifest,
    config: Config,
    evidence: Evidence,
    replayed: Replay,
    *,
    anchor: int,
    floor: float,
    mix: Floats,
) -> dict[str, Floats]:
    """Return the seven policies by name, each as a (requests, targets) matrix."""
    size = replayed.est_cost.shape
    single = np.eye(size[1])
    strongest = int(np.argmax([card.bt_strength for card in manifest.trained]))
    cheapest = np.nan_to_num(replayed.est_cost, nan=np.inf).argmin(axis=1)
    weights = np.array([_weight(config, target) for target in evidence.grades.targets])
    weights = weights if weights.any() else np.ones(size[1])
    return {
        "lrp": replayed.shares,
        "always_cheapest": shares_of(cheapest, size[1]),
        "always_anchor": np.broadcast_to(single[anchor], size),
        "weighted_random": np.broadcast_to(weights / weights.sum(), size),
        "bt_only": np.broadcast_to(single[strongest], size),
        "best_fixed_mix": np.broadcast_to(mix, size),
        "oracle": shares_of(_oracle(evidence, floor), size[1]),
    }


def mix_at_cost(quality: Floats, cost: Floats, budget: float) -> Floats:
    """Return the best split of traffic within `budget`, or else the cheapest.

    Args:
        quality, cost: One of each per target. A target whose cost is NaN is not used.
    """
    bounds = [(0, 0 if np.isnan(each) else 1) for each in cost]
    limit, whole = max(budget, np.nanmin(cost)), np.ones((1, len(cost)))
    mix: Floats = linprog(-quality, [np.nan_to_num(cost)], [limit], whole, [1], bounds).x
    return mix.clip(0, 1)


def _weight(config: Config, target: Target) -> float:
    return sum(t.weight for t in config.targets if target.matches(Target(t.provider, t.model)))


def _oracle(evidence: Evidence, floor: float) -> Codes:
    """With hindsight: the cheapest answer that met the floor, else the cheapest of the best."""
    quality = np.nan_to_num(evidence.grades.quality, nan=-1.0)
    enough = quality >= np.minimum(floor, quality.max(axis=1, keepdims=True))
    cost = np.nan_to_num(evidence.grades.cost_usd, nan=np.finfo(float).max)
    choice: Codes = np.where(enough, cost, np.inf).argmin(axis=1)
    return choice
