"""Assemble `report.json` from the evidence and a configuration."""

import math
from collections import Counter

import numpy as np
from msgspec.structs import asdict

from lrp.errors import InputError
from lrp.evaluate.backtest import Backtest, GroupFold, play, run_backtest
from lrp.evaluate.diagnostics import describe_targets, serving_provider_variance
from lrp.evaluate.evidence import BundleEvidence
from lrp.evaluate.gates import Gate, check_gates
from lrp.evaluate.intervals import LEVEL, Floats, Measure
from lrp.evaluate.measures import (
    against_fixed_mix,
    billed_share,
    describe_models,
    describe_policies,
    describe_slices,
)
from lrp.evaluate.report.schema import (
    BacktestResult,
    CrossValidation,
    FixedMixResult,
    FloorResult,
    GroupReport,
    Headline,
    ModelName,
    NotedData,
    OperatingPoint,
    Report,
    RetainResult,
    SliceResult,
    SourcedPrice,
)
from lrp.evaluate.scores import score
from lrp.evaluate.sweep import VALUES
from lrp.policy.config import Config

_FLOORS = (0.60, 0.65, 0.70, 0.75, 0.80, 0.85, 0.90, 0.95)
_RETAINS = (0.99, 0.98, 0.97, 0.95, 0.90)
_SWEEP_ROWS = 3000
_NEVER_SETTLED = 1_000_000
_NO_GAIN = 1e-9


def assess(measured: BundleEvidence, config: Config, config_sha256: str) -> Report:
    """Evaluate every group of `config` that has held-out requests."""
    folds = [GroupFold.of(measured.shipped, config, group) for group in config.groups]
    groups = {e.group: _assess_group(measured, config, e) for e in folds if len(e.held_out)}
    if not groups:
        raise InputError("No request is held out, so there is nothing to evaluate. Add requests.")
    if unseen := [name for name in config.groups if name not in groups]:
        name, gates = "evaluation_applicability", next(iter(groups.values())).gates
        detail = f"No held-out request belongs to the group {' or '.join(map(repr, unseen))}."
        detail += "" if gates[name].passed else f" {gates[name].detail}"
        gates[name] = Gate(False, detail).result(name)
    failed = [n for g in groups.values() for n, gate in g.gates.items() if not gate.passed]
    manifest, grades = measured.shipped.manifest, measured.shipped.held_out.grades
    priced = zip(grades.targets, grades.prices, grades.price_sources, strict=True)
    return Report(
        bundle_version=manifest.version,
        config_sha256=config_sha256,
        synthetic=manifest.synthetic or grades.synthetic,
        anchor=ModelName(*grades.targets[folds[0].anchor]),
        interval_level=LEVEL,
        promotion_pass=not failed,
        failed_gates=list(dict.fromkeys(failed)),
        groups=groups,
        prices={
            str(t): SourcedPrice(**asdict(price), source=source) for t, price, source in priced
        },
        data=NotedData(**asdict(measured.data), notes=[note.text for note in measured.notes]),
        training=measured.training,
    )


def _assess_group(measured: BundleEvidence, config: Config, fold: GroupFold) -> GroupReport:
    rules = config.groups[fold.group]
    aim = measured.retain or config.gates.quality_vs_anchor
    test = run_backtest([fold], aim)
    crossed = _cross_validate(measured, config, fold, aim)
    lead = crossed or test
    targets, slices = describe_targets(test.evidence), describe_slices(lead)
    summary = _summarise(fold, lead, slices, crossed=crossed is not None)
    return GroupReport(
        summary=summary,
        settings=OperatingPoint(
            retain=measured.retain,
            quality_floor=rules.quality_floor,
            quality_value_usd=rules.quality_value_usd,
            always_anchor=rules.always_anchor,
            violation_floor=fold.floor,
        ),
        gates=check_gates(fold, test, crossed, targets=targets, slices=slices),
        **asdict(_describe(test)),
        targets=targets,
        slices=slices,
        serving_provider_variance=serving_provider_variance(lead.evidence),
        cross_validation=CrossValidation(folds=len(measured.folds), **asdict(_describe(crossed)))
        if crossed
        else None,
        other_targets=_other_targets(fold),
        floor_sweep=_floor_sweep(fold, aim),
    )


def _cross_validate(
    measured: BundleEvidence, config: Config, shipped: GroupFold, aim: float
) -> Backtest | None:
    """Repeat the procedure in each fold: with tuning, if tuning is what set the shipped rules."""
    if not measured.folds:
        return None
    rules, tune = config.groups[shipped.group], False
    if measured.retain and not rules.always_anchor:
        chosen = shipped.curve.settings(measured.retain)
        tune = chosen == {key: getattr(rules, key) for key in chosen}
    return run_backtest([shipped.repeated_on(fold) for fold in measured.folds], aim, tune=tune)


