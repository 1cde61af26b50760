"""Give each endpoint the price that its rows will store."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import httpx2

from lrp.core.hosts import is_loopback
from lrp.core.price_catalogue import catalogue
from lrp.core.price_formats import from_openrouter
from lrp.core.price_sources import FROM_CATALOGUE, PriceSource, Quote, resolve_price
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.dialects.answers import MALFORMED
from lrp.outcomes.rows import Pricing
from lrp.providers.endpoint import Endpoint
from lrp.providers.run import Observer


def priced(
    endpoints: list[Endpoint], prices: Path | None, observer: Observer, *, refresh: bool = True
) -> list[Endpoint]:
    """Price each from its own entry, else a price file, else its endpoint, else genai-prices."""
    listed: PriceSource | None = None
    if prices is not None:
        from lrp.outcomes.prices import read_prices  # slow to import, as it reads tables

        listed = read_prices(prices)

    @cache
    def live(url: str, source: str) -> dict[str, Price]:
        found = _live_prices(url)
        if not found and source == "openrouter":  # a router need not list any
            observer.notice("Warning: OpenRouter's prices could not be read; using genai-prices.")
        return found

    def find(endpoint: Endpoint) -> Pricing | None:
        def own_list(target: Target) -> Quote | None:
            if not (refresh and (source := endpoint.price_list)):
                return None
            offered = live(endpoint.base_url, source)
            names = [name for name in (endpoint.model, target.model) if name in offered]
            return Quote(offered[names[0]], source, names[0]) if names else None

        def in_catalogue(target: Target) -> Quote | None:
            return catalogue(endpoint.listed_as or target)

        sources = listed, own_list, in_catalogue
        price, source, entry = resolve_price(endpoint.target.identity, *sources)
        if source == FROM_CATALOGUE:
            observer.notice(f"{endpoint} takes the list price of '{entry}' in genai-prices.")
        return Pricing.of(price, source)

    return [e if e.pricing else replace(e, pricing=find(e)) for e in endpoints]


def _live_prices(url: str) -> dict[str, Price]:
    """Return an endpoint's public list of prices. The call carries no key."""
    try:
        reply = httpx2.get(f"{url}/models", timeout=30, trust_env=not is_loopback(url))
        models = reply.raise_for_status().json()["data"]
        return {m["id"]: from_openrouter(m["pricing"]) for m in models if m.get("pricing")}
    except (httpx2.HTTPError, *MALFORMED):
        return {}
