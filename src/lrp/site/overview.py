"""Put a site's status together from its database. The command, the page and the metrics show it."""

import time
from typing import Any, Literal, Self

import msgspec

from lrp.evaluate.intervals import Measure
from lrp.ledger.report.schema import GroupSaving, MeasuredSaving
from lrp.site.database import SiteDatabase
from lrp.site.measuring import ArmFeedback, Measurement, stored_measurement
from lrp.site.spending import DAY_S, spent_by_group
from lrp.site.status import LEARNER, Change, GroupProgress, LearnerReport, Stage
from lrp.site.timeline import TIMELINE, Moment, wait_for_grades
from lrp.site.webhook import WEBHOOK, Deliveries

FORMAT = "lrp.status.v1"
SILENT_AFTER_S = 60
# The least advanced first. A group with nothing to save does not hold the others back.
STAGES: tuple[Stage, ...] = (
    "paused",
    "learning",
    "confirming",
    "awaiting_approval",
    "ramping",
    "live",
    "nothing_to_save",
)

LearnerState = Literal["starting", "running", "stopped", "silent"]


class Balance(msgspec.Struct, frozen=True):
    """What routing saved, and what learning cost."""

    gross: MeasuredSaving
    learning_spend_usd: float

    @property
    def net_usd(self) -> Measure:
        """Until a saving is measured none is claimed, and this is minus the learning spend."""
        loss = 0.0 - self.learning_spend_usd
        return self.gross.net_usd(self.learning_spend_usd) or Measure(loss, loss, loss)

    @property
    def net_share(self) -> Measure | None:
        return self.gross.net_share(self.learning_spend_usd)

    def as_json(self) -> dict[str, Any]:
        """Return plain numbers, each with its interval beside it."""
        gross = self.gross
        return {
            "learning_spend_usd": self.learning_spend_usd,
            "saving_measured": gross.saving_usd is not None,
            "saving_unmeasured": gross.unmeasured,
            "saving_usd": self.net_usd.value,
            "saving_interval_usd": _ends(gross.saving_usd and self.net_usd),
            "saving_share": self.net_share and self.net_share.value,
            "saving_share_interval": _ends(self.net_share),
            "gross_saving_usd": gross.saving_usd.value if gross.saving_usd else 0.0,
            "gross_saving_interval_usd": _ends(gross.saving_usd),
            "gross_saving_share": gross.saving_share and gross.saving_share.value,
            "gross_saving_share_interval": _ends(gross.saving_share),
            "requests": gross.requests,
            "spend_usd": gross.spend_usd,
            "unknown_cost_requests": gross.unknown_cost_requests,
            "routed_conversations": gross.routed_conversations,
            "control_conversations": gross.control_conversations,
        }


class GroupStatus(msgspec.Struct, kw_only=True):
    """All that is shown of one group.

    Attributes:
        wait_s: About how long the next step will take, if that can be told.
        held_by_budget: The budget sets that time, and not the traffic.
    """

    progress: GroupProgress
    balance: Balance
    by_workload: dict[str, MeasuredSaving]
    feedback: dict[str, ArmFeedback]
    history: list[Change]
    timeline: list[Moment]
    wait_s: float | None = None
    held_by_budget: bool = False

    def moment(self, at: float) -> Moment:
        """Return the figures that the timeline keeps."""
        return Moment(
            at=at,
            graded=self.progress.graded,
            share=self.progress.share,
            learning_spend_usd=self.balance.learning_spend_usd,
            saving_usd=self.balance.net_usd,
            quality=self.progress.quality,
        )

    def count(self, action: str) -> int:
        """Count the history's entries of one kind."""
        return sum(change.action == action for change in self.history)

    def as_json(self) -> dict[str, Any]:
        shown = ("wait_s", "held_by_budget", "by_workload", "feedback", "history")
        values: dict[str, Any] = msgspec.to_builtins(self.progress)
        values |= self.balance.as_json()
        return values | {name: msgspec.to_builtins(getattr(self, name)) for name in shown}


