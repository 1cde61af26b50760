"""Sum a ledger up, a batch at a time, so that memory holds totals and not rows."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from lrp.core.decision import PREDICTION_FAILED, Exclusion, Label
from lrp.ledger.reader import open_snapshot
from lrp.ledger.report import arms, costs
from lrp.ledger.report.cascades import CascadeTotals
from lrp.ledger.report.schema import (
    EnforcedSaving,
    EventRate,
    MeasuredSaving,
    RuledOut,
    ShadowMove,
    ShadowSaving,
    SpendReport,
    TargetAttempts,
    TargetTraffic,
    Traffic,
    UnfamiliarSpend,
)
from lrp.ledger.traffic import target_name

HOURS_A_MONTH = 30 * 24

_OUTCOME = ("status", "error_class")
_COLUMNS = [
    *("started_at", "mode", "outcome", "group_name", "project", "bundle_version", "label"),
    *("novelty", "est_input_tokens", "latency_ms", "ttfb_ms", "ruled_out", "added_ms", *_OUTCOME),
]
_COLUMNS += [name for name in arms.COLUMNS if name not in _COLUMNS]
_KEYS = ("label", "mode", "group_name", "project", "bundle_version", "day")

_COST = pl.col("cost_usd")
_SPEND = _COST.fill_null(0) + pl.col("other_usd")
_TRAFFIC = {"spend_usd": _SPEND, "unknown_cost_requests": pl.col("cost_unknown")}
_UNFAMILIAR = (pl.col("novelty") > 1) | (pl.col("label") == Label.UNFAMILIAR.value)
_UNPREDICTED = (*PREDICTION_FAILED, Label.NO_REQUEST_CONTENT)
_RETRIED = pl.col("attempts") > 1
_EVENTS = {
    "upstream_fallback": pl.col("fell_back"),
    "policy_error": pl.col("outcome").is_in(["fallback", "fail_closed", "shadow_error"]),
    "degraded_decision": pl.col("label").is_in([label.value for label in _UNPREDICTED]),
    "failed": (pl.col("status") >= 400) | pl.col("error_class").is_not_null(),
}
_PREDICTED = {"input_tokens": "est_input_tokens", "output_tokens": "served_out_tokens"}


def summarise_ledger(
    ledger: str | Path,
    *,
    since: datetime | None = None,
    group: str | None = None,
    project: str | None = None,
) -> SpendReport:
    """Return the report. An unknown cost is counted apart, and never added as 0."""
    totals = _SpendTotals()
    with open_snapshot(ledger) as snapshot:
        for requests in snapshot.requests(_COLUMNS, since=since, group=group, project=project):
            retried = snapshot.attempts_of(requests.filter(_RETRIED), costs.ATTEMPT_COLUMNS)
            attempts = snapshot.count_attempts(requests, ["provider", "model", *_OUTCOME])
            totals.add(costs.with_costs(requests, retried), attempts)
    return totals.report()


class _RunningSums:
    """A count of rows, as ``requests``, and some sums, for each value of the keys."""

    def __init__(self, *keys: str, **terms: pl.Expr) -> None:
        self._keys, self._terms = keys, terms
        self._sums = pl.DataFrame()

    def add(self, rows: pl.DataFrame) -> None:
        terms = rows.lazy().select(*self._keys, **self._terms)
        batch = terms.with_columns(requests=pl.lit(1, pl.Int64)).group_by(self._keys).sum()
        both = pl.concat([self._sums.lazy(), batch]) if self._sums.width else batch
        self._sums = both.group_by(self._keys).sum().collect()

    def total(self, name: str) -> Any:
        return self._sums[name].sum()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield the busiest first."""
        order = self._sums.sort(-pl.col("requests"), *self._keys, nulls_last=True)
        return order.iter_rows(named=True)


class _Period:
    """The times of the first and the last of some rows, which come in order."""

    first: datetime | None = None
    last: datetime | None = None

    def add(self, rows: pl.DataFrame) -> None:
        if rows.height:
            self.first, self.last = self.first or rows["started_at"][0], rows["started_at"][-1]

    @property
    def hours(self) -> float:
        return (self.last - self.first).total_seconds() / 3600 if self.first and self.last else 0.0


