"""The report's plots."""

import math

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from lrp.evaluate.report.figures import ACCENT, INK, MUTED, SECOND, figure, svg
from lrp.evaluate.report.schema import GroupReport, ModelResult, PolicyResult
from lrp.evaluate.report.wording import short_name

_CURVES = {
    "cascade": ("The cascade", INK, "-."),
    "learned": ("The learned rule", ACCENT, "-"),
    "mix": ("Fixed mixes", SECOND, "--"),
}
_SHOWN_BELOW = 0.05  # a model further under the curves would only squash them
MOST_MODELS = 12  # more could not be read in a plot, and are slow to draw
_LEAST_COST = 1e-3  # where a free model is drawn on the logarithmic axis


def cost_quality(group: GroupReport) -> Markup:
    """Plot cost against quality for every setting, with the chosen point and each model."""
    needed = group.gates["quality_vs_anchor"].threshold or 0.0
    with figure(9.4, 4.6) as chart:
        axes = chart.subplots()
        if point := _point(group.baselines["lrp"]):
            _draw_policy(axes, group.baselines["lrp"], point)
        for kind, curve in group.curves.items():
            name, colour, style = _CURVES[kind]
            costs = [max(each.cost_vs_anchor, _LEAST_COST) for each in curve]
            kept = [each.quality_vs_anchor for each in curve]
            axes.plot(costs, kept, color=colour, ls=style, lw=1.3, alpha=0.8, label=name)
        least = min(axes.dataLim.y0, needed) - _SHOWN_BELOW
        points = ((model, _point(model.alone)) for model in _by_use(group))
        shown = [(model, point) for model, point in points if point and point[1] >= least]
        for place, (model, point) in enumerate(shown[:MOST_MODELS], 1):
            axes.plot(*point, "o", ms=5, color=INK, label=f"{place}: {short_name(model)}")
            axes.annotate(str(place), point, xytext=(9, -11), textcoords="offset points")
        axes.axhline(needed, color=MUTED, ls=":", lw=1, label=f"Quality gate, {needed:.0%}")
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.set_xlim(min(low, 0.45) / 1.1, high * 1.15)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share * 100:g}%"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlabel("Cost, as a share of the anchor's (logarithmic; left is cheaper)")
        axes.set_ylabel("Quality, as a share of the anchor's")
        chart.legend(loc="outside right upper", labelspacing=0.75)
        return svg(chart, "Cost against quality, for the policy, other settings and each model")


def calibration(group: GroupReport) -> Markup:
    """Plot predicted against observed quality, one panel for each of the most used models."""
    by_target = {each.target: each for each in group.targets}
    targets = [by_target[model.target] for model in _by_use(group)[:MOST_MODELS]]
    columns = min(len(targets), 4)
    rows = math.ceil(len(targets) / columns)
    with figure(2.35 * columns, 2.3 * rows + 0.2) as chart:
        for place, target in enumerate(targets, 1):
            axes = chart.add_subplot(rows, columns, place)
            axes.plot([0, 1], [0, 1], color=MUTED, ls="--", lw=1)
            points = [(part.predicted, part.observed) for part in target.calibration]
            axes.plot(*zip(*points, strict=True), "o-", ms=4, color=ACCENT)
            axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
            axes.set_title(short_name(target, 30), fontsize=8.5)
        chart.supxlabel("Predicted quality", fontsize=9.5)
        chart.supylabel("Observed quality", fontsize=9.5)
        return svg(chart, "Predicted against observed quality, for each model")


def _by_use(group: GroupReport) -> list[ModelResult]:
    """Return the anchor, and then the other models by their share of the traffic."""
    return sorted(group.models, key=lambda m: (m.target != group.anchor.target, -m.traffic_share))


def _point(result: PolicyResult) -> tuple[float, float] | None:
    cost, quality = result.cost_vs_anchor, result.quality_vs_anchor
    return (max(cost.value, _LEAST_COST), quality.value) if cost and quality else None


def _draw_policy(axes: Axes, result: PolicyResult, point: tuple[float, float]) -> None:
    cost, quality = result.cost_vs_anchor, result.quality_vs_anchor
    if not (cost and quality):
        return
    across = [max(end, _LEAST_COST) for end in (cost.low, cost.high)]
    axes.plot(across, [point[1]] * 2, color=ACCENT, lw=1.5)
    axes.plot([point[0]] * 2, [quality.low, quality.high], color=ACCENT, lw=1.5)
    axes.plot(*point, "*", ms=17, color=ACCENT, zorder=5, label="This policy, with intervals")
