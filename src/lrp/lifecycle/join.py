"""Join a capture, a ledger and grades into an outcome table: a row per request."""

import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from lrp.core.decision import Label
from lrp.core.files import write_atomic
from lrp.core.outputs import check_output
from lrp.core.prices import TOKEN_LIMITS
from lrp.dialects.request import read_request
from lrp.errors import InputError
from lrp.ledger.database import sqlite_file
from lrp.ledger.traffic import read_traffic, target_name, with_own_rows
from lrp.outcomes import cells
from lrp.outcomes.bodies import session_of
from lrp.outcomes.headings import QUALITIES, with_first_of
from lrp.outcomes.private import prepare_private
from lrp.outcomes.rowfile import numbered_rows
from lrp.outcomes.rows import RequestRow
from lrp.outcomes.tables import read_table

_WRITERS: dict[str, Callable[..., Any]] = {
    ".parquet": pl.DataFrame.write_parquet,
    ".jsonl": pl.DataFrame.write_ndjson,
    ".ndjson": pl.DataFrame.write_ndjson,
    ".csv": pl.DataFrame.write_csv,
}
_MEASURES = (*TOKEN_LIMITS, "cost_usd", "latency_ms", "ttfb_ms")
_LEDGER_COLUMNS = (
    *("request_id", "started_at", "group_name", "project", "mode", "bundle_version", "label"),
    *("served_provider", "served_model", "recommended_provider", "recommended_model"),
    *("anchor_provider", "anchor_model", "arm_chance", "probability", "attempts", "added_ms"),
    *_MEASURES,
)
_GRADE_COLUMNS = ("request_id", "quality", "model", "target", "method", "source")


def join_traffic(
    capture: Path, ledger: str | Path, grades: Path, out: Path, *, bundle_version: str | None = None
) -> dict[str, Any]:
    """Write the graded requests with the model that served each, and return the counts.

    Args:
        grades: A table of `request_id` and `quality`, or the judgments of `lrp judge`.
        bundle_version: Keep only the requests that this bundle decided.
    """
    if (write := _WRITERS.get(out.suffix.lower())) is None:
        raise InputError(f"Cannot write {out}. Use one of the endings {', '.join(_WRITERS)}.")
    check_output(out, [capture, grades, sqlite_file(ledger)])
    graded = _read_grades(grades)
    wanted = set(graded["request_id"])
    captured, all_ids = _read_capture(capture, wanted)
    kept, related = [], False
    for batch in _read_logged(ledger, bundle_version):
        logged_ids = batch["request_id"].to_list()
        related = related or not all_ids.isdisjoint(logged_ids)
        kept.append(batch.filter(pl.col("request_id").is_in(wanted.intersection(logged_ids))))
    logged = pl.concat(kept)
    if not related:
        owner = f"bundle {bundle_version}" if bundle_version else "this ledger"
        raise InputError(
            f"{capture} does not belong to {owner}: none of its {len(all_ids):,} request ids was "
            "logged there. Give the capture and the ledger of one gateway."
        )
    rows = graded.join(logged, on="request_id").join(captured, on="request_id", suffix="_captured")
    answered = rows.filter(pl.col("served_model").is_not_null())
    fitting = _of_served_model(answered)
    # An answer that could have been discarded, and was not, is better than its model's usual one.
    table = _outcome_table(fitting.filter(pl.col("added_ms").is_null()))
    if (selected := fitting.height - table.height) and not table.height:
        raise InputError(
            "Every graded answer was selected by a cascade or a check, which flatters its model. "
            f"Ask each model the requests in {capture} with `lrp fanout`, and grade those answers."
        )
    if not table.height:
        raise InputError(
            f"No grade in {grades} is of an answer that is in both the ledger and the capture. "
            "Key each grade by the gateway's x-lrp-request-id header, and name no other model."
        )
    prepare_private(out)
    write(table, data := io.BytesIO())
    write_atomic(out, data.getvalue(), private=True)

    joined, served = (frame["request_id"].n_unique() for frame in (rows, answered))
    return {
        "rows": table.height,
        "by_model": dict(table.group_by(target_name()).len().sort("len", descending=True).rows()),
        "randomised": int((table["propensity"] < 1).sum()),
        "unknown_propensity": table["propensity"].null_count(),
        "left_out": {
            "not_in_ledger": len(wanted) - logged.height,
            "not_captured": logged.height - joined,
            "no_answer": joined - served,
            "graded_on_another_model": served - fitting.height,
            **({"selected_by_a_cascade": selected} if selected else {}),
            "not_graded": len(all_ids) - captured.height,
        },
    }


