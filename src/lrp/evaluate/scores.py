"""What any choice would have scored on each request, also where some outcomes are missing.

A policy is never scored on filled-in cells, nor by dropping the requests on which its choice has
no grade: both flatter it. `docs/report.md` describes the three methods that are used instead.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lrp.core.arrays import Codes, Floats, Mask
from lrp.evaluate.conversations import CachedCosts
from lrp.evaluate.evidence import Evidence
from lrp.evaluate.intervals import Measure, mean, ratio
from lrp.evaluate.report.schema import Method
from lrp.outcomes.grades import Status

FEW_MISSING = 0.01
MIN_EFFECTIVE_SIZE = 30
_MOSTLY_GRADED = 0.8
_NOT_AT_RANDOM_Z = 4.0


class Routes(NamedTuple):
    """Where a policy sends each request. Matrices are (requests, targets).

    Attributes:
        shares: The chance that the caller gets each target's answer.
        calls: The chance that each is called, and so billed. Only a cascade calls more.
    """

    shares: Floats
    calls: Floats

    @staticmethod
    def of(policy: "Routes | Floats") -> "Routes":
        """Take plain shares as a policy that makes one call."""
        return policy if isinstance(policy, Routes) else Routes(policy, policy)


class Comparison(NamedTuple):
    """A policy beside the anchor. Both ratios are None where the data supports no estimate.

    Attributes:
        effective_size: How many fully graded requests the weighted ones are worth.
        problem: Why there is no estimate.
    """

    quality: Measure | None
    cost: Measure | None
    effective_size: float
    problem: str = ""


@dataclass(frozen=True)
class Scores:
    """Per request and target, numbers whose mean over a policy's choices estimates its result.

    Attributes:
        rows: The requests that are scored.
        paired: Those of them on which the anchor gave an answer to compare with.
        cost: Where a cost is unknown, at least the anchor's, so that nothing is saved there.
            It leaves out the caches that changes of target lose, which `spend` adds.
        below_floor: Scores the share of answers whose quality is under the floor.
        weight: How many requests a graded cell stands for; 0 for one that is not graded.
    """

    method: Method
    anchor: int
    sessions: Codes
    rows: Mask
    paired: Mask
    quality: Floats
    cost: Floats
    below_floor: Floats
    weight: Floats
    cached: CachedCosts

    def spend(self, policy: Routes | Floats) -> Floats:
        """Return what a policy pays for each request."""
        calls = Routes.of(policy).calls
        return per_request(self.cost, calls) + self.cached.switching(calls)

    def compare(self, policy: Routes | Floats, among: Mask | None = None) -> Comparison:
        """Return the quality and the cost of a policy, as shares of the anchor's."""
        shares = Routes.of(policy).shares
        rows = self.paired if among is None else self.paired & among
        size, problem = self.support(shares, rows)
        if problem:
            return Comparison(None, None, size, problem)
        # One more request could lose its quality. Costs are skewed, and a sample that missed the
        # dear requests looks surer than it is, so one more could also be half as dear as any.
        routes = float((shares[:, self.anchor] < 1).any())
        dearest = float(self.cost[rows, self.anchor].max())
        quality, cost = (
            ratio(
                own[rows],
                table[rows, self.anchor],
                self.sessions[rows],
                slack=routes * slack,
                freedom=size,
            )
            for own, table, slack in (
                (per_request(self.quality, shares), self.quality, 1.0),
                (self.spend(policy), self.cost, dearest / 2),
            )
        )
        if quality is None or cost is None:
            problem = "too few sessions have an answer from the anchor with a grade and a cost"
            return Comparison(None, None, size, problem)
        return Comparison(quality.within(0), cost.within(0), size)

    def mean(self, table: Floats, shares: Floats) -> Measure | None:
        """Return a policy's mean of `quality`, `cost` or `below_floor`, or of a difference."""
        size, problem = self.support(np.abs(shares).clip(max=1), self.rows, whole=False)
        values = per_request(table, shares)[self.rows]
        return None if problem else mean(values, self.sessions[self.rows], freedom=size)

    def support(self, shares: Floats, rows: Mask, *, whole: bool = True) -> tuple[float, str]:
        """Return the effective sample size of a comparison, and what is wrong with it."""
        if self.rows.any() and not rows.any():
            return 0.0, "the anchor has no graded answer to compare with"
        if not rows.any():
            return 0.0, (
                "no request is graded on every model, and the others are not graded at random; "
                "give the `propensity` of each choice, or grade a sample on every model"
            )
        if self.method != "doubly_robust":
            return float(rows.sum()), ""
        sides = {
            "the policy's choices": per_request(self.weight, shares)[rows],
            "the anchor": self.weight[rows, self.anchor],
        }
        least = np.inf
        for name, weights in sides.items():
            size, covered = overlap(weights.sum(), weights @ weights, len(weights))
            least = min(least, float(size))
            if size < MIN_EFFECTIVE_SIZE:
                return least, (
                    f"the grades of {name} are worth {size:.0f} requests, and "
                    f"{MIN_EFFECTIVE_SIZE} are needed; explore more, or grade more"
                )
            if whole and not covered:
                return least, (
                    f"on about {1 - weights.mean():.0%} of requests the log never tried {name}; "
                    "log with exploration, or grade a sample on every model"
                )
        return least, ""


