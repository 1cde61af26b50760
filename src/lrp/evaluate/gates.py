"""The checks of a policy, each with what to do if it fails.

Those that show harm block promotion. The others are advice, unless the operator has set them.
"""

import shlex
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from msgspec.structs import astuple

from lrp.evaluate.backtest import Backtest, GroupEvaluation
from lrp.evaluate.evidence import MIN_SLICE
from lrp.evaluate.intervals import Measure, mean
from lrp.evaluate.measures import describe_slices
from lrp.evaluate.report.schema import (
    UNJUDGED,
    GateResult,
    SliceResult,
    TargetDiagnostics,
    WorkloadResult,
)
from lrp.evaluate.scores import per_request
from lrp.evaluate.tuning import Goal
from lrp.evaluate.workloads import describe_workloads
from lrp.outcomes.grades import Status
from lrp.policy.config import GatesConfig, by_name

MIN_TARGET_ROWS = 100
MIN_PROJECT_ROWS = 10
# What protects a tuned policy is its margin. Each fold tunes for itself, so a sound policy's
# estimate often falls this little short, and that is no sign of harm. A threshold that the
# operator has set holds to the letter.
TUNING_NOISE = 0.01

_ALWAYS_BLOCKING = (
    "quality_vs_anchor",
    "worst_slice",
    "real_data_and_embedding",
    "evaluation_applicability",
)
_ADVICE = {
    "cost_vs_anchor": "Grade more requests, add a cheaper model that can do the work, or accept "
    "less quality with `lrp tune DIR --retain 0.95`.",
    "floor_violations": "Raise the floor or the retained quality with `lrp tune DIR`.",
    "target_auc_and_coverage": "A low AUC means that the request says little about whether a "
    "model will succeed, which limits the saving and not the quality. Grades between 0 and 1 "
    "have no AUC: read the rank correlations instead.",
    "dominates_bt": "If `quality_vs_anchor` failed too, cure that first. Otherwise the policy "
    "is no cheaper than always using the strongest model: add cheaper models, or use that one.",
    "complete_holdout": "For a narrower interval, grade every model on every request (run `lrp "
    "fanout` and `lrp judge` again to fill gaps), and give every model a price with `--prices`.",
    "real_data_and_embedding": "Fit on your own graded requests, without `--synthetic`.",
    "evaluation_applicability": "Add the outcomes that it lacks, or turn off the settings named.",
    "worst_slice": "Raise `--retain`, give a workload a target with `--retain-workload`, or give "
    "a project a floor in `floors_by_project`.",
}
_NO_ESTIMATE = "The outcomes support no estimate."
_GET_ESTIMATE = "See `evaluation_applicability` for what the outcomes lack."


@dataclass(frozen=True)
class Gate:
    """A verdict. `inconclusive` means that the interval spans the threshold, either way."""

    passed: bool
    detail: str
    measure: Measure | None = None
    threshold: float | None = None
    inconclusive: bool = False
    advice: str = ""

    def result(self, name: str, *, blocking: bool) -> GateResult:
        measure = self.measure
        advice = _GET_ESTIMATE if self.detail == _NO_ESTIMATE else self.advice or _ADVICE[name]
        return GateResult(
            passed=bool(self.passed),
            blocking=blocking,
            inconclusive=bool(self.inconclusive),
            value=measure.value if measure else None,
            interval=(measure.low, measure.high) if measure else None,
            threshold=self.threshold,
            detail=self.detail,
            advice=None if self.passed else advice,
        )


def check_gates(
    evaluation: GroupEvaluation,
    *,
    targets: list[TargetDiagnostics],
    workloads: list[WorkloadResult],
    slices: list[SliceResult],
) -> dict[str, GateResult]:
    """Judge a group's policy by its one estimate."""
    shipped, test, result = evaluation.shipped, evaluation.backtest, evaluation.estimate
    limits, quality = shipped.config.gates, _quality(evaluation)
    synthetic = shipped.manifest.synthetic or test.evidence.grades.synthetic
    # A cost above the anchor's is harm, unless the operator has set a limit of their own.
    dearer = not limits.is_set("cost_vs_anchor") and result.cost and result.cost.value > 1 + 1e-9
    most = 1.0 if dearer else limits.cost_vs_anchor
    gates = {
        "quality_vs_anchor": quality,
        "worst_slice": _worst_slice(workloads, slices, limits, evaluation.goal),
        "cost_vs_anchor": _bound(result.cost, most, "Cost is {} of the anchor's", at_most=True),
        "floor_violations": _floor_violations(test, shipped.floor, limits.floor_violations),
        "target_auc_and_coverage": _auc(test, targets, limits.target_auc_and_coverage),
        "dominates_bt": _dominates_strongest(test, quality.passed),
        "complete_holdout": _complete(test, limits.complete_holdout),
        "real_data_and_embedding": Gate(
            not synthetic,
            "The data or the embedding is synthetic." if synthetic else "Nothing is synthetic.",
        ),
        "evaluation_applicability": _applicability(evaluation),
    }
    if one_call := evaluation.one_call:  # streams and `route` follow it, so it must be safe too
        own = describe_workloads(one_call), describe_slices(one_call.backtest)
        for name, gate in (
            ("quality_vs_anchor", _quality(one_call)),
            ("worst_slice", _worst_slice(*own, limits, evaluation.goal)),
        ):
            if gates[name].passed and not gate.passed:
                gates[name] = replace(gate, detail=f"With one call a request: {gate.detail}")
    blocking = {name for name in gates if name in _ALWAYS_BLOCKING or limits.is_set(name)}
    if dearer:
        blocking.add("cost_vs_anchor")
    return {name: gate.result(name, blocking=name in blocking) for name, gate in gates.items()}