def _read_logged(ledger: str | Path, bundle_version: str | None) -> Iterator[pl.DataFrame]:
    batches = read_traffic(ledger, _LEDGER_COLUMNS)
    if bundle_version is None:
        return batches
    return (own for _, own in with_own_rows(batches, bundle_version))


def _read_grades(path: Path) -> pl.DataFrame:
    table = with_first_of(read_table(path, known=(*_GRADE_COLUMNS, *QUALITIES)), QUALITIES)
    for column in _GRADE_COLUMNS[:2]:
        table.require(column)
    ids = cells.names(table, "request_id")
    table.refuse(ids.is_null(), "request_id", "the cell is empty. Fill it, or delete the row.")
    judged = table.text("target").str.json_path_match("$.model")
    return pl.DataFrame(
        {
            "request_id": ids,
            "quality": cells.votes(table),
            "graded_model": cells.names(table, "model").fill_null(judged),
            "method": cells.names(table, "method"),
            "synthetic_grade": cells.names(table, "source").eq_missing("synthetic"),
        }
    ).drop_nulls("quality")


def _read_capture(path: Path, wanted: set[str]) -> tuple[pl.DataFrame, set[str]]:
    """Return the wanted requests, and the id of every request. Other content is not kept."""
    rows, seen = [], set()
    for _, row in numbered_rows(path, RequestRow):
        if row.request_id in wanted and row.request_id not in seen:
            body = row.body()
            session = row.session_key or session_of(read_request(body), row.request_id)
            synthetic = row.source == "synthetic"
            rows.append((row.request_id, session, row.workload, json.dumps(body), synthetic))
        seen.add(row.request_id)
    texts = dict.fromkeys(("request_id", "session_id", "workload", "messages"), pl.String)
    return pl.DataFrame(rows, {**texts, "synthetic": pl.Boolean}, orient="row"), seen


def _of_served_model(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the grades of the answer that was served, and average repeats."""
    named = pl.col("graded_model").str.to_lowercase()
    spellings = (pl.col("served_model"), target_name("served"))
    fits = pl.any_horizontal(named == spelling.str.to_lowercase() for spelling in spellings)
    rows = rows.filter(named.is_null() | fits).with_columns(
        pl.col("quality").mean().over("request_id"),
        synthetic=(pl.col("synthetic") | pl.col("synthetic_grade")).any().over("request_id"),
    )
    return rows.sort("started_at", "request_id").unique("request_id", maintain_order=True)


def _propensity() -> pl.Expr:
    """The chance that the served target had, over both arms if the traffic was split."""
    enforced, share = pl.col("mode") == "enforce", pl.col("arm_chance")
    split = share.is_not_null()
    # After a failure, a pin, a tool call or a cascade, the target's chance was settled elsewhere.
    held = pl.col("label").is_in([Label.PINNED.value, Label.TOOL_LOOP.value, Label.CASCADE.value])
    inherited = (pl.col("attempts") > 1) | ((enforced | split) & held)
    followed = target_name("served") == target_name("recommended")
    if_routed = pl.when(followed).then("probability").otherwise(0.0)
    if_control = (target_name("served") == target_name("anchor")).cast(pl.Float64)
    in_either_arm = (share * if_routed + (1 - share) * if_control).replace(0.0, None)
    in_one_arm = pl.when(enforced & followed).then("probability").otherwise(1.0)
    return pl.when(inherited).then(None).when(split).then(in_either_arm).otherwise(in_one_arm)


def _outcome_table(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(
        "request_id",
        "session_id",
        "messages",
        pl.col("group_name").alias("group"),
        "project",
        "workload",
        pl.col("served_provider").alias("provider"),
        pl.col("served_model").alias("model"),
        "quality",
        _propensity().alias("propensity"),
        *_MEASURES,
        "method",
        "synthetic",
    )
