"""Count in plain numbers in each worker, add them up, and show them to Prometheus.

Every label comes from a fixed list, the bundle or the configuration, so no caller can add a series.
"""

import hashlib
import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from lrp.core.decision import Label
from lrp.core.targets import Target

_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.015, 0.04, 0.1, 0.2, 0.5, 1, 2.5, 5)
_QUALITIES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1)
_DEGRADED = ("no_request", "latency", "embedding", "undertrained", "uncertainty_unavailable")

# name: (label, the values that are shown even at zero, help)
_COUNTERS: dict[str, tuple[str, Sequence[str], str]] = {
    "lrp_route_total": ("label", [label.value for label in Label], "Decisions, by reason."),
    "lrp_route_degraded_total": ("reason", _DEGRADED, "Decisions made without full evidence."),
    "lrp_errors_total": ("code", (), "Requests that were answered with an error."),
    "lrp_feedback_total": ("result", ("accepted", "repeated"), "Feedback bodies."),
    "lrp_reload_total": ("result", ("ok", "failed"), "Reloads, whatever asked for them."),
    "lrp_state_errors_total": ("", ("",), "Reads and writes that missed the shared state."),
    "lrp_worker_restarts_total": ("", ("",), "Workers that died or hung, and were replaced."),
}


class Histogram:
    """Counts by bucket, of which the last is unbounded, and the sum."""

    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds, self.counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    def add(self, other: "Histogram") -> None:
        self.counts = [a + b for a, b in zip(self.counts, other.counts, strict=True)]
        self.total += other.total

    def buckets(self) -> list[tuple[str, float]]:
        names = [*(str(float(bound)) for bound in self.bounds), "+Inf"]
        return list(zip(names, accumulate(self.counts), strict=True))


class Tally:
    """What one process has counted. Only its event loop touches it, so it needs no lock.

    Attributes:
        counts: By the name of the counter and the value of its label.
    """

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.latency = Histogram(_SECONDS)
        self.qualities: dict[Target, Histogram] = {}

    def count(self, name: str, label: str = "") -> None:
        """Add one to a counter."""
        self.counts[name, label] += 1

    def count_error(self, code: str) -> None:
        """Count an error answer."""
        self.count("lrp_errors_total", code)

    def quality(self, target: Target) -> Histogram:
        """Return the histogram of a target's predicted quality."""
        return self.qualities.setdefault(target, Histogram(_QUALITIES))

    def add(self, other: "Tally") -> None:
        """Add in what another process has counted."""
        self.counts.update(other.counts)
        self.latency.add(other.latency)
        for target, histogram in other.qualities.items():
            self.quality(target).add(histogram)


@dataclass(frozen=True)
class Status:
    """One worker, at one moment.

    Attributes:
        state_up: None when the state is in the worker's own memory.
        drifted: By group.
        drift_scores: By group and signal.
    """

    tally: Tally
    version: str
    uncertainty: str
    queued: int
    state_up: bool | None
    drifted: dict[tuple[str, ...], float]
    drift_scores: dict[tuple[str, ...], float]


def target_id(target: Target) -> str:
    """Return the name of a target in metrics: a hash, since model names can be private."""
    identity = json.dumps(list(target), separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Exposition:
    """The counts of all processes, past and present, and the gauges of the live workers."""

    tally: Tally
    workers: Sequence[Status]

    def text(self) -> bytes:
        """Return the page that Prometheus scrapes."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for name, (label, always, text) in _COUNTERS.items():
            counter = CounterMetricFamily(name, text, labels=[label] if label else [])
            seen = [value for counted, value in self.tally.counts if counted == name]
            for value in sorted({*always, *seen}):
                counter.add_metric([value], self.tally.counts[name, value])
            yield counter
        latency = self.tally.latency
        yield HistogramMetricFamily(
            "lrp_route_latency_seconds", "From head to decision.", latency.buckets(), latency.total
        )
        quality = HistogramMetricFamily("lrp_predicted_quality", "By target.", labels=["target"])
        for target, histogram in self.tally.qualities.items():
            quality.add_metric([target_id(target)], histogram.buckets(), histogram.total)
        yield quality
        yield from self._gauges()

    def _gauges(self) -> Iterator[Metric]:
        workers = self.workers
        bundle = GaugeMetricFamily("lrp_bundle_info", "The bundle in use.", labels=["version"])
        for version in sorted({worker.version for worker in workers}):
            bundle.add_metric([version], 1)
        yield bundle
        yield GaugeMetricFamily("lrp_workers", "Workers that are serving.", len(workers))
        queued = sum(worker.queued for worker in workers)
        yield GaugeMetricFamily("lrp_queue_depth", "Requests waiting their turn.", queued)
        if states := [worker.state_up for worker in workers if worker.state_up is not None]:
            yield GaugeMetricFamily("lrp_state_up", "1 if all reach the shared state.", all(states))
        drifted = GaugeMetricFamily("lrp_drifted", "1 if traffic has drifted.", labels=["group"])
        yield _highest(drifted, [worker.drifted for worker in workers])
        scores = GaugeMetricFamily("lrp_drift_score", "By how much.", labels=["group", "signal"])
        yield _highest(scores, [worker.drift_scores for worker in workers])


def _highest(gauge: GaugeMetricFamily, readings: Sequence[dict[tuple[str, ...], float]]) -> Metric:
    for labels in sorted({labels for reading in readings for labels in reading}):
        gauge.add_metric(labels, max(reading.get(labels, 0.0) for reading in readings))
    return gauge
