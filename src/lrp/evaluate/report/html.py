"""What every page shares: one offline template, escaping and number formats."""

from functools import cache
from typing import Any

import jinja2

from lrp.evaluate.intervals import Measure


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


def usd_interval(measure: Measure) -> str:
    """Format the interval of a measure in dollars."""
    return f"{usd(measure.low)} to {usd(measure.high)}"


def number(value: float | None, digits: int = 0) -> str:
    """Format a number; None is a dash."""
    return "\N{EN DASH}" if value is None else f"{value:,.{digits}f}"


def render(template: str, *, package: str | None = None, **values: Any) -> str:
    """Fill a template, escaping every value.

    Args:
        package: Another package whose `templates` folder is searched first.
    """
    return _environment(package).get_template(template).render(**values)


@cache
def _environment(package: str | None) -> jinja2.Environment:
    homes = filter(None, (package, __package__))
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(home) for home in homes]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, interval=interval, usd=usd, number=number)
    return environment
