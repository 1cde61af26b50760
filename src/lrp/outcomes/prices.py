"""Find what a target costs: in the user's price file, else in the bundled catalogue."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from lrp.core.prices import Price, known_price
from lrp.core.targets import Target
from lrp.errors import InputError
from lrp.outcomes.cells import names, numbers
from lrp.outcomes.grades import Floats, Grades
from lrp.outcomes.tables import read_table

# Where a price came from.
FROM_FILE, FROM_CATALOGUE, UNKNOWN = "file", "genai-prices", "unknown"
FROM_COSTS, FROM_RESPONSES = "cost_usd", "responses"
FROM_CONFIG, FROM_POLICY = "lrp.yaml", "policy"
_RATES = tuple(f"{part}_usd_per_million" for part in ("input", "output", "cached_input"))
_COLUMNS = {"model": "model"} | {rate: rate for rate in _RATES} | {"provider": "provider"}
_COLUMNS |= {rate.replace("usd_per_million", "per_m_usd"): rate for rate in _RATES}
_COLUMNS |= {f"{rate}_tokens": rate for rate in _RATES}

Prices = Mapping[Target, Price]


def read_prices(path: Path | str) -> dict[Target, Price]:
    """Read a table of USD per million tokens. An empty, negative or infinite rate is unknown."""
    table = read_table(path, known=_COLUMNS)
    for column in ("model", *_RATES[:2]):
        table.require(column)
    models, providers = names(table, "model"), names(table, "provider").fill_null("")
    table.refuse(models.is_null(), "model", "the cell is empty. Name the model, or delete the row.")
    rates = [numbers(table, column, "usd", signed=True) for column in _RATES]
    prices: dict[Target, Price] = {}
    seen: dict[str, tuple[int, Price]] = {}
    for index, (provider, model, *row) in enumerate(zip(providers, models, *rates, strict=True)):
        target = Target(provider, model)
        price = Price(known_price(row[0]), known_price(row[1]), known_price(row[2]))
        first, earlier = seen.setdefault(str(target).casefold(), (index, price))
        if earlier != price:
            problem = f"{table.place(first)} gives this model another price. Keep one of the rows."
            raise table.error(index, "model", problem)
        prices[target] = price
    return prices


def find_price(
    target: Target, listed: Prices | None = None, *, catalogue: bool = True
) -> tuple[Price, str]:
    """Return a target's price and its source: "file", "genai-prices" or "unknown".

    A target that the file lists without a usable price stays unknown.
    """
    price, source = listed_price(target, listed or {}), FROM_FILE
    if price is None and catalogue:
        price, source = catalogue_price(target), FROM_CATALOGUE
    return (price, source) if price is not None and usable(price) else (Price(), UNKNOWN)


def usable(price: Price) -> bool:
    """Say whether a cost can be computed from this price."""
    return price.cost(0, 0) is not None


def listed_price(target: Target, listed: Prices) -> Price | None:
    """Return the row of a price file that names `target`, or None.

    Letter case is ignored, and either side may write the provider before the model's name, as in
    ``openai:gpt-4o`` or ``openai/gpt-4o``. A provider's own row beats one for any provider.
    """
    if target in listed:
        return listed[target]
    wanted = _spellings(target)
    rows = [(_spellings(row), price) for row, price in listed.items()]
    matches = (
        [price for row, price in rows if wanted[0] in row or row[0] in wanted]
        or [price for row, price in rows if row[0] in [Target("", w.model) for w in wanted]]
        or [price for row, price in rows if wanted[0] in [Target("", r.model) for r in row]]
    )
    if len(set(matches)) > 1:
        raise InputError(
            f"The price file has several prices for '{target}'. Keep one, or add a 'provider' "
            "column to the outcomes to say which applies."
        )
    return matches[0] if matches else None


def _spellings(target: Target) -> list[Target]:
    """Return the target in lower case, then as split at a provider's prefix if it may have one."""
    provider, model = target.provider.casefold(), target.model.casefold()
    prefixed = re.fullmatch(r"([\w.-]+)[:/](?:(?:chat|responses|messages|completion):)?(.+)", model)
    if prefixed and provider in ("", prefixed[1]):
        return [Target(provider, model), Target(prefixed[1], prefixed[2])]
    return [Target(provider, model)]


def nearest_name(target: Target, listed: Prices, taken: tuple[Target, ...]) -> str | None:
    """Return the name in a price file that may be meant for `target`, and prices no other."""
    spare = {
        row.model.casefold(): str(row)
        for row, price in listed.items()
        if all(listed_price(other, {row: price}) is None for other in taken)
    }
    near = difflib.get_close_matches(target.model.casefold(), spare, n=1)
    return spare[near[0]] if near else None


def catalogue_price(target: Target) -> Price | None:
    """Return today's list price from the copy of genai-prices that is installed; never online.

    Where rates vary, it is that of the lowest size tier at noon UTC, so that a fit does not
    depend on the hour. A provider that the catalogue lacks, such as a local server, has no price.
    """
    from genai_prices.data_snapshot import get_snapshot

    noon = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
    for provider, model in reversed(_spellings(target)):
        try:
            _, entry = get_snapshot().find_provider_model(model, None, provider or None, None)
        except LookupError:
            continue
        rates = entry.get_prices(noon)
        price = Price(
            _rate(rates, "input_mtok"), _rate(rates, "output_mtok"), _rate(rates, "cache_read_mtok")
        )
        return price if usable(price) else None
    return None


def _rate(rates: Any, name: str) -> float | None:
    rate = getattr(rates, name, None)
    return None if rate is None else float(getattr(rate, "base", rate))


def token_costs(price: Price, inputs: Floats, outputs: Floats, cached: Floats) -> Floats:
    """Return `Price.cost` for arrays of token counts; NaN where it is unknown."""
    if price.input is None or price.output is None:
        return np.full(len(inputs), np.nan)
    saved = 0 if price.cached_input is None else price.input - price.cached_input
    reused = np.minimum(np.nan_to_num(cached), inputs)
    return (inputs * price.input + outputs * price.output - reused * saved) / 1e6


def reprice(grades: Grades, found: Sequence[Price | None], source: str) -> Grades:
    """Return the grades at other prices, one per target; with None a target stays as it is.

    A call with no token counts cannot be costed at a new price, so its cost becomes unknown.
    """
    prices, sources = list(grades.prices), list(grades.price_sources)
    cost, billed = grades.cost_usd.copy(), grades.billed.copy()
    tokens = (grades.input_tokens, grades.output_tokens, grades.cached_input_tokens)
    for column, price in enumerate(found):
        if price is not None and usable(price) and price != prices[column]:
            # What was unknown in spite of a price, such as a lost attempt, stays unknown.
            rows = ~(np.isnan(cost[:, column]) & usable(prices[column]))
            prices[column], sources[column] = price, source
            cost[rows, column] = token_costs(price, *(counts[rows, column] for counts in tokens))
            billed[:, column] = False
    return replace(
        grades, prices=tuple(prices), price_sources=tuple(sources), cost_usd=cost, billed=billed
    )
