"""Where a request lies among the training requests."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lrp.features.types import Singles


@dataclass(frozen=True)
class Space:
    """Maps features to a point, and a point to its closeness to each landmark.

    Attributes:
        centre: The mean training embedding.
        low: The least of each log scalar in training, and `high` the greatest. Live values are
            clipped to these, since nothing was learned about the rest.
        middle: The mean of each log scalar.
        scale: Its weight over its standard deviation; 0 for one that never varied.
        landmarks: (landmarks, dimensions): centroids, each of several sessions.
        topics: The topic of each landmark.
        familiar: The squared distance to the nearest landmark at which novelty is 1.
    """

    centre: Singles
    low: Singles
    high: Singles
    middle: Singles
    scale: Singles
    landmarks: Singles
    topics: NDArray[np.int64]
    familiar: Singles

    def points(self, embedding: Singles, scalars: Singles) -> Singles:
        """Return the points of one request or many."""
        text = embedding - self.centre
        text /= np.sqrt(np.maximum((text * text).sum(axis=-1, keepdims=True), 0.05))
        sizes = (np.log1p(scalars).clip(self.low, self.high) - self.middle) * self.scale
        return np.concatenate((text, sizes), axis=-1)

    def distances(self, points: Singles) -> Singles:
        """Return the squared distance from each point to each landmark."""
        return squared_distances(points, self.landmarks)


def squared_distances(points: Singles, others: Singles) -> Singles:
    """Return (points, others), or (others,) for one point."""
    result = points @ others.T
    result *= -2
    result += np.einsum("...i,...i", points, points)[..., None]
    result += np.einsum("ij,ij->i", others, others)
    return result
