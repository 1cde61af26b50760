"""Sum up the requests whose first answer could be discarded."""

from typing import Any

import polars as pl

from lrp.core.decision import Label
from lrp.ledger.report.schema import CascadeSpend

# A cascade that ended in an error has its label, and no added time.
_LOOKED = pl.col("added_ms").is_not_null() | (pl.col("label") == Label.CASCADE.value)


class CascadeTotals:
    """A few figures of each such request so far."""

    def __init__(self) -> None:
        self._parts: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        """Take the next batch, as `costs.with_costs` gives it."""
        own = rows.filter(_LOOKED | (pl.col("discarded") > 0))
        if own.height:
            self._parts.append(own.select("attempts", "discarded", "discarded_usd", "added_ms"))

    def summary(self) -> CascadeSpend | None:
        """Return the figures, or None if there was no such request."""
        if not self._parts:
            return None
        figures: dict[str, Any] = (
            pl.concat(self._parts)
            .select(
                requests=pl.len(),
                calls_per_request=pl.col("attempts").mean(),
                discarded_calls=pl.col("discarded").sum(),
                discarded_usd=pl.col("discarded_usd").sum(),
                added_mean_ms=pl.col("added_ms").mean(),
                added_p95_ms=pl.col("added_ms").quantile(0.95),
            )
            .row(0, named=True)
        )
        return CascadeSpend(**figures)
