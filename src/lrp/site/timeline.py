"""A group's figures over time, and how long its next step should take."""

import math
from collections.abc import Sequence

import msgspec

from lrp.evaluate.intervals import Measure
from lrp.site.spending import DAY_S

TIMELINE = "timeline/"
MOST_MOMENTS = 200
_RECENT = 20
_RATE_GRADES = 50


class Moment(msgspec.Struct, frozen=True, kw_only=True):
    """What the status said at one time.

    Attributes:
        saving_usd: The net saving so far.
    """

    at: float
    graded: int
    share: float
    learning_spend_usd: float
    saving_usd: Measure
    quality: Measure | None = None


def extended(timeline: Sequence[Moment], moment: Moment) -> list[Moment]:
    """Add a moment. The recent ones all stay, and the older ones thin out evenly."""
    moments = [*timeline, moment]
    if len(moments) > MOST_MOMENTS:

        def loss(place: int) -> tuple[bool, float]:
            before, after = moments[place - 1], moments[place + 1]
            return before.share != after.share, after.at - before.at

        del moments[min(range(1, len(moments) - _RECENT), key=loss)]
    return moments


def wait_for_grades(
    needed: int, timeline: Sequence[Moment], now: Moment, *, budget_usd: float, left_usd: float
) -> tuple[float, bool] | None:
    """Return the seconds until some grades are in, and whether the budget sets that time.

    Both the rate and the cost are those of the latest grades. There is no answer before any.
    """
    earlier = [moment for moment in timeline if moment.graded < now.graded and moment.at < now.at]
    if not earlier:
        return None
    start = next((m for m in earlier[::-1] if now.graded - m.graded >= _RATE_GRADES), earlier[0])
    scale = needed / (now.graded - start.graded)
    by_traffic = scale * (now.at - start.at)
    short_usd = scale * (now.learning_spend_usd - start.learning_spend_usd) - left_usd
    if short_usd <= 0:
        return by_traffic, False
    if budget_usd <= 0:
        return None
    by_budget = DAY_S - now.at % DAY_S + DAY_S * (math.ceil(short_usd / budget_usd) - 1)
    return max(by_traffic, by_budget), by_budget > by_traffic
