"""How well each target is predicted, how fast it is, and how much its serving providers differ."""

import numpy as np
from scipy.stats import rankdata

from lrp.core.arrays import Codes, Floats
from lrp.evaluate.evidence import Evidence
from lrp.evaluate.intervals import Measure, around, percentile
from lrp.evaluate.report.schema import (
    CalibrationBin,
    ProviderBucket,
    ProviderMeans,
    ProviderVariance,
    TargetDiagnostics,
)
from lrp.outcomes.grades import Status

_CALIBRATION_BINS = 8
_MIN_BIN = 15


def describe_targets(evidence: Evidence) -> list[TargetDiagnostics]:
    """Return the diagnostics of every trained target on some held-out requests."""
    grades, results = evidence.grades, []
    for column, target in enumerate(grades.targets):
        graded = ~np.isnan(grades.quality[:, column])
        real, predicted = (
            grades.quality[graded, column],
            evidence.predictions.quality[graded, column],
        )
        binary = (real == 0) | (real == 1)
        interval = auc(predicted[binary], real[binary], evidence.sessions[graded][binary])
        tokens = grades.output_tokens[:, column]
        guessed, tokens = evidence.predictions.out_tokens[tokens > 0, column], tokens[tokens > 0]
        results.append(
            TargetDiagnostics(
                *target,
                n=len(real),
                n_binary=int(binary.sum()),
                one_class=len(set(real.tolist())) == 1,
                auc=interval.value if interval else None,
                auc_interval=interval,
                brier=_mean((predicted - real) ** 2),
                spearman=_spearman(predicted, real),
                out_tokens_mape=_mean(np.abs(guessed - tokens) / tokens),
                calibration=_calibration(predicted, real),
                failed=int((grades.status[:, column] == Status.FAILED).sum()),
                duration_p50_ms=percentile(grades.latency_ms[:, column], 0.5),
                duration_p95_ms=percentile(grades.latency_ms[:, column], 0.95),
                ttfb_p50_ms=percentile(grades.ttfb_ms[:, column], 0.5),
                ttfb_p95_ms=percentile(grades.ttfb_ms[:, column], 0.95),
            )
        )
    return results


def serving_provider_variance(evidence: Evidence) -> dict[str, ProviderVariance]:
    """Return each target's results by serving provider, and their variance across named ones."""
    grades, results = evidence.grades, {}
    tables = {
        "quality_mean": grades.quality,
        "cost_mean_usd": grades.cost_usd,
        "duration_mean_ms": grades.latency_ms,
        "ttfb_mean_ms": grades.ttfb_ms,
    }
    for column, target in enumerate(grades.targets):
        tried = grades.status[:, column] != Status.MISSING
        served_by, buckets = grades.serving_provider[:, column], {}
        for name in sorted(set(served_by[tried].tolist())):
            own = tried & (served_by == name)
            means = {key: _mean(table[own, column]) for key, table in tables.items()}
            buckets[name] = ProviderBucket(n=int(own.sum()), **means)
        variance = {}
        for key in tables:
            named = [
                m for name, b in buckets.items() if name and (m := getattr(b, key)) is not None
            ]
            variance[key] = float(np.var(named)) if len(named) > 1 else None
        named_buckets = {name or "missing": bucket for name, bucket in buckets.items()}
        results[str(target)] = ProviderVariance(named_buckets, ProviderMeans(**variance))
    return results


def auc(scores: Floats, labels: Floats, sessions: Codes) -> Measure | None:
    """Return the area under the ROC curve with DeLong's interval, clustered; None for one class."""
    good = labels == 1
    if good.all() or not good.any():
        return None
    # For each answer, the share of the other class that it is ranked correctly against.
    ranks, right = rankdata(scores), np.zeros(len(scores))
    right[good] = (ranks[good] - rankdata(scores[good])) / (~good).sum()
    right[~good] = 1 - (ranks[~good] - rankdata(scores[~good])) / good.sum()
    area = right[good].mean()
    measure = around(area, (right - area) / np.where(good, good.sum(), (~good).sum()), sessions)
    return measure.within(0, 1) if measure else None


def _mean(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def _spearman(first: Floats, second: Floats) -> float | None:
    if len(first) < 2 or not (np.ptp(first) and np.ptp(second)):
        return None
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1])


def _calibration(predicted: Floats, real: Floats) -> list[CalibrationBin]:
    bins = int(np.clip(len(real) // _MIN_BIN, 1, _CALIBRATION_BINS))
    return [
        CalibrationBin(len(b), float(predicted[b].mean()), float(real[b].mean()))
        for b in np.array_split(np.argsort(predicted, kind="stable"), bins)
        if len(b)
    ]
