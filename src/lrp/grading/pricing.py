"""Give each endpoint the price that its rows will store."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import httpx2

from lrp.core.hosts import is_loopback
from lrp.core.prices import Price, known_price
from lrp.grading.calls.endpoint import Endpoint
from lrp.grading.calls.prompt import MALFORMED
from lrp.grading.calls.run import Observer
from lrp.outcomes.rows import Pricing, now


def priced(
    endpoints: list[Endpoint], prices: Path | None, observer: Observer, *, refresh: bool = True
) -> list[Endpoint]:
    """Price each from its own entry, else a price file, else its endpoint, else genai-prices."""
    if prices is None and all(endpoint.pricing for endpoint in endpoints):
        return endpoints
    from lrp.outcomes import prices as book  # slow to import, as it reads tables

    listed = book.read_prices(prices) if prices else {}

    @cache
    def live(url: str, source: str) -> dict[str, Price]:
        found = _live_prices(url)
        if not found and source == "openrouter":  # a router need not list any
            observer.notice("Warning: OpenRouter's prices could not be read; using genai-prices.")
        return found

    def find(endpoint: Endpoint) -> Pricing | None:
        target = endpoint.target.identity
        if (price := book.listed_price(target, listed)) is not None:
            return _pricing(price, book.FROM_FILE)
        if refresh and (source := endpoint.price_list):
            offered = live(endpoint.base_url, source)
            for name in (endpoint.model, target.model):
                if name in offered:
                    return _pricing(offered[name], source)
        return _pricing(*book.find_price(target))

    return [e if e.pricing else replace(e, pricing=find(e)) for e in endpoints]


def _pricing(price: Price, source: str) -> Pricing | None:
    if price.input is None or price.output is None:
        return None
    return Pricing(price.input, price.output, source, now(), price.cached_input)


def _live_prices(url: str) -> dict[str, Price]:
    """Return an endpoint's public list of prices. The call carries no key."""
    try:
        reply = httpx2.get(f"{url}/models", timeout=30, trust_env=not is_loopback(url))
        models = [item for item in reply.raise_for_status().json()["data"] if item.get("pricing")]
        parts = ("prompt", "completion", "input_cache_read")
        rates = {m["id"]: [_per_million(m["pricing"].get(p)) for p in parts] for m in models}
        return {name: Price(rate[0], rate[1], rate[2]) for name, rate in rates.items()}
    except (httpx2.HTTPError, *MALFORMED):
        return {}


def _per_million(per_token: str | None) -> float | None:
    return None if per_token is None else known_price(round(float(per_token) * 1e6, 9))
