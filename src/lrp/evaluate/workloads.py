"""What the policy keeps on each workload, beside what it should keep."""

from collections import Counter

from scipy.special import ndtri

from lrp.evaluate.backtest import GroupEvaluation
from lrp.evaluate.evidence import MAX_WORKLOADS, MIN_SLICE
from lrp.evaluate.intervals import LEVEL, Measure
from lrp.evaluate.report.schema import UNJUDGED, WorkloadResult, WorkloadStatus
from lrp.policy.config import workload_key

# Naming a workload is worth asking for if it adds this share of the anchor's quality.
_WORTH_NAMING = 0.02


def describe_workloads(evaluation: GroupEvaluation) -> list[WorkloadResult]:
    """Return a row for each workload, the furthest under its target first."""
    scores, named = evaluation.backtest.scores, evaluation.named
    names, gates = evaluation.evidence.grades.workload, evaluation.shipped.config.gates
    counts = Counter(name for name in names[scores.paired].tolist() if name)
    judged, results = sum(count >= MIN_SLICE for count in counts.values()), []
    parts = evaluation.shipped.training, evaluation.evidence
    unsolved = {name for part in parts for name in part.grades.unsolved_workloads()}
    protected = evaluation.protected
    for name, count in counts.most_common(MAX_WORKLOADS):
        rows, target = names == name, evaluation.goal.of(name)
        if gates.is_set("worst_slice") and evaluation.goal.asked_for(name) is None:
            target = gates.worst_slice
        plain = scores.compare(evaluation.replayed.routes, rows)
        told = plain if named is None else scores.compare(named.routes, rows)
        status: WorkloadStatus = "unsolved" if name in unsolved else "too_few"
        if count >= MIN_SLICE and plain.quality and told.quality:
            # A fold may protect a workload that the shipped policy does not. Naming it is no cure.
            at_best = told.quality if workload_key(name) in protected else plain.quality
            status = _status(plain.quality, at_best, target, judged)
        results.append(
            WorkloadResult(
                name=name,
                n=count,
                target=target,
                status=status,
                quality_vs_anchor=plain.quality,
                cost_vs_anchor=plain.cost,
                quality_if_named=told.quality,
                cost_if_named=told.cost,
            )
        )
    return sorted(results, key=_shortfall)


def clearly_below(quality: Measure, target: float, among: int) -> bool:
    """Say whether a quality is under its target by more than chance explains.

    Of many workloads that all meet their targets, some will look short. So the interval is
    widened until that happens to any of them only as often as it would to a single one.
    """
    tail = (1 - LEVEL) / 2
    widening = ndtri(tail / max(among, 1)) / ndtri(tail)
    return bool(quality.value + (quality.high - quality.value) * widening < target)


def _status(plain: Measure, named: Measure, target: float, among: int) -> WorkloadStatus:
    if plain.value >= target:
        return "met"
    short, short_if_named = (clearly_below(each, target, among) for each in (plain, named))
    if short and short_if_named:
        return "below"
    helps = plain.high < target and named.value >= plain.value + _WORTH_NAMING
    return "needs_naming" if short or helps else "unclear"


def _shortfall(result: WorkloadResult) -> tuple[bool, float, str]:
    quality = result.quality_vs_anchor
    return result.status in UNJUDGED, quality.value - result.target if quality else 0, result.name
