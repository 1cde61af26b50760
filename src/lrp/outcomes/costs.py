"""Give every target a price and every call a cost, and say where each came from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lrp.core.arrays import Floats
from lrp.core.notes import Note, NoteCode
from lrp.core.price_catalogue import catalogue
from lrp.core.price_sources import (
    FROM_CATALOGUE,
    FROM_CONFIG,
    FROM_COSTS,
    FROM_FILE,
    FROM_POLICY,
    UNKNOWN,
    PriceList,
    resolve_price,
)
from lrp.core.prices import ASSUMED_OUTPUT_TOKENS, Price
from lrp.core.targets import Target
from lrp.outcomes.grades import Grades, Status
from lrp.outcomes.prices import nearest_name, read_prices
from lrp.outcomes.thinking import without_effort

# Where the rows cannot tell the two rates apart, output is taken to cost this many times input.
_USUAL_OUTPUT_RATIO = 4.0

_SOURCES = FROM_CATALOGUE, FROM_COSTS, FROM_CONFIG, FROM_POLICY, UNKNOWN
_CODES = dict.fromkeys(_SOURCES, NoteCode.PRICE_SOURCE) | {
    "implied": NoteCode.OUTPUT_TOKENS_IMPLIED
}
_NOTES = {
    "input": "No input_tokens for {}: they are estimated from the size of each request.",
    "implied": "No output_tokens for {}: they are inferred from cost_usd, and are right only as a "
    "measure of cost. Add the column before you route with other prices.",
    "assumed": "No output_tokens or cost_usd for {}, so the costs and the saving rest on an "
    "assumption: each answer is taken to be as long as the other models' answers, or else "
    f"{ASSUMED_OUTPUT_TOKENS} tokens. Add either column to measure them.",
    "zero": "Answers of {} with a cost of 0 are not taken as free: logs write 0 for a cached "
    "answer or an unknown price. If a model is free, give it a price of 0 with --prices.",
    FROM_CATALOGUE: "The price of {} is today's list price in the genai-prices catalogue. If you "
    "pay another, give it with --prices.",
    FROM_COSTS: "The price of {} is worked out from cost_usd.",
    FROM_CONFIG: "The costs of {} are at the prices in lrp.yaml, not those of the fit.",
    FROM_POLICY: "The costs of {} are at the policy's own prices.",
    UNKNOWN: "No price for {}, so the cost is unknown and never counted as free. Give "
    "input_usd_per_million and output_usd_per_million in a --prices file, or add cost_usd.",
}


@dataclass
class _TargetColumns:
    """One target's columns of the grades. They are views, so filling them fills the grades."""

    answered: NDArray[np.bool_]
    inputs: Floats
    outputs: Floats
    cached: Floats
    written: Floats
    written_1h: Floats
    cost: Floats
    billed: NDArray[np.bool_]

    def costs_at(self, price: Price, outputs: Floats | None = None) -> Floats:
        """Return the cost of each call's tokens, with other `outputs` if they are given."""
        outputs = self.outputs if outputs is None else outputs
        usd: Floats = price.costs(self.inputs, outputs, self.cached, self.written, self.written_1h)
        return usd

    def lacks(self, values: Floats) -> bool:
        """Say whether no answer has this measure. Some logs write 0 for what they never knew."""
        return bool(self.answered.any() and not (values[self.answered] > 0).any())


