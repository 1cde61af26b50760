"""Assemble `report.json` from a study and a configuration."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import to_builtins

from lrp.errors import InputError
from lrp.evaluate.contest import Contest, Entrant, play, run_contest
from lrp.evaluate.diagnostics import describe_targets, serving_provider_variance
from lrp.evaluate.evidence import Study
from lrp.evaluate.gates import Gate, check_gates
from lrp.evaluate.intervals import LEVEL, Floats, Measure, as_json
from lrp.evaluate.measures import (
    against_fixed_mix,
    billed_share,
    describe_models,
    describe_policies,
    describe_slices,
)
from lrp.evaluate.scores import score
from lrp.evaluate.sweep import VALUES
from lrp.policy.config import Config

SCHEMA_VERSION = "lrp.eval.v1"
Report = dict[str, Any]

_FLOORS = (0.60, 0.65, 0.70, 0.75, 0.80, 0.85, 0.90, 0.95)
_RETAINS = (0.99, 0.98, 0.97, 0.95, 0.90)
_SWEEP_ROWS = 3000
_SWEPT = ("n", "quality_mean", "floor_violation_rate", "cost_total_usd", "regret_vs_oracle")
_NEVER_SETTLED = 1_000_000
_NO_GAIN = 1e-9


def assess(study: Study, config: Config, config_sha256: str) -> Report:
    """Evaluate every group of `config` that has held-out requests."""
    entrants = [Entrant.of(study.shipped, config, group) for group in config.groups]
    groups = {e.group: _assess_group(study, config, e) for e in entrants if len(e.trial.held_out)}
    if not groups:
        raise InputError("No request is held out, so there is nothing to evaluate. Add requests.")
    if unseen := [name for name in config.groups if name not in groups]:
        name, gates = "evaluation_applicability", next(iter(groups.values()))["gates"]
        detail = f"No held-out request belongs to the group {' or '.join(map(repr, unseen))}."
        detail += "" if gates[name]["passed"] else f" {gates[name]['detail']}"
        gates[name] = Gate(False, detail).as_json(name)
    failed = [n for g in groups.values() for n, gate in g["gates"].items() if not gate["passed"]]
    manifest, grades = study.shipped.manifest, study.shipped.held_out.grades
    priced = zip(grades.targets, grades.prices, grades.price_sources, strict=True)
    return {
        "schema_version": SCHEMA_VERSION,
        "bundle_version": manifest.version,
        "config_sha256": config_sha256,
        "synthetic": manifest.synthetic or grades.synthetic,
        "anchor": grades.targets[entrants[0].anchor]._asdict(),
        "interval_level": LEVEL,
        "promotion_pass": not failed,
        "failed_gates": list(dict.fromkeys(failed)),
        "groups": groups,
        "prices": {str(t): to_builtins(price) | {"source": source} for t, price, source in priced},
        **study.facts,
    }


def _assess_group(study: Study, config: Config, entrant: Entrant) -> dict[str, Any]:
    rules = config.groups[entrant.group]
    aim = study.retain or config.gates.quality_vs_anchor
    test = run_contest([entrant], aim)
    crossed = _cross_validate(study, config, entrant, aim)
    lead = crossed or test
    targets, slices = describe_targets(test.evidence), describe_slices(lead)
    summary = _summarise(entrant, lead, slices)
    return {
        "summary": {"basis": "cross_validation" if crossed else "held_out", **summary},
        "settings": {
            "retain": study.retain,
            "quality_floor": rules.quality_floor,
            "quality_value_usd": rules.quality_value_usd,
            "always_anchor": rules.always_anchor,
            "violation_floor": entrant.floor,
        },
        "gates": check_gates(entrant, test, crossed, targets=targets, slices=slices),
        **_describe(test),
        "targets": targets,
        "slices": slices,
        "serving_provider_variance": serving_provider_variance(lead.evidence),
        "cross_validation": {"folds": len(study.folds), **_describe(crossed)} if crossed else None,
        "other_targets": _other_targets(entrant),
        "floor_sweep": _floor_sweep(entrant, aim),
    }


def _cross_validate(study: Study, config: Config, shipped: Entrant, aim: float) -> Contest | None:
    """Repeat the procedure in each fold: with tuning, if tuning is what set the shipped rules."""
    entrants = [Entrant.of(fold, config, shipped.group) for fold in study.folds]
    rules = config.groups[shipped.group]
    if study.retain and entrants and not rules.always_anchor:
        chosen = shipped.curve.settings(study.retain)
        if chosen == {key: getattr(rules, key) for key in chosen}:
            entrants = [entrant.tuned(study.retain) for entrant in entrants]
    return run_contest(entrants, aim) if entrants else None


def _describe(contest: Contest) -> dict[str, Any]:
    return {
        "n": len(contest.evidence),
        "baselines": describe_policies(contest),
        "models": describe_models(contest),
        "labels": dict(Counter(contest.replayed.label.tolist()).most_common()),
    }


def _summarise(entrant: Entrant, contest: Contest, slices: list[dict[str, Any]]) -> dict[str, Any]:
    scores, shares = contest.scores, contest.shares["lrp"]
    result = scores.compare(shares)
    cost, limit = result.cost, entrant.config.gates.quality_vs_anchor
    return {
        "requests": len(contest.evidence),
        "requests_scored": int(scores.paired.sum()),
        "sessions": len(np.unique(scores.sessions[scores.paired])),
        "method": scores.method,
        "effective_sample_size": result.effective_size,
        "no_estimate": result.problem or None,
        "saving": as_json(cost and Measure(1 - cost.value, 1 - cost.high, 1 - cost.low)),
        "cost_vs_anchor": as_json(cost),
        "quality_vs_anchor": as_json(result.quality),
        "worst_slice": next((s for s in slices if s["judged"]), None),
        "fixed_mix": _against_fixed_mix(entrant, contest),
        "billed_cost_share": billed_share(contest),
        "more_held_out_requests": _to_settle(result.quality, limit, len(contest.evidence)),
    }


def _against_fixed_mix(entrant: Entrant, contest: Contest) -> dict[str, Any] | None:
    """Let the larger training set speak where held-out requests show a gain, but not clearly."""
    result = against_fixed_mix(contest, entrant.training_scores)
    if result is None:
        return None
    gain, shown_on = result["quality_gain"] or {"value": 0, "low": 0}, None
    if gain["low"] > _NO_GAIN:
        shown_on = "held_out"
    elif gain["value"] > _NO_GAIN and len(entrant.trial.training) > len(contest.evidence):
        wider = against_fixed_mix(_out_of_fold(entrant), entrant.training_scores)
        if wider and wider["quality_gain"] and wider["quality_gain"]["low"] > _NO_GAIN:
            shown_on = "out_of_fold"
    return result | {"gain_shown_on": shown_on, "does_as_well": shown_on is None}


def _out_of_fold(entrant: Entrant, mix: Floats | None = None) -> Contest:
    """Replay the entrant on a sample of its training sessions."""
    training = entrant.trial.training
    training = training.take(np.argsort(training.grades.session_id, kind="stable")[:_SWEEP_ROWS])
    mix = np.eye(len(training.grades.targets))[entrant.anchor] if mix is None else mix
    replayed, shares = play(entrant, training, mix)
    scores = score(training, replayed.est_cost, anchor=entrant.anchor, floor=entrant.floor)
    return Contest(training, replayed, shares, scores)


def _to_settle(quality: Measure | None, limit: float, requests: int) -> int | None:
    """Return how many more requests would move the interval off `limit`; None for too many."""
    if quality is None or not quality.spans(limit):
        return 0 if quality else None
    reach, gap = quality.high - quality.value, abs(quality.value - limit)
    needed = requests * (reach / max(gap, 1e-9)) ** 2 - requests
    return math.ceil(needed / 100) * 100 if needed < _NEVER_SETTLED else None


def _other_targets(entrant: Entrant) -> list[dict[str, float | None]]:
    """Return what tuning for other shares of the anchor's quality gives on the training rows."""
    curve, results = entrant.curve, []
    for retain in _RETAINS:
        point = curve.cheapest(retain)
        results.append(
            {
                "retain": retain,
                "quality_value_usd": None if point is None else float(VALUES[point]),
                "cost_vs_anchor": 1.0 if point is None else float(curve.cost[point]),
                "quality_vs_anchor": 1.0 if point is None else float(curve.quality[point]),
            }
        )
    return results


def _floor_sweep(entrant: Entrant, aim: float) -> list[dict[str, Any]]:
    """Replay the plain floor rule at each floor, on out-of-fold training requests."""
    mix, results = entrant.fixed_mix(aim), []
    for floor in _FLOORS:
        config = entrant.config.with_rules(
            entrant.group, quality_floor=floor, quality_value_usd=0.0, always_anchor=False
        )
        policies = describe_policies(_out_of_fold(replace(entrant, config=config), mix))
        kept = (*_SWEPT, "quality_vs_anchor", "cost_vs_anchor")
        baselines = {name: {key: result[key] for key in kept} for name, result in policies.items()}
        results.append({"floor": floor, "baselines": baselines})
    return results
