"""Show what routers have counted to Prometheus.

Every label comes from a fixed list, the bundle or the configuration, so no caller can add a series.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from lrp.core.decision import Label
from lrp.core.targets import Target
from lrp.runtime.monitor import DEGRADED, Counts, RouterStatus

_REASONS = (*DEGRADED.values(), "undertrained")
_FATES = ("accepted", "discarded", "failed")
_VERDICTS = ("passed", "failed", "abstained", "raised", "timeout")

# name: (label, the values that are shown even at zero, help)
_COUNTERS: dict[str, tuple[str, Sequence[str], str]] = {
    "lrp_route_total": ("label", [label.value for label in Label], "Decisions, by reason."),
    "lrp_route_degraded_total": ("reason", _REASONS, "Decisions made without full evidence."),
    "lrp_cascade_calls_total": ("result", _FATES, "Calls for requests that could take several."),
    "lrp_cascade_timeouts_total": ("", ("",), "Cascades that ran out of time with an answer."),
    "lrp_check_total": ("result", _VERDICTS, "What the team's check made of answers."),
    "lrp_errors_total": ("code", (), "Requests that were answered with an error."),
    "lrp_feedback_total": ("result", ("accepted", "repeated"), "Feedback bodies."),
    "lrp_reload_total": ("result", ("ok", "failed"), "Reloads, whatever asked for them."),
    "lrp_state_errors_total": ("", ("",), "Reads and writes that missed the shared state."),
    "lrp_worker_restarts_total": ("", ("",), "Workers that died or hung, and were replaced."),
}


def target_id(target: Target) -> str:
    """Return the name of a target in metrics: a hash, since model names can be private."""
    identity = json.dumps(list(target), separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Exposition:
    """The counts of all processes, past and present, and the gauges of the live workers."""

    counts: Counts
    workers: Sequence[RouterStatus]

    def text(self) -> bytes:
        """Return the page that Prometheus scrapes."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for name, (label, always, text) in _COUNTERS.items():
            counter = CounterMetricFamily(name, text, labels=[label] if label else [])
            seen = [value for counted, value in self.counts.totals if counted == name]
            for value in sorted({*always, *seen}):
                counter.add_metric([value], self.counts.totals[name, value])
            yield counter
        latency = self.counts.latency
        yield HistogramMetricFamily(
            "lrp_route_latency_seconds", "From head to decision.", latency.buckets(), latency.total
        )
        quality = HistogramMetricFamily("lrp_predicted_quality", "By target.", labels=["target"])
        for target, histogram in self.counts.qualities.items():
            quality.add_metric([target_id(target)], histogram.buckets(), histogram.total)
        yield quality
        yield from self._gauges()

    def _gauges(self) -> Iterator[Metric]:
        workers = self.workers
        bundle = GaugeMetricFamily("lrp_bundle_info", "The bundle in use.", labels=["version"])
        for version in sorted({version for worker in workers for version in worker.versions}):
            bundle.add_metric([version], 1)
        yield bundle
        yield GaugeMetricFamily("lrp_workers", "Workers that are serving.", len(workers))
        queued = sum(worker.queued for worker in workers)
        yield GaugeMetricFamily("lrp_queue_depth", "Requests waiting their turn.", queued)
        if states := [worker.state_up for worker in workers if worker.state_up is not None]:
            yield GaugeMetricFamily("lrp_state_up", "1 if all reach the shared state.", all(states))
        drifted = GaugeMetricFamily("lrp_drifted", "1 if traffic has drifted.", labels=["group"])
        scores = GaugeMetricFamily("lrp_drift_score", "By signal.", labels=["group", "signal"])
        for group in sorted({group for worker in workers for group in worker.drifted}):
            watching = [worker for worker in workers if group in worker.drifted]
            drifted.add_metric([group], any(worker.drifted[group] for worker in watching))
            for signal in sorted(watching[0].drift_scores[group]):
                highest = max(worker.drift_scores[group][signal] for worker in watching)
                scores.add_metric([group, signal], highest)
        yield from (drifted, scores)