def _describe(backtest: Backtest) -> BacktestResult:
    return BacktestResult(
        n=len(backtest.evidence),
        baselines=describe_policies(backtest),
        models=describe_models(backtest),
        labels=dict(Counter(backtest.replayed.label.tolist()).most_common()),
    )


def _summarise(
    fold: GroupFold, backtest: Backtest, slices: list[SliceResult], *, crossed: bool
) -> Headline:
    scores, shares = backtest.scores, backtest.shares["lrp"]
    result = scores.compare(shares)
    cost, limit = result.cost, fold.config.gates.quality_vs_anchor
    return Headline(
        basis="cross_validation" if crossed else "held_out",
        requests=len(backtest.evidence),
        requests_scored=int(scores.paired.sum()),
        sessions=len(np.unique(scores.sessions[scores.paired])),
        method=scores.method,
        effective_sample_size=result.effective_size,
        no_estimate=result.problem or None,
        saving=cost and Measure(1 - cost.value, 1 - cost.high, 1 - cost.low),
        cost_vs_anchor=cost,
        quality_vs_anchor=result.quality,
        worst_slice=next((s for s in slices if s.judged), None),
        fixed_mix=_against_fixed_mix(fold, backtest),
        billed_cost_share=billed_share(backtest),
        more_held_out_requests=_to_settle(result.quality, limit, len(backtest.evidence)),
    )


def _against_fixed_mix(fold: GroupFold, backtest: Backtest) -> FixedMixResult | None:
    """Let the larger training set speak where held-out requests show a gain, but not clearly."""
    result = against_fixed_mix(backtest, fold.curve.scores)
    if result is None:
        return None
    gain = result.quality_gain or Measure(0, 0, 0)
    if gain.low > _NO_GAIN:
        result.gain_shown_on = "held_out"
    elif gain.value > _NO_GAIN and len(fold.training) > len(backtest.evidence):
        wider = against_fixed_mix(_out_of_fold(fold, fold.config), fold.curve.scores)
        if wider and wider.quality_gain and wider.quality_gain.low > _NO_GAIN:
            result.gain_shown_on = "out_of_fold"
    result.does_as_well = result.gain_shown_on is None
    return result


def _out_of_fold(fold: GroupFold, config: Config, mix: Floats | None = None) -> Backtest:
    """Replay the fold on a sample of its training sessions."""
    training = fold.training
    training = training.take(np.argsort(training.grades.session_id, kind="stable")[:_SWEEP_ROWS])
    mix = np.eye(len(training.grades.targets))[fold.anchor] if mix is None else mix
    replayed, shares = play(fold, config, training, mix)
    scores = score(training, replayed.est_cost, anchor=fold.anchor, floor=fold.floor)
    return Backtest(training, replayed, shares, scores)


def _to_settle(quality: Measure | None, limit: float, requests: int) -> int | None:
    """Return how many more requests would move the interval off `limit`; None for too many."""
    if quality is None or not quality.spans(limit):
        return 0 if quality else None
    reach, gap = quality.high - quality.value, abs(quality.value - limit)
    needed = requests * (reach / max(gap, 1e-9)) ** 2 - requests
    return math.ceil(needed / 100) * 100 if needed < _NEVER_SETTLED else None


def _other_targets(fold: GroupFold) -> list[RetainResult]:
    """Return what tuning for other shares of the anchor's quality gives on the training rows."""
    curve, results = fold.curve, []
    for retain in _RETAINS:
        point = curve.cheapest(retain)
        results.append(
            RetainResult(
                retain=retain,
                quality_value_usd=None if point is None else float(VALUES[point]),
                cost_vs_anchor=1.0 if point is None else float(curve.cost[point]),
                quality_vs_anchor=1.0 if point is None else float(curve.quality[point]),
            )
        )
    return results


def _floor_sweep(fold: GroupFold, aim: float) -> list[FloorResult]:
    """Replay the plain floor rule at each floor, on out-of-fold training requests."""
    mix, results = fold.fixed_mix(aim), []
    for floor in _FLOORS:
        config = fold.config.with_rules(
            fold.group, quality_floor=floor, quality_value_usd=0.0, always_anchor=False
        )
        results.append(FloorResult(floor, describe_policies(_out_of_fold(fold, config, mix))))
    return results
