"""The `targets` of a `/route` body, and the offers that they stand for."""

import logging
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from lrp.core.decision import Offer
from lrp.core.price_formats import WIRE_KEYS, with_tiers
from lrp.core.prices import Count, Price, known_price
from lrp.core.targets import Target
from lrp.errors import InputError

MAX_TARGETS = 128
_MAX_TIERS = 16
_HOUR_KEY = WIRE_KEYS["cache_write_1h"]  # the rule for camel case would write 1H
_MAX_WARNINGS = 256
_UNSAID = ("accepts_images", "accepts_tools")

Name = Annotated[str, Meta(max_length=256)]

_log = logging.getLogger(__name__)
_warned: set[tuple[Target, str]] = set()


class Identity(Struct, rename="camel", kw_only=True, gc=False):
    """A target by name."""

    provider: Name = ""
    model: Annotated[str, Meta(min_length=1, max_length=256)]

    @property
    def target(self) -> Target:
        return Target(self.provider, self.model)


class _OfferedTier(Struct, rename="camel", gc=False):
    above_tokens: Count
    input_price_per_million_usd: Any = None
    output_price_per_million_usd: Any = None
    cached_input_price_per_million_usd: Any = None
    cache_write_price_per_million_usd: Any = None
    cache_write_1h_price_per_million_usd: Any = msgspec.field(default=None, name=_HOUR_KEY)


class _OfferedTarget(Identity, kw_only=True):
    dialect: str | None = None
    model_ref: str | None = None
    # Untyped, since a number too large for a float is an unknown price and not an error.
    input_price_per_million_usd: Any = None
    output_price_per_million_usd: Any = None
    cached_input_price_per_million_usd: Any = None
    cache_write_price_per_million_usd: Any = None
    cache_write_1h_price_per_million_usd: Any = msgspec.field(default=None, name=_HOUR_KEY)
    price_tiers: Annotated[list[_OfferedTier], Meta(max_length=_MAX_TIERS)] | None = None
    input_modalities: list[str] | None = None
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    tool_support: Any = None


OfferedTargets = Annotated[list[_OfferedTarget], Meta(min_length=1, max_length=MAX_TARGETS)]


def offers_of(targets: Sequence[_OfferedTarget]) -> tuple[Offer, ...]:
    """Return an offer for each target, or raise `InputError`."""
    variants: dict[Target, tuple[str, str]] = {}
    offers, any_tools = [], any(map(_takes_tools, targets))
    for position, entry in enumerate(targets):
        variant = entry.dialect or "", entry.model_ref or ""
        if variants.setdefault(entry.target, variant) != variant:
            raise InputError(
                f"Target {position} repeats an earlier one with another dialect or ref"
            )
        images = "image" in entry.input_modalities if entry.input_modalities else None
        # The router has already judged what it offers, so what it leaves unsaid is no bar.
        doubtful = frozenset({"accepts_images"} if entry.tool_support else _UNSAID)
        tools = _takes_tools(entry) if entry.tool_support or any_tools else None
        limits = images, entry.context_window or None, entry.max_output_tokens or None
        inputs = entry.input_modalities or ()
        offer = Offer(
            entry.target,
            _price(entry),
            *limits,
            tools,
            accepts_files="file" in inputs or "pdf" in inputs or None,
            accepts_audio="audio" in inputs or None,
            dialect=entry.dialect or "",
            doubtful=doubtful,
        )
        offers.append(offer)
    return tuple(offers)


def _takes_tools(target: _OfferedTarget) -> bool:
    """Read `toolSupport`, which lists for each dialect what the target can do."""
    listed = str([*target.tool_support.values()]) if isinstance(target.tool_support, dict) else ""
    return "tool" in listed or "function" in listed


def _number(value: Any, field: str) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | None):
        raise InputError(f"Expected `number | null` - at `{field}`")
    return None if value is None or abs(value) > 1e100 else known_price(float(value))


def _rates(entry: _OfferedTarget | _OfferedTier) -> dict[str, float]:
    found = {
        name: _number(getattr(entry, f"{name}_price_per_million_usd"), field)
        for name, field in WIRE_KEYS.items()
    }
    return {name: rate for name, rate in found.items() if rate is not None}


def _price(entry: _OfferedTarget) -> Price:
    rates, target = _rates(entry), entry.target
    for field in (WIRE_KEYS[name] for name in ("input", "output") if name not in rates):
        if len(_warned) < _MAX_WARNINGS and (target, field) not in _warned:
            _warned.add((target, field))
            _log.warning(
                "Target %r has no usable %s. Unless it is listed under zero_price_targets, "
                "it cannot win on cost until the router sends a price.",
                str(target),
                field,
            )
    return with_tiers(rates, {tier.above_tokens: _rates(tier) for tier in entry.price_tiers or ()})
