"""Set two policies side by side on requests that neither was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from lrp.core.arrays import Codes, Floats, Mask
from lrp.core.targets import Target, find_target
from lrp.errors import InputError
from lrp.evaluate.backtest import GroupEvaluation, GroupFold, group_rows
from lrp.evaluate.evidence import BundleEvidence, Evidence
from lrp.evaluate.evidence_file import read_evidence
from lrp.evaluate.intervals import LEVEL, Measure, as_json, mean, ratio
from lrp.evaluate.replay import Replay
from lrp.evaluate.scores import Routes, Scores, per_request, score
from lrp.lifecycle.loading import NO_TRUST_STORE, Signing
from lrp.outcomes.load import load_outcomes
from lrp.policy.source import live_folder
from lrp.runtime.policy import Policy
from lrp.training.audit import LACKS_ANSWERS, predicted_evidence, trained_on
from lrp.training.corpus import Corpus
from lrp.training.pricing import at_configured_prices

FORMAT = "lrp.compare.v1"
MIN_REQUESTS = 30


@dataclass(frozen=True)
class _Compared:
    policy: Policy
    measured: BundleEvidence

    @classmethod
    def load(cls, path: Path, signing: Signing) -> Self:
        folder = live_folder(path)
        policy = signing.load(folder)
        return cls(policy, read_evidence(folder, policy.version))


class _Choices(NamedTuple):
    """A policy's choices on some requests; no share where none of its groups serves one."""

    evidence: Evidence
    shares: Floats
    calls: Floats
    est_cost: Floats

    def take(self, rows: Codes | Mask) -> "_Choices":
        return _Choices(
            self.evidence.take(rows), self.shares[rows], self.calls[rows], self.est_cost[rows]
        )


def compare(
    a: Path,
    b: Path,
    *,
    outcomes: Path | None = None,
    prices: Path | None = None,
    signing: Signing = NO_TRUST_STORE,
) -> dict[str, Any]:
    """Return B's cost and quality less A's, paired by request and clustered by session.

    Args:
        outcomes: Graded requests to compare on. By default, those that both reports rest on,
            as each report decided them, with B's grades and prices for every target that B has.
    """
    sides = _Compared.load(a, signing), _Compared.load(b, signing)
    chosen, usable = _as_reported(sides) if outcomes is None else _on_file(sides, outcomes, prices)
    usable &= chosen[0].shares.any(axis=1) & chosen[1].shares.any(axis=1)
    if usable.sum() < MIN_REQUESTS:
        raise InputError(
            f"Only {usable.sum()} graded requests are new to both policies, and {MIN_REQUESTS} are "
            "needed. Fit both on the same requests, or give fresh grades with --outcomes."
        )
    chosen = [side.take(usable) for side in chosen]
    anchor = sides[1].policy.bundle.anchor
    scores, routes = _score_together(chosen, anchor)
    result = {
        "schema_version": FORMAT,
        "a": {"bundle_version": sides[0].policy.version},
        "b": {"bundle_version": sides[1].policy.version},
        "synthetic": any(side.policy.bundle.manifest.synthetic for side in sides),
        "anchor": str(anchor),
        "interval_level": LEVEL,
        "requests": int(scores.rows.sum()),
        "requests_left_out": int(len(usable) - scores.rows.sum()),
        "method": scores.method,
    }
    return _judge(result, scores, *routes)


def _as_reported(sides: Sequence[_Compared]) -> tuple[list[_Choices], Mask]:
    """Return each side's held-out choices on the same requests, and which of them count."""
    first, second = map(_held_out, sides)
    # Two tables may both number their requests from 1, so the text must be the same too.
    keys = [e.grades.request_id ^ e.shapes["view"] for e in (first.evidence, second.evidence)]
    _, left, right = np.intersect1d(*keys, return_indices=True)
    views, usable = first.evidence.shapes["view"][left], np.ones(len(left), dtype=bool)
    for side in sides:
        if not side.measured.folds:
            usable &= ~np.isin(views, side.measured.shipped.training.shapes["view"])
    return [first.take(left), second.take(right)], usable


def _held_out(side: _Compared) -> _Choices:
    config = side.policy.config
    measured = at_configured_prices(side.measured, config)
    groups = [GroupEvaluation.of(measured, config, group) for group in config.groups]
    replayed = Replay.join([group.replayed for group in groups])
    return _Choices(
        Evidence.join([g.evidence for g in groups]), *replayed.routes, replayed.est_cost
    )


def _on_file(
    sides: Sequence[_Compared], path: Path, prices: Path | None
) -> tuple[list[_Choices], Mask]:
    cascades = any(side.policy.bundle.scorer for side in sides)
    graded, pair = load_outcomes(path, prices=prices, answers=cascades), []
    fresh = np.ones(len(graded.grades), dtype=bool)
    for side in sides:
        corpus = Corpus.of(graded, side.policy.bundle.featurizer, seed=0)
        fresh &= ~trained_on(side.measured.shipped.training, corpus)
        evidence = predicted_evidence(side.policy.bundle, corpus)
        if evidence.shifts is None and any(g.cascade for g in side.policy.config.groups.values()):
            raise InputError(f"{path} {LACKS_ANSWERS}. Add them, or leave out --outcomes.")
        pair.append(_replay(side, evidence))
    return pair, fresh


