"""Sum a ledger up: what was spent, what routing saved, and what it would save."""

from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from lrp.core.decision import Label
from lrp.ledger.reader import read_ledger
from lrp.ledger.records import ROLES
from lrp.lifecycle.traffic import read_traffic, target_name

FORMAT = "lrp.ledger-report.v1"
HOURS_A_MONTH = 30 * 24

Summary = dict[str, Any]

_PER_ROLE = ("provider", "model", "out_tokens", "input_price", "output_price", "cached_price")
_COLUMNS = [
    *("request_id", "started_at", "mode", "outcome", "bundle_version", "label", "novelty"),
    *("status", "error_class", "attempts", "cost_usd", "latency_ms", "ttfb_ms"),
    *("est_input_tokens", "input_tokens", "output_tokens", "cached_input_tokens"),
    *(f"{role}_{name}" for role in ROLES for name in _PER_ROLE),
]
_COST = pl.col("cost_usd")
_SPEND = (_COST.fill_null(0) + pl.col("wasted_usd")).alias("spend_usd")
_SERVED = pl.col("served").is_not_null()
_UNPRICED = (_SERVED & _COST.is_null()).sum().alias("unknown_cost_requests")
_UNFAMILIAR = (pl.col("novelty") > 1) | (pl.col("label") == Label.UNFAMILIAR.value)
_RATES = {
    "upstream_fallback": pl.col("attempts") > 1,
    "policy_error": pl.col("outcome").is_in(["fallback", "fail_closed", "shadow_error"]),
    "degraded_decision": pl.col("label").is_in(
        [
            Label.LATENCY_FALLBACK.value,
            Label.EMBEDDING_FALLBACK.value,
            Label.NO_REQUEST_CONTENT.value,
        ]
    ),
    "failed": (pl.col("status") >= 400) | pl.col("error_class").is_not_null(),
}


def summarise_ledger(
    ledger: str | Path,
    *,
    since: datetime | None = None,
    group: str | None = None,
    project: str | None = None,
) -> Summary:
    """Return the report as JSON values. An unknown cost is counted apart, never added as 0."""
    rows = read_traffic(ledger, columns=_COLUMNS, since=since, group=group, project=project)
    wanted = ["request_id", "sequence", "provider", "model", "status", "error_class", "cost_usd"]
    attempts = read_ledger(ledger, "attempts", columns=wanted, since=since)
    attempts = attempts.join(
        rows.select("request_id", "attempts", anchor=target_name("anchor")), on="request_id"
    )
    rows = _with_costs(rows, attempts)
    spend = rows.select(_SPEND.sum(), _UNPRICED).row(0, named=True)
    unfamiliar = rows.filter(_UNFAMILIAR)
    events = rows.select(**_RATES).sum().row(0, named=True)
    return {
        "schema_version": FORMAT,
        "requests": rows.height,
        **_period(rows),
        **spend,
        "failed_attempt_usd": rows["wasted_usd"].sum(),
        "saving": _saving(rows.filter(mode="enforce")),
        "shadow": _shadow(rows.filter(mode="shadow")),
        "unfamiliar": {
            "requests": unfamiliar.height,
            "spend_share": _share(unfamiliar.select(_SPEND.sum()).item(), spend["spend_usd"]),
        },
        "rates": {
            name: {"requests": n, "share": _share(n, len(rows))} for name, n in events.items()
        },
        "by_target": _by_target(rows),
        **{f"by_{key}": _by(rows, key) for key in ("label", "mode", "group", "project", "bundle")},
        "by_day": sorted(_by(rows, "day"), key=lambda row: row["day"]),
        "attempts_by_target": _attempts(attempts),
    }


def _with_costs(rows: pl.DataFrame, attempts: pl.DataFrame) -> pl.DataFrame:
    earlier = attempts.filter(pl.col("sequence") < pl.col("attempts"))
    wasted = earlier.group_by("request_id").agg(
        wasted_usd=_COST.sum(),
        # A failure of the anchor would have happened without routing too.
        detour_usd=_COST.filter(target_name().ne_missing(pl.col("anchor"))).sum(),
    )
    rows = rows.join(wasted, on="request_id", how="left", maintain_order="left").with_columns(
        pl.col("wasted_usd", "detour_usd").fill_null(0),
        *(target_name(role).alias(role) for role in ROLES),
        group="group_name",
        bundle="bundle_version",
        day=pl.col("started_at").dt.to_string("%F"),
    )
    return rows.with_columns(
        anchor_usd=_cost_on("anchor"),
        anchor_same_length_usd=_cost_on("anchor", same_length=True),
        recommended_usd=_cost_on("recommended"),
    ).drop("^.*_(provider|model|price)$")


