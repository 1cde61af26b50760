"""Read and write prices as our files, the wire, LiteLLM and OpenRouter spell them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from lrp.core.prices import RATES, Price, PriceTier, known_price

# What people write: the columns of a price file, and the keys of lrp.yaml and of a targets file.
KEYS = {name: f"{name}_usd_per_million" for name in RATES}
# What a router sends to `/route`.
WIRE_KEYS = {
    "input": "inputPricePerMillionUsd",
    "output": "outputPricePerMillionUsd",
    "cached_input": "cachedInputPricePerMillionUsd",
    "cache_write": "cacheWritePricePerMillionUsd",
    "cache_write_1h": "cacheWrite1hPricePerMillionUsd",
}
_OPENROUTER_KEYS = {
    "input": "prompt",
    "output": "completion",
    "cached_input": "input_cache_read",
    "cache_write": "input_cache_write",
    "cache_write_1h": "input_cache_write_1h",
}
_LITELLM_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached_input": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
}
_LITELLM_TIER = re.compile(rf"(?:{'|'.join(_LITELLM_KEYS.values())})(_above_(\d+)(k?)_tokens)")


def with_tiers(rates: Mapping[str, float], tiers: Mapping[int, Mapping[str, float]]) -> Price:
    """Return a price from its rates by name, and those of each tier by its threshold."""
    steps = [PriceTier(above, Price(**tier, tiers=())) for above, tier in tiers.items() if tier]
    return Price(**rates, tiers=tuple(steps))


def from_fields(fields: Mapping[str, Any], keys: Mapping[str, str] = KEYS) -> Price:
    """Return the price in checked fields: rates under `keys`, and `tiers` with `above_tokens`."""

    def rates(part: Mapping[str, Any]) -> dict[str, float]:
        return {name: part[key] for name, key in keys.items() if part.get(key) is not None}

    tiers = {tier["above_tokens"]: rates(tier) for tier in fields.get("tiers") or ()}
    return with_tiers(rates(fields), tiers)


def to_fields(price: Price, keys: Mapping[str, str] = KEYS) -> dict[str, Any]:
    """Return what `from_fields` reads, without the rates that are unknown."""
    fields = {keys[name]: rate for name, rate in price.rates().items()}
    tiers = [{"above_tokens": t.above_tokens, **to_fields(t.price, keys)} for t in price.tiers]
    return {**fields, "tiers": tiers} if tiers else fields


def to_wire(price: Price) -> dict[str, Any]:
    """Return the fields of a target in a `/route` body."""
    fields = {WIRE_KEYS[name]: rate for name, rate in price.rates().items()}
    tiers = [{"aboveTokens": tier.above_tokens, **to_wire(tier.price)} for tier in price.tiers]
    return {**fields, "priceTiers": tiers} if tiers else fields


def from_openrouter(pricing: Mapping[str, Any]) -> Price:
    """Return the `pricing` of a model in OpenRouter's list, at its dearest hour."""
    rates = _openrouter_rates(pricing)
    tiers: dict[int, dict[str, float]] = {}
    for override in pricing.get("overrides") or ():
        size = override.get("min_prompt_tokens")
        dearest = tiers.setdefault(int(size), {}) if size else rates
        for name, rate in _openrouter_rates(override).items():
            dearest[name] = max(rate, dearest.get(name, 0))
    return with_tiers(rates, tiers)


def _openrouter_rates(pricing: Mapping[str, Any]) -> dict[str, float]:
    rates = _per_million(pricing, _OPENROUTER_KEYS)
    # For Gemini it lists only the fee for storage. No written token costs less than a plain one.
    if rates.get("cache_write", math.inf) < rates.get("input", 0):
        rates["cache_write"] += rates["input"]
    return rates


def from_litellm(entry: Mapping[str, Any]) -> Price | None:
    """Return the price in an entry of LiteLLM's cost map, `model_info` or `litellm_params`.

    None means that it lacks an input or an output rate. The rates are those of the standard
    service at peak hours: batch, flex, priority and off-peak ones are left out.
    """
    rates = _per_million(entry, _LITELLM_KEYS)
    provider = entry.get("litellm_provider")
    if provider == "fireworks_ai" and "input" in rates:  # its rule where a model has no own rate
        rates.setdefault("cached_input", rates["input"] / 2)
    tiers: dict[int, dict[str, float]] = {}
    if table := _litellm_table(entry):
        # Unlike the keys below, a row of this table takes no cache rate from the row before it.
        for above, row in table:
            write = row.get("cache_write", row["input"])
            tiers[above] = {"cached_input": row["input"], "cache_write": write} | row
            tiers[above].setdefault("cache_write_1h", write)
        rates = {name: rates[name] for name in rates.keys() & {"output"}} | table[0][1]
        del tiers[table[0][0]]
    else:
        reached = provider == "xai"  # its tiers begin at the threshold
        for match in filter(None, map(_LITELLM_TIER.fullmatch, map(str, entry))):
            keys = {name: key + match[1] for name, key in _LITELLM_KEYS.items()}
            above = int(match[2]) * (1000 if match[3] else 1)
            tiers[above - reached] = _per_million(entry, keys)
    price = with_tiers(rates, tiers)
    return price if price.known else None


def to_litellm(price: Price) -> dict[str, float]:
    """Return the keys that give a LiteLLM deployment this price."""
    parts = [("", price)]
    for tier in price.tiers:
        thousands, rest = divmod(tier.above_tokens, 1000)
        size = tier.above_tokens if rest else f"{thousands}k"
        parts.append((f"_above_{size}_tokens", tier.price))
    return {
        _LITELLM_KEYS[name] + suffix: float(f"{rate / 1e6:.12g}")
        for suffix, part in parts
        for name, rate in part.rates().items()
    }


def _litellm_table(entry: Mapping[str, Any]) -> list[tuple[int, dict[str, float]]]:
    """Return the rows of `tiered_pricing` in order, each with the size that it begins above."""
    try:
        rows = {int(r["range"][0]): _per_million(r, _LITELLM_KEYS) for r in entry["tiered_pricing"]}
    except (LookupError, TypeError, ValueError):
        return []
    return sorted((above, row) for above, row in rows.items() if "input" in row)


def _per_million(per_token: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, float]:
    rates = {}
    for name, key in keys.items():
        try:  # YAML reads 3e-6 as text
            rate = known_price(float(f"{float(per_token[key]) * 1e6:.12g}"))
        except (KeyError, TypeError, ValueError):
            continue
        # Lists write 0 for a provider that charges nothing extra to write its cache.
        if rate is not None and (rate or not name.startswith("cache_write")):
            rates[name] = rate
    return rates
