"""What every layer calls a model and its price."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec


class Target(NamedTuple):
    """A model at a provider. An empty provider stands for any provider."""

    provider: str
    model: str

    def __str__(self) -> str:
        return f"{self.provider}/{self.model}" if self.provider else self.model

    def matches(self, other: "Target") -> bool:
        """Say whether both can name the same target: equal models, and no clash of providers."""
        return self.model == other.model and (
            self.provider == other.provider or not self.provider or not other.provider
        )


def find_target(wanted: Target, among: Sequence[Target]) -> int | None:
    """Return the position of `wanted`: the exact identity, else the only target it matches."""
    if wanted in among:
        return among.index(wanted)
    found = [position for position, target in enumerate(among) if target.matches(wanted)]
    return found[0] if len(found) == 1 else None


def known_price(value: float | None) -> float | None:
    """Return a usable price, or None for one that is missing, negative or not finite."""
    return value if value is not None and 0 <= value < math.inf else None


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
