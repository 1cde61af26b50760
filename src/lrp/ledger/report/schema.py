"""The spend report's figures. None is unknown, and an unknown cost is in no sum."""

from typing import Any

import msgspec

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
    saving: EnforcedSaving | None
    shadow: ShadowSaving | None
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
