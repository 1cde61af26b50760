"""Find the candidates that the grades so far show to be of no use.

A target helps on a request if it does better than every target that costs no more there, and at
least half as well as the best. One that almost never helps could not improve even a policy that
knew every grade in advance.

Such a target is dropped whole, and `fit` leaves out its earlier rows too. No row is chosen or left
by its own grade, so what is measured of the other targets is not biased.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from lrp.core.targets import Target
from lrp.outcomes.rows import JudgmentRow, ResponseRow

LEAST_HELP = 0.05
_Z = 1.96


class Graded(NamedTuple):
    """One answer's grade, and what the answer cost."""

    quality: float
    cost_usd: float


GradesByTarget = Mapping[Target, Graded]


def of_no_use(
    conversations: Collection[Sequence[GradesByTarget]], anchors: Collection[Target]
) -> list[Target]:
    """Return the targets that surely help on under 5% of requests, dearest first.

    That takes at least 73 conversations. An anchor is never among them, and nor is the best target.
    """
    answers: dict[Target, list[Graded]] = defaultdict(list)
    for request in (request for requests in conversations for request in requests):
        for target, answer in request.items():
            answers[target].append(answer)
    means = {t: Graded(*map(fmean, zip(*own, strict=True))) for t, own in sorted(answers.items())}
    best = max(means, key=lambda t: (means[t].quality, -means[t].cost_usd), default=None)
    useless: list[Target] = []
    for target in sorted(means.keys() - {best, *anchors}, key=lambda t: (-means[t].cost_usd, t)):
        helped = [_helps(target, requests, useless) for requests in conversations]
        shares = [fmean(turns) for turns in helped if turns]
        if shares and _upper_bound(shares) < LEAST_HELP:
            useless.append(target)
    return useless


def graded_requests(
    responses: Mapping[Hashable, ResponseRow], judgments: Iterable[JudgmentRow]
) -> dict[str, GradesByTarget]:
    """Return the answers that have both a grade and a cost, by request id."""
    graded: dict[str, dict[Target, Graded]] = defaultdict(dict)
    for row in judgments:
        response = responses.get(row.key)
        if row.quality is not None and response and response.cost_usd is not None:
            graded[row.request_id][row.target.identity] = Graded(row.quality, response.cost_usd)
    return dict(graded)


def _helps(target: Target, requests: Sequence[GradesByTarget], gone: list[Target]) -> list[bool]:
    """Say, for each request on which it has a rival, whether the target helps."""
    helped = []
    for request in requests:
        rivals = [answer for other, answer in request.items() if other not in (target, *gone)]
        if rivals and (own := request.get(target)):
            to_beat = max((r.quality for r in rivals if r.cost_usd <= own.cost_usd), default=0)
            best = max(rival.quality for rival in rivals)
            helped.append(own.quality > to_beat and 2 * own.quality >= best)
    return helped


def _upper_bound(shares: list[float]) -> float:
    """Wilson's bound on a mean of shares, with a conversation as one draw."""
    mean, weight = fmean(shares), _Z**2 / len(shares)
    return (mean + weight / 2 + math.sqrt(weight * (mean * (1 - mean) + weight / 4))) / (1 + weight)
