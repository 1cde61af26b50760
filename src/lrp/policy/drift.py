"""Compare traffic with the training set, from histograms of scalars only.

Each score is net of what sampling alone would give, so a small sample raises no false alarm.
"""

import math
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrp.errors import BundleError
from lrp.policy.types import Signals

FORMAT = "lrp.traffic.v1"
EMBEDDING = "embedding"
SCALARS = ("input_tokens", "user_turns", "tool_count", "difficulty", "novelty")
MIN_SAMPLE = 100

_QUANTILES = (0.025, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.975)
_TOPICS = 16
_BINS = _TOPICS + 1  # the widest histogram: the topics, and "unlike any of them"
_NOISE_Z = 2.33
_BLOCK, _BLOCKS, _FIRST_VERDICT = 100, 10, 3
_RECOVERY = 0.8

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]


def summarise(signals: Sequence[Signals]) -> dict[str, Any]:
    """Return the histograms of some traffic, as JSON values. No request can be read from them."""
    values = _matrix(signals)
    columns = {name: values[:, Signals._fields.index(name)] for name in SCALARS}
    edges = {name: _quantiles(column, _QUANTILES) for name, column in columns.items()}
    for name in ("user_turns", "tool_count"):  # often constant, and fewer is a change too
        edges[name] = [edge - 0.5 for edge in edges[name][:1]] + edges[name]
    medians = {name: m for name, column in columns.items() for m in _quantiles(column, (0.5,))}
    counts = _count(values, [np.array(edges[name]) for name in SCALARS])
    return {"format": FORMAT, "edges": edges, "medians": medians, "counts": counts.tolist()}


class Reference:
    """The training traffic, as `summarise` described it."""

    def __init__(self, summary: Mapping[str, Any]) -> None:
        if summary.get("format") != FORMAT:
            raise BundleError("The bundle has no summary of its traffic. Fit the policy again.")
        self.edges = [np.array(summary["edges"][name], dtype=float) for name in SCALARS]
        self.counts: Counts = np.array(summary["counts"], dtype=np.int64)
        self.medians: dict[str, float] = summary["medians"]
        self.size = int(self.counts[0].sum())

    def count(self, signals: Sequence[Signals] | Floats) -> Counts:
        """Return histograms in the reference's bins: a row per scalar, then the embedding's."""
        return _count(_matrix(signals), self.edges)

    def scores(self, counts: Counts) -> dict[str, float]:
        """Score a sample's histograms; 0 means no difference beyond chance.

        A scalar's score is its population stability index. That of `EMBEDDING` is the square root
        of the index over the regions of the embedding space.
        """
        size = int(counts[0].sum())
        if not size or not self.size:
            return dict.fromkeys((*SCALARS, EMBEDDING), 0.0)
        # One request, shared as the two samples together are, fills the bins that one lacks.
        pooled = (counts / size + self.counts / self.size) / 2
        filler = np.where(pooled > 0, 0.5 / min(size, self.size), 1.0)
        live, trained = counts / size + filler, self.counts / self.size + filler
        index = ((live - trained) * np.log(live / trained)).sum(axis=1)
        # With no drift, the index is chi-squared times this sum; Wilson-Hilferty gives its tail.
        freedom = np.maximum((pooled > 0).sum(axis=1) - 1, 1)
        tail = freedom * (1 - 2 / (9 * freedom) + _NOISE_Z * np.sqrt(2 / (9 * freedom))) ** 3
        *scalars, regions = np.maximum(index - tail * (1 / size + 1 / self.size), 0).tolist()
        return {**dict(zip(SCALARS, scalars, strict=True)), EMBEDDING: math.sqrt(regions)}


def limits(psi_threshold: float, embedding_drift_threshold: float) -> dict[str, float]:
    """Return the score above which each signal has drifted."""
    return dict.fromkeys(SCALARS, psi_threshold) | {EMBEDDING: embedding_drift_threshold}


def unfamiliar_share(counts: Counts) -> float:
    """Return the share of a sample that is unlike anything in training."""
    return float(counts[-1, _TOPICS] / max(counts[-1].sum(), 1))


class DriftMonitor:
    """Watches the last 1,000 requests, and judges them after every 100. Thread-safe.

    Attributes:
        drifted: False until 300 requests were seen. Once true, it stays so until every score is
            back under 0.8 of its threshold, so that traffic on the edge does not flap.
    """

    def __init__(
        self, reference: Mapping[str, Any], psi_threshold: float, embedding_drift_threshold: float
    ) -> None:
        self.drifted = False
        self._reference = Reference(reference)
        self._limits = limits(psi_threshold, embedding_drift_threshold)
        self._fresh: deque[Signals] = deque()
        self._blocks: deque[Counts] = deque(maxlen=_BLOCKS)
        self._scores = dict.fromkeys((*SCALARS, EMBEDDING), 0.0)
        self._lock = threading.Lock()

    def add(self, signals: Signals) -> None:
        """Count a request. The later steps of a tool loop repeat its first: leave them out."""
        self._fresh.append(signals)
        if len(self._fresh) >= _BLOCK:
            with self._lock:
                if len(self._fresh) >= _BLOCK:
                    self._judge([self._fresh.popleft() for _ in range(_BLOCK)])

    def scores(self) -> dict[str, float]:
        """Return the latest scores by name; all 0 until there is a verdict."""
        return dict(self._scores)

    def _judge(self, block: list[Signals]) -> None:
        self._blocks.append(self._reference.count(block))
        if len(self._blocks) >= _FIRST_VERDICT:
            self._scores = self._reference.scores(np.sum(self._blocks, axis=0))
            scale = _RECOVERY if self.drifted else 1.0
            self.drifted = any(self._scores[name] > scale * at for name, at in self._limits.items())


def _matrix(signals: Sequence[Signals] | Floats) -> Floats:
    if isinstance(signals, np.ndarray):
        return signals
    return np.fromiter(chain.from_iterable(signals), float).reshape(-1, len(Signals._fields))


def _quantiles(values: Floats, shares: Sequence[float]) -> list[float]:
    """Return the distinct quantiles, rounded."""
    if not len(values):
        return []
    return sorted({float(f"{edge:.4g}") for edge in np.quantile(values, shares)})


def _count(values: Floats, edges: Sequence[Floats]) -> Counts:
    columns = dict(zip(Signals._fields, values.T, strict=True))
    bins = [np.searchsorted(edge, columns[name]) for name, edge in zip(SCALARS, edges, strict=True)]
    topics = np.clip(columns["topic"], 0, _TOPICS - 1).astype(np.int64)
    bins.append(np.where(columns["novelty"] > 1, _TOPICS, topics))
    return np.array([np.bincount(each, minlength=_BINS) for each in bins])
