"""Describe a backtest: each policy's result, where the traffic went, and the slices."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lrp.core.arrays import Floats
from lrp.evaluate.backtest import Backtest, GroupFold
from lrp.evaluate.baselines import mix_at_cost
from lrp.evaluate.evidence import MIN_SLICE
from lrp.evaluate.intervals import percentile
from lrp.evaluate.report.schema import (
    FixedMixResult,
    MethodQuality,
    ModelResult,
    PolicyResult,
    SliceResult,
)
from lrp.evaluate.scores import Routes, per_request
from lrp.outcomes.grades import Status

_MAX_SLICES = 200
_NO_GAIN = 1e-9
_SIZE_EDGES = (64, 256, 1024, 4096, 16_384)


def describe_policies(backtest: Backtest) -> dict[str, PolicyResult]:
    """Return the result of each of the seven policies."""
    policies = backtest.shares | {"lrp": backtest.routes}
    results = {name: describe_policy(backtest, policy) for name, policy in policies.items()}
    if backtest.scores.method == "doubly_robust":  # hindsight needs every outcome
        results["oracle"] = PolicyResult(n=0)
    least = results["oracle"].cost_total_usd
    for result in results.values():
        if not (least is None or result.cost_total_usd is None or result.unknown_cost_requests):
            result.regret_vs_oracle = result.cost_total_usd - least
    return results


def describe_policy(backtest: Backtest, policy: Routes | Floats) -> PolicyResult:
    """Return one policy's quality, cost and latency. Unknown costs are counted, never summed."""
    grades, scores = backtest.evidence.grades, backtest.scores
    rows, comparison, (shares, calls) = scores.rows, scores.compare(policy), Routes.of(policy)
    estimated = scores.method == "doubly_robust"
    seen = (shares * (scores.weight if estimated else 1))[rows]
    called = (calls * (scores.weight if estimated else 1))[rows]
    unknown = float((called * np.isnan(grades.cost_usd[rows])).sum())
    priced = comparison.cost is not None and unknown < called.sum() - 1e-6
    cost = per_request(scores.cost if estimated else np.nan_to_num(scores.cached.cost), calls)
    cost += scores.cached.switching(calls)
    # The caller of a cascade also waits for the answers that are discarded.
    waited = durations(grades.latency_ms, calls - shares)[:, None]

    def average(table: Floats) -> float | None:
        return None if comparison.problem else float(per_request(table, shares)[rows].mean())

    return PolicyResult(
        n=int(rows.sum()),
        effective_sample_size=comparison.effective_size,
        quality_mean=average(scores.quality),
        floor_violation_rate=average(scores.below_floor),
        cost_total_usd=float(cost[rows].sum()) if priced else None,
        quality_vs_anchor=comparison.quality,
        cost_vs_anchor=comparison.cost if priced else None,
        unknown_cost_requests=unknown,
        failed_requests=float((seen * (grades.status[rows] == Status.FAILED)).sum()),
        duration_p95_ms=percentile((grades.latency_ms + waited)[rows], 0.95, seen),
        ttfb_p95_ms=percentile((grades.ttfb_ms + waited)[rows], 0.95, seen),
        quality_by_method=_by_method(grades.method[rows], grades.quality[rows], seen),
    )


def durations(latency_ms: Floats, calls: Floats) -> Floats:
    """Return how long each request's calls take together; NaN if that of any is not known."""
    return per_request(np.where(calls > 0, latency_ms, 0), calls)


def describe_models(backtest: Backtest, routes: Routes) -> list[ModelResult]:
    """Return each target's share of a policy's traffic and spend, and its result alone."""
    scores, shares = backtest.scores, routes.shares
    spend = (scores.cost * routes.calls)[scores.rows].sum(axis=0).clip(min=0)
    single = np.eye(shares.shape[1])
    return [
        ModelResult(
            *target,
            requests=round(shares[:, column].sum()),
            traffic_share=float(shares[:, column].mean()),
            spend_share=float(spend[column] / spend.sum()) if spend.any() else None,
            alone=describe_policy(backtest, np.broadcast_to(single[column], shares.shape)),
        )
        for column, target in enumerate(backtest.evidence.grades.targets)
    ]


