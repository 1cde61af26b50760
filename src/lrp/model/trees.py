"""Evaluate LightGBM's trees with NumPy, so that serving does not load LightGBM."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrp.features.types import Singles
from lrp.model.space import Arrays, HeadInputs


class TreeHeads:
    """One forest for each target's quality and tokens, then each member's for each quality.

    All nodes lie in flat arrays. A leaf is its own child, so every tree takes the same steps.
    """

    def __init__(self, arrays: Arrays) -> None:
        self._feature, self._threshold = arrays["feature"], arrays["threshold"]
        self._children, self._value = arrays["children"].ravel(), arrays["value"]
        self._roots, self._starts = arrays["roots"], arrays["forest_starts"]
        self._knots, self._levels = arrays["knots"], arrays["levels"]
        self._bias = arrays["bias"]
        self.targets = len(self._knots)
        self.members = max((len(self._starts) - 1) // self.targets - 2, 1)

    def scores(self, inputs: HeadInputs) -> Singles:
        return self._sum(inputs.points, self._starts[: 2 * self.targets + 1]) + self._bias

    def quality(self, scores: Singles) -> Singles:
        curves = enumerate(zip(self._knots, self._levels, strict=True))
        columns = [np.interp(scores[..., target], *curve) for target, curve in curves]
        return np.stack(columns, axis=-1).astype(np.float32)

    def ensemble(self, inputs: HeadInputs, scores: Singles) -> Singles:
        sums = self._sum(inputs.points, self._starts[2 * self.targets :])
        return sums.reshape(*scores.shape[:-1], self.members, self.targets)

    def _sum(self, points: Singles, starts: NDArray[Any]) -> Singles:
        roots = self._roots[starts[0] : starts[-1]]
        nodes = np.broadcast_to(roots, (*points.shape[:-1], len(roots)))
        while True:
            values = np.take_along_axis(points, self._feature.take(nodes), axis=-1)
            below = self._children.take(2 * nodes + (values > self._threshold.take(nodes)))
            if np.array_equal(below, nodes):
                return np.add.reduceat(self._value.take(nodes), starts[:-1] - starts[0], axis=-1)
            nodes = below
