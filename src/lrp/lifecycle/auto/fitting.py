"""Fit a group's policy on the site's graded requests, with `lrp fit`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lrp.core.decision import ANY_GROUP
from lrp.core.files import write_yaml
from lrp.core.price_sources import FROM_TARGETS
from lrp.core.targets import Target
from lrp.evaluate.gates import TUNING_NOISE
from lrp.evaluate.tuning import DEFAULT_RETAIN
from lrp.features.spec import EmbeddingSpec
from lrp.grading.candidates import graded_requests, of_no_use
from lrp.lifecycle.auto.fits import FitOrder, FitSummary
from lrp.lifecycle.auto.setup import LearnedGroup
from lrp.lifecycle.auto.steering import SteeringSettings
from lrp.outcomes.rows import Pricing, ResponseRow
from lrp.policy.source import CONFIG_FILE
from lrp.providers.prompt import digest
from lrp.site.database import SiteDatabase
from lrp.site.graded import GradedRows, read_graded, write_graded

POLICY = "policy"


def fit_policy(
    database: SiteDatabase,
    group: LearnedGroup,
    order: FitOrder,
    settings: SteeringSettings,
    embedding: EmbeddingSpec,
    folder: Path,
    *,
    max_calls: int = 1,
) -> FitSummary:
    """Write a policy to `POLICY` in an empty folder, beside the rows that it was fitted on.

    Raises:
        InputError: If the rows cannot carry a policy yet.
    """
    from lrp.training.fit import fit  # slow to import

    wanted = {settings.anchor, *order.candidates}
    prices = {
        model.target: Pricing.of(model.price, FROM_TARGETS)
        for model in group.models
        if str(model.target) in wanted
    }
    stored = read_graded(
        database, group.name, settings.method, since=order.since, limit=order.limit
    )
    requests = [_at_prices(rows, prices) for rows in stored]
    useless = _useless(requests, group.anchor.target)
    write_graded(folder / "rows", requests)
    del requests
    write_yaml(folder / CONFIG_FILE, _config(settings.retain))
    result = fit(
        folder / "rows",
        folder / POLICY,
        anchor=settings.anchor,
        retain=settings.retain,
        embedding=embedding,
        cascade=max_calls > 1,
        max_calls=max_calls,
        config=folder / CONFIG_FILE,
    )
    return FitSummary.of(_policy_name(group.name, order.name), result.evaluation, map(str, useless))


def _config(retain: float) -> dict[str, Any]:
    """Return what the fit starts from. A lower goal lowers the quality gate with it."""
    config: dict[str, Any] = {"groups": {ANY_GROUP: {"quality_floor": 0.0, "unfamiliar": "anchor"}}}
    if retain < DEFAULT_RETAIN:
        config["gates"] = {"quality_vs_anchor": max(round(retain - TUNING_NOISE, 6), 0.0)}
    return config


def _at_prices(rows: GradedRows, prices: dict[Target, Pricing | None]) -> GradedRows:
    """Keep the rows of these targets, and cost them as if they had been bought today."""

    def repriced(row: ResponseRow) -> ResponseRow:
        pricing = prices[row.target.identity]
        if pricing is None or (row.pricing and row.pricing.price == pricing.price):
            return row
        cost = pricing.price.bill(row.usage)
        return replace(row, pricing=pricing, cost_usd=cost, billed_cost_usd=None, attempts=[])

    return GradedRows(
        replace(rows.request, group=""),
        [repriced(row) for row in rows.responses if row.target.identity in prices],
        [row for row in rows.judgments if row.target.identity in prices],
    )


def _useless(requests: Sequence[GradedRows], anchor: Target) -> list[Target]:
    conversations = defaultdict[str, list[Any]](list)
    for rows in requests:
        graded = graded_requests({row.key: row for row in rows.responses}, rows.judgments)
        conversations[rows.request.session_key or digest(rows.request.body())] += graded.values()
    return of_no_use(conversations.values(), [anchor])


def _policy_name(group: str, number: str) -> str:
    plain = re.sub(r"^\W|[^\w.-]", "_", group, flags=re.ASCII)[:100]
    return f"{plain}-{number}" if plain == group else f"{plain}-{digest(group)[:6]}-{number}"
