"""The spend report as one offline page."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

from markupsafe import Markup
from matplotlib import dates

from lrp.core.files import write_atomic
from lrp.errors import InputError
from lrp.evaluate.report.figures import ACCENT, figure, svg
from lrp.evaluate.report.html import percent, render, usd, usd_interval
from lrp.ledger.report.schema import SpendReport, Traffic
from lrp.ledger.report.text import headline, is_measured, sections, spend_of


def write_page(report: SpendReport, path: Path) -> None:
    """Write the page. Its name must say that it is one, so that a slip cannot replace a ledger."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} is not the name of a page. End it in .html.")
    page = render(
        "spend.html",
        package=__package__,
        report=report,
        headline=headline(report),
        measured=is_measured(report),
        cards=list(_cards(report)),
        sections=list(sections(report)),
        chart=_daily_spend(report.by_day) if len(report.by_day) > 1 else None,
    )
    write_atomic(path, page)


def _cards(report: SpendReport) -> Iterator[tuple[str, str, str]]:
    if not report.requests:
        return
    unknown = report.unknown_cost_requests
    note = f"not counting {unknown:,} of unknown cost" if unknown else "every cost is known"
    yield "Spend", usd(spend_of(report)), note
    if saved := report.measured_saving and report.measured_saving.saving_usd:
        yield "Measured saving", usd(saved.value), f"95% interval: {usd_interval(saved)}"
    elif saving := report.saving:
        share = percent(saving.saving_share)
        yield "Estimated saving", usd(saving.saving_usd), f"{share} of the anchor's cost"
    if shadow := report.shadow:
        note = "estimated from shadow" + ", on under a day of it" * (shadow.hours < 24)
        yield "Would save a month", usd(shadow.monthly_saving_usd), note
    yield "Unfamiliar", percent(report.unfamiliar.spend_share), "of spend"


def _daily_spend(days: list[Traffic]) -> Markup:
    with figure(9.4, 2.4) as chart:
        axes = chart.subplots()
        when = [date.fromisoformat(day.name or "") for day in days]
        numbers = [(day - date(1970, 1, 1)).days for day in when]  # how matplotlib counts dates
        axes.bar(numbers, [day.spend_usd for day in days], color=ACCENT)
        step = (numbers[-1] - numbers[0]) // 10 + 1
        axes.set_xticks(range(numbers[0], numbers[-1] + 1, step))
        axes.xaxis.set_major_formatter(dates.DateFormatter("%d %b"))  # type: ignore[no-untyped-call]
        axes.grid(axis="x", visible=False)
        axes.set_ylabel("USD a day (UTC)")
        return svg(chart, "Spend by day")
