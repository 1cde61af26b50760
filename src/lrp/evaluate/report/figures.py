"""Figures in the pages' style, as inline SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup, escape
from matplotlib.figure import Figure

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
