"""The gates that a policy must pass before promotion, each with what to do if it does not."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from msgspec.structs import astuple

from lrp.evaluate.backtest import Backtest, GroupFold
from lrp.evaluate.evidence import MIN_SLICE
from lrp.evaluate.intervals import Measure, mean
from lrp.evaluate.report.schema import GateResult, SliceResult, TargetDiagnostics
from lrp.evaluate.scores import per_request
from lrp.outcomes.grades import Status
from lrp.policy.config import by_name

MIN_TARGET_ROWS = 100
MIN_PROJECT_ROWS = 10

ADVICE = {
    "quality_vs_anchor": "Aim higher with `lrp tune DIR --retain 0.99`, or grade more requests.",
    "cost_vs_anchor": "Add a cheaper model that can do the work, or accept less quality with "
    "`lrp tune DIR --retain 0.95`. If this saving is enough for you, raise `gates.cost_vs_anchor` "
    "in lrp.yaml and run `lrp eval DIR`.",
    "floor_violations": "Raise the floor or the retained quality with `lrp tune DIR`.",
    "target_auc_and_coverage": "Grade more requests (about 700 give 100 test rows), or leave out "
    "the models named here. A low AUC means that the request says little about whether a model "
    "will succeed. Grades between 0 and 1 have no AUC: read the rank correlations instead, and "
    "waive this gate in `lrp promote`.",
    "dominates_bt": "If `quality_vs_anchor` failed too, cure that first. Otherwise the policy "
    "is no cheaper than always using the strongest model: add cheaper models, or use that one.",
    "complete_holdout": "Grade every model on the test requests (run `lrp fanout` and `lrp judge` "
    "again to fill gaps), and give every model a price with `--prices`.",
    "real_data_and_embedding": "Fit on your own graded requests, without `--synthetic`.",
    "evaluation_applicability": "Add the outcomes that it lacks, or turn off the settings named.",
    "worst_slice": "Raise `--retain`, give that project a floor in `floors_by_project`, or keep "
    "that traffic on the anchor.",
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

    def result(self, name: str) -> GateResult:
        measure = self.measure
        advice = _GET_ESTIMATE if self.detail == _NO_ESTIMATE else ADVICE[name]
        return GateResult(
            passed=bool(self.passed),
            inconclusive=bool(self.inconclusive),
            value=measure.value if measure else None,
            interval=(measure.low, measure.high) if measure else None,
            threshold=self.threshold,
            detail=self.detail,
            advice=None if self.passed else advice,
        )


def check_gates(
    fold: GroupFold,
    test: Backtest,
    cross_validated: Backtest | None,
    *,
    targets: list[TargetDiagnostics],
    slices: list[SliceResult],
) -> dict[str, GateResult]:
    """Judge the shipped policy on the test split.

    Args:
        targets: The diagnostics of each target on the test split.
        slices: Of the cross-validation if there is one, since test slices would be tiny.
    """
    limits, result = fold.config.gates, test.scores.compare(test.shares["lrp"])
    quality = _bound(result.quality, limits.quality_vs_anchor, "Quality is {} of the anchor's")
    if quality.passed and cross_validated:
        wider = cross_validated.scores.compare(cross_validated.shares["lrp"]).quality
        text = "Cross-validated, quality is {} of the anchor's"
        if wider and wider.value < limits.quality_vs_anchor:
            quality = _bound(wider, limits.quality_vs_anchor, text)
    synthetic = fold.manifest.synthetic or test.evidence.grades.synthetic
    gates = {
        "quality_vs_anchor": quality,
        "cost_vs_anchor": _bound(
            result.cost, limits.cost_vs_anchor, "Cost is {} of the anchor's", at_most=True
        ),
        "floor_violations": _floor_violations(test, fold.floor, limits.floor_violations),
        "target_auc_and_coverage": _auc(test, targets, limits.target_auc_and_coverage),
        "dominates_bt": _dominates_strongest(test, quality.passed),
        "complete_holdout": _complete(test, limits.complete_holdout),
        "real_data_and_embedding": Gate(
            not synthetic,
            "The data or the embedding is synthetic." if synthetic else "Nothing is synthetic.",
        ),
        "evaluation_applicability": _applicability(fold, result.problem),
        "worst_slice": _worst_slice(slices, limits.worst_slice),
    }
    return {name: gate.result(name) for name, gate in gates.items()}


def _bound(measure: Measure | None, limit: float, text: str, *, at_most: bool = False) -> Gate:
    if measure is None:
        return Gate(False, _NO_ESTIMATE, threshold=limit)
    excess = measure.value - limit if at_most else limit - measure.value
    needed = f"at most {limit * 100:g}% is allowed" if at_most else f"{limit * 100:g}% is needed"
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
            problems.append(f"{name} has {target.n} test rows of the {MIN_TARGET_ROWS} needed")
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
    ours, theirs = (test.scores.compare(test.shares[name]) for name in ("lrp", "bt_only"))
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
    text = "{} of the test outcomes lack a grade or a cost"
    return _bound(share.within(0, 1) if share else None, limit, text, at_most=True)


def _applicability(fold: GroupFold, problem: str) -> Gate:
    rules, evidence = fold.config.groups[fold.group], fold.held_out
    problems = [f"there is no estimate: {problem}"] if problem else []
    rows = Counter(project.strip() for project in evidence.grades.project)
    for project in rules.floors_by_project:
        if rows[project] < MIN_PROJECT_ROWS:
            problems.append(f"floors_by_project: {project!r} has {rows[project]} test requests")
    if rules.latency_p95_ms_max is not None:
        for target in evidence.grades.targets:
            if by_name(rules.latency_evidence, target) is None:
                problems.append(f"latency_p95_ms_max: {target} has no {rules.latency_metric} data")
    turns = np.unique(evidence.shapes[["opening", "user_turns"]])
    if rules.pin_ttl_s and len(turns) == len(np.unique(turns["opening"])):
        problems.append("pin_ttl_s: no test conversation has more than one turn")
    if rules.uses_ensemble and evidence.predictions.spread is None:
        problems.append("abstention and Thompson sampling need an ensemble")
    cards = fold.manifest.targets
    cold = any(card.skipped or card.n_train < rules.min_train_rows for card in cards)
    if rules.cold_start_exploration and rules.explore_rate and cold:
        problems.append("cold_start_exploration: undertrained targets cannot be evaluated")
    detail = "; ".join(problems) or "The outcomes cover every setting in use"
    return Gate(not problems, f"{detail[0].upper() if problem else detail[0]}{detail[1:]}.")


def _worst_slice(slices: list[SliceResult], limit: float) -> Gate:
    judged = [(s.quality_vs_anchor, s) for s in slices if s.judged and s.quality_vs_anchor]
    if not judged:
        return Gate(True, f"No slice has {MIN_SLICE} requests.", None, limit, inconclusive=True)
    failing = [pair for pair in judged if pair[0].high < limit]
    measure, worst = (failing or judged)[0]
    detail = (
        f"The {worst.kind} {worst.name!r} keeps {measure.value:.1%} of the anchor's quality; "
        f"a slice fails when it is clearly under {limit:.0%}."
    )
    return Gate(not failing, detail, measure, limit, not failing and measure.spans(limit))
