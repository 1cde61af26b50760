"""List prices, from the copy of genai-prices that is installed. It is never updated online."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from lrp.core.price_formats import with_tiers
from lrp.core.price_sources import FROM_CATALOGUE, Quote, spellings
from lrp.core.prices import Price
from lrp.core.targets import Target

_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
# The parts of a name that leave the model, and so the entry, the same.
_DECORATION = re.compile(
    r"""
    ^.*/(?:[a-z-]+\.(?=[a-z]))* | ^(?:[a-z-]+\.(?=[a-z]))+       # a path, a region, a vendor
    | [-@](?:20\d{6} | (?:20\d\d-)?\d\d-\d\d | \d\d-20\d\d       # a date
        | 0\d\d | (?:0[1-9]|1[0-2]|2\d)\d\d                      # a snapshot: 002, 0528, 2506
        | latest | default | preview | exp | beta | thinking | instruct
      )(?![a-z\d.])
    | -v\d+:\d+$ | (?<=\d)-v1$ | -v\d+(?=@)                      # Bedrock's and Vertex's revision
    | -v0\.\d$                                                   # Mistral's
    """,
    re.VERBOSE,
)
_FINE_TUNE = re.compile(r"ft:[^:]+|.+\.ft(?=-)")  # what follows names its owner


def catalogue(target: Target) -> Quote | None:
    """Return today's list price, at the dearest hour if it depends on the hour.

    A provider that the catalogue lacks, such as a local server, has no price.
    """
    for name in reversed(spellings(target)):
        if found := _find(name):
            provider, entry = found
            price = _peak_price(entry)
            return Quote(price, FROM_CATALOGUE, f"{provider.id}/{entry.id}") if price else None
    return None


def _find(target: Target) -> tuple[Any, Any] | None:
    """Return the provider and the entry.

    The catalogue matches names by their beginnings, which gives a distil, a smaller size or a free
    variant the price of its namesake. So it may choose only among entries for this very model.
    """
    from genai_prices.data_snapshot import get_snapshot  # slow to import

    snapshot = get_snapshot()
    try:
        seller = snapshot.find_provider(target.model, target.provider or None, None)
    except LookupError:
        return None
    by_id = {provider.id: provider for provider in snapshot.providers}
    for provider in (seller, *(by_id[name] for name in seller.fallback_model_providers or ())):
        same = [entry for entry in provider.models if _is_same_model(target.model, entry)]
        if entry := replace(provider, models=same).find_model(target.model):
            return provider, entry
    return None


def _is_same_model(name: str, entry: Any) -> bool:
    return any(_words(name) == _words(alias) for alias in (entry.id, *_aliases(entry.match)))


def _aliases(clause: Any) -> Iterator[str]:
    """Yield the names that a matching rule spells out."""
    for kind, value in vars(clause).items():
        if isinstance(value, list):
            for inner in value:
                yield from _aliases(inner)
        elif kind != "regex":
            yield value


@cache
def _words(name: str) -> list[str]:
    name = name.casefold()
    tuned = _FINE_TUNE.match(name)
    return re.findall(r"[a-z\d+]+", _DECORATION.sub("", tuned[0] if tuned else name))


def _peak_price(entry: Any) -> Price | None:
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    times = (midnight + timedelta(minutes=minute) for minute in range(0, 24 * 60, 30))
    prices = filter(None, (_price(entry.get_prices(time)) for time in times))
    return max(prices, key=lambda price: price.cost(1, 1) or 0, default=None)


def _price(listed: Any) -> Price | None:
    rates: dict[str, float] = {}
    tiers: dict[int, dict[str, float]] = defaultdict(dict)
    for name, key in _KEYS.items():
        if (rate := getattr(listed, key)) is not None:
            rates[name] = float(getattr(rate, "base", rate))
            for tier in getattr(rate, "tiers", ()):
                tiers[tier.start][name] = float(tier.price)
    price = with_tiers(rates, tiers)
    return price if price.known else None