def per_request(table: Floats, shares: Floats) -> Floats:
    """Return each request's expected entry of a (requests, targets) table."""
    result: Floats = (table * shares).sum(axis=1)
    return result


def overlap(total: Floats, squares: Floats, count: int) -> tuple[Floats, Mask]:
    """Return the effective size of some weights, and whether the log covers the choices.

    Weights average 1 where every choice had some chance of being logged. An average that is
    clearly lower means that some had none, and only the model would speak for those.
    """
    size = total**2 / np.maximum(squares, 1e-12)
    average = total / count
    error = np.sqrt(np.maximum(squares / count - average**2, 0) / count)
    return size, average >= 1 - np.maximum(3 * error, 0.02)


def score(evidence: Evidence, est_cost: Floats, *, anchor: int, floor: float) -> Scores:
    """Choose how to deal with missing outcomes, and score every cell.

    Args:
        est_cost: The policy's own estimates; NaN where it has no price.
        floor: The quality under which an answer counts as a violation.
    """
    grades, predicted = evidence.grades, evidence.predictions.quality
    failed = grades.status == Status.FAILED
    graded = ~np.isnan(grades.quality) | failed
    quality = np.nan_to_num(grades.quality)  # a failed or missing answer counts as a wrong one
    below = (quality < floor).astype(float)
    cached = CachedCosts(evidence)
    paid = cached.cost
    if unsolved := set(grades.unsolved_workloads()):  # no saving is shown there, so none is claimed
        blind = np.array([name in unsolved for name in grades.workload])[:, None]
        paid, est_cost = (np.where(blind, table[:, [anchor]], table) for table in (paid, est_cost))
    cost = _cautious_costs(paid, est_cost, anchor)
    method, rows = _choose_method(evidence, graded)
    paired = rows & ~failed[:, anchor]
    if method != "doubly_robust":
        paired &= graded[:, anchor]
        tables = quality, cost, below, graded * 1.0
        return Scores(method, anchor, evidence.sessions, rows, paired, *tables, cached)
    weight = graded / _chances(grades.propensity, graded)
    if (answered := weight[paired, anchor].sum()) > 0:
        # The anchor's answers also stand for its failed calls, whose requests are left out.
        weight[paired, anchor] *= weight[rows, anchor].mean() * paired.sum() / answered
    expected = _cautious_costs(est_cost, est_cost, anchor)
    unknown = np.maximum(expected, expected[:, [anchor]])
    cost = np.where(np.isnan(paid), unknown, paid)
    quality, cost, below = (
        guess + weight * (seen - guess)
        for guess, seen in ((predicted, quality), (expected, cost), (1 - predicted, below))
    )
    tables = quality, cost, below, weight
    return Scores(method, anchor, evidence.sessions, rows, paired, *tables, cached)


def _cautious_costs(cost: Floats, est_cost: Floats, anchor: int) -> Floats:
    unknown = np.isnan(cost) | np.isnan(cost[:, [anchor]])
    filled = np.nan_to_num(np.where(np.isnan(cost), est_cost, cost))
    return np.where(unknown, np.maximum(filled, filled[:, [anchor]]), filled)


def _choose_method(evidence: Evidence, graded: Mask) -> tuple[Method, Mask]:
    everything, complete = np.ones(len(graded), dtype=bool), (~graded).sum(axis=1) == 0
    if (~graded).mean() <= FEW_MISSING:
        return "all_requests", everything
    logged = ~np.isnan(evidence.grades.propensity).all(axis=1)
    if logged.any():
        return "doubly_robust", logged | complete
    if complete.mean() < _MOSTLY_GRADED and _missing_at_random(evidence, graded):
        return "doubly_robust", everything
    return "fully_graded_requests", complete


def _chances(propensity: Floats, graded: Mask) -> Floats:
    """Return the chance that each cell had of being graded."""
    if np.isnan(propensity).all():
        return np.broadcast_to(np.maximum(graded.mean(axis=0), 1e-9), graded.shape)
    usable = (propensity > 0) & ~graded.all(axis=1, keepdims=True)
    return np.where(usable, propensity, 1.0)


def _missing_at_random(evidence: Evidence, graded: Mask) -> bool:
    """Look for signs that which model was graded depended on the request, as a router's would."""
    predictions = evidence.predictions
    traits = np.column_stack(
        [
            predictions.quality.mean(axis=1),
            np.log1p(predictions.out_tokens.mean(axis=1)),
            np.log1p(evidence.shapes["turn_tokens"]),
            predictions.topic[:, None] == np.unique(predictions.topic),
        ]
    )
    traits -= traits.mean(axis=0)
    for seen in graded.T:
        terms = traits * (seen - seen.mean())[:, None]
        sums = np.column_stack([np.bincount(evidence.sessions, term) for term in terms.T])
        # The second term is the variance by chance, which a rare trait's own sample understates.
        variance = np.maximum((sums**2).sum(axis=0), (traits**2).sum(axis=0) * seen.var())
        if (np.abs(sums.sum(axis=0)) > _NOT_AT_RANDOM_Z * np.sqrt(variance) + 1e-9).any():
            return False
    return True