def settle_costs(
    grades: Grades, sizes: Floats | None, prices_path: Path | str | None
) -> tuple[Grades, list[Note]]:
    """Fill in prices, costs and absent token counts, in place; return them with notes.

    A target's price comes from the file, else is the one that it already has, else is worked out
    from its costs, else comes from the catalogue. Only a price from the file overrides a cost
    that is already known. Gaps in a column stay unknown; a column that a target lacks altogether
    is estimated.

    Args:
        sizes: The estimated input tokens of each request, if the requests are at hand.
    """
    listed = None if prices_path is None else read_prices(prices_path)
    usual = _usual_outputs(grades)
    prices, sources, notes = [], [], []
    events: dict[str, list[Target]] = defaultdict(list)
    for column, target in enumerate(grades.targets):
        calls = _calls_of(grades, column)
        if sizes is not None and calls.lacks(calls.inputs):
            calls.inputs[calls.answered] = sizes[calls.answered]
            events["input"].append(target)
        zeros = calls.answered & (calls.cost == 0)
        calls.cost[zeros], calls.billed[zeros] = np.nan, False
        price, source = _choose_price(grades, column, calls, listed)
        if zeros.any() and source != FROM_FILE and price.cost(1, 1) != 0:
            events["zero"].append(target)
        for event in (source, *_fill_costs(calls, price, source, usual, target in events["input"])):
            events[event].append(target)
        if listed and prices_path and source != FROM_FILE:
            notes.append(_unlisted(target, grades.targets, listed, Path(prices_path).name))
        prices.append(price)
        sources.append(source)
    notes += [_note(key, events[key]) for key in _NOTES if events[key]]
    return replace(grades, prices=tuple(prices), price_sources=tuple(sources)), notes


def renew_price_notes(notes: Sequence[Note], grades: Grades) -> list[Note]:
    """Return the notes with those on the source of each price written anew, after repricing."""
    renewed = [note for note in notes if note.code != NoteCode.PRICE_SOURCE]
    for source in _SOURCES:
        pairs = zip(grades.targets, grades.price_sources, strict=True)
        if named := [target for target, own in pairs if own == source]:
            renewed.append(_note(source, named))
    return renewed


def notes_about(notes: Sequence[Note], targets: Sequence[Target]) -> list[Note]:
    """Return the notes without those that are only about other targets."""
    return [note for note in notes if not note.targets or set(note.targets) & set(targets)]


def tokens_invented(notes: Sequence[Note], target: Target, source: str) -> bool:
    """Say whether a target's price and output tokens were both made up to match its costs."""
    return source == FROM_COSTS and any(
        note.code == NoteCode.OUTPUT_TOKENS_IMPLIED and target in note.targets for note in notes
    )


def price_on_rows(grades: Grades, column: int) -> Price:
    """Return a target's price, worked out from these rows alone if it comes from their costs.

    Loading does not know the split, so a bundle takes its prices from here, on training rows.
    """
    derived = grades.price_sources[column] == FROM_COSTS
    return (derived and _price_from_costs(_calls_of(grades, column))) or grades.prices[column]


def _calls_of(grades: Grades, column: int) -> _TargetColumns:
    return _TargetColumns(
        answered=np.isin(grades.status[:, column], (Status.OK, Status.REFUSED)),
        inputs=grades.input_tokens[:, column],
        outputs=grades.output_tokens[:, column],
        cached=grades.cached_input_tokens[:, column],
        written=grades.cache_write_tokens[:, column],
        written_1h=grades.cache_write_1h_tokens[:, column],
        cost=grades.cost_usd[:, column],
        billed=grades.billed[:, column],
    )


def _usual_outputs(grades: Grades) -> Floats:
    reported = grades.output_tokens > 0
    counts, totals = reported.sum(axis=1), grades.output_tokens.sum(axis=1, where=reported)
    overall = totals.sum() / counts.sum() if counts.any() else ASSUMED_OUTPUT_TOKENS
    return np.where(counts > 0, totals / np.maximum(counts, 1), overall)


def _choose_price(
    grades: Grades, column: int, calls: _TargetColumns, listed: PriceList | None
) -> tuple[Price, str]:
    target = grades.targets[column]
    if not (listed and listed(target)):
        target = without_effort(target)
    price, source, _ = resolve_price(target, listed)
    if price.known:
        return price, source
    if grades.prices[column].known:
        return grades.prices[column], grades.price_sources[column]
    price, source, _ = resolve_price(target, listed, catalogue)
    if (derived := _price_from_costs(calls)) is not None and not _explains(price, calls):
        return derived, FROM_COSTS
    return (price, source) if price.known else (Price(), UNKNOWN)


