"""Turn one row per call into the matrices of `Grades`, averaging repeats."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from lrp.core.notes import Note
from lrp.core.price_sources import UNKNOWN
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.errors import InputError
from lrp.outcomes.grades import TOKEN_COUNTS, Grades, Names, Status
from lrp.outcomes.table import MAX_ROWS
from lrp.policy.config import workload_key

MAX_CELLS = MAX_ROWS
MEASURES = ("quality", *TOKEN_COUNTS, "cost_usd", "latency_ms", "ttfb_ms", "propensity")
TAGS = ("serving_provider", "method")
REQUEST_NAMES = ("request_id", "session_id", "group", "project", "workload")


def pivot(
    source: str,
    requests: pl.DataFrame,
    targets: tuple[Target, ...],
    calls: pl.DataFrame,
    *,
    synthetic: bool,
) -> Grades:
    """Return grades that have no prices yet.

    Args:
        requests: A row per request, with the `REQUEST_NAMES`.
        calls: A row per call: `request` and `target` (positions), `status`, `billed`, and any
            of the `MEASURES` and `TAGS`.
    """
    shape = (requests.height, len(targets))
    if shape[0] * shape[1] > MAX_CELLS:
        raise InputError(
            f"{source} has {shape[0]:,} requests and {shape[1]} models, over the limit of "
            f"{MAX_CELLS:,} pairs. Use a sample of the sessions, or fewer models."
        )
    calls = _one_per_cell(calls, len(targets))
    cells = calls["cell"].to_numpy()

    def matrix(values: Any, empty: Any, dtype: Any) -> Any:
        filled = np.full(shape[0] * shape[1], empty, dtype=dtype)
        if values is not None:
            filled[cells] = values
        return filled.reshape(shape)

    arrays = {name: _objects(requests[name]) for name in REQUEST_NAMES}
    arrays["workload"] = _one_spelling(arrays["workload"])
    for name in MEASURES:
        arrays[name] = matrix(calls[name].to_numpy() if name in calls else None, np.nan, float)
    for name in TAGS:
        arrays[name] = matrix(_objects(calls[name]) if name in calls else None, "", object)
    fields: dict[str, Any] = arrays
    return Grades(
        source=source,
        targets=targets,
        prices=(Price(),) * len(targets),
        price_sources=(UNKNOWN,) * len(targets),
        synthetic=synthetic,
        status=matrix(calls["status"].to_numpy(), Status.MISSING, np.int8),
        billed=matrix(calls["billed"].to_numpy(), False, bool) & ~np.isnan(fields["cost_usd"]),
        **fields,
    )


def evidence_notes(grades: Grades) -> list[Note]:
    """Return a note for each kind of call that nothing can be learned from."""
    ungraded = np.isnan(grades.quality[grades.status == Status.OK])
    counts = {
        "Failed calls, reported but never learned from": (grades.status == Status.FAILED).sum(),
        "Answers with no quality, which are no evidence": ungraded.sum(),
    }
    return [Note(f"{what}: {count:,}.") for what, count in counts.items() if count]


def _one_spelling(workloads: Names) -> Names:
    """Spell each workload in its commonest way, since serving takes them all for one."""
    chosen: dict[str, str] = {}
    spelling = {
        name: chosen.setdefault(workload_key(name), name.strip())
        for name, _ in Counter(workloads.tolist()).most_common()
    }
    return np.array([spelling[name] for name in workloads.tolist()], dtype=object)


def _one_per_cell(calls: pl.DataFrame, width: int) -> pl.DataFrame:
    status = pl.col("status")
    calls = calls.filter(status != Status.MISSING.value).with_columns(
        cell=pl.col("request").cast(pl.Int64) * width + pl.col("target"),
        quality=pl.when(status == Status.REFUSED.value)
        .then(0.0)
        .when(status == Status.OK.value)
        .then("quality"),
    )
    cells = calls["cell"].to_numpy()
    repeated = pl.Series(np.bincount(cells)[cells] > 1)
    if not repeated.any():
        return calls
    measures = [name for name in MEASURES if name in calls]
    tags = [name for name in TAGS if name in calls]
    failed = status == Status.FAILED.value
    merged = (
        calls.filter(repeated)
        .filter(~failed | failed.all().over("cell"))  # a retry that succeeded is what counts
        .group_by("cell")
        .agg(
            status.min(),
            pl.col("billed").all(),
            *(pl.col(name).sort().mean() for name in measures),  # sorted: sums depend on order
            *(pl.col(name).drop_nulls().unique().sort().str.join("+") for name in tags),
        )
    )
    return pl.concat([calls.filter(~repeated).select(merged.columns), merged])


def _objects(column: pl.Series) -> Names:
    """Return text as an array in which equal values are one object, and null is ""."""
    column = column.cast(pl.String).fill_null("")
    distinct = column.unique()
    positions = column.replace_strict(distinct, pl.int_range(len(distinct), eager=True))
    found: Names = np.array(distinct.to_list(), dtype=object)[positions.cast(pl.Int64).to_numpy()]
    return found
