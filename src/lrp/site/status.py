"""What people see of a site. It holds no content."""

from typing import Literal

import msgspec

from lrp.evaluate.intervals import Measure

LEARNER = "learner"  # the document that holds the `LearnerReport`

Stage = Literal[
    "learning", "confirming", "awaiting_approval", "ramping", "live", "nothing_to_save", "paused"
]
Action = Literal["promote", "ramp", "rollback", "reject", "pause", "resume", "approve"]


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """One entry in a group's history.

    Attributes:
        at: Seconds since the epoch.
        policy: The policy that serves from then on, or None for the anchor.
        share: The share of the conversations that it routes.
        reason: A sentence with the figures that led to it.
    """

    at: float
    group: str
    action: Action
    policy: str | None
    share: float
    reason: str


class GroupProgress(msgspec.Struct, frozen=True, kw_only=True):
    """Where the learner stands with one group.

    Attributes:
        waiting_for: A sentence that says what the next step needs.
        grades_needed: About how many more graded requests that is, if it is grades.
        graded: The requests that have been graded so far.
        quality: The share of the anchor's quality that the live policy keeps, on grades that
            arrived after its fit.
    """

    group: str
    anchor: str
    stage: Stage
    waiting_for: str
    grades_needed: int | None = None
    graded: int = 0
    policy: str | None = None
    share: float = 0.0
    tool_share: float = 0.0
    quality: Measure | None = None
    quality_by_workload: dict[str, Measure] = {}
    quality_target: float = 0.97


class LearnerReport(msgspec.Struct, frozen=True, kw_only=True):
    """The learner's latest word, which is also its heartbeat.

    Attributes:
        at: When it was written, in seconds since the epoch; 0 before the learner first ran.
        budget_exhausted: Today's budget allows no more grades.
        trouble: A sentence on what keeps it from learning, if anything does.
        stopped: It was shut down on purpose.
    """

    at: float = 0.0
    daily_budget_usd: float
    groups: list[GroupProgress]
    budget_exhausted: bool = False
    trouble: str | None = None
    stopped: bool = False
