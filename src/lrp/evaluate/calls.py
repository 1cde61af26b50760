"""Describe a cascade: its calls, its wait, its check, and the one-call rule beside it."""

import numpy as np

from lrp.core.arrays import Floats
from lrp.evaluate.backtest import GroupEvaluation
from lrp.evaluate.evidence import MIN_SLICE
from lrp.evaluate.intervals import percentile
from lrp.evaluate.measures import durations
from lrp.evaluate.report.schema import CascadeResult, CheckResult, Kind, OneCallResult
from lrp.evaluate.scores import per_request


def describe_cascade(evaluation: GroupEvaluation, one_call_kind: Kind) -> CascadeResult | None:
    """Return what the cascade did on the held-out requests; None if the policy has none."""
    shipped, one_call = evaluation.shipped, evaluation.one_call
    settings, card = shipped.config.groups[shipped.group].cascade, shipped.manifest.cascade
    if settings is None or card is None or one_call is None:
        return None
    scores, replayed, grades = (
        evaluation.backtest.scores,
        evaluation.replayed,
        evaluation.evidence.grades,
    )
    calls = 1 + replayed.discarded[scores.rows].sum(axis=1)
    spent = scores.spend(replayed.routes)[scores.rows].sum()
    in_vain = per_request(scores.cost, replayed.discarded.astype(float))[scores.rows].sum()
    waits = [
        durations(grades.latency_ms, each.replayed.routes.calls) for each in (evaluation, one_call)
    ]
    added = (waits[0] - waits[1])[scores.rows]
    added = added[~np.isnan(added)]
    timed = len(added) >= MIN_SLICE
    return CascadeResult(
        first=settings.first,
        max_calls=settings.max_calls,
        calls_per_request=float(calls.sum() / max(len(calls), 1)),
        share_by_calls=(np.bincount(calls)[1:] / max(len(calls), 1)).tolist(),
        discarded_spend_share=float(in_vain / spent) if spent > 0 else None,
        added_latency_mean_ms=float(added.mean()) if timed else None,
        added_latency_p95_ms=percentile(added, 0.95) if timed else None,
        check=_describe_check(evaluation) if card.needs_check else None,
        one_call=OneCallResult(
            kind=one_call_kind,
            cost_vs_anchor=one_call.estimate.cost,
            quality_vs_anchor=one_call.estimate.quality,
        ),
    )


def _describe_check(evaluation: GroupEvaluation) -> CheckResult | None:
    """Hold the check against the grades, on the answers that the scorer learned from."""
    training, card = evaluation.shipped.training, evaluation.shipped.manifest.cascade
    if training.shifts is None or card is None:
        return None
    quality, checks = training.grades.quality[:, card.columns], training.shifts.checks
    known = ~np.isnan(quality + checks)
    quality, rejected = quality[known], checks[known] == 0

    def share(weights: Floats) -> float | None:
        return float(weights[rejected].sum() / weights.sum()) if weights.sum() > 0 else None

    return CheckResult(
        known_share=float(known.mean()),
        failures_caught=share(1 - quality),
        successes_rejected=share(quality),
    )
