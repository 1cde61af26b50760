"""Turn a prediction into an estimate of quality and cost for each offered target."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from lrp.bundle.manifest import Manifest, TargetCard
from lrp.errors import NoEligibleTarget
from lrp.model.predictions import Prediction
from lrp.policy.config import Config, by_name
from lrp.policy.types import NO_IMAGES, TOO_SMALL, UNTRAINED, Estimate, Offer
from lrp.request import Request
from lrp.targets import Price, Target, find_target

_FREE = Price(0.0, 0.0, 0.0)


class Profile(NamedTuple):
    """What the bundle and one group's rules say about a target.

    Attributes:
        column: Its place in a prediction; None if it is unknown or undertrained.
        price: The price to use when the caller gives none.
    """

    card: TargetCard | None
    column: int | None
    strength: float | None
    is_anchor: bool
    free: bool
    price: Price
    context_window: int | None


class Roster:
    """The bundle's targets, as one group sees them."""

    def __init__(self, manifest: Manifest, config: Config, group: str) -> None:
        self._manifest = manifest
        self._config = config
        self.rules = config.groups[group]
        self.profile = lru_cache(maxsize=1024)(self._profile)
        # With the anchor first, a request that cannot be predicted goes to the anchor.
        targets = [card.target for card in manifest.targets]
        targets.sort(key=lambda target: target != manifest.anchor)
        self.default_offers = [Offer(target) for target in targets]

    def _profile(self, target: Target) -> Profile:
        cards = self._manifest.targets
        place = find_target(target, [card.target for card in cards])
        card = None if place is None else cards[place]
        trained = card is not None and not card.skipped
        price = card.price if card else Price()
        if listed := by_name(self._config.prices, target):
            price = Price(
                listed.input_usd_per_million,
                listed.output_usd_per_million,
                listed.cached_input_usd_per_million,
            )
        free = any(target.matches(other) for other in self.rules.zero_price_targets)
        return Profile(
            card=card,
            column=place
            if card and trained and card.n_train >= self.rules.min_train_rows
            else None,
            strength=card.bt_strength if card else None,
            is_anchor=card is not None and card.target == self._manifest.anchor,
            free=free,
            price=_FREE if free else price,
            context_window=by_name(self._config.context_windows, target),
        )


def estimate_offers(
    request: Request,
    offers: Sequence[Offer],
    profiles: Sequence[Profile],
    prediction: Prediction | None,
) -> list[Estimate]:
    """Return one estimate per offer. With no prediction, quality is unknown."""
    estimates = []
    for index, (offer, profile) in enumerate(zip(offers, profiles, strict=True)):
        column, quality, spread, out_tokens = profile.column, None, None, None
        if column is not None and prediction is not None:
            quality, out_tokens = prediction.quality[column], prediction.out_tokens[column]
            spread = prediction.spread[column] if prediction.spread else None
        elif profile.card is not None:
            out_tokens = profile.card.mean_out_tokens
        if out_tokens is not None and 0 < request.max_tokens < out_tokens:
            out_tokens = float(request.max_tokens)
        cost = cost_of(request, offer, profile, out_tokens)
        reason = UNTRAINED if column is None else None
        provider, model = offer.target
        estimates.append(
            Estimate(index, provider, model, quality, out_tokens, cost, spread, None, reason)
        )
    return estimates


def cost_of(
    request: Request,
    offer: Offer,
    profile: Profile,
    out_tokens: float | None,
    cached_tokens: float = 0,
) -> float | None:
    """Return the estimated cost in USD at the last user turn, or None if it is unknown."""
    if profile.card is None or out_tokens is None:
        return None
    price = profile.price if offer.price is None or profile.free else offer.price
    return price.cost(profile.card.input_tokens(request.turn_tokens), out_tokens, cached_tokens)


def rule_out(
    request: Request,
    offers: Sequence[Offer],
    profiles: Sequence[Profile],
    estimates: list[Estimate],
) -> None:
    """Mark the estimates of the targets that cannot take the whole request.

    Raises:
        NoEligibleTarget: If the request fits no context window.
    """
    needed = request.input_tokens + request.max_tokens
    windows = [o.context_window or p.context_window for o, p in zip(offers, profiles, strict=True)]
    if not request.image_count and not any(windows):
        return
    fits = [window is None or needed <= window for window in windows]
    if not any(fits):
        raise NoEligibleTarget(
            f"The request needs a context window of about {needed:,} tokens, its output cap "
            f"included, and the largest on offer has {max(w or 0 for w in windows):,}."
        )
    # A target known to take images beats one of which we do not know, and that one beats a
    # text-only target. If only those are left, whoever offered them knows better.
    sight = [{True: 2, None: 1, False: 0}[offer.accepts_images] for offer in offers]
    best = max(level for level, fit in zip(sight, fits, strict=True) if fit)
    for index, estimate in enumerate(estimates):
        if not fits[index]:
            estimates[index] = msgspec.structs.replace(estimate, excluded_reason=TOO_SMALL)
        elif request.image_count and sight[index] < best:
            estimates[index] = msgspec.structs.replace(estimate, excluded_reason=NO_IMAGES)
