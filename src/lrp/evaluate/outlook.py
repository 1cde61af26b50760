"""What other settings and more grades would give, on the training requests, out of fold."""

from dataclasses import replace

import numpy as np

from lrp.core.arrays import Codes
from lrp.evaluate.backtest import Backtest, GroupFold
from lrp.evaluate.curves import Curve
from lrp.evaluate.measures import describe_policies
from lrp.evaluate.replay import replay
from lrp.evaluate.report.schema import CurvePoint, FloorResult, GradesResult, Kind, RetainResult
from lrp.evaluate.scores import score
from lrp.evaluate.tuning import UNTUNED, Goal

_FLOORS = (0.60, 0.65, 0.70, 0.75, 0.80, 0.85, 0.90, 0.95)
_RETAINS = (0.99, 0.98, 0.97, 0.95, 0.90)
_GROWTHS = (1, 2, 4, 10)
_SWEEP_ROWS = 3000
_CURVE_POINTS = 60


def curves(fold: GroupFold, goal: Goal) -> dict[Kind, list[CurvePoint]]:
    """Return cost against quality for a cascade, the learned rule and the best fixed mixes."""
    tuner, found = fold.tuner, dict[Kind, list[CurvePoint]]()
    if curve := tuner.cascade_curve(goal):
        found["cascade"] = _points(curve, np.flatnonzero(curve.supported[:-1]))
    if tuner.can_learn and (curve := tuner.learned_curve):
        found["learned"] = _points(curve, np.flatnonzero(curve.supported[:-1]))
    if curve := tuner.mix_curve:
        order = np.lexsort((-curve.quality, curve.cost))
        order = order[curve.supported[order]]
        quality = curve.quality[order]
        found["mix"] = _points(curve, order[quality >= np.maximum.accumulate(quality)])
    return {kind: points for kind, points in found.items() if points}


def other_targets(fold: GroupFold, goal: Goal) -> list[RetainResult]:
    """Return what tuning for other shares of the anchor's quality gives."""
    results = []
    for retain in _RETAINS:
        policy = fold.tuner.choose(replace(goal, retain=retain))
        value = policy.settings["quality_value_usd"] if policy.kind == "learned" else None
        results.append(
            RetainResult(
                retain=retain,
                kind=policy.kind,
                quality_value_usd=value,
                cost_vs_anchor=policy.cost,
                quality_vs_anchor=policy.quality,
            )
        )
    return results


def more_grades(fold: GroupFold, goal: Goal) -> list[GradesResult]:
    """Return what tuning gives under the narrower margins of more requests, if today's hold."""
    policies = {growth: fold.tuner.choose(goal, growth) for growth in _GROWTHS}
    return [
        GradesResult(growth * len(fold.training), policy.kind, policy.cost)
        for growth, policy in policies.items()
    ]


def floor_sweep(fold: GroupFold, goal: Goal) -> list[FloorResult]:
    """Replay the plain floor rule at each floor, on a sample of the training sessions."""
    if not fold.tuner.can_learn:
        return []
    sample = fold.training.take(
        np.argsort(fold.training.grades.session_id, kind="stable")[:_SWEEP_ROWS]
    )
    mix, results = fold.tuner.best_mix(goal), []
    for floor in _FLOORS:
        config = fold.config.with_rules(fold.group, **UNTUNED, quality_floor=floor)
        replayed = replay(fold.manifest, config, fold.group, sample)
        scores = score(sample, replayed.est_cost, anchor=fold.anchor, floor=fold.floor)
        backtest = Backtest(sample, fold.baselines(sample, replayed, mix), scores, replayed.routes)
        results.append(FloorResult(floor, describe_policies(backtest)))
    return results


def _points(curve: Curve, places: Codes) -> list[CurvePoint]:
    """Thin out some points of a curve, evenly over the logarithm of the cost."""
    if not len(places):
        return []
    logs = np.log(np.maximum(curve.cost[places], 1e-4))
    steps = np.round((logs - logs.min()) / max(np.ptp(logs), 1e-9) * _CURVE_POINTS)
    kept = places[np.sort(np.unique(steps, return_index=True)[1])]
    return [CurvePoint(float(curve.cost[p]), float(curve.quality[p])) for p in kept]