def _replay(side: _Compared, evidence: Evidence) -> _Choices:
    config, whole = side.policy.config, replace(side.measured.shipped, held_out=evidence)
    size = evidence.grades.quality.shape
    shares, calls, cost = np.zeros(size), np.zeros(size), np.full(size, np.nan)
    for group in config.groups:
        rows, fold = group_rows(evidence, config, group), GroupFold.of(whole, config, group)
        replayed = fold.replay(fold.config)
        (shares[rows], calls[rows]), cost[rows] = replayed.routes, replayed.est_cost
    return _Choices(evidence, shares, calls, cost)


def _score_together(chosen: Sequence[_Choices], anchor: Target) -> tuple[Scores, list[Routes]]:
    """Score both policies on one table: the anchor, and the targets that either of them chose."""
    a, b = (side.evidence for side in chosen)
    width = len(b.grades.targets)
    # B's columns come first, and stand for A's wherever they are the same target.
    found = [find_target(target, b.grades.targets) for target in a.grades.targets]
    of_a = np.array([width + i if at is None else at for i, at in enumerate(found)])
    columns = np.eye(width + len(found))
    maps = zip(chosen, (columns[of_a], columns[:width]), strict=True)
    routes = [Routes(side.shares @ to, side.calls @ to) for side, to in maps]
    column = b.grades.targets.index(anchor)
    used = np.union1d(np.flatnonzero((routes[0].calls + routes[1].calls).any(axis=0)), [column])

    def joined(mine: Any, theirs: Any) -> Any:
        return np.hstack((mine, theirs))[:, used]

    tables = {
        name: joined(array, getattr(a.grades, name))
        for name, array in b.grades.arrays().items()
        if array.ndim == 2
    }
    for name in ("targets", "prices", "price_sources"):
        both = getattr(b.grades, name) + getattr(a.grades, name)
        tables[name] = tuple(both[place] for place in used)
    predictions = replace(
        b.predictions,
        quality=joined(b.predictions.quality, a.predictions.quality),
        out_tokens=joined(b.predictions.out_tokens, a.predictions.out_tokens),
        spread=None,
    )
    evidence = Evidence(b.shapes, replace(b.grades, **tables), predictions)
    est_cost = joined(chosen[1].est_cost, chosen[0].est_cost)
    scores = score(evidence, est_cost, anchor=used.tolist().index(column), floor=0.0)
    return scores, [Routes(shares[:, used], calls[:, used]) for shares, calls in routes]


def _judge(result: dict[str, Any], scores: Scores, *routes: Routes) -> dict[str, Any]:
    a, b = (side.shares for side in routes)
    rows, sessions = scores.rows, scores.sessions[scores.rows]
    sizes, problems = zip(*(scores.support(shares, rows) for shares in (a, b)), strict=True)
    size, differing = min(sizes), float(np.abs(a - b)[rows].sum() / 2)  # of a mix, only a share
    problem = next(filter(None, problems), "")
    if not problem and (size < MIN_REQUESTS or len(set(sessions)) < 2):
        problem = f"only {size:.0f} requests are graded on every model that the policies use"
    result |= {"effective_sample_size": size, "different_choices": round(differing)}
    if problem:
        return result | {"status": "no_estimate", "no_estimate": problem, "difference": None}
    quality = [per_request(scores.quality, shares)[rows] for shares in (a, b)]
    cost = [scores.spend(side)[rows] for side in routes]
    for name, kept, spent in zip("ab", quality, cost, strict=True):
        result[name] |= {"quality": float(kept.mean()), "cost_usd": float(spent.mean())}
    gain = mean(quality[1] - quality[0], sessions, slack=float(differing > 0), freedom=size)
    extra = mean(cost[1] - cost[0], sessions, freedom=size)
    difference = {
        "quality": as_json(gain),
        "cost_usd": as_json(extra),
        "cost_share": as_json(ratio(cost[1] - cost[0], cost[0], sessions, freedom=size)),
    }
    return result | _verdict(gain, extra) | {"no_estimate": None, "difference": difference}


def _verdict(gain: Measure | None, extra: Measure | None) -> dict[str, str]:
    """Count a difference only where its whole interval is on one side of zero."""
    quality, cost = ((m.low > 0) - (m.high < 0) if m else 0 for m in (gain, extra))
    status = "better" if quality > cost else "worse" if quality < cost else "trade_off"
    costs = ("shows no clear difference in cost", "costs more", "costs less")[cost]
    answers = ("shows no clear difference in quality", "answers better", "answers worse")[quality]
    if not quality and not cost:
        return {"status": "no_clear_difference", "verdict": "A and B show no clear difference."}
    return {"status": status, "verdict": f"B {costs}, and {answers}."}
