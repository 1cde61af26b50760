"""Give each endpoint the price that its rows will store."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import httpx2

from lrp.grading.calls.endpoint import Endpoint, is_loopback
from lrp.grading.calls.prompt import MALFORMED
from lrp.grading.calls.run import Observer
from lrp.outcomes.rows import Pricing, now
from lrp.targets import Price, known_price


def priced(
    endpoints: list[Endpoint], prices: Path | None, observer: Observer, *, refresh: bool = True
) -> list[Endpoint]:
    """Price each from its own entry, else a price file, else OpenRouter, else genai-prices."""
    if prices is None and all(endpoint.pricing for endpoint in endpoints):
        return endpoints
    from lrp.outcomes import prices as book  # slow to import, as it reads tables

    listed = book.read_prices(prices) if prices else {}
    live = cache(lambda url: _live_prices(url, observer))

    def find(endpoint: Endpoint) -> Pricing | None:
        target = endpoint.target.identity
        if (price := book.listed_price(target, listed)) is not None:
            return _pricing(price, book.FROM_FILE)
        if refresh and endpoint.lists_prices and endpoint.model in live(endpoint.base_url):
            return _pricing(live(endpoint.base_url)[endpoint.model], "openrouter")
        return _pricing(*book.find_price(target))

    return [e if e.pricing else replace(e, pricing=find(e)) for e in endpoints]


def _pricing(price: Price, source: str) -> Pricing | None:
    if price.input is None or price.output is None:
        return None
    return Pricing(price.input, price.output, source, now(), price.cached_input)


def _live_prices(url: str, observer: Observer) -> dict[str, Price]:
    """Return OpenRouter's list, which is public, so the call carries no key."""
    try:
        reply = httpx2.get(f"{url}/models", timeout=30, trust_env=not is_loopback(url))
        models = [model for model in reply.raise_for_status().json()["data"] if "pricing" in model]
        parts = ("prompt", "completion", "input_cache_read")
        return {m["id"]: Price(*(_per_million(m["pricing"].get(p)) for p in parts)) for m in models}
    except (httpx2.HTTPError, *MALFORMED):
        observer.notice("Warning: OpenRouter's price list could not be read; using genai-prices.")
        return {}


def _per_million(per_token: str | None) -> float | None:
    return None if per_token is None else known_price(round(float(per_token) * 1e6, 9))
