"""What one process has seen of live traffic: counts of its decisions, and drift."""

import logging
import threading
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

from lrp.core.decision import UNTRAINED, Decision, Label, Signals
from lrp.core.targets import Target
from lrp.errors import LrpError
from lrp.policy.config import Config
from lrp.policy.drift import CLEAR, EMBEDDING, SCALARS, Reference, Sample, limits, of_group

DEGRADED: dict[str, str] = {
    Label.NO_REQUEST_CONTENT: "no_request",
    Label.LATENCY_FALLBACK: "latency",
    Label.EMBEDDING_FALLBACK: "embedding",
    Label.UNCERTAIN_UNAVAILABLE: "uncertainty_unavailable",
}
_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.015, 0.04, 0.1, 0.2, 0.5, 1, 2.5, 5)
_QUALITIES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1)
_BLOCK, _WINDOW, _FIRST_VERDICT = 100, 1000, 300
# In standard deviations. Chance passes it once in 10,000 times: a monitor looks again and again.
_CLEAR_FOR_MONITOR = 3.72
_RECOVERY = 0.8

_log = logging.getLogger(__name__)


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


class Counts:
    """What one process has counted. It takes no lock: a count lost between threads is harmless.

    Attributes:
        totals: By the name of the counter and the value of its label.
    """

    def __init__(self) -> None:
        self.totals: defaultdict[tuple[str, str], int] = defaultdict(int)
        self.latency = Histogram(_SECONDS)
        self.qualities: dict[Target, Histogram] = {}

    def count(self, name: str, label: str = "") -> None:
        """Add one to a counter."""
        self.totals[name, label] += 1

    def count_error(self, code: str) -> None:
        """Count an error answer."""
        self.count("lrp_errors_total", code)

    def expect(self, targets: Sequence[Target]) -> None:
        """Give each target a histogram of its predicted quality."""
        self.qualities = {target: Histogram(_QUALITIES) for target in targets} | self.qualities

    def predicted(self, targets: Sequence[Target], qualities: Sequence[float]) -> None:
        """Count a prediction."""
        for target, quality in zip(targets, qualities, strict=True):
            self.qualities[target].observe(quality)

    def decided(self, decision: Decision, seconds: float) -> None:
        """Count a decision."""
        self.totals["lrp_route_total", str(decision.label)] += 1
        self.latency.observe(seconds)
        if reason := DEGRADED.get(decision.label):
            self.count("lrp_route_degraded_total", reason)
        if UNTRAINED in [estimate.excluded_reason for estimate in decision.estimates]:
            self.count("lrp_route_degraded_total", "undertrained")

    @contextmanager
    def reloading(self) -> Iterator[None]:
        """Count a reload. Whatever stops it is logged, and leaves as an `LrpError`."""
        try:
            yield
        except Exception as error:  # nothing about a new policy may stop the old one
            known = isinstance(error, LrpError | OSError)
            reason = str(error) if known else f"Unexpected {type(error).__name__}."
            _log.error("Reload failed; the old policy stays. %s", reason)
            self.count("lrp_reload_total", "failed")
            raise (error if isinstance(error, LrpError) else LrpError(reason)) from None
        self.count("lrp_reload_total", "ok")

    def add(self, other: "Counts") -> None:
        """Add in what another process has counted."""
        for key, total in other.totals.copy().items():
            self.totals[key] += total
        self.latency.add(other.latency)
        self.expect(list(qualities := other.qualities))
        for target, histogram in qualities.items():
            self.qualities[target].add(histogram)


@dataclass(frozen=True)
class RouterStatus:
    """One process, at one moment.

    Attributes:
        state_up: None when the state is in the process's own memory.
        drifted: By group.
        drift_scores: By group and signal.
    """

    counts: Counts
    versions: list[str]
    uncertainty: str
    queued: int
    state_up: bool | None
    drifted: dict[str, bool]
    drift_scores: dict[str, dict[str, float]]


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
        self._window: deque[Sample] = deque(maxlen=_WINDOW // _BLOCK)
        self._scores = dict.fromkeys((*SCALARS, EMBEDDING), 0.0)
        self._lock = threading.Lock()

    @classmethod
    def of(cls, traffic: Mapping[str, Any], config: Config, group: str) -> Self:
        """Return the monitor of a configured group, given the summary of the training traffic."""
        rules, reference = config.groups[group], of_group(traffic, group, config.groups)
        return cls(reference, rules.psi_threshold, rules.embedding_drift_threshold)

    def add(self, signals: Signals) -> None:
        """Count a request. The later steps of a tool loop repeat its first: leave them out."""
        self._fresh.append(signals)
        if len(self._fresh) >= _BLOCK:
            with self._lock:
                if len(self._fresh) >= _BLOCK:
                    self._window.append(Sample.of([self._fresh.popleft() for _ in range(_BLOCK)]))
                    self._judge()

    def scores(self) -> dict[str, float]:
        """Return the latest scores by name; all 0 until there is a verdict."""
        return dict(self._scores)

    def _judge(self) -> None:
        if len(self._window) * _BLOCK >= _FIRST_VERDICT:
            scale, clear = (_RECOVERY, CLEAR) if self.drifted else (1.0, _CLEAR_FOR_MONITOR)
            self._scores = self._reference.scores(Sample.join(self._window), clear=clear)
            self.drifted = any(self._scores[name] > scale * at for name, at in self._limits.items())
