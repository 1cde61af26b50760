"""The targets on offer for a request, and what each should deliver and cost."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import median_low
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lrp.bundle.manifest import CascadeCard, Manifest, TargetCard
from lrp.core.arrays import Floats
from lrp.core.decision import UNTRAINED, CacheHit, Call, Estimate, Offer
from lrp.core.price_sources import (
    FROM_CALLER,
    FROM_CONFIG,
    FROM_POLICY,
    PriceList,
    given,
    resolve_price,
)
from lrp.core.prices import Price
from lrp.core.targets import Target, find_target
from lrp.dialects.needs import Need
from lrp.dialects.request import Request
from lrp.errors import ConfigError, NoEligibleTarget
from lrp.model.predictions import Prediction
from lrp.policy.caches import WarmCaches, calls_a_turn
from lrp.policy.config import (
    CascadeConfig,
    Config,
    GroupConfig,
    by_name,
    resolve,
    trained_target,
    workload_key,
)
from lrp.policy.eligibility import lowered_cap, obstacles

_SAME_PRICE = 0.01

_log = logging.getLogger(__name__)


class _Candidate(NamedTuple):
    """An offer, joined with what the bundle and the configuration say about its target.

    Attributes:
        column: Its place in a prediction; None if it is unknown or undertrained.
        rates: USD a request, an estimated input token and an output token, below any tier.
    """

    target: Target
    card: TargetCard | None
    column: int | None
    price: Price
    rates: tuple[float, float, float] | None


class WorkloadValues:
    """The least value of quality for each workload; infinite for one that stays on the anchor."""

    def __init__(self, manifest: Manifest, configured: Mapping[str, float | str]) -> None:
        self._named = named = {workload_key(name): 0.0 for name in manifest.workloads if name}
        for name, value in configured.items():
            key = workload_key(name)
            named[key] = max(named.get(key, 0.0), math.inf if isinstance(value, str) else value)
        self._recognised = [named.get(workload_key(name), 0.0) for name in manifest.workloads]

    def of(self, call: Call, prediction: Prediction | None) -> tuple[float, float]:
        """Return the value of the workload that is named or recognised, and of the claimed one."""
        value = self._named.get(workload_key(call.workload))
        if value is None and prediction is not None and prediction.workload is not None:
            value = self._recognised[prediction.workload]
        return value or 0.0, self._named.get(workload_key(call.claimed_workload), 0.0)


class CascadeRules(NamedTuple):
    """A group's `cascade` key, joined with the bundle. `first` has the openers as members."""

    settings: CascadeConfig
    card: CascadeCard
    first: list[int]
    forecast: Floats
    workload_values: WorkloadValues


