"""Assemble `report.json` from the evidence and a configuration."""

import math
from collections import Counter
from typing import Any

import numpy as np
from msgspec.structs import asdict

from lrp.errors import InputError
from lrp.evaluate import outlook
from lrp.evaluate.backtest import GroupEvaluation, GroupFold
from lrp.evaluate.calls import describe_cascade
from lrp.evaluate.diagnostics import describe_targets, serving_provider_variance
from lrp.evaluate.evidence import BundleEvidence
from lrp.evaluate.gates import Gate, check_gates
from lrp.evaluate.intervals import LEVEL, Measure
from lrp.evaluate.measures import (
    against_fixed_mix,
    billed_share,
    describe_models,
    describe_policies,
    describe_slices,
)
from lrp.evaluate.replay import Replay
from lrp.evaluate.report import wording
from lrp.evaluate.report.schema import (
    CrossValidation,
    GroupReport,
    Headline,
    Kind,
    ModelName,
    NotedData,
    OperatingPoint,
    Report,
    SliceResult,
    SourcedPrice,
)
from lrp.evaluate.workloads import describe_workloads
from lrp.outcomes.grades import GradingCost
from lrp.policy.config import Config

_NEVER_SETTLED = 1_000_000


def assess(measured: BundleEvidence, config: Config) -> Report:
    """Evaluate every group of `config` that has held-out requests."""
    evaluations = ((name, GroupEvaluation.of(measured, config, name)) for name in config.groups)
    groups = {name: _assess_group(e, measured) for name, e in evaluations if len(e.evidence)}
    if not groups:
        raise InputError("No request is held out, so there is nothing to evaluate. Add requests.")
    first = next(iter(groups.values()))
    if unseen := [name for name in config.groups if name not in groups]:
        name, gates = "evaluation_applicability", first.gates
        detail = f"No held-out request belongs to the group {' or '.join(map(repr, unseen))}."
        detail += "" if gates[name].passed else f" {gates[name].detail}"
        gates[name] = Gate(False, detail).result(name, blocking=True)
    missed = [(n, gate) for g in groups.values() for n, gate in g.gates.items() if not gate.passed]
    failed = list(dict.fromkeys(name for name, gate in missed if gate.blocking))
    manifest, grades = measured.shipped.manifest, measured.shipped.held_out.grades
    priced = zip(grades.targets, grades.prices, grades.price_sources, strict=True)
    report = Report(
        bundle_version=manifest.version,
        config_sha256=config.sha256(),
        synthetic=manifest.synthetic or grades.synthetic,
        anchor=first.anchor,
        interval_level=LEVEL,
        promotion_pass=not failed,
        failed_gates=failed,
        advisory_gates=list(dict.fromkeys(name for name, _ in missed if name not in failed)),
        groups=groups,
        prices={
            str(t): SourcedPrice(**asdict(price), source=source) for t, price, source in priced
        },
        data=NotedData(**asdict(measured.data), notes=[note.text for note in measured.notes]),
        training=measured.training,
    )
    report.verdict, report.next_step = wording.verdict(report), wording.next_step(report)
    return report


def _assess_group(evaluation: GroupEvaluation, measured: BundleEvidence) -> GroupReport:
    shipped, backtest, goal = evaluation.shipped, evaluation.backtest, evaluation.goal
    targets, slices = describe_targets(backtest.evidence), describe_slices(backtest)
    workloads, baselines = describe_workloads(evaluation), describe_policies(backtest)
    own = baselines["lrp"]
    own.quality_vs_anchor = evaluation.estimate.quality
    own.cost_vs_anchor = own.cost_vs_anchor and evaluation.estimate.cost

    def result_of(replayed: Replay) -> dict[str, Any]:
        models = describe_models(backtest, replayed.routes)
        labels = dict(Counter(replayed.label.tolist()).most_common())
        return {
            "n": len(backtest.evidence),
            "baselines": baselines,
            "models": models,
            "labels": labels,
        }

    crossed = None
    if evaluation.cross_validated:
        crossed = CrossValidation(folds=len(evaluation.folds), **result_of(evaluation.replayed))
    return GroupReport(
        **result_of(evaluation.as_shipped),
        anchor=ModelName(*backtest.evidence.grades.targets[shipped.anchor]),
        summary=_summarise(evaluation, slices, measured.data.grading_cost),
        settings=_operating_point(evaluation, measured.retain),
        gates=check_gates(evaluation, targets=targets, workloads=workloads, slices=slices),
        workloads=workloads,
        curves=outlook.curves(shipped, goal),
        more_grades=outlook.more_grades(shipped, goal),
        targets=targets,
        slices=slices,
        serving_provider_variance=serving_provider_variance(backtest.evidence),
        cross_validation=crossed,
        other_targets=outlook.other_targets(shipped, goal),
        floor_sweep=outlook.floor_sweep(shipped, goal),
        cascade=describe_cascade(evaluation, _one_call_kind(shipped)),
    )


