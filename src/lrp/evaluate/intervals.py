"""Estimates with intervals. Errors are clustered by session, whose requests are related."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from lrp.core.arrays import Codes, Floats

LEVEL = 0.90


class Measure(msgspec.Struct, frozen=True, order=True):
    """A value with its two-sided interval, at `LEVEL` unless its maker says otherwise."""

    value: float
    low: float
    high: float

    def spans(self, threshold: float) -> bool:
        """Say whether the data cannot tell on which side of `threshold` the truth lies."""
        return self.low < threshold < self.high

    def within(self, least: float = -np.inf, most: float = np.inf) -> "Measure":
        """Cut the interval to the range that the quantity can take."""
        low, high = max(self.low, min(least, self.value)), min(self.high, max(most, self.value))
        return Measure(self.value, low, high)


def as_json(measure: Measure | None) -> dict[str, float] | None:
    """Return a measure as a plain mapping."""
    return None if measure is None else msgspec.structs.asdict(measure)


def codes_of(names: NDArray[Any]) -> Codes:
    """Number the distinct names from 0, in order of appearance."""
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(name, len(seen)) for name in names.tolist()], dtype=np.int64)


def around(
    value: float,
    influence: Floats,
    sessions: Codes,
    *,
    extra_variance: float = 0.0,
    freedom: float = np.inf,
) -> Measure | None:
    """Return the interval of an estimate whose error is about the sum of `influence`.

    There is none from a single session. `freedom` caps the degrees of freedom, for weighted data.
    """
    from scipy.special import stdtrit  # slow to import, and most users of this module only read

    _, session = np.unique(sessions, return_inverse=True)
    sums = np.bincount(session, influence)
    if len(sums) < 2:
        return None
    error = np.sqrt(sums @ sums * len(sums) / (len(sums) - 1) + extra_variance)
    reach = float(stdtrit(max(min(len(sums), freedom) - 1, 1), (1 + LEVEL) / 2) * error)
    return Measure(float(value), float(value) - reach, float(value) + reach)


def ratio(
    top: Floats, bottom: Floats, sessions: Codes, *, slack: float = 0.0, freedom: float = np.inf
) -> Measure | None:
    """Return sum(top) / sum(bottom), by the delta method; None unless the latter is positive.

    Args:
        slack: The error of one more request, added to the variance. Without it, a sample in
            which nothing went wrong would claim that nothing ever can.
    """
    total = float(bottom.sum())
    if not total > 0:
        return None
    value = top.sum() / total
    influence = (top - value * bottom) / total
    return around(value, influence, sessions, extra_variance=(slack / total) ** 2, freedom=freedom)


def mean(
    values: Floats, sessions: Codes, *, slack: float = 0.0, freedom: float = np.inf
) -> Measure | None:
    """Return the mean of `values`; see `ratio`."""
    return ratio(values, np.ones(len(values)), sessions, slack=slack, freedom=freedom)


def percentile(values: Floats, share: float, weights: Floats | None = None) -> float | None:
    """Return the nearest-rank percentile of the known values, or None if there are none."""
    weights = np.ones(values.shape) if weights is None else weights
    known = ~np.isnan(values) & (weights > 0)
    if not known.any():
        return None
    return float(np.quantile(values[known], share, weights=weights[known], method="inverted_cdf"))
