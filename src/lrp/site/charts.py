"""The geometry of the page's charts. Gateways draw them, so there is no plotting library."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lrp.evaluate.intervals import Measure
from lrp.evaluate.report.html import percent, usd
from lrp.site.overview import GroupStatus
from lrp.site.timeline import Moment

# The first intervals are wide, and would flatten the part that matters.
_QUALITY_MARGIN = 0.04


class TimeChart(NamedTuple):
    """A line over time. Places run from 0 to 100, from the top left.

    Attributes:
        line, band: SVG paths.
        rule: The height of the level that the line should pass, if there is one.
        ticks: Heights, with their labels.
        marks: The times of promotions and rollbacks, with which each was.
    """

    title: str
    line: str
    band: str
    rule: float | None
    ticks: list[tuple[float, str]]
    marks: Sequence[tuple[float, str]]


def charts_of(group: GroupStatus, now: float) -> list[TimeChart]:
    """Return the saving, the quality and the share, on one axis of time; none before any grade."""
    moments = [*group.timeline, group.moment(now)]
    start = moments[0].at
    if start >= now or not group.progress.graded:
        return []

    def x(at: float) -> float:
        return round(100 * (at - start) / (now - start), 2)

    marked = (each for each in group.history if each.action in ("promote", "rollback"))
    marks = [(x(change.at), change.action) for change in marked if start <= change.at <= now]

    def chart(
        title: str,
        pick: Callable[[Moment], Measure | None],
        label: Callable[[float], str],
        rule: float | None,
        limits: tuple[float, float] | None = None,
    ) -> TimeChart:
        steps = [
            (x(moment.at), x(after.at), measure)
            for moment, after in zip(moments, [*moments[1:], moments[-1]], strict=True)
            if (measure := pick(moment))
        ]
        ends = [end for *_, measure in steps for end in (measure.low, measure.high)]
        low, high = limits or (min(*ends, rule or 0), max(*ends, rule or 0))

        def y(value: float) -> float:
            return round(100 * min(max((high - value) / (high - low or 1), 0), 1), 2)

        ticks = [(y(value), label(value)) for value in (low, high)]
        if rule is not None:
            ticks = [tick for tick in ticks if abs(tick[0] - y(rule)) > 15]
            ticks.append((y(rule), label(rule)))
        placed = [(a, b, y(m.value), y(m.low), y(m.high)) for a, b, m in steps]
        return TimeChart(title, *_paths(placed), None if rule is None else y(rule), ticks, marks)

    charts = [chart("Net saving so far", lambda moment: moment.saving_usd, usd, 0.0)]
    if kept := [moment.quality.value for moment in moments if moment.quality]:
        target = group.progress.quality_target
        limits = min(*kept, target) - _QUALITY_MARGIN, max(*kept, 1) + _QUALITY_MARGIN
        charts.append(
            chart(
                "Quality, live or on trial", lambda moment: moment.quality, _whole, target, limits
            )
        )
    return [*charts, chart("Conversations routed", _share, _whole, None, (0, 1))]


def _paths(steps: Sequence[tuple[float, ...]]) -> tuple[str, str]:
    """Return a line and a band that hold each value until the next, with gaps where none is."""
    line, band, reached = [], [], None
    for left, right, value, low, high in steps:
        line.append(f"{'L' if left == reached else 'M'}{left} {value}H{right}")
        band.append(f"M{left} {low}H{right}V{high}H{left}Z")
        reached = right
    return "".join(line), "".join(band)


def _share(moment: Moment) -> Measure:
    return Measure(moment.share, moment.share, moment.share)


def _whole(share: float) -> str:
    return percent(share, 0)
