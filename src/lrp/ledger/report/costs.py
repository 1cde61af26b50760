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
    *("request_id", "attempts", "cost_usd", "cost_unknown", "lost_cache_share", *TOKEN_LIMITS),
    "final_attempt",
    *(f"{role}_{name}" for role in ROLES for name in ("provider", "model", "out_tokens")),
    *(f"{role}_{name}" for role in _COMPARED for name in _PRICE),
]
ATTEMPT_COLUMNS = [
    *("request_id", "sequence", "provider", "model", "cost_usd", "cost_unknown", "discarded")
]


def with_costs(requests: pl.DataFrame, attempts: pl.DataFrame) -> pl.DataFrame:
    """Add each role's target by name, and these columns. Lone attempts are not needed.

    - ``other_usd``: the known cost of the attempts but the final one, which ``cost_usd`` is of.
    - ``discarded``, ``discarded_usd``: how many of those a cascade discarded, and their part of it.
    - ``fell_back``: whether a failure came before the final attempt.
    - ``detour_usd``: the part of that which is routing's doing; null if any of it is unknown.
    - ``cost_unknown``: now true if the cost of any attempt is.
    - ``anchor_usd``, ``recommended_usd``: the estimated cost on those targets.
    - ``same_length_usd``: that on the anchor, for an answer as long as the served one.
    """
    rows = requests.with_columns(target_name(role).alias(role) for role in ROLES)
    cost, unknown = pl.col("cost_usd"), pl.col("cost_unknown")
    # A failure of the anchor would have happened without routing too.
    discarded, final = pl.col("discarded").fill_null(False), pl.col("final")
    detour = target_name().ne_missing(pl.col("anchor")) | discarded | (pl.col("sequence") > final)
    finals = rows.select("request_id", "anchor", final=pl.coalesce("final_attempt", "attempts"))
    others = (
        attempts.join(finals, on="request_id")
        .filter(pl.col("sequence") != final)
        .group_by("request_id")
        .agg(
            other_usd=cost.sum(),
            other_unknown=unknown.any(),
            discarded=discarded.sum(),
            discarded_usd=cost.filter(discarded).sum(),
            fell_back=(~discarded & (pl.col("sequence") < final)).any(),
            detour_usd=cost.filter(detour).sum(),
            detour_unknown=(unknown & detour).any(),
        )
    )
    rows = rows.join(others, on="request_id", how="left", maintain_order="left")
    unbilled = pl.col("served").is_not_null() & cost.is_null()
    return rows.with_columns(
        pl.col("other_usd", "discarded", "discarded_usd").fill_null(0),
        pl.col("fell_back").fill_null(False),
        detour_usd=pl.when("detour_unknown")
        .then(None)
        .otherwise(pl.col("detour_usd").fill_null(0)),
        cost_unknown=unknown | unbilled | pl.col("other_unknown").fill_null(False),
        anchor_usd=_cost_on(rows, "anchor"),
        recommended_usd=_cost_on(rows, "recommended"),
        same_length_usd=_cost_on(rows, "anchor", same_length=True),
    )


def _cost_on(rows: pl.DataFrame, role: str, *, same_length: bool = False) -> pl.Expr:
    """Estimate what each request would have cost on a target that may not have served it.

    The real tokens are repriced, with the output scaled by the two targets' predicted lengths:
    an error that both predictions share cancels. What a cache read or wrote, it does there too,
    but for what the policy's changes of target lose.
    """
    ratio = pl.col(f"{role}_out_tokens") / pl.col("served_out_tokens")
    scale = pl.lit(1) if same_length else pl.when(ratio.is_finite()).then(ratio).otherwise(1)
    scaled = rows.with_columns(pl.col("output_tokens") * scale, **_cache_tokens(role))
    tokens = scaled.select(*TOKEN_LIMITS).cast(pl.Float64).to_numpy()  # in the order of `Usage`
    keys = [f"{role}_{name}" for name in _PRICE]
    usd = np.full(rows.height, np.nan)
    for *price, at in rows.with_row_index().group_by(keys).agg("index").iter_rows():
        usd[at] = _stored_price(*price).costs(*tokens[at].T)
    repriced = pl.lit(pl.Series(np.where(usd <= MAX_COST_USD, usd, np.nan), nan_to_null=True))
    as_served = (pl.col(role) == pl.col("served")) & (_more_read(role) == 0)
    return pl.when(as_served).then("cost_usd").otherwise(repriced)


def _more_read(role: str) -> pl.Expr:
    """Return how many more tokens a role would have read from its cache than the served target.

    In shadow, the recommended target would have lacked what the one that serves everything held.
    In enforce, the anchor would have held what the served target lacked.
    """
    inputs, read = pl.col("input_tokens"), pl.col("cached_input_tokens").fill_null(0)
    lost = (pl.col("lost_cache_share") * inputs).fill_null(0)
    if role == "recommended":
        return pl.when(mode="shadow").then(-pl.min_horizontal(lost, read)).otherwise(0)
    return pl.when(mode="enforce").then(pl.min_horizontal(lost, inputs - read)).otherwise(0)


def _cache_tokens(role: str) -> dict[str, pl.Expr]:
    """Return a role's cache counts: what it does not read, it writes, for as long as the rest."""
    more, hour = _more_read(role), pl.col("cache_write_1h_tokens")
    return {
        "cached_input_tokens": pl.col("cached_input_tokens").fill_null(0) + more,
        "cache_write_tokens": (pl.col("cache_write_tokens").fill_null(0) - more).clip(0),
        "cache_write_1h_tokens": pl.when(hour > 0).then((hour - more).clip(0)),
    }


def _stored_price(
    per_input: float | None, per_output: float | None, per_cached: float | None, whole: str | None
) -> Price:
    if whole is None:
        return Price(per_input, per_output, per_cached)
    try:
        return msgspec.json.decode(whole, type=Price)
    except msgspec.DecodeError:
        return Price()
