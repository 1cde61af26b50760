"""Where a request lies among the training requests: its closeness to landmarks, and its novelty."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrp.features.types import GRAM_BUCKETS, Features, Singles

Arrays = Mapping[str, NDArray[Any]]

GAMMA = 0.55
# Distance still counts for a request that is made wholly of known n-grams.
_UNKNOWN_FLOOR = 0.1
# A few new words in a short request are chance.
_FEW_GRAMS = 16
_ONES = np.ones(GRAM_BUCKETS, np.float32)


class HeadInputs(NamedTuple):
    """What heads read. For many requests, each field has a leading axis of requests."""

    points: Singles
    closeness: Singles
    wording: Singles


class Frame(NamedTuple):
    """Maps an embedding and scalars to a point. Each field has one entry per coordinate.

    Live values are clipped to `low` and `high`, since nothing was learned beyond them, and
    `scale` is 0 where training never varied: a new system prompt or output cap is ignored.
    """

    low: Singles
    high: Singles
    centre: Singles
    scale: Singles

    def points(self, embedding: Singles, scalars: Singles) -> Singles:
        """Return the point of one request, or of each of many."""
        points = np.concatenate((embedding, np.log1p(scalars)), axis=-1)
        np.maximum(points, self.low, out=points)
        np.minimum(points, self.high, out=points)
        points -= self.centre
        points *= self.scale
        return points


class Landmarks:
    """Some points, prepared for measuring how close other points are to them."""

    def __init__(self, points: Singles) -> None:
        self.points = points
        self._doubled = np.ascontiguousarray(points.T * np.float32(2 * GAMMA))
        self._squares = np.einsum("ij,ij->i", points, points) * np.float32(GAMMA)

    def closeness(self, points: Singles) -> Singles:
        """Return minus `GAMMA` times each squared distance: (points, landmarks) or (landmarks,)."""
        result: Singles = points.dot(self._doubled)
        result -= self._squares
        if points.ndim == 1:
            result -= GAMMA * float(points.dot(points))
        else:
            result -= GAMMA * np.einsum("ij,ij->i", points, points)[:, None]
        return result


def novelty_signs(closeness: Any, known: Any, count: Any) -> tuple[Any, Any]:
    """Return two unscaled signs that a request is new: its wording, and its place.

    Args:
        closeness: That of the nearest landmark.
        known: How many of its `count` n-grams training had.
    """
    unknown = count - known
    wording = unknown / (count + _FEW_GRAMS)
    return wording, abs(closeness) * (unknown / (count + 1) + _UNKNOWN_FLOOR)


class GramWeights:
    """Weights for the n-gram buckets that several training sessions share.

    Column 0 of the table is 1 for every such bucket, so that one sum also counts them.
    """

    def __init__(self, buckets: NDArray[np.int32], weights: Singles) -> None:
        width = 1 << weights.shape[1].bit_length()  # NumPy gathers such rows fastest
        self._heads = slice(1, 1 + weights.shape[1])
        self._table = np.zeros((GRAM_BUCKETS, width), np.float32)
        self._table[buckets, 0] = 1
        self._table[buckets, self._heads] = weights

    def one(self, grams: NDArray[np.int32]) -> tuple[float, Singles]:
        """Return how many of a request's n-grams are known, and its score on each head."""
        sums = self._sum(grams)
        return sums.item(0), sums[self._heads] * (len(grams) or 1) ** -0.5

    def many(self, features: Features) -> tuple[Singles, Singles]:
        """Return what `one` does, for each request."""
        rows = [self._sum(features.grams[a:b]) for a, b in pairwise(features.offsets.tolist())]
        sums = np.array(rows, np.float32).reshape(len(features), self._table.shape[1])
        counts = np.maximum(np.diff(features.offsets), 1).astype(np.float32)
        return sums[:, 0], sums[:, self._heads] * counts[:, None] ** -0.5

    def _sum(self, grams: NDArray[np.int32]) -> Singles:
        sums: Singles = _ONES[: len(grams)].dot(self._table.take(grams, 0))
        return sums
