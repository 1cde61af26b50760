"""Reuse the answers that callers were served, in place of buying them again."""

from collections.abc import Hashable, Sequence
from pathlib import Path

from msgspec.structs import replace

from lrp.core.prices import Usage
from lrp.core.targets import Target, find_target
from lrp.outcomes.rows import ResponseRow, read_rows


def read_served(path: Path, targets: Sequence[Target]) -> dict[Hashable, ResponseRow]:
    """Return the whole answers of these targets, by request and target. One needs token counts.

    An answer that a cascade selected is left out, since it is better than its model's usual one.
    """
    found: dict[Hashable, ResponseRow] = {}
    for row in read_rows(path, ResponseRow):
        position = find_target(row.target.identity, targets)
        if position is not None and row.final and row.usage and not row.selected:
            found[row.request_id, targets[position]] = row
    return found


def as_if_replayed(usage: Usage, share_sent_before: float) -> Usage:
    """Return the counts of a served call with no warmer a cache than a bought one can have.

    Live, the steps of the last tool loop were in the cache too. A replay skips them and pays for
    them here. Left as it was, whichever model served would look cheaper than its rivals.

    Args:
        share_sent_before: The share of the input that the conversation's previous replayed request
            also had.
    """
    cached = usage.cached_input_tokens or 0
    lost = max(cached - int(usage.input_tokens * share_sent_before), 0)
    written, hour = usage.cache_write_tokens, usage.cache_write_1h_tokens
    return replace(
        usage,
        cached_input_tokens=cached - lost or None,
        cache_write_tokens=written and written + lost,
        cache_write_1h_tokens=hour and hour + lost,
    )
