"""The targets on offer for a request, and what each is expected to deliver and to cost."""

from collections.abc import Sequence
from typing import NamedTuple

from lrp.bundle.manifest import Manifest, TargetCard
from lrp.core.decision import NO_IMAGES, TOO_SMALL, UNTRAINED, Estimate, Offer
from lrp.core.prices import Price
from lrp.core.targets import Target, find_target
from lrp.dialects.request import Request
from lrp.errors import NoEligibleTarget
from lrp.model.predictions import Prediction
from lrp.policy.config import Config, GroupConfig, by_name


class Item(NamedTuple):
    """An offer, joined with what the bundle and the configuration say about its target.

    Attributes:
        column: Its place in a prediction; None if it is unknown or undertrained.
        rates: USD a request, an estimated input token and an output token; None if unknown.
    """

    target: Target
    card: TargetCard | None
    column: int | None
    price: Price
    rates: tuple[float, float, float] | None
    context_window: int | None
    accepts_images: bool | None


class Menu:
    """A list of offers under one group's rules. Callers repeat their lists, so it is kept."""

    def __init__(
        self, manifest: Manifest, config: Config, rules: GroupConfig, offers: Sequence[Offer] | None
    ) -> None:
        if offers is None:  # with the anchor first, a request that is not predicted goes there
            cards = sorted(manifest.targets, key=lambda card: card.target != manifest.anchor)
            offers = [Offer(card.target) for card in cards]
        if not offers:
            raise NoEligibleTarget("No target was offered. Offer at least one.")
        self.rules = rules = rules.resolved([card.target for card in manifest.targets])
        self.items = [_item(manifest, config, rules, offer) for offer in offers]
        self.targets = [offer.target for offer in offers]
        self.strengths = [item.card.bt_strength if item.card else None for item in self.items]
        known_as = [item.card.target if item.card else None for item in self.items]
        self.anchor = known_as.index(manifest.anchor) if manifest.anchor in known_as else None
        self._has_windows = any(item.context_window for item in self.items)

    def position(self, target: Target | None) -> int | None:
        """Return where a target is on the menu."""
        return None if target is None else find_target(target, self.targets)

    def estimate(self, request: Request, prediction: Prediction | None) -> list[Estimate]:
        """Return one estimate per offer, at the last user turn.

        With no prediction, quality is unknown and answers have their mean length.
        """
        estimates, tokens, cap = [], request.turn_tokens, request.max_tokens
        for index, ((provider, model), card, column, _, rates, _, _) in enumerate(self.items):
            quality = spread = length = cost = None
            if column is not None and prediction is not None:
                quality, length = prediction.quality[column], prediction.out_tokens[column]
                spread = prediction.spread[column] if prediction.spread else None
            elif card is not None:
                length = card.mean_out_tokens
            if length is not None:
                length = float(cap) if 0 < cap < length else length
                cost = rates[0] + rates[1] * tokens + rates[2] * length if rates else None
            reason = UNTRAINED if column is None else None
            estimates.append(
                Estimate(index, provider, model, quality, length, cost, spread, None, reason)
            )
        return estimates

    def discount(self, request: Request, estimate: Estimate, cached_tokens: float) -> None:
        """Lower an estimate's cost by what a warm prompt cache saves."""
        item = self.items[estimate.index]
        if item.card is not None and estimate.out_tokens is not None:
            tokens = item.card.input_tokens(request.turn_tokens)
            estimate.est_cost = item.price.cost(tokens, estimate.out_tokens, cached_tokens)

    def rule_out(self, request: Request, estimates: list[Estimate]) -> None:
        """Mark the estimates of the targets that cannot take the whole request.

        Raises:
            NoEligibleTarget: If the request fits no context window.
        """
        if not (request.image_count or self._has_windows):
            return
        needed = request.input_tokens + request.max_tokens
        fits = [needed <= (item.context_window or needed) for item in self.items]
        if not any(fits):
            largest = max(item.context_window or 0 for item in self.items)
            raise NoEligibleTarget(
                f"The request needs a context window of about {needed:,} tokens, its output cap "
                f"included, and the largest on offer has {largest:,}."
            )
        # A target known to take images beats one of which we do not know, and that one beats a
        # text-only target. If only those are left, whoever offered them knows better.
        sight = [{True: 2, None: 1, False: 0}[item.accepts_images] for item in self.items]
        best = max(level for level, fit in zip(sight, fits, strict=True) if fit)
        for estimate, fit, level in zip(estimates, fits, sight, strict=True):
            if not fit:
                estimate.excluded_reason = TOO_SMALL
            elif request.image_count and level < best:
                estimate.excluded_reason = NO_IMAGES


def _item(manifest: Manifest, config: Config, rules: GroupConfig, offer: Offer) -> Item:
    place = find_target(offer.target, [card.target for card in manifest.targets])
    card = None if place is None else manifest.targets[place]
    price, rates = _price(config, rules, offer, card), None
    if card is not None and (per_request := price.cost(card.input_overhead, 0)) is not None:
        rates = per_request, price.cost(card.input_scale, 0) or 0.0, price.cost(0, 1) or 0.0
    trained = card is not None and not card.skipped and card.n_train >= rules.min_train_rows
    window = offer.context_window or by_name(config.context_windows, offer.target)
    column = place if trained else None
    return Item(offer.target, card, column, price, rates, window, offer.accepts_images)


def _price(config: Config, rules: GroupConfig, offer: Offer, card: TargetCard | None) -> Price:
    if any(offer.target.matches(free) for free in rules.zero_price_targets):
        return Price(0.0, 0.0, 0.0)
    if offer.price is not None:
        return offer.price
    if listed := by_name(config.prices, offer.target):
        return Price(
            listed.input_usd_per_million,
            listed.output_usd_per_million,
            listed.cached_input_usd_per_million,
        )
    return card.price if card else Price()