def _cost_on(role: str, *, same_length: bool = False) -> pl.Expr:
    """Estimate what each request would have cost on a target that may not have served it.

    The real tokens are repriced, with the output scaled by the two targets' predicted lengths:
    an error that both predictions share cancels. Cached tokens stay cached, so that a cache
    discount is never taken for a saving by routing.
    """
    scale = pl.col(f"{role}_out_tokens") / pl.col("served_out_tokens")
    scale = pl.lit(1) if same_length else pl.when(scale.is_finite()).then(scale).otherwise(1)
    cached = pl.min_horizontal(pl.col("cached_input_tokens").fill_null(0), "input_tokens")
    repriced = (
        (pl.col("input_tokens") - cached) * pl.col(f"{role}_input_price")
        + cached * pl.coalesce(f"{role}_cached_price", f"{role}_input_price")
        + pl.col("output_tokens") * scale * pl.col(f"{role}_output_price")
    )
    return pl.when(pl.col(role) == pl.col("served")).then(_COST).otherwise(repriced / 1e6)


def _saving(enforced: pl.DataFrame) -> Summary | None:
    if not enforced.height:
        return None
    rows = enforced.filter(_SERVED).drop_nulls(["cost_usd", "anchor_usd"])
    spent = rows.select((_COST + pl.col("detour_usd")).sum()).item()
    anchor = float(rows["anchor_usd"].sum())
    known = rows.height > 0
    return {
        "estimate": True,
        "requests": rows.height,
        "requests_left_out": enforced.height - rows.height,
        "anchors": sorted(rows["anchor"].unique()),
        "spend_usd": spent,
        "anchor_usd": anchor,
        "saving_usd": anchor - spent if known else None,
        "saving_share": _share(anchor - spent, anchor),
        "same_length_saving_usd": rows["anchor_same_length_usd"].sum() - spent if known else None,
    }


def _shadow(shadowed: pl.DataFrame) -> Summary | None:
    if not shadowed.height:
        return None
    decided = shadowed.drop_nulls(["served", "recommended"])
    rows = decided.drop_nulls(["cost_usd", "recommended_usd"])
    spent, would = float(rows["cost_usd"].sum()), float(rows["recommended_usd"].sum())
    hours = _period(shadowed)["hours"]
    moved = decided.filter(pl.col("served") != pl.col("recommended"))
    priced = _COST.is_not_null() & pl.col("recommended_usd").is_not_null()
    moves = moved.group_by("served", "recommended").agg(
        requests=pl.len(),
        saving_usd=pl.when(priced.any()).then((_COST - pl.col("recommended_usd")).sum()),
    )
    months = hours / HOURS_A_MONTH if rows.height else 0
    return {
        "estimate": True,
        "shows_quality": False,
        "hours": hours,
        "requests": shadowed.height,
        "requests_left_out": shadowed.height - rows.height,
        "would_change": moved.height,
        "spend_usd": spent,
        "recommended_usd": would,
        "saving_usd": spent - would if rows.height else None,
        "saving_share": _share(spent - would, spent),
        "monthly_spend_usd": _share(spent, months),
        "monthly_saving_usd": _share(spent - would, months),
        "moves": _busiest_first(moves, "served", "recommended"),
    }


def _by(rows: pl.DataFrame, key: str, *more: pl.Expr) -> list[Summary]:
    totals = rows.group_by(key).agg(pl.len().alias("requests"), _SPEND.sum(), _UNPRICED, *more)
    return _busiest_first(totals, key)


def _by_target(rows: pl.DataFrame) -> list[Summary]:
    def paired(name: str, predicted: str, real: str) -> list[pl.Expr]:
        # A tool loop's prediction is that of its first step, so later steps are left out.
        both = pl.col(predicted).is_not_null() & pl.col(real).is_not_null()
        both &= pl.col("label").ne_missing(Label.TOOL_LOOP.value)
        return [
            pl.col(predicted).filter(both).mean().alias(f"predicted_{name}"),
            pl.col(real).filter(both).mean().alias(f"real_{name}"),
        ]

    return _by(
        rows.with_columns(target="served"),
        "target",
        pl.col("cached_input_tokens").sum(),
        pl.col("latency_ms").median().alias("latency_p50_ms"),
        pl.col("latency_ms").quantile(0.95).alias("latency_p95_ms"),
        pl.col("ttfb_ms").quantile(0.95).alias("ttfb_p95_ms"),
        *paired("mean_input_tokens", "est_input_tokens", "input_tokens"),
        *paired("mean_output_tokens", "served_out_tokens", "output_tokens"),
    )


def _attempts(attempts: pl.DataFrame) -> list[Summary]:
    totals = attempts.group_by(target=target_name()).agg(
        attempts=pl.len(), failed=_RATES["failed"].sum()
    )
    return totals.sort("target").to_dicts()


def _busiest_first(totals: pl.DataFrame, *keys: str) -> list[Summary]:
    return totals.sort(-pl.col("requests").cast(int), *keys, nulls_last=True).to_dicts()


def _period(rows: pl.DataFrame) -> Summary:
    if not rows.height:
        return {"first": None, "last": None, "hours": 0.0}
    first, last = rows["started_at"][0], rows["started_at"][-1]
    return {
        "first": f"{first:%FT%TZ}",
        "last": f"{last:%FT%TZ}",
        "hours": (last - first).total_seconds() / 3600,
    }


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
