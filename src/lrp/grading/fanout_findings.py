"""Tell the user which rows of a fanout are not plain answers, and what to do about them."""

from collections import Counter
from collections.abc import Iterable, Mapping

from lrp.outcomes.rows import STOPPED, UNSUPPORTED, ResponseRow

CURES = {
    "pricing_unavailable": "no price is known. Set input_usd_per_million and "
    "output_usd_per_million on the target (0 for a local model), or pass --prices.",
    "uncapped_not_authorized": "the request has no output cap, so its cost has no bound. "
    "Pass --max-tokens, or --allow-uncapped.",
    "output_cap_not_honored": "the target ignores output caps. Pass --allow-uncapped.",
    UNSUPPORTED: "the request is not known to be whole and harmless, or the target's dialect "
    "cannot carry it. A `null` under the target's extra_body leaves out a needless field.",
    STOPPED: "the target has proved of no use, and `lrp fit` will leave it out.",
    "spend_limit_reached": "the spending limit was reached. Raise it and run again.",
    "spend_evidence_unavailable": "an uncapped call did not say what it cost, so the limit "
    "could not be kept. Pass --max-tokens.",
}
_REJECTED = ("http_400", "http_404", "http_413", "http_422")
_CHANGE_IT = (
    "The same call would be rejected again. A `null` under the target's extra_body removes a "
    "field, and the answers so far still stand."
)


def findings(
    rows: Iterable[ResponseRow], details: Mapping[tuple[str, str], Counter[str]]
) -> list[str]:
    """Return the messages, target by target.

    Args:
        details: What is known of this run's failures, by target and `error_class`.
    """
    counts: Counter[tuple[str, str]] = Counter()
    for row in rows:
        target, kind = str(row.target.identity), str(row.error_class)
        common = [said for said, _ in details.get((target, kind), Counter()).most_common(3) if said]
        detail = f" ({'; '.join(common)})" if common else ""
        if row.status == "ineligible":
            counts[target, f"not sent{detail}: {CURES.get(kind, kind)}"] += 1
        elif not row.final:
            cure = _CHANGE_IT if kind in _REJECTED else "Run again to retry."
            counts[target, f"failed with {kind}{detail}. {cure}"] += 1
        elif row.finish_reason == "length":
            counts[target, "cut off at the output cap, and will be graded as they are."] += 1
        elif kind == "empty_reply":
            counts[target, "empty, and will be graded as they are."] += 1
        if row.status == "ok" and row.cost_usd is None and row.billed_cost_usd is None:
            counts[target, "without token counts, so their cost is unknown."] += 1
    return [f"{target}: {count:,} {what}" for (target, what), count in sorted(counts.items())]