class Candidates:
    """A list of offers under one group's rules. Callers repeat their lists, so it is kept.

    Attributes:
        group: The key of the configuration's `groups` that applies.
        offers: With the policy's own price and window where the caller gave none.
        anchor: Where `anchor_target`, which is the group's own or the bundle's, is on offer.
        mix: Each target of the group's mix, by its position if it is on offer, with its share.
        price_level: The live prices as a multiple of those at which the policy was tuned.
    """

    def __init__(
        self, manifest: Manifest, config: Config, group: str, offers: Sequence[Offer] | None
    ) -> None:
        known = [card.target for card in manifest.targets]
        self.group = config.group_name(group)
        self.rules = rules = config.groups[self.group].resolved(known)
        trained = [card.target for card in manifest.trained]
        self.anchor_target = first = trained_target(
            rules.anchor or manifest.anchor, trained, "anchor"
        )
        if offers is None:  # with the anchor first, a request that is not predicted goes there
            offers = [Offer(t) for t in sorted(known, key=lambda target: target != first)]
        if not offers:
            raise NoEligibleTarget("No target was offered. Offer at least one.")
        self.uses_ensemble = rules.uses_ensemble
        listed = config.price_list()
        self._items = items = [_candidate(manifest, listed, rules, offer) for offer in offers]
        self.offers = tuple(
            replace(
                offer,
                price=item.price,
                context_window=offer.context_window
                or by_name(config.context_windows, offer.target),
            )
            for offer, item in zip(offers, items, strict=True)
        )
        self.columns = [item.column for item in items]
        self.strengths = [
            _strength(item.card, manifest, first) if item.card else None for item in items
        ]
        known_as = [item.card.target if item.card else None for item in items]
        self.anchor = known_as.index(first) if first in known_as else None
        mix = sorted(
            (trained_target(Target("", n), trained, "mix"), s) for n, s in rules.mix.items()
        )
        self.mix = [(known_as.index(t) if t in known_as else None, s) for t, s in mix if s]
        self._workload_values = WorkloadValues(manifest, rules.workload_values_usd)
        self.cascade = _cascade_rules(manifest, rules.cascade) if rules.cascade else None
        self.price_level = _price_level(manifest, config, rules, items)
        self._manifest, self._anchor_column = manifest, known.index(manifest.anchor)
        self._median_tokens = int(manifest.traffic.get("medians", {}).get("input_tokens", 0))
        self._anchor_card = anchor = manifest.targets[self._anchor_column]
        self._anchor_rates = _rates(anchor, anchor.price) or (0.0, 0.0, 0.0)
        self._limited = any(
            o.context_window or o.max_output_tokens or o.refuses for o in self.offers
        )

    def position(self, target: Target | None) -> int | None:
        """Return where a target is among the offers."""
        return None if target is None else find_target(target, [i.target for i in self._items])

    def estimate(self, request: Request, prediction: Prediction | None) -> list[Estimate]:
        """Return one estimate per offer, at the last user turn.

        With no prediction, quality is unknown and answers have their mean length.
        """
        estimates, tokens, cap = [], request.turn_tokens, request.max_tokens
        tuned_tokens = self._tuned_tokens(request, prediction)
        for index, ((provider, model), card, column, price, rates) in enumerate(self._items):
            quality = spread = length = cost = tuned = None
            if column is not None and prediction is not None:
                quality, length = prediction.quality[column], prediction.out_tokens[column]
                spread = prediction.spread[column] if prediction.spread else None
            elif card is not None:
                length = card.mean_out_tokens
            if length is not None:
                length = float(cap) if 0 < cap < length else length
                if card is not None and price.tiers:
                    cost = price.cost(card.input_tokens(tokens), length)
                    tuned = price.cost(card.input_tokens(tuned_tokens), length)
                elif rates:
                    cost = rates[0] + rates[1] * tokens + rates[2] * length
                    tuned = rates[0] + rates[1] * tuned_tokens + rates[2] * length
            reason = UNTRAINED if column is None else None
            estimates.append(
                Estimate(index, provider, model, quality, length, cost, spread, None, reason, tuned)
            )
        return estimates

    def _tuned_tokens(self, request: Request, prediction: Prediction | None) -> int:
        """Return the size at which a request's cost is weighed against its quality.

        A longer system prompt, history, template or document makes every better answer dearer,
        and no less needed. So the task is taken with the context that the value was tuned on.
        """
        if (context := self._manifest.context_tokens) is not None:
            return request.task_tokens(prediction.task_bytes if prediction else None) + context
        return max(request.task_tokens(), min(request.turn_tokens, self._median_tokens))

    def value_scale(self, request: Request, prediction: Prediction) -> float:
        """Return the factor on the value of quality, for this request's size and these prices.

        The value is in dollars, and was tuned on training requests. Left as it is, any large enough
        task would go to the cheapest target. So each typical request's worth of cost beyond the
        dear end of training adds the value once more, and a huge task is traded off like an
        ordinary one. The size is its cost on the anchor at training prices.
        """
        anchor, length = self._anchor_card, prediction.out_tokens[self._anchor_column]
        tokens = self._tuned_tokens(request, prediction)
        if anchor.price.tiers:
            cost = anchor.price.cost(anchor.input_tokens(tokens), length) or 0.0
        else:
            fixed, per_input, per_output = self._anchor_rates
            cost = fixed + per_input * tokens + per_output * length
        typical, high = self._manifest.typical_cost_usd, self._manifest.high_cost_usd
        size = 1.0 + (cost - high) / typical if cost > high and typical > 0 else 1.0
        return size * self.price_level

    def workload_value(self, call: Call, prediction: Prediction | None) -> float:
        """Return the least value of quality for a request's workload; infinite for the anchor."""
        value, claimed = self._workload_values.of(call, prediction)
        if self.mix and not value and claimed < math.inf:
            return 0.0  # the rule at that value might choose a weaker target than the mix does
        return max(value, claimed)

    def apply_caches(
        self, request: Request, estimates: list[Estimate], warm: WarmCaches, hit: CacheHit | None
    ) -> None:
        """Cost each target by what its prompt cache holds, and what it must write.

        A write is made once and read by the rest of a tool loop, so it is spread over those calls.
        """
        named, calls = self.position(hit.target) if hit else None, calls_a_turn(request)
        if named is None and not warm.prompts:
            return
        for estimate, (target, card, _, price, _) in zip(estimates, self._items, strict=True):
            if card is not None and estimate.out_tokens is not None:
                tokens = card.input_tokens(request.turn_tokens)
                held = card.input_scale * max(warm.tokens_on(target), warm.shared_tokens)
                if hit and estimate.index == named:
                    held = max(held, tokens if hit.tokens is None else hit.tokens)
                new = max(tokens - held, 0) / calls
                estimate.est_cost = price.cost(tokens, estimate.out_tokens, tokens - new, new)

    def keepers(self, call: Call) -> list[int]:
        """Rank the offers for a request that only one may get: the anchor, then by strength.

        In shadow the first offer serves, as it did before there was a policy.
        """
        order = list(range(len(self.offers)))
        if not call.shadow and self.rules.mode != "shadow":
            order.sort(key=lambda at: (at != self.anchor, -(self.strengths[at] or -math.inf)))
        return order

    def rule_out(self, request: Request, call: Call, estimates: list[Estimate]) -> None:
        """Mark the estimates of the targets that cannot take the whole request, or its cap."""
        asks = request.image_count, request.tool_count, request.structured_output, request.needs
        if not (self._limited or request.reasoning_requested or any(asks)):
            return
        keepers = self.keepers(call) if request.needs else []
        if Need.PREVIOUS_RESPONSE in request.needs:
            holder = self.position(call.served)
            keepers.sort(key=lambda at: at != holder)
        lengths = [estimate.out_tokens for estimate in estimates]
        found = obstacles(self.offers, request, call, keepers=keepers, lengths=lengths)
        for estimate, offer, obstacle in zip(estimates, self.offers, found, strict=True):
            if obstacle:
                estimate.excluded_reason = obstacle.code.value
            elif call.lowers_cap:
                estimate.max_tokens = lowered_cap(offer, request, estimate.out_tokens)


