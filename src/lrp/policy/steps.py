"""The choice at one step of a cascade: the most `value * quality - cost`, looking ahead.

Arrays are (requests, members), so that serving decides one request and tuning many by the same
code. A member is named by its position in the cascade.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrp.core.arrays import Floats
from lrp.model.scorer import shifted

# In USD for a unit of quality: more than any call costs, so that a floor comes before the price.
_FLOOR_VALUE = 1e6


class Outlook(NamedTuple):
    """Each member's expected quality, and what the next opener's answer may change.

    Attributes:
        chances: Of bad news and of good from `opener`. Each adds an axis to `then`.
    """

    quality: Floats
    opener: int | None = None
    chances: Floats | None = None
    then: "Outlook | None" = None


def look_ahead(
    quality: Floats,
    forecast: Floats,
    first: Sequence[int],
    answered: Sequence[int],
    calls_left: int,
) -> Outlook:
    """Foresee the answers of the openers that are still to come. The last call is not one of them.

    Args:
        forecast: As `lrp.model.scorer_training.fit_forecast` gives it.
        first: The openers, in order.
        answered: The members that have answered, in order.
    """
    left = [member for member in first if member not in answered]
    if calls_left < 2 or not left or not set(answered) <= set(first):
        return Outlook(quality)
    opener = left[0]
    cases, own = forecast[answered[-1] if answered else -1, opener], quality[..., opener, None]
    chances = own * cases[:, 0] + (1 - own) * cases[:, 1]
    after = shifted(quality[..., None, :], [cases[:, 2:]])
    after[..., opener] = own * cases[:, 0] / chances
    # News changes no expectation on average. Without this, a rough forecast would promise a gain.
    after += (quality - (chances[..., None] * after).sum(axis=-2))[..., None, :]
    then = look_ahead(after, forecast, first, [*answered, opener], calls_left - 1)
    return Outlook(quality, opener, chances, then)


def choose_member(
    outlook: Outlook, cost: Floats, value: Floats, floor: Floats
) -> NDArray[np.int64]:
    """Return the member to go to: to accept its answer if it has given one, and else to ask it.

    Args:
        cost: In USD; 0 for a member that has answered, and infinite for one that is out of reach.
        value, floor: For each request, the USD that a unit of quality is worth, and the least
            quality to settle for while a better one can be had.
    """
    best: NDArray[np.int64] = _worth(outlook, cost, value[:, None], floor[:, None]).argmax(axis=1)
    return best


def _worth(outlook: Outlook, cost: Floats, value: Floats, floor: Floats) -> Floats:
    quality, opener, chances, then = outlook
    worth = value * quality - cost
    if floor.any():
        worth -= _FLOOR_VALUE * np.maximum(floor - quality, 0)
    if opener is not None and chances is not None and then is not None:
        paid = cost.copy()
        paid[..., opener] = 0
        later = _worth(then, paid[:, None], value[:, None], floor[:, None]).max(axis=-1)
        worth[..., opener] = (chances * later).sum(axis=-1) - cost[..., opener]
    return worth
