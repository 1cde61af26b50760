"""What a call used, and what it costs. Every cost in the project is computed here."""

import math
from typing import Annotated

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=0, le=2**53)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]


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


class Price(msgspec.Struct, frozen=True):
    """USD per million tokens. None is unknown, which is never the same as free."""

    input: float | None = None
    output: float | None = None
    cached_input: float | None = None

    def cost(
        self, input_tokens: float, output_tokens: float, cached_tokens: float = 0
    ) -> float | None:
        """Return the cost in USD, or None if it is unknown.

        `cached_tokens` is the part of `input_tokens` that was read from a prompt cache.
        """
        per_input, per_output = known_price(self.input), known_price(self.output)
        if per_input is None or per_output is None:
            return None
        total = input_tokens * per_input + output_tokens * per_output
        if cached_tokens and (per_cached := known_price(self.cached_input)) is not None:
            total -= min(cached_tokens, input_tokens) * (per_input - per_cached)
        return total / 1e6

    def bill(self, usage: Usage | None) -> float | None:
        """Return what a finished call costs in USD; it is unknown without usage."""
        if usage is None:
            return None
        return self.cost(usage.input_tokens, usage.output_tokens, usage.cached_input_tokens or 0)
