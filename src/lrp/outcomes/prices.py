"""Read a price file, and cost graded outcomes at other prices."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lrp.core.price_formats import KEYS, with_tiers
from lrp.core.price_sources import FROM_FILE, PriceList
from lrp.core.prices import Price, known_price
from lrp.core.targets import Target
from lrp.errors import InputError
from lrp.outcomes.cells import names, numbers
from lrp.outcomes.grades import TOKEN_COUNTS, Grades
from lrp.outcomes.tables import read_table

_OTHER_NAMES = {
    "cache_read": "cached_input",
    "cache_read_input": "cached_input",
    "cache_write_input": "cache_write",
    "cache_write_5m": "cache_write",
    "cache_creation": "cache_write",
}
_COLUMNS = {name: name for name in ("model", "provider", "above_tokens")} | {
    f"{spelling}_{unit}": KEYS[rate]
    for spelling, rate in ({rate: rate for rate in KEYS} | _OTHER_NAMES).items()
    for unit in ("usd_per_million", "usd_per_million_tokens", "per_m_usd")
}
_SHAPE = (
    "A price file names its unit, US dollars per million tokens, and has a row or a JSON object "
    f'for each model: [{{"model": "small", "{KEYS["input"]}": 0.1, "{KEYS["output"]}": 0.4}}].'
)


def read_prices(path: Path | str) -> PriceList:
    """Read a table of USD per million tokens. An empty, negative or infinite rate is unknown.

    A row with `above_tokens` is a tier of its model's price.
    """
    table = read_table(path, known=_COLUMNS)
    for column in ("model", KEYS["input"], KEYS["output"]):
        if column not in table:
            raise InputError(f"{table.source} has no column '{column}'. {_SHAPE}")
    models, providers = names(table, "model"), names(table, "provider").fill_null("")
    table.refuse(models.is_null(), "model", "the cell is empty. Name the model, or delete the row.")
    sizes = numbers(table, "above_tokens", "count").fill_null(0)
    columns = {rate: numbers(table, key, "usd", signed=True) for rate, key in KEYS.items()}
    first_rows: dict[str, dict[int, int]] = defaultdict(dict)
    targets: dict[str, Target] = {}

    def rates(row: int) -> dict[str, float]:
        return {rate: c[row] for rate, c in columns.items() if known_price(c[row]) is not None}

    for row, target in enumerate(map(Target, providers, models)):
        targets.setdefault(name := str(target).casefold(), target)
        first = first_rows[name].setdefault(int(sizes[row]), row)
        if rates(first) != rates(row):
            problem = f"{table.place(first)} gives this model another price. Keep one of the rows."
            raise table.error(row, "model", problem)
    prices = {}
    for name, rows in first_rows.items():
        if 0 not in rows:
            problem = "this model has no price for shorter prompts. Add a row with this cell empty."
            raise table.error(min(rows.values()), "above_tokens", problem)
        tiers = {above: rates(row) for above, row in rows.items() if above}
        prices[targets[name]] = with_tiers(rates(rows[0]), tiers)
    return PriceList(prices, FROM_FILE, strict=True)


def nearest_name(target: Target, listed: PriceList, taken: Sequence[Target]) -> str | None:
    """Return the name in a price file that may be meant for `target`, and prices no other."""
    used = {quote.entry for quote in map(listed, taken) if quote}
    spare = {row.model.casefold(): str(row) for row in listed.prices if str(row) not in used}
    near = difflib.get_close_matches(target.model.casefold(), spare, n=1)
    return spare[near[0]] if near else None


def reprice(grades: Grades, found: Sequence[Price | None], source: str) -> Grades:
    """Return the grades at other prices, one per target; with None a target stays as it is.

    A call with no token counts cannot be costed at a new price, so its cost becomes unknown.
    """
    prices, sources = list(grades.prices), list(grades.price_sources)
    cost, billed = grades.cost_usd.copy(), grades.billed.copy()
    tokens = [getattr(grades, name) for name in TOKEN_COUNTS]
    for column, price in enumerate(found):
        if price is not None and price.known and price != prices[column]:
            # What was unknown in spite of a price, such as a lost attempt, stays unknown.
            rows = ~(np.isnan(cost[:, column]) & prices[column].known)
            prices[column], sources[column] = price, source
            cost[rows, column] = price.costs(*(counts[rows, column] for counts in tokens))
            billed[:, column] = False
    return replace(
        grades, prices=tuple(prices), price_sources=tuple(sources), cost_usd=cost, billed=billed
    )