def _operating_point(evaluation: GroupEvaluation, retain: float | None) -> OperatingPoint:
    shipped = evaluation.shipped
    rules = shipped.config.groups[shipped.group]
    considered = shipped.tuner.cheapest(evaluation.goal) if evaluation.tuned else []
    return OperatingPoint(
        kind="cascade" if evaluation.cascades else _one_call_kind(shipped),
        can_cascade=shipped.manifest.cascade is not None,
        can_learn=shipped.tuner.can_learn,
        cost_by_kind={policy.kind: policy.cost for policy in considered},
        retain=retain,
        quality_floor=rules.quality_floor,
        quality_value_usd=rules.quality_value_usd,
        always_anchor=rules.always_anchor,
        mix=rules.mix,
        workload_values_usd=rules.workload_values_usd,
        violation_floor=shipped.floor,
    )


def _one_call_kind(fold: GroupFold) -> Kind:
    rules, anchor = fold.config.groups[fold.group], fold.training.grades.targets[fold.anchor]
    if rules.always_anchor or (rules.cascade and list(rules.mix) == [str(anchor)]):
        return "anchor"
    return "mix" if len(rules.mix) > 1 else "single" if rules.mix else "learned"


def _summarise(
    evaluation: GroupEvaluation, slices: list[SliceResult], paid: GradingCost | None
) -> Headline:
    backtest, result, shipped = evaluation.backtest, evaluation.estimate, evaluation.shipped
    scores, cost, limit = backtest.scores, result.cost, shipped.config.gates.quality_vs_anchor
    named = scores.compare(evaluation.named.routes) if evaluation.named else result
    saved = (1 - cost.value) * scores.cost[scores.paired, scores.anchor].mean() if cost else 0
    return Headline(
        basis="cross_validation" if evaluation.cross_validated else "held_out",
        requests=len(backtest.evidence),
        requests_scored=int(scores.paired.sum()),
        sessions=len(np.unique(scores.sessions[scores.paired])),
        method=scores.method,
        effective_sample_size=result.effective_size,
        no_estimate=result.problem or None,
        saving=cost and Measure(1 - cost.value, 1 - cost.high, 1 - cost.low),
        cost_vs_anchor=cost,
        quality_vs_anchor=result.quality,
        cost_as_shipped=scores.compare(evaluation.as_shipped.routes).cost,
        cost_if_named=named.cost,
        quality_if_named=named.quality,
        worst_slice=next((s for s in slices if s.judged), None),
        fixed_mix=against_fixed_mix(backtest, evaluation.folds),
        billed_cost_share=billed_share(backtest),
        more_held_out_requests=_to_settle(result.quality, limit, len(backtest.evidence)),
        requests_to_repay=math.ceil(paid.total_usd / saved) if paid and saved > 1e-12 else None,
    )


def _to_settle(quality: Measure | None, limit: float, requests: int) -> int | None:
    """Return how many more requests would move the interval off `limit`; None for too many."""
    if quality is None or not quality.spans(limit):
        return 0 if quality else None
    reach, gap = quality.high - quality.value, abs(quality.value - limit)
    needed = requests * (reach / max(gap, 1e-9)) ** 2 - requests
    return math.ceil(needed / 100) * 100 if needed < _NEVER_SETTLED else None
