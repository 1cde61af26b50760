"""Compare traffic with the training set, from histograms of scalars only.

Each score is net of what sampling alone would give, so a small sample raises no false alarm.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lrp.core.arrays import Floats
from lrp.core.decision import ANY_GROUP, Signals
from lrp.errors import BundleError

FORMAT = "lrp.traffic.v1"
EMBEDDING = "embedding"
SCALARS = Signals._fields[:-1]  # all but the topic
MIN_SAMPLE = 100

_SIZES = 3  # the first three scalars are counts, and their bins are in doublings
_WIDTHS = np.array([1.25, 0.5, 0.5, 0.1, 0.25])
_TOPICS = 16
_BINS = _TOPICS + 1  # for the embedding: the topics, and "unlike any of them"
CLEAR = 2.58  # in standard deviations: chance passes it once in 200 times
_MOST_REPEATS = 10  # with no cap, a flood of one request would pass for a sample of one
_COLUMN = {name: position for position, name in enumerate(Signals._fields)}


class Sample(NamedTuple):
    """Some traffic.

    Attributes:
        counts: A histogram per scalar, then that of the regions of the embedding space.
        effective_size: How many independent requests it is worth, given that some repeat.
        identities: Tell which of its requests repeat.
    """

    counts: Floats
    effective_size: float
    identities: Floats = np.zeros(0)

    @classmethod
    def of(cls, signals: Sequence[Signals] | Floats) -> "Sample":
        identities = _identities(values := _matrix(signals))
        return cls(_count(values), _effective_size(identities), identities)

    @classmethod
    def join(cls, parts: Sequence["Sample"]) -> "Sample":
        """Return the traffic of all the parts."""
        identities = np.concatenate([part.identities for part in parts])
        counts = np.sum([part.counts for part in parts], axis=0)
        return cls(counts, _effective_size(identities), identities)

    @property
    def unfamiliar_share(self) -> float:
        return float(self.counts[-1, _TOPICS] / max(self.counts[-1].sum(), 1))


def summarise(signals: Sequence[Signals] | Floats, groups: Iterable[str] = ()) -> dict[str, Any]:
    """Return the histograms of some traffic, as JSON values. No request can be read from them.

    Args:
        groups: Each request's group. One with enough requests gets histograms of its own.
    """
    values, names = _matrix(signals), np.array(list(groups), dtype=object)
    large = sorted(
        name for name, size in Counter(names).items() if MIN_SAMPLE <= size < len(values)
    )
    medians = np.median(values, axis=0).round(3).tolist() if len(values) else []
    return {
        "format": FORMAT,
        "medians": dict(zip(SCALARS, medians, strict=False)),
        "counts": _count(values).round(2).tolist(),
        "effective_size": round(_effective_size(_identities(values)), 1),
        "groups": {name: summarise(values[names == name]) for name in large if name},
    }


def of_group(
    summary: Mapping[str, Any], group: str, configured: Iterable[str]
) -> Mapping[str, Any]:
    """Narrow a summary to what a configured group serves: its namesake, or what no other takes."""
    parts: Mapping[str, Mapping[str, Any]] = summary.get("groups", {})
    if group in parts and group != ANY_GROUP:
        return parts[group]
    if taken := [parts[name]["counts"] for name in configured if name in parts and name != group]:
        total = np.array(summary["counts"])
        rest = np.maximum(total - np.sum(taken, axis=0), 0)
        if rest[-1].sum() >= MIN_SAMPLE:
            size = summary["effective_size"] * rest[-1].sum() / total[-1].sum()
            return {"format": FORMAT, "medians": {}, "counts": rest, "effective_size": size}
    return summary


class Reference:
    """The training traffic, as `summarise` described it."""

    def __init__(self, summary: Mapping[str, Any]) -> None:
        if summary.get("format") != FORMAT:
            raise BundleError("The bundle has no summary of its traffic. Fit the policy again.")
        self.medians: dict[str, float] = summary["medians"]
        counts = np.array(summary["counts"], dtype=float)
        self.training = Sample(counts, summary.get("effective_size", counts[-1].sum()))

    def scores(self, sample: Sample, *, clear: float = CLEAR) -> dict[str, float]:
        """Score a sample; 0 means no difference that is `clear` of chance.

        A scalar's score is its population stability index. That of `EMBEDDING` is the square root
        of the index over the regions of the embedding space.
        """
        sizes = sample.counts[-1].sum(), self.training.counts[-1].sum()
        if not min(sizes):
            return dict.fromkeys((*SCALARS, EMBEDDING), 0.0)
        half_a_request = 0.5 / min(sizes)  # so that an empty bin has a logarithm
        live = sample.counts / sizes[0] + half_a_request
        trained = self.training.counts / sizes[1] + half_a_request
        index = ((live - trained) * np.log(live / trained)).sum(axis=1)
        # With no drift the index is a scaled chi-squared, whose tail Wilson-Hilferty gives.
        freedom = np.maximum(np.count_nonzero(sample.counts + self.training.counts, axis=1) - 1, 1)
        variance = 2 / (9 * freedom)
        tail = freedom * (1 - variance + clear * np.sqrt(variance)) ** 3
        scale = 1 / sample.effective_size + 1 / self.training.effective_size
        *scalars, regions = np.where(index > tail * scale, index - freedom * scale, 0).tolist()
        return {**dict(zip(SCALARS, scalars, strict=True)), EMBEDDING: math.sqrt(regions)}


def limits(psi_threshold: float, embedding_drift_threshold: float) -> dict[str, float]:
    """Return the score above which each signal has drifted."""
    return dict.fromkeys(SCALARS, psi_threshold) | {EMBEDDING: embedding_drift_threshold}


def _matrix(signals: Sequence[Signals] | Floats) -> Floats:
    if isinstance(signals, np.ndarray):
        return signals
    return np.fromiter(chain.from_iterable(signals), float).reshape(-1, len(_COLUMN))


def _count(values: Floats) -> Floats:
    """Share each request between the two bins nearest to it.

    With hard edges, templated traffic that moved by a token, or a prediction that moved by 0.001,
    could cross an edge all at once.
    """
    scalars = values[:, : len(SCALARS)].copy()
    np.log2(1 + scalars[:, :_SIZES], out=scalars[:, :_SIZES])
    places = np.clip(scalars / _WIDTHS, 0, _BINS - 1 - 1e-9) + _BINS * np.arange(len(SCALARS))
    lower = places.astype(np.int64).ravel()
    share, cells = places.ravel() - lower, _BINS * len(SCALARS)
    counts = np.bincount(lower, 1 - share, cells) + np.bincount(lower + 1, share, cells)
    topics = np.clip(values[:, _COLUMN["topic"]], 0, _TOPICS - 1).astype(np.int64)
    topics[values[:, _COLUMN["novelty"]] > 1] = _TOPICS
    return np.append(counts, np.bincount(topics, minlength=_BINS)).reshape(-1, _BINS)


def _identities(values: Floats) -> Floats:
    """Return a number per request that, in practice, only its repeats share."""
    return values[:, _COLUMN["difficulty"]] + values[:, _COLUMN["novelty"]]


def _effective_size(identities: Floats) -> float:
    size, repeats = identities.size, np.unique(identities, return_counts=True)[1]
    return size / min(float(repeats @ repeats) / size, _MOST_REPEATS) if size else 0.0