def _quality(evaluation: GroupEvaluation) -> Gate:
    limits = evaluation.shipped.config.gates
    limit = limits.quality_vs_anchor
    gate = _bound(evaluation.estimate.quality, limit, "Quality is {} of the anchor's")
    close = gate.measure and gate.inconclusive and gate.measure.value >= limit - TUNING_NOISE
    has_margin = evaluation.tuned and evaluation.cross_validated and evaluation.goal.retain >= limit
    if not gate.passed and close and has_margin and not limits.is_set("quality_vs_anchor"):
        detail = f"{gate.detail} The policy was tuned with a margin, and a gap this small is noise."
        gate = replace(gate, passed=True, detail=detail)
    return replace(gate, advice=_quality_advice(evaluation, gate.inconclusive))


def _quality_advice(evaluation: GroupEvaluation, inconclusive: bool) -> str:
    shipped, aim = evaluation.shipped, evaluation.goal.retain
    if aim < (limit := shipped.config.gates.quality_vs_anchor):
        return (
            f"Tuning aimed for {aim:g}. If that is enough for you, set `gates: "
            f"{{quality_vs_anchor: {aim:g}}}` in lrp.yaml and run `lrp eval DIR`; if not, "
            f"`lrp tune DIR --retain {limit:g}`."
        )
    higher = f"`lrp tune DIR --retain {max(0.99, aim + 0.01):g}`"
    if (
        inconclusive
        and not evaluation.cross_validated
        and shipped.manifest.split_counts.get("test")
    ):
        return (
            "One test split cannot settle this. Run `lrp fit` without `--test-split`, which "
            f"judges by all of your requests, or aim higher with {higher}."
        )
    return f"Aim higher with {higher}, or grade more requests."


def _bound(measure: Measure | None, limit: float, text: str, *, at_most: bool = False) -> Gate:
    if measure is None:
        return Gate(False, _NO_ESTIMATE, threshold=limit)
    excess = measure.value - limit if at_most else limit - measure.value
    needed = f"the limit is {limit * 100:g}%" if at_most else f"{limit * 100:g}% is needed"
    digits = 3 if 0 < excess < 0.001 else 1  # a near miss must not read as a tie
    detail = f"{text.format(f'{measure.value:.{digits}%}')}; {needed}."
    return Gate(excess <= 1e-12, detail, measure, limit, measure.spans(limit))


def _floor_violations(test: Backtest, floor: float, limit: float) -> Gate:
    scores, excess = test.scores, None
    if not scores.compare(test.shares["lrp"]).problem:
        extra = per_request(scores.below_floor, test.shares["lrp"] - test.shares["always_anchor"])
        excess = mean(extra[scores.paired], scores.sessions[scores.paired])
    text = f"The share of answers under {floor:g} exceeds the anchor's by {{}}"
    return _bound(excess, limit, text, at_most=True)


def _auc(test: Backtest, targets: list[TargetDiagnostics], limit: float) -> Gate:
    used = [t for t, share in zip(targets, test.shares["lrp"].T, strict=True) if share.any()]
    problems, areas = [], []
    for target in used:
        name = target.target
        if target.n < MIN_TARGET_ROWS:
            problems.append(f"{name} has {target.n} held-out rows of the {MIN_TARGET_ROWS} needed")
        elif target.one_class:
            continue
        elif target.n_binary < MIN_TARGET_ROWS:
            problems.append(f"{name} has fewer than {MIN_TARGET_ROWS} grades of 0 or 1")
        elif target.auc_interval:
            areas.append(target.auc_interval)
            if (area := target.auc_interval.value) < limit:
                problems.append(f"{name} has an AUC of {area:.3f}, under {limit:.2f}")
    lowest = min(areas, default=None)
    detail = "; ".join(problems) or "Every model in use is predicted well enough"
    return Gate(not problems, f"{detail}.", lowest, limit, bool(lowest and lowest.spans(limit)))