def _candidate(
    manifest: Manifest, listed: PriceList, rules: GroupConfig, offer: Offer
) -> _Candidate:
    known = [card.target for card in manifest.targets]
    place = find_target(resolve(offer.target, known), known)
    card = None if place is None else manifest.targets[place]
    price = _price(listed, rules, offer, card)
    # Only the learned rule leans on a prediction, and needs the rows to trust one.
    least = 0 if rules.always_anchor or rules.mix else rules.min_train_rows
    trained = card is not None and not card.skipped and card.n_train >= least
    rates = None if card is None else _rates(card, price)
    return _Candidate(offer.target, card, place if trained else None, price, rates)


def _strength(card: TargetCard, manifest: Manifest, anchor: Target) -> float:
    """Rank the group's anchor first. The bundle's is then an even match for itself."""
    if card.target == anchor:
        return 1.0
    return 0.5 if card.target == manifest.anchor else card.bt_strength


def openers_of(manifest: Manifest, settings: CascadeConfig) -> list[int | None]:
    """Return the member that each name under `first` is; None for one that is no opener."""
    openers = manifest.openers
    return [find_target(resolve(Target("", name), openers), openers) for name in settings.first]


def _cascade_rules(manifest: Manifest, settings: CascadeConfig) -> CascadeRules:
    if (card := manifest.cascade) is None:
        raise ConfigError(
            "cascade: this bundle cannot score answers. Fit it with --cascade, or remove the key."
        )
    if None in (first := openers_of(manifest, settings)):
        raise ConfigError(f"cascade.first: use only {', '.join(map(str, manifest.openers))}.")
    values = WorkloadValues(manifest, settings.workload_values_usd)
    members = [member for member in first if member is not None]
    return CascadeRules(settings, card, members, np.array(card.forecast), values)


def _rates(card: TargetCard, price: Price) -> tuple[float, float, float] | None:
    if (per_request := price.cost(card.input_overhead, 0)) is None:
        return None
    return per_request, price.cost(card.input_scale, 0) or 0.0, price.cost(0, 1) or 0.0


def _price(listed: PriceList, rules: GroupConfig, offer: Offer, card: TargetCard | None) -> Price:
    free = any(map(offer.target.matches, rules.zero_price_targets))
    return resolve_price(
        offer.target,
        given(Price(0.0, 0.0, 0.0) if free else None, FROM_CONFIG),
        given(offer.price, FROM_CALLER),
        listed,
        given(card.price if card else None, FROM_POLICY),
    ).price


def _price_level(
    manifest: Manifest, config: Config, rules: GroupConfig, items: Sequence[_Candidate]
) -> float:
    """Compare what a typical request costs now with what it cost when the value was tuned.

    If all prices double, so must the value, or the policy would buy less quality than was
    measured. Where they move apart, the level is that of the strongest target, or that of most
    targets if it is higher: one odd price then moves traffic to or from its own target only.
    """
    tuned_prices = config.price_list(tuned=True)
    input_tokens = manifest.traffic.get("medians", {}).get("input_tokens", 0)
    ratios = []
    for target, card, column, price, _ in items:
        if card is not None and column is not None:
            tokens = card.input_tokens(input_tokens), card.mean_out_tokens
            tuned = _price(tuned_prices, rules, Offer(card.target), card).cost(*tokens)
            if tuned and (live := price.cost(*tokens)) is not None:
                ratios.append((card.bt_strength, live / tuned))
                if abs(live / tuned - 1) > _SAME_PRICE:
                    warn_of_price(manifest.version, target, f"{live / tuned:.3g}")
    return max(max(ratios)[1], median_low(ratio for _, ratio in ratios)) if ratios else 1.0


@lru_cache(maxsize=1024)  # so that each is said once
def warn_of_price(version: str, target: Target, ratio: str) -> None:
    """Warn that a target's live price is not the tuned one."""
    _log.warning(
        "%s costs %s times what it did when policy %s was tuned. Its report is of the old "
        "prices: `lrp tune --prices` renews it.",
        *(target, ratio, version),
    )
