"""What a call used, and what it costs. Every cost in the project is computed here."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=0, le=2**53)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]

RATES = ("input", "output", "cached_input", "cache_write", "cache_write_1h")
# With no output tokens in a table at all, an answer is taken to be this long: not free.
ASSUMED_OUTPUT_TOKENS = 256


def known_price(value: float | None) -> float | None:
    """Return a usable price, or None for one that is missing, negative or not finite."""
    return value if value is not None and 0 <= value < math.inf else None


class Usage(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Tokens as the provider counted them.

    Attributes:
        input_tokens: All of the input, including what a prompt cache read or wrote.
        cached_input_tokens: The part that was read from the cache.
        cache_write_tokens: The part that was written to it.
        cache_write_1h_tokens: The part of `cache_write_tokens` that is kept for an hour.
    """

    input_tokens: Count
    output_tokens: Count
    cached_input_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    cache_write_1h_tokens: Count | None = None

    @property
    def plausible(self) -> bool:
        """Whether one call can have used this much. One absurd count discredits the others."""
        return all((getattr(self, name) or 0) <= limit for name, limit in TOKEN_LIMITS.items())


# No one call comes near these. A figure past them is a provider's or a price list's mistake.
MAX_COST_USD = 10_000
TOKEN_LIMITS = dict.fromkeys(Usage.__struct_fields__, 100_000_000) | {"output_tokens": 10_000_000}


class Price(msgspec.Struct, frozen=True, repr_omit_defaults=True):
    """USD per million tokens. None is unknown, which is never the same as free.

    Attributes:
        cached_input: For tokens read from a prompt cache. Without it they cost `input`.
        cache_write: For tokens written to one, in place of `input`. Without it they cost `input`.
        cache_write_1h: For those that are kept for an hour. Without it they cost `cache_write`.
        tiers: The rates of long prompts.
    """

    input: float | None = None
    output: float | None = None
    cached_input: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    tiers: tuple["PriceTier", ...] = ()

    def __post_init__(self) -> None:
        if self.tiers != ():
            ordered = tuple(sorted(self.tiers, key=lambda tier: tier.above_tokens))
            msgspec.structs.force_setattr(self, "tiers", ordered)

    @property
    def known(self) -> bool:
        """Whether a cost can be computed from this price."""
        return known_price(self.input) is not None and known_price(self.output) is not None

    def rates(self) -> dict[str, float]:
        """Return the usable rates by name, without those of the tiers."""
        found = {name: known_price(getattr(self, name)) for name in RATES}
        return {name: rate for name, rate in found.items() if rate is not None}

    def at(self, input_tokens: float) -> "Price":
        """Return the price, with no tiers, of a call that has this much input."""
        if not self.tiers:
            return self
        rates = self.rates()
        for tier in self.tiers:
            if input_tokens > tier.above_tokens:
                rates |= tier.price.rates()
        return Price(**rates, tiers=())

    def cost(
        self,
        input_tokens: float,
        output_tokens: float,
        cached_tokens: float = 0,
        cache_write_tokens: float = 0,
        cache_write_1h_tokens: float = 0,
    ) -> float | None:
        """Return the cost in USD, or None if it is unknown. Tokens are counted as in `Usage`."""
        price = self.at(input_tokens) if self.tiers else self
        cache = (cached_tokens, cache_write_tokens, cache_write_1h_tokens)
        usd: float | None = price._charge(input_tokens, output_tokens, cache, min)
        return usd

    def costs(self, input_tokens: Any, output_tokens: Any, *cache_tokens: Any) -> Any:
        """Return `cost` for NumPy arrays, with NaN where it is unknown.

        A cache count of NaN was not reported, and is taken as 0.
        """
        import numpy as np

        cache = (*map(np.nan_to_num, cache_tokens), 0, 0, 0)[:3]
        usd = np.full(np.broadcast(input_tokens, output_tokens).shape, np.nan)
        for above in (-1, *(tier.above_tokens for tier in self.tiers)):
            charged = self.at(above + 1)._charge(input_tokens, output_tokens, cache, np.minimum)
            if charged is not None:
                usd = np.where(input_tokens > above, charged, usd)
        return usd

    def bill(self, usage: Usage | None) -> float | None:
        """Return what a finished call costs in USD; it is unknown without usage."""
        if usage is None:
            return None
        return self.cost(
            usage.input_tokens,
            usage.output_tokens,
            usage.cached_input_tokens or 0,
            usage.cache_write_tokens or 0,
            usage.cache_write_1h_tokens or 0,
        )

    def most(self, input_tokens: int, output_tokens: int, *, hour_cache: bool) -> float | None:
        """Return the most that a call of at most this size can cost, whatever a cache does.

        Some providers write to their cache unasked, but keep it for an hour only on request.
        """
        ends = [tier.above_tokens for tier in self.tiers if tier.above_tokens < input_tokens]
        costs = [
            self.cost(size, output_tokens, *cache)
            for size in (*ends, input_tokens)
            for cache in ((0, 0, 0), (size, 0, 0), (0, size, 0), (0, size, size * hour_cache))
        ]
        return max(filter(None, costs), default=0.0) if self.known else None

    def _charge(
        self, inputs: Any, outputs: Any, cache: tuple[Any, ...], least: Callable[[Any, Any], Any]
    ) -> Any:
        """The one formula, for numbers or arrays. No part counts for more than its whole."""
        per_input, per_output = known_price(self.input), known_price(self.output)
        if per_input is None or per_output is None:
            return None
        total = inputs * per_input + outputs * per_output
        if least is min and cache == (0, 0, 0):  # most decisions, which are timed in microseconds
            return total / 1e6
        read = least(cache[0], inputs)
        written = least(cache[1], inputs - read)
        per_write = _rate_or(self.cache_write, per_input)
        total = (
            total
            - read * (per_input - _rate_or(self.cached_input, per_input))
            + written * (per_write - per_input)
            + least(cache[2], written) * (_rate_or(self.cache_write_1h, per_write) - per_write)
        )
        return total / 1e6


class PriceTier(msgspec.Struct, frozen=True):
    """The rates of a call with more than `above_tokens` of input, cached or not.

    They apply to all of the call's tokens, as providers bill them, not only to those past the
    threshold. A rate that `price` leaves out stays as it is for shorter prompts.
    """

    above_tokens: Count
    price: Price


def _rate_or(rate: float | None, otherwise: float) -> float:
    return rate if rate is not None and 0 <= rate < math.inf else otherwise