def _dominates_strongest(test: Backtest, quality_passed: bool) -> Gate:
    ours, theirs = test.scores.compare(test.routes), test.scores.compare(test.shares["bt_only"])
    if not (ours.cost and ours.quality and theirs.cost and theirs.quality and theirs.cost.value):
        return Gate(False, _NO_ESTIMATE)
    cost = Measure(*(end / theirs.cost.value for end in astuple(ours.cost)))
    gain, cheaper = ours.quality.value - theirs.quality.value, cost.value < 1 - 1e-12
    passed = (cheaper and (quality_passed or gain >= 0)) or (gain > 0 and cost.value <= 1)
    detail = (
        f"Beside always using the strongest model, cost is {cost.value:.1%} and quality "
        f"differs by {gain:+.1%}."
    )
    return Gate(passed, detail, cost, 1.0, cost.spans(1.0))


def _complete(test: Backtest, limit: float) -> Gate:
    grades = test.evidence.grades
    lacking = np.isnan(grades.quality) | np.isnan(grades.cost_usd)
    share = mean((lacking & (grades.status != Status.FAILED)).mean(axis=1), test.evidence.sessions)
    text = "{} of the held-out outcomes lack a grade or a cost"
    return _bound(share.within(0, 1) if share else None, limit, text, at_most=True)


def _applicability(evaluation: GroupEvaluation) -> Gate:
    fold, evidence, problem = evaluation.shipped, evaluation.evidence, evaluation.estimate.problem
    rules = fold.config.groups[fold.group]
    problems = [f"there is no estimate: {problem}"] if problem else []
    rows = Counter(project.strip() for project in evidence.grades.project)
    for project in rules.floors_by_project:
        if rows[project] < MIN_PROJECT_ROWS:
            problems.append(f"floors_by_project: {project!r} has {rows[project]} held-out requests")
    if rules.latency_p95_ms_max is not None:
        for target in evidence.grades.targets:
            if by_name(rules.latency_evidence, target) is None:
                problems.append(f"latency_p95_ms_max: {target} has no {rules.latency_metric} data")
    turns = np.unique(evidence.shapes[["opening", "user_turns"]])
    if rules.pin_ttl_s and len(turns) == len(np.unique(turns["opening"])):
        problems.append("pin_ttl_s: no held-out conversation has more than one turn")
    if rules.uses_ensemble and evidence.predictions.spread is None:
        problems.append("abstention and Thompson sampling need an ensemble")
    cards = fold.manifest.targets
    cold = any(card.skipped or card.n_train < rules.min_train_rows for card in cards)
    if rules.cold_start_exploration and rules.explore_rate and cold:
        problems.append("cold_start_exploration: undertrained targets cannot be evaluated")
    detail = "; ".join(problems) or "The outcomes cover every setting in use"
    return Gate(not problems, f"{detail[0].upper() if problem else detail[0]}{detail[1:]}.")


def _worst_slice(
    workloads: list[WorkloadResult], slices: list[SliceResult], limits: GatesConfig, goal: Goal
) -> Gate:
    """Hold each workload to its target and, if the operator has set the gate, every slice."""
    for piece in slices if limits.is_set("worst_slice") else ():
        kept, limit = piece.quality_vs_anchor, limits.worst_slice
        own_target = piece.kind == "workload" and goal.asked_for(piece.name) is not None
        if piece.judged and not own_target and kept and kept.high < limit:
            return Gate(False, _keeps(piece.kind, piece.name, kept, limit), kept, limit)
    judged = [workload for workload in workloads if workload.status not in UNJUDGED]
    worst = min(judged, key=lambda workload: workload.status != "below", default=None)
    if worst is None or (kept := worst.quality_vs_anchor) is None:
        return Gate(True, f"No workload has the {MIN_SLICE} requests that are needed to judge it.")
    setting = shlex.quote(f"{worst.name}={worst.target:g}")
    return Gate(
        worst.status != "below",
        _keeps("workload", worst.name, kept, worst.target),
        kept,
        worst.target,
        inconclusive=worst.status != "below" and kept.low < worst.target,
        advice=f"Protect it with a margin: `lrp tune DIR --retain-workload {setting}`.",
    )


def _keeps(kind: str, name: str, kept: Measure, target: float) -> str:
    return (
        f"The {kind} {name!r} keeps {kept.value:.1%} of the anchor's quality; its target is "
        f"{target * 100:g}%."
    )
