"""What the steering asks of a fit, and what it needs to know of the result."""

from collections.abc import Iterable
from typing import Self

import msgspec

from lrp.evaluate.report.schema import Report

MOST_REQUESTS = 20_000
_LEAST_STEP = 100
# Learning at full rate ends with this many grades, or once three fits promise less than this gain.
_ENOUGH, _LEVEL_FITS, _LEVEL = 2000, 3, 0.05


class FitOrder(msgspec.Struct, frozen=True, kw_only=True):
    """Fit on the fair samples that have been observed.

    Attributes:
        name: A name that no other policy of this group has had.
        since: Leave out the requests that arrived before this time.
        limit: Use at most this many requests, the newest.
        candidates: The targets to use beside the anchor.
    """

    name: str
    since: float
    limit: int
    candidates: tuple[str, ...]


class FitSummary(msgspec.Struct, frozen=True, kw_only=True):
    """What a fit's report says. Costs are shares of the anchor's.

    Attributes:
        requests: How many it was fitted on.
        objection: Why the verdict does not allow it to go live, if so.
        cost: As tuned, out of fold.
        later_cost: The same with the margin of ten times the requests.
        can_learn: There were enough requests for the learned rule, and not only for a mix.
        models: The targets that it sends requests to.
        useless: The candidates that are not worth buying more answers from.
    """

    name: str
    requests: int
    objection: str = ""
    cost: float
    later_cost: float
    can_learn: bool = True
    models: tuple[str, ...] = ()
    useless: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, report: Report, useless: Iterable[str] = ()) -> Self:
        """Read the report of a fit that has one group."""
        [group] = report.groups.values()
        costs = [result.cost_vs_anchor for result in group.more_grades] or [1.0]
        failed = [group.gates[gate].detail for gate in group.gates if gate in report.failed_gates]
        return cls(
            name=name,
            requests=report.data.requests,
            objection="" if report.promotion_pass else " ".join(failed) or report.verdict,
            cost=costs[0],
            later_cost=min(costs),
            can_learn=group.settings.can_learn,
            models=tuple(str(model.target) for model in group.models if model.traffic_share),
            useless=tuple(useless),
        )


class FitSchedule(msgspec.Struct, kw_only=True):
    """When to fit next, and on which grades.

    Attributes:
        since: Grades of requests that arrived before this time would mislead.
        grades: The fair samples since learning last began.
        due_at: The number of those at which to fit.
        fitted_at: Their number at the last fit.
        recent: The last few fits that could use the learned rule.
        problem: Why the last fit failed, if it did.
    """

    since: float = 0.0
    grades: int = 0
    due_at: int = _LEAST_STEP
    fitted_at: int = 0
    recent: list[FitSummary] = []
    problem: str = ""

    @property
    def grades_needed(self) -> int:
        """How many more fair samples the next fit waits for."""
        return max(self.due_at - self.grades, 0)

    @property
    def exhausted(self) -> bool:
        """Whether more grades would gain little.

        One report's outlook is not enough: it is noisy, and leaves out that predictions improve.
        """
        if len(self.recent) < _LEVEL_FITS:
            return self.fitted_at >= _ENOUGH
        gain = max(fit.cost for fit in self.recent) - min(fit.later_cost for fit in self.recent)
        return self.fitted_at >= _ENOUGH or gain < _LEVEL

    def record(self, fit: FitSummary | None, problem: str = "") -> None:
        """Note a fit or its failure, and wait for half as many grades again."""
        self.problem, self.fitted_at = problem, self.grades
        self.due_at = self.grades + min(max(self.grades // 2, _LEAST_STEP), MOST_REQUESTS)
        if fit and fit.can_learn:
            self.recent = [*self.recent, fit][-_LEVEL_FITS:]

    def hasten(self) -> None:
        """Fit again at once, unless there have not yet been grades enough for a first fit."""
        if self.fitted_at:
            self.due_at = self.grades
