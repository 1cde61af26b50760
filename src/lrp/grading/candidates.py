"""Find the candidates that the grades so far show to be of no use.

A target helps on a request if it does better than every target that costs no more there, and at
least half as well as the best. One that almost never helps could not improve even a policy that
knew every grade in advance.

Such a target is dropped whole, and `fit` leaves out its earlier rows too. No row is chosen or left
by its own grade, so what is measured of the other targets is not biased.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from lrp.core.targets import Target
from lrp.outcomes.rows import JudgmentRow, ResponseRow

LEAST_HELP = 0.05
_Z = 1.96


class _Graded(NamedTuple):
    quality: float
    cost_usd: float


def of_no_use(
    targets: Collection[Target],
    responses: Mapping[Hashable, ResponseRow],
    judgments: Iterable[JudgmentRow],
    conversation_of: Mapping[str, Hashable],
) -> dict[Target, int]:
    """Return each target that surely helps on under 5% of requests, with the grades that show it.

    The best and the dearest target, and a judge's anchor, are kept: any may be the baseline.
    """
    graded: dict[str, dict[Target, _Graded]] = defaultdict(dict)
    anchors = set()
    for row in judgments:
        target, response = row.target.identity, responses.get(row.key)
        if row.detail.anchor_identity:
            anchors.add(target)
        known = target in targets and row.request_id in conversation_of
        if known and row.quality is not None and response and response.cost_usd is not None:
            graded[row.request_id][target] = _Graded(row.quality, response.cost_usd)
    means = {
        target: _Graded(*map(fmean, zip(*own, strict=True)))
        for target in targets
        if (own := [grades[target] for grades in graded.values() if target in grades])
    }
    dearest_first = sorted(means, key=lambda target: -means[target].cost_usd)
    anchors |= {*dearest_first[:1], *sorted(means, key=means.__getitem__)[-1:]}
    useless: dict[Target, int] = {}
    for target in (target for target in dearest_first if target not in anchors):
        helped: dict[Hashable, list[bool]] = defaultdict(list)
        for request_id, grades in graded.items():
            rivals = [g for other, g in grades.items() if other != target and other not in useless]
            if target in grades and rivals:
                helped[conversation_of[request_id]].append(_helps(grades[target], rivals))
        if helped and _upper_bound([fmean(turns) for turns in helped.values()]) < LEAST_HELP:
            useless[target] = sum(map(len, helped.values()))
    return useless


def _helps(own: _Graded, rivals: list[_Graded]) -> bool:
    to_beat = max((rival.quality for rival in rivals if rival.cost_usd <= own.cost_usd), default=0)
    return own.quality > to_beat and 2 * own.quality >= max(rival.quality for rival in rivals)


def _upper_bound(shares: list[float]) -> float:
    """Wilson's bound on a mean of shares, with a conversation as one draw."""
    mean, weight = fmean(shares), _Z**2 / len(shares)
    return (mean + weight / 2 + math.sqrt(weight * (mean * (1 - mean) + weight / 4))) / (1 + weight)