class _SpendTotals:
    """All that the report needs of the rows so far."""

    def __init__(self) -> None:
        self._period, self._shadow_period = _Period(), _Period()
        self._arms, self._cascades = arms.ArmTotals(), CascadeTotals()
        self._by = {key: _RunningSums(key, **_TRAFFIC) for key in _KEYS}
        self._overall = _RunningSums(
            "mode",
            **_TRAFFIC,
            **_EVENTS,
            failed_usd=pl.col("other_usd") - pl.col("discarded_usd"),
            unfamiliar=_UNFAMILIAR,
            unfamiliar_usd=pl.when(_UNFAMILIAR).then(_SPEND),
        )
        self._targets = _RunningSums(
            "served", **_TRAFFIC, **_token_terms(), cached=pl.col("cached_input_tokens")
        )
        anchored = pl.coalesce("recommended", "served") == pl.col("anchor")
        self._ruled_out = _RunningSums(
            "ruled_out", spend_usd=_SPEND, anchor_usd=pl.when(anchored).then(_SPEND)
        )
        self._attempts = _RunningSums(
            "target", attempts=pl.col("count"), failed=pl.when(_EVENTS["failed"]).then("count")
        )
        self._enforced = _RunningSums(
            "anchor",
            spend_usd=_COST + pl.col("detour_usd"),
            anchor_usd=pl.col("anchor_usd"),
            same_length_usd=pl.col("same_length_usd"),
        )
        priced = _COST.is_not_null() & pl.col("recommended_usd").is_not_null()
        self._shadowed = _RunningSums(
            "served",
            "recommended",
            priced=priced,
            spend_usd=pl.when(priced).then(_COST),
            recommended_usd=pl.when(priced).then("recommended_usd"),
        )
        # An exact percentile needs every value. This is all that grows with the rows.
        self._times: dict[str | None, list[pl.DataFrame]] = defaultdict(list)

    def add(self, rows: pl.DataFrame, attempts: pl.DataFrame) -> None:
        rows = rows.with_columns(day=pl.col("started_at").dt.date())
        self._arms.add(rows)
        self._cascades.add(rows)
        # The control is planned in shadow, but nobody is waiting to enforce it.
        rows = rows.with_columns(mode=pl.when(arm="control").then("arm").otherwise("mode"))
        self._period.add(rows)
        for sums in (self._overall, self._targets, self._ruled_out, *self._by.values()):
            sums.add(rows)
        self._attempts.add(attempts.with_columns(target=target_name()))
        compared = ["served", "cost_usd", "detour_usd", "anchor_usd", "same_length_usd"]
        self._enforced.add(rows.filter(mode="enforce").drop_nulls(compared))
        self._shadow_period.add(shadowed := rows.filter(mode="shadow"))
        self._shadowed.add(shadowed.drop_nulls(["served", "recommended"]))
        for (target,), times in rows.select("served", "latency_ms", "ttfb_ms").group_by("served"):
            self._times[target].append(times.drop("served"))

    def report(self) -> SpendReport:
        total, period = self._overall.total, self._period
        modes = {row["mode"]: row["requests"] for row in self._overall}
        groups = self._arms.savings().values()
        measured = MeasuredSaving.sum([group.total for group in groups])
        return SpendReport(
            requests=total("requests"),
            first=f"{period.first:%FT%TZ}" if period.first else None,
            last=f"{period.last:%FT%TZ}" if period.last else None,
            hours=period.hours,
            spend_usd=total("spend_usd"),
            unknown_cost_requests=total("unknown_cost_requests"),
            failed_attempt_usd=total("failed_usd"),
            measured_saving=measured if any(group.split for group in groups) else None,
            saving=self._saving(modes["enforce"]) if "enforce" in modes else None,
            shadow=self._shadow(modes["shadow"]) if "shadow" in modes else None,
            cascades=self._cascades.summary(),
            unfamiliar=UnfamiliarSpend(
                total("unfamiliar"), _ratio(total("unfamiliar_usd"), total("spend_usd"))
            ),
            ruled_out=sorted(self._reasons(), key=lambda row: (-row.spend_usd, -row.requests)),
            rates={e: EventRate(total(e), _ratio(total(e), total("requests"))) for e in _EVENTS},
            by_target=[self._target(row) for row in self._targets],
            by_label=self._traffic("label"),
            by_mode=self._traffic("mode"),
            by_group=self._traffic("group_name"),
            by_project=self._traffic("project"),
            by_bundle=self._traffic("bundle_version"),
            by_day=sorted(self._traffic("day"), key=lambda day: day.name or ""),
            attempts_by_target=[
                TargetAttempts(row["target"], row["attempts"], row["failed"])
                for row in sorted(self._attempts, key=lambda row: row["target"] or "")
            ],
        )

    def _reasons(self) -> Iterator[RuledOut]:
        spend = self._overall.total("spend_usd")
        for reason in Exclusion:
            rows = [row for row in self._ruled_out if reason in (row["ruled_out"] or "").split(",")]
            count, usd, anchor_usd = (
                sum(row[name] for row in rows) for name in ("requests", "spend_usd", "anchor_usd")
            )
            if count:
                yield RuledOut(
                    reason.value, count, usd, _ratio(usd, spend), _ratio(anchor_usd, spend)
                )

    def _traffic(self, key: str) -> list[Traffic]:
        return [
            Traffic(row[key] and str(row[key]), row["requests"], **{k: row[k] for k in _TRAFFIC})
            for row in self._by[key]
        ]

    def _target(self, row: dict[str, Any]) -> TargetTraffic:
        times = pl.concat(self._times[row["served"]])
        return TargetTraffic(
            name=row["served"],
            requests=row["requests"],
            spend_usd=row["spend_usd"],
            unknown_cost_requests=row["unknown_cost_requests"],
            cached_input_tokens=row["cached"],
            latency_p50_ms=times["latency_ms"].quantile(0.5, "linear"),
            latency_p95_ms=times["latency_ms"].quantile(0.95),
            ttfb_p95_ms=times["ttfb_ms"].quantile(0.95),
            **{
                f"{kind}_mean_{name}": _ratio(row[f"{kind}_{name}"], row[f"paired_{name}"])
                for name in _PREDICTED
                for kind in ("predicted", "real")
            },
        )

    def _saving(self, enforced: int) -> EnforcedSaving:
        total = self._enforced.total
        count, spent, anchor = total("requests"), total("spend_usd"), total("anchor_usd")
        return EnforcedSaving(
            requests=count,
            requests_left_out=enforced - count,
            anchors=sorted(filter(None, (row["anchor"] for row in self._enforced))),
            spend_usd=spent,
            anchor_usd=anchor,
            saving_usd=anchor - spent if count else None,
            saving_share=_ratio(anchor - spent, anchor),
            same_length_saving_usd=total("same_length_usd") - spent if count else None,
        )

    def _shadow(self, shadowed: int) -> ShadowSaving:
        total, hours = self._shadowed.total, self._shadow_period.hours
        count, spent, would = total("priced"), total("spend_usd"), total("recommended_usd")
        months = hours / HOURS_A_MONTH if count else 0
        moves = [
            ShadowMove(
                row["served"],
                row["recommended"],
                row["requests"],
                row["spend_usd"] - row["recommended_usd"] if row["priced"] else None,
            )
            for row in self._shadowed
            if row["served"] != row["recommended"]
        ]
        return ShadowSaving(
            hours=hours,
            requests=shadowed,
            requests_left_out=shadowed - count,
            would_change=sum(move.requests for move in moves),
            spend_usd=spent,
            recommended_usd=would,
            saving_usd=spent - would if count else None,
            saving_share=_ratio(spent - would, spent),
            monthly_spend_usd=_ratio(spent, months),
            monthly_saving_usd=_ratio(spent - would, months),
            moves=moves,
        )


def _token_terms() -> dict[str, pl.Expr]:
    """Return the predicted and the real tokens of the requests that have both."""
    terms = {}
    for real, predicted in _PREDICTED.items():
        both = pl.col(predicted).is_not_null() & pl.col(real).is_not_null()
        # A tool loop's prediction is that of its first step, so later steps are left out.
        both &= pl.col("label").ne_missing(Label.TOOL_LOOP.value)
        terms[f"paired_{real}"] = both
        terms[f"predicted_{real}"] = pl.when(both).then(predicted)
        terms[f"real_{real}"] = pl.when(both).then(real)
    return terms


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