class SiteStatus(msgspec.Struct, kw_only=True):
    """All that is shown of a site, at one time.

    Attributes:
        measured_at: The saving counts the requests up to this time.
    """

    at: float
    measured_at: float
    learner: LearnerReport
    balance: Balance
    spent_today_usd: float
    deliveries: Deliveries
    groups: list[GroupStatus]

    @classmethod
    def read(cls, database: SiteDatabase, measurement: Measurement | None = None) -> Self:
        """Read it, with the learner's last measurement unless a newer one is given."""
        at = time.time()
        with database.transaction():
            measurement = measurement or stored_measurement(database)
            learner = database.get(LEARNER, LearnerReport)
            deliveries = database.get(WEBHOOK, Deliveries) or Deliveries()
            timelines, history = database.get_all(TIMELINE, list[Moment]), database.changes()
            spent = spent_by_group(database)
            today = sum(spent_by_group(database, since=at - at % DAY_S).values(), 0.0)
        learner = learner or LearnerReport(daily_budget_usd=0.0, groups=[])
        groups = []
        for progress in learner.groups:
            saving = measurement.savings.get(name := progress.group) or GroupSaving()
            groups.append(
                GroupStatus(
                    progress=progress,
                    balance=Balance(saving.total, spent.get(name, 0.0)),
                    by_workload=saving.by_workload,
                    feedback=measurement.feedback.get(name, {}),
                    history=[change for change in history if change.group == name],
                    timeline=timelines.get(name, []),
                )
            )
        gross = MeasuredSaving.sum([saving.total for saving in measurement.savings.values()])
        status = cls(
            at=at,
            measured_at=measurement.at,
            learner=learner,
            balance=Balance(gross, sum(spent.values(), 0.0)),
            spent_today_usd=today,
            deliveries=deliveries,
            groups=groups,
        )
        status._estimate_waits()
        return status

    @property
    def stage(self) -> Stage:
        """That of the least advanced group. One that nobody calls does not hold the others back."""
        used = [group for group in self.groups if group.progress.graded] or self.groups
        stages = (group.progress.stage for group in used)
        return min(stages, key=STAGES.index, default="learning")

    @property
    def learner_state(self) -> LearnerState:
        if self.learner.stopped:
            return "stopped"
        if not self.learner.at:
            return "starting"
        return "running" if self.at - self.learner.at < SILENT_AFTER_S else "silent"

    def as_json(self) -> dict[str, Any]:
        """Return what `lrp status --json` prints: the totals, and then each group."""
        return {
            "schema_version": FORMAT,
            "stage": self.stage,
            "graded": sum(group.progress.graded for group in self.groups),
            **self.balance.as_json(),
            "measured_at": self.measured_at or None,
            "spent_today_usd": self.spent_today_usd,
            "daily_budget_usd": self.learner.daily_budget_usd,
            "budget_exhausted": self.learner.budget_exhausted,
            "promotions": sum(group.count("promote") for group in self.groups),
            "rollbacks": sum(group.count("rollback") for group in self.groups),
            "learner": self.learner_state,
            "learner_heard_at": self.learner.at or None,
            "learner_trouble": self.learner.trouble,
            "webhook_trouble": self.deliveries.trouble,
            "groups": [group.as_json() for group in self.groups],
        }

    def _estimate_waits(self) -> None:
        if self.learner_state != "running" or self.learner.trouble:
            return
        budget = self.learner.daily_budget_usd
        left = 0.0 if self.learner.budget_exhausted else max(budget - self.spent_today_usd, 0.0)
        waiting = [group for group in self.groups if group.progress.grades_needed]
        for group in waiting:
            if wait := wait_for_grades(
                group.progress.grades_needed or 0,
                group.timeline,
                group.moment(self.at),
                budget_usd=budget / len(waiting),
                left_usd=left / len(waiting),
            ):
                group.wait_s, group.held_by_budget = wait


def _ends(measure: Measure | None) -> list[float] | None:
    return [measure.low, measure.high] if measure else None