def describe_slices(backtest: Backtest) -> list[SliceResult]:
    """Return the policy's result by workload, project and size, the worst first."""
    evidence, slices = backtest.evidence, []
    kinds: dict[Literal["workload", "project", "size"], NDArray[np.object_]] = {
        "workload": evidence.grades.workload,
        "project": evidence.grades.project,
        "size": _size_names(evidence.shapes["turn_tokens"]),
    }
    for kind, names in kinds.items():
        counts = Counter(names[backtest.scores.paired].tolist())
        for name, count in counts.most_common(_MAX_SLICES) if any(counts) else ():
            result = backtest.scores.compare(backtest.routes, names == name)
            slices.append(
                SliceResult(
                    kind=kind,
                    name=name or "(none)",
                    n=count,
                    judged=count >= MIN_SLICE and result.quality is not None,
                    quality_vs_anchor=result.quality,
                    cost_vs_anchor=result.cost,
                )
            )
    return sorted(slices, key=_severity)


def against_fixed_mix(backtest: Backtest, folds: Sequence[GroupFold]) -> FixedMixResult | None:
    """Compare the policy's quality with that of the best fixed mix of the same cost.

    Being cheaper than `best_fixed_mix` would show nothing: any policy is, at a lower quality.
    Each fold ranks the targets by its own training requests, as it did for the policy.
    """
    scores, shares = backtest.scores, backtest.shares["lrp"]
    own = scores.compare(backtest.routes).cost
    if own is None:
        return None
    grades, spent = backtest.evidence.grades, scores.cost[scores.paired].sum(axis=0)
    priced = [price.known for price in grades.prices]
    priced[scores.anchor] = True
    cost = np.where(priced, spent / spent[scores.anchor], np.nan)
    mixes = [
        mix_at_cost(training.quality[training.paired].sum(axis=0), cost, own.value)
        for training in (fold.tuner.scores for fold in folds)
    ]
    mix = np.repeat(mixes, [len(fold.held_out) for fold in folds], axis=0)
    kept = scores.compare(mix).quality
    if kept is None:
        return None
    gain = scores.mean(scores.quality, shares - mix)
    average = zip(grades.targets, mix.mean(axis=0).tolist(), strict=True)
    return FixedMixResult(
        shares={str(target): share for target, share in average if share > 0},
        quality_vs_anchor=kept,
        quality_gain=gain,
        does_as_well=gain is None or gain.low <= _NO_GAIN,
    )


def billed_share(backtest: Backtest) -> float | None:
    """Return the share of the policy's known cost that was billed rather than computed."""
    grades = backtest.evidence.grades
    spent = np.nan_to_num(grades.cost_usd) * backtest.routes.calls
    return float(spent[grades.billed].sum() / spent.sum()) if spent.any() else None


def _by_method(
    method: NDArray[np.object_], quality: Floats, seen: Floats
) -> dict[str, MethodQuality]:
    counted = (seen > 0) & ~np.isnan(quality)
    method, quality, seen = method[counted], quality[counted], seen[counted]
    result = {}
    for name in sorted(set(method.tolist())):
        own = method == name
        mean = float(np.average(quality[own], weights=seen[own]))
        result[name or "given"] = MethodQuality(float(seen[own].sum()), mean)
    return result


def _size_names(tokens: NDArray[np.int64]) -> NDArray[np.object_]:
    names = [f"under {_SIZE_EDGES[0]} tokens"]
    names += [f"{a:,} to {b:,} tokens" for a, b in pairwise(_SIZE_EDGES)]
    names += [f"over {_SIZE_EDGES[-1]:,} tokens"]
    return np.array(names, dtype=object)[np.digitize(tokens, _SIZE_EDGES)]


def _severity(result: SliceResult) -> tuple[bool, float, str]:
    quality = result.quality_vs_anchor
    return not result.judged, quality.value if quality else np.inf, result.name
