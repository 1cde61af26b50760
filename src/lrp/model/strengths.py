"""Bradley-Terry strengths: how the targets rank when nothing is known of the request."""

import numpy as np

from lrp.core.arrays import Floats

_PRIOR_WINS = 0.5
_ROUNDS = 1000


def bradley_terry(quality: Floats, anchor: int) -> list[float]:
    """Return each target's chance of beating the anchor; the anchor's own entry is 1.

    Two targets meet on each request graded for both, and split one win in proportion to the gap
    between their qualities. Targets that share few requests, as in logged traffic, are compared
    by their mean qualities instead, on as many requests as the rarer of them has.

    Args:
        quality: (requests, targets) in [0, 1]; NaN where not graded.
        anchor: The anchor's column.
    """
    seen = (~np.isnan(quality)).astype(np.float64)
    filled = np.nan_to_num(quality)
    counts, met, totals = seen.sum(axis=0), seen.T @ seen, filled.T @ seen
    means = filled.sum(axis=0) / np.maximum(counts, 1)
    unmet = np.minimum.outer(counts, counts) - met
    wins = (met + totals - totals.T + unmet * (1 + means[:, None] - means)) / 2 + _PRIOR_WINS
    np.fill_diagonal(wins, 0)
    strength = np.ones(len(wins))
    for _ in range(_ROUNDS if len(wins) > 1 else 0):
        games = ((wins + wins.T) / np.add.outer(strength, strength)).sum(axis=1)
        strength = np.sqrt(strength * wins.sum(axis=1) / games)  # damped: two targets oscillate
    chances = np.round(strength / (strength + strength[anchor]), 9)
    chances[anchor] = 1.0
    return [float(chance) for chance in chances]
