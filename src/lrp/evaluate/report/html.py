"""What every page shares: one offline template, escaping, number formats and inline charts."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from lrp.evaluate.intervals import Measure

INK, MUTED, ACCENT, SECOND, GRID = "#1d2530", "#66707d", "#0b6e4f", "#b4530a", "#e3e7ec"

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "lrp",
    "text.parse_math": False,  # a "$" in a model's name is text
    "font.family": "sans-serif",
    "font.size": 9.5,
    "text.color": INK,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "legend.frameon": False,
}


def percent(value: float | None, digits: int = 1) -> str:
    """Format a share; None is unknown."""
    return "unknown" if value is None else f"{round(value, digits + 2) + 0.0:.{digits}%}"


def interval(measure: Measure | None) -> str:
    """Format the interval of a measure of a share."""
    return f"{percent(measure.low)} to {percent(measure.high)}" if measure else ""


def usd(value: float | None) -> str:
    """Format dollars, with enough digits for the cost of one request."""
    if value is None:
        return "unknown"
    size = abs(value)
    digits = 2 if size >= 1 or not size else 4 if size >= 0.01 else 6
    return f"{'-' if value < 0 else ''}${size:,.{digits}f}"


def number(value: float | None, digits: int = 0) -> str:
    """Format a number; None is a dash."""
    return "\N{EN DASH}" if value is None else f"{value:,.{digits}f}"


def render(template: str, *, package: str | None = None, **values: Any) -> str:
    """Fill a template, escaping every value.

    Args:
        package: Another package whose `templates` folder is searched first.
    """
    homes = filter(None, (package, __package__))
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(home) for home in homes]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, interval=interval, usd=usd, number=number)
    return environment.get_template(template).render(**values)


@contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure in the pages' style, in inches. Call `svg` before the block ends."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        yield Figure(figsize=(width, height), layout="constrained")


def svg(chart: Figure, description: str) -> Markup:
    """Return a figure as inline SVG, with a description for screen readers."""
    text = io.StringIO()
    chart.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    drawing = text.getvalue().partition("<svg")[2]
    return Markup(f'<svg role="img" aria-label="{escape(description)}"{drawing}')