def _explains(price: Price, calls: _TargetColumns) -> bool:
    """Say whether the known costs are just what this price gives, so that it is the one paid."""
    computed = calls.costs_at(price)
    both = ~np.isnan(computed + calls.cost)
    return bool(both.any()) and np.allclose(computed[both], calls.cost[both], rtol=0.01, atol=0)


def _fill_costs(
    calls: _TargetColumns, price: Price, source: str, usual: Floats, inputs_estimated: bool
) -> list[str]:
    """Fill in one target's costs and, if it has none, output tokens. Return keys of `_NOTES`."""
    events, rows = [], calls.answered
    measured = not inputs_estimated
    if calls.lacks(calls.outputs):
        measured = False
        if price.output and not calls.lacks(calls.cost):
            unanswered = calls.costs_at(price, np.zeros(len(rows)))
            per_token = calls.costs_at(price, np.ones(len(rows))) - unanswered
            calls.outputs[rows] = np.maximum(calls.cost - unanswered, 0)[rows] / per_token[rows]
            events.append("implied")
        else:
            calls.outputs[rows] = usual[rows]
            events.append("assumed")
    computed = calls.costs_at(price)
    # A bill is better evidence than a price times a guessed count.
    overrides = source == FROM_FILE and (measured or price.cost(1, 1) == 0)
    use = ~np.isnan(computed) & (overrides | np.isnan(calls.cost))
    calls.cost[use], calls.billed[use] = computed[use], False
    return events


def _price_from_costs(calls: _TargetColumns) -> Price | None:
    """Return the rates that best explain the costs, so that a new request can be costed."""
    from scipy.optimize import nnls

    rows = calls.answered & ~np.isnan(calls.cost + calls.inputs)
    no_outputs = calls.lacks(calls.outputs)
    if not no_outputs:
        rows &= ~np.isnan(calls.outputs)
    if not rows.any():
        return None
    cost, inputs = calls.cost[rows] * 1e6, calls.inputs[rows]
    outputs = np.full(len(cost), ASSUMED_OUTPUT_TOKENS) if no_outputs else calls.outputs[rows]
    cached = np.minimum(np.nan_to_num(calls.cached[rows]), inputs)
    written = np.minimum(np.nan_to_num(calls.written[rows]), inputs - cached)
    hour = np.minimum(np.nan_to_num(calls.written_1h[rows]), written)
    cache = {"cached_input": cached, "cache_write": written - hour, "cache_write_1h": hour}
    parts = {"input": inputs - cached - written, "output": outputs}
    parts |= {name: tokens for name, tokens in cache.items() if tokens.any()}
    counts = np.column_stack(list(parts.values()))
    rates = nnls(counts, cost)[0]
    # A rate of zero would make a huge prompt, or a huge answer, look free.
    lowest = min(rate for name, rate in zip(parts, rates, strict=True) if name != "cached_input")
    if np.linalg.matrix_rank(counts) < len(parts) or lowest < 1e-6 * rates.max():
        rates = np.array([_USUAL_OUTPUT_RATIO if name == "output" else 1 for name in parts])
    if not (explained := (counts @ rates).sum()):
        return None
    fitted = (float(f"{rate:.8g}") for rate in rates * cost.sum() / explained)
    return Price(**dict(zip(parts, fitted, strict=True)), tiers=())


def _unlisted(target: Target, targets: tuple[Target, ...], listed: PriceList, file: str) -> Note:
    if quote := listed(target):
        field = "input" if quote.price.input is None else "output"
        text = f"{file}: {field}_usd_per_million of '{target}' is empty, negative or infinite."
    else:
        near = nearest_name(target, listed, targets)
        text = f"{file} has no row for '{target}'." + (
            f" Is '{near}' meant for it?" if near else ""
        )
    return Note(text, NoteCode.PRICE_SOURCE, (target,))


def _note(event: str, targets: Sequence[Target]) -> Note:
    def named(target: Target) -> str:
        quote = catalogue(target) if event == FROM_CATALOGUE else None
        return f"'{target}' (entry '{quote.entry}')" if quote else f"'{target}'"

    text = _NOTES[event].format(", ".join(map(named, targets)))
    return Note(text, _CODES.get(event, NoteCode.GENERAL), tuple(targets))
