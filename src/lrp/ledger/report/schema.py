"""The spend report's figures. None is unknown, and an unknown cost is in no sum."""

import math
from collections.abc import Sequence
from typing import Any, Self

import msgspec

from lrp.evaluate.intervals import Measure

FORMAT = "lrp.ledger-report.v1"


class Traffic(msgspec.Struct):
    """The requests that share a label, a mode, a group, a project, a bundle or a day."""

    name: str | None
    requests: int
    spend_usd: float
    unknown_cost_requests: int


class TargetTraffic(Traffic):
    """The requests that one target served. The means are over those with both figures."""

    cached_input_tokens: int
    latency_p50_ms: float | None
    latency_p95_ms: float | None
    ttfb_p95_ms: float | None
    predicted_mean_input_tokens: float | None
    real_mean_input_tokens: float | None
    predicted_mean_output_tokens: float | None
    real_mean_output_tokens: float | None


class TargetAttempts(msgspec.Struct):
    target: str | None
    attempts: int
    failed: int


class EventRate(msgspec.Struct):
    requests: int
    share: float | None


class UnfamiliarSpend(msgspec.Struct):
    requests: int
    spend_share: float | None


class CascadeSpend(msgspec.Struct, kw_only=True):
    """The requests whose first answer could be discarded.

    Attributes:
        discarded_usd: The known cost of the answers that no caller saw. It is in every total.
        added_mean_ms: The time spent on other calls than the one that served, and on checks.
    """

    requests: int
    calls_per_request: float
    discarded_calls: int
    discarded_usd: float
    added_mean_ms: float | None
    added_p95_ms: float | None


class RuledOut(msgspec.Struct):
    """The requests for which one reason ruled a target out. A request may have several.

    Attributes:
        anchor_spend_share: The share of all spend that went on those of them for which the anchor
            was chosen.
    """

    reason: str
    requests: int
    spend_usd: float
    spend_share: float | None
    anchor_spend_share: float | None


class EnforcedSaving(msgspec.Struct, kw_only=True):
    """Requests served in enforce mode, against their estimated cost on the anchor.

    Attributes:
        requests: Those that can be compared. The amounts are of these alone.
        same_length_saving_usd: The saving if the anchor's answers were as long as the served ones.
    """

    estimate: bool = True
    requests: int
    requests_left_out: int
    anchors: list[str]
    spend_usd: float
    anchor_usd: float
    saving_usd: float | None
    saving_share: float | None
    same_length_saving_usd: float | None


class MeasuredSaving(msgspec.Struct, kw_only=True):
    """What always using the anchor would have cost, less what was paid, judged from the control.

    Attributes:
        requests: All of them, in an arm or not. `spend_usd` is of these.
        routed_conversations: Those that the policy moved off the anchor.
        control_conversations: Those that it would have moved.
        saving_usd: With its 95% interval. None claims nothing.
        saving_share: That as a share of what the anchor would have cost for all the requests.
        unmeasured: A sentence on why the saving, or a part of it, is not measured.
    """

    requests: int = 0
    unknown_cost_requests: int = 0
    spend_usd: float = 0.0
    routed_conversations: int = 0
    control_conversations: int = 0
    saving_usd: Measure | None = None
    saving_share: Measure | None = None
    unmeasured: str | None = None

    def __post_init__(self) -> None:
        self.saving_share = self.net_share(0.0)

    def net_usd(self, cost_usd: float) -> Measure | None:
        """Return the saving less a further cost."""
        saved = self.saving_usd
        return saved and Measure(*(usd - cost_usd for usd in msgspec.structs.astuple(saved)))

    def net_share(self, cost_usd: float) -> Measure | None:
        """Return `net_usd` as a share of what the anchor would have cost."""
        if (saved := self.saving_usd) is None or self.spend_usd + saved.value <= 0:
            return None
        least = (self.spend_usd + saved.value) / 100  # a low end may leave the anchor no cost
        paid, ends = self.spend_usd + cost_usd, msgspec.structs.astuple(saved)
        return Measure(*(1 - paid / max(self.spend_usd + usd, least) for usd in ends))

    @classmethod
    def sum(cls, parts: Sequence[Self]) -> Self:
        """Add up independent savings. One that is not measured adds nothing."""
        saving = None
        if known := [part.saving_usd for part in parts if part.saving_usd]:
            value = sum(each.value for each in known)
            down = math.hypot(*(each.value - each.low for each in known))
            up = math.hypot(*(each.high - each.value for each in known))
            saving = Measure(value, value - down, value + up)
        waiting = [part for part in parts if part.routed_conversations or not known]
        waiting.sort(key=lambda part: -part.routed_conversations)
        return cls(
            requests=sum(part.requests for part in parts),
            unknown_cost_requests=sum(part.unknown_cost_requests for part in parts),
            spend_usd=sum(part.spend_usd for part in parts),
            routed_conversations=sum(part.routed_conversations for part in parts),
            control_conversations=sum(part.control_conversations for part in parts),
            saving_usd=saving,
            unmeasured=next(filter(None, (part.unmeasured for part in waiting)), None),
        )


class GroupSaving(msgspec.Struct, kw_only=True):
    """One group's measured saving.

    Attributes:
        split: Whether any of its requests was in an arm.
        by_workload: For the dearest workloads. A request with none goes under its project, and
            failing that under "". Each has its own control, so they need not add up to `total`.
    """

    split: bool = False
    total: MeasuredSaving = msgspec.field(default_factory=MeasuredSaving)
    by_workload: dict[str, MeasuredSaving] = {}


class ShadowMove(msgspec.Struct):
    served: str
    recommended: str
    requests: int
    saving_usd: float | None


class ShadowSaving(msgspec.Struct, kw_only=True):
    """Requests served in shadow mode, against their estimated cost on the recommended target.

    Attributes:
        requests: All of them, including those that are left out of the amounts.
    """

    estimate: bool = True
    shows_quality: bool = False
    hours: float
    requests: int
    requests_left_out: int
    would_change: int
    spend_usd: float
    recommended_usd: float
    saving_usd: float | None
    saving_share: float | None
    monthly_spend_usd: float | None
    monthly_saving_usd: float | None
    moves: list[ShadowMove]


class SpendReport(msgspec.Struct, kw_only=True):
    """A period of a ledger. Lists of traffic have the busiest first, but days are in order."""

    schema_version: str = FORMAT
    requests: int
    first: str | None
    last: str | None
    hours: float
    spend_usd: float
    unknown_cost_requests: int
    failed_attempt_usd: float
    measured_saving: MeasuredSaving | None
    saving: EnforcedSaving | None
    shadow: ShadowSaving | None
    cascades: CascadeSpend | None
    unfamiliar: UnfamiliarSpend
    ruled_out: list[RuledOut]
    rates: dict[str, EventRate]
    by_target: list[TargetTraffic]
    by_label: list[Traffic]
    by_mode: list[Traffic]
    by_group: list[Traffic]
    by_project: list[Traffic]
    by_bundle: list[Traffic]
    by_day: list[Traffic]
    attempts_by_target: list[TargetAttempts]

    def as_json(self) -> dict[str, Any]:
        """Return JSON values. A row of ``by_label`` has its name under ``label``, and so on."""
        values: dict[str, Any] = msgspec.to_builtins(self)
        for key, rows in values.items():
            if key.startswith("by_"):
                values[key] = [{key.removeprefix("by_"): row.pop("name"), **row} for row in rows]
        return values
