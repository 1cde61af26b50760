"""What each request of a batch cost, and what it would have cost on another target."""

import msgspec
import numpy as np
import polars as pl

from lrp.core.prices import MAX_COST_USD, TOKEN_LIMITS, Price
from lrp.ledger.records import ROLES
from lrp.ledger.traffic import target_name

_PRICE = ("input_price", "output_price", "cached_price", "price")
_COMPARED = ("anchor", "recommended")

REQUEST_COLUMNS = [
    *("request_id", "attempts", "cost_usd", "cost_unknown", *TOKEN_LIMITS),
    *(f"{role}_{name}" for role in ROLES for name in ("provider", "model", "out_tokens")),
    *(f"{role}_{name}" for role in _COMPARED for name in _PRICE),
]
ATTEMPT_COLUMNS = ["request_id", "sequence", "provider", "model", "cost_usd", "cost_unknown"]


def with_costs(requests: pl.DataFrame, attempts: pl.DataFrame) -> pl.DataFrame:
    """Add each role's target by name, and these columns. Only earlier attempts are needed.

    - ``failed_usd``: the known cost of the attempts before the last, which ``cost_usd`` is of.
    - ``detour_usd``: the part of that which is routing's doing; null if any of it is unknown.
    - ``cost_unknown``: now true if the cost of any attempt is.
    - ``anchor_usd``, ``recommended_usd``: the estimated cost on those targets.
    - ``same_length_usd``: that on the anchor, for an answer as long as the served one.
    """
    rows = requests.with_columns(target_name(role).alias(role) for role in ROLES)
    cost, unknown = pl.col("cost_usd"), pl.col("cost_unknown")
    # A failure of the anchor would have happened without routing too.
    detour = target_name().ne_missing(pl.col("anchor"))
    earlier = (
        attempts.join(rows.select("request_id", "attempts", "anchor"), on="request_id")
        .filter(pl.col("sequence") < pl.col("attempts"))
        .group_by("request_id")
        .agg(
            failed_usd=cost.sum(),
            failed_unknown=unknown.any(),
            detour_usd=cost.filter(detour).sum(),
            detour_unknown=(unknown & detour).any(),
        )
    )
    rows = rows.join(earlier, on="request_id", how="left", maintain_order="left")
    unbilled = pl.col("served").is_not_null() & cost.is_null()
    return rows.with_columns(
        pl.col("failed_usd").fill_null(0),
        detour_usd=pl.when("detour_unknown")
        .then(None)
        .otherwise(pl.col("detour_usd").fill_null(0)),
        cost_unknown=unknown | unbilled | pl.col("failed_unknown").fill_null(False),
        anchor_usd=_cost_on(rows, "anchor"),
        recommended_usd=_cost_on(rows, "recommended"),
        same_length_usd=_cost_on(rows, "anchor", same_length=True),
    )


def _cost_on(rows: pl.DataFrame, role: str, *, same_length: bool = False) -> pl.Expr:
    """Estimate what each request would have cost on a target that may not have served it.

    The real tokens are repriced, with the output scaled by the two targets' predicted lengths:
    an error that both predictions share cancels. What a cache read or wrote, it does there too, so
    that neither a cache's discount nor its surcharge is taken for the work of routing.
    """
    ratio = pl.col(f"{role}_out_tokens") / pl.col("served_out_tokens")
    scale = pl.lit(1) if same_length else pl.when(ratio.is_finite()).then(ratio).otherwise(1)
    scaled = rows.with_columns(pl.col("output_tokens") * scale)
    tokens = scaled.select(*TOKEN_LIMITS).cast(pl.Float64).to_numpy()  # in the order of `Usage`
    keys = [f"{role}_{name}" for name in _PRICE]
    usd = np.full(rows.height, np.nan)
    for *price, at in rows.with_row_index().group_by(keys).agg("index").iter_rows():
        usd[at] = _stored_price(*price).costs(*tokens[at].T)
    repriced = pl.lit(pl.Series(np.where(usd <= MAX_COST_USD, usd, np.nan), nan_to_null=True))
    return pl.when(pl.col(role) == pl.col("served")).then("cost_usd").otherwise(repriced)


def _stored_price(
    per_input: float | None, per_output: float | None, per_cached: float | None, whole: str | None
) -> Price:
    if whole is None:
        return Price(per_input, per_output, per_cached)
    try:
        return msgspec.json.decode(whole, type=Price)
    except msgspec.DecodeError:
        return Price()
