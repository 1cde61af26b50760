"""Find a target's price: the one resolver, and the lists that it reads."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.errors import InputError

# Where a price came from. Reports and row files store these words.
FROM_FILE, FROM_CATALOGUE, UNKNOWN = "file", "genai-prices", "unknown"
FROM_COSTS, FROM_RESPONSES, FROM_TARGETS = "cost_usd", "responses", "targets"
FROM_CONFIG, FROM_POLICY, FROM_CALLER = "lrp.yaml", "policy", "caller"

# OpenAI's `ft:` marks a fine-tune, which is another model at another price.
_PREFIXED = re.compile(r"(?!ft:)([\w.-]+)[:/](?:(?:chat|responses|messages|completion):)?(.+)")


class Quote(NamedTuple):
    """A price, with the source that gave it and the name of its entry there."""

    price: Price
    source: str
    entry: str = ""


PriceSource = Callable[[Target], Quote | None]


def resolve_price(target: Target, *sources: PriceSource | None) -> Quote:
    """Return the price in the first source that lists the target. Later ones are not asked.

    A source that lists it with no usable rates settles the matter too: the price is unknown.
    """
    for source in sources:
        if source is not None and (quote := source(target)) is not None:
            return quote
    return Quote(Price(), UNKNOWN)


def given(price: Price | None, source: str) -> PriceSource | None:
    """Return a source for a price that is already at hand, such as a caller's own."""
    return None if price is None else lambda target: Quote(price, source, str(target))


class PriceList:
    """A source of prices by name, such as a price file.

    A model's name must match in full, in any letter case. Either side may write the provider
    before it, as in ``openai:gpt-4o`` or ``openai/gpt-4o``. A provider's own entry beats one for
    any provider.

    Args:
        strict: Raise `InputError` for a target that fits entries with different prices.
            Otherwise it counts as not listed.
    """

    def __init__(self, prices: Mapping[Target, Price], source: str, *, strict: bool = False):
        self.prices, self._source, self._strict = prices, source, strict
        self._by_name = {str(entry): entry for entry in prices}
        self._spellings = {entry: spellings(entry) for entry in prices}

    def __call__(self, target: Target) -> Quote | None:
        entries = self._entries(target)
        prices = {self.prices[entry] for entry in entries}
        if len(prices) > 1 and self._strict:
            raise InputError(
                f"The price file has several prices for '{target}'. Keep one, or add a 'provider' "
                "column to the outcomes to say which applies."
            )
        return Quote(prices.pop(), self._source, str(entries[0])) if len(prices) == 1 else None

    def _entries(self, target: Target) -> list[Target]:
        if exact := self._by_name.get(str(target)):
            return [exact]
        wanted, listed = spellings(target), self._spellings.items()
        bare = [Target("", name.model) for name in wanted]
        return (
            [entry for entry, names in listed if wanted[0] in names or names[0] in wanted]
            or [entry for entry, names in listed if names[0] in bare]
            or [e for e, names in listed if wanted[0] in [Target("", n.model) for n in names]]
        )


def spellings(target: Target) -> list[Target]:
    """Return the target in lower case, then as split at a provider's prefix if it may have one."""
    provider, model = target.provider.casefold(), target.model.casefold()
    prefixed = _PREFIXED.fullmatch(model)
    if prefixed and provider in ("", prefixed[1]):
        return [Target(provider, model), Target(prefixed[1], prefixed[2])]
    return [Target(provider, model)]
