"""Keep the prices that a policy decides by and the prices of its report the same."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from lrp.bundle.manifest import Manifest, TargetCard
from lrp.core.price_formats import to_fields
from lrp.core.price_sources import FROM_CONFIG, FROM_POLICY, Quote, given, resolve_price
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.errors import InputError
from lrp.evaluate.evidence import BundleEvidence, Evidence, Fold
from lrp.outcomes.costs import renew_price_notes, tokens_invented
from lrp.outcomes.prices import read_prices, reprice
from lrp.policy.config import Config, resolve
from lrp.training.facts import unknown_costs


def policy_price(config: Config, card: TargetCard) -> Quote:
    """Return a target's entry under `prices`, or else its price in the bundle."""
    return resolve_price(card.target, config.price_list(), given(card.price, FROM_POLICY))


def at_configured_prices(measured: BundleEvidence, config: Config) -> BundleEvidence:
    """Return the evidence with its costs at the prices that `config` decides by."""
    cards, stored = measured.shipped.manifest.trained, measured.shipped.held_out.grades
    quotes = [policy_price(config, card) for card in cards]
    listed = [quote.price if quote.source == FROM_CONFIG else None for quote in quotes]
    data, notes = measured.data, measured.notes
    for card, price, source in zip(cards, listed, stored.price_sources, strict=True):
        if price and price.cost(1, 1) and tokens_invented(notes, card.target, source):
            raise InputError(
                f"{data.source} had costs but no output_tokens for {card.target}, so its calls "
                "cannot be costed at another price. Fit again with that column, or with the "
                "prices that were paid as --prices."
            )
    # An entry that has since been deleted gives way to the bundle's price again.
    restored = [
        card.price if price is None and source == FROM_CONFIG else None
        for card, price, source in zip(cards, listed, stored.price_sources, strict=True)
    ]

    def priced(evidence: Evidence) -> Evidence:
        grades = reprice(reprice(evidence.grades, listed, FROM_CONFIG), restored, FROM_POLICY)
        return replace(evidence, grades=grades)

    shipped, *folds = [
        Fold(fold.manifest, priced(fold.training), priced(fold.held_out))
        for fold in (measured.shipped, *measured.folds)
    ]
    grades = shipped.held_out.grades
    if grades.prices == stored.prices:
        return measured
    counts = np.add(unknown_costs(shipped.training.grades), unknown_costs(grades)).tolist()
    unknown = dict(zip(grades.targets, counts, strict=True))
    models = [
        msgspec.structs.replace(model, unknown_cost=unknown.get(model.target, model.unknown_cost))
        for model in data.models
    ]
    return replace(
        measured,
        shipped=shipped,
        folds=folds,
        data=msgspec.structs.replace(data, models=models),
        notes=renew_price_notes(notes, grades),
    )


def list_prices(document: Any, manifest: Manifest, path: Path) -> None:
    """Put a file's prices under `prices` in parsed YAML, where they override the bundle's."""
    config, rows = Config.parse(document), read_prices(path)
    found = {card.target: quote.price for card in manifest.trained if (quote := rows(card.target))}
    if not found:
        raise InputError(
            f"{path} prices none of the models. Its 'model' column needs names such as "
            f"'{manifest.anchor.model}'."
        )
    changed = {}
    for card in manifest.trained:
        price = found.get(card.target)
        if price is None or price == policy_price(config, card).price:
            continue
        if not price.known:
            raise InputError(
                f"{path} has no usable price for {card.target}. Correct or delete its row."
            )
        document["prices"] = document.get("prices") or {}
        document["prices"][str(card.target)] = to_fields(price)
        changed[card.target] = price
    list_free_targets(document, changed)


def list_free_targets(document: Any, prices: Mapping[Target, Price]) -> None:
    """Make `zero_price_targets` agree with these prices, in parsed YAML.

    A router leaves a price of 0 out, which would read as unknown; and a target that stays on the
    list is taken as free whatever its price.
    """
    groups = document["groups"]
    for name, rules in zip(list(groups), Config.parse(document).groups.values(), strict=True):
        listed = (resolve(target, list(prices)) for target in rules.zero_price_targets)
        free = [target for target in listed if not any(map(target.matches, prices))]
        free += [target for target, price in prices.items() if price.cost(1, 1) == 0]
        if set(free) != set(rules.zero_price_targets):
            groups[name] = groups[name] or {}
            groups[name]["zero_price_targets"] = [list(target) for target in free]
