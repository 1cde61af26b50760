"""The report as one page that needs no network and no script."""

from lrp.evaluate.report import charts, wording
from lrp.evaluate.report.html import render
from lrp.evaluate.report.wording import Json


def render_report(report: Json) -> str:
    """Return `report.html` for the contents of `report.json`."""
    return render("report.html", report=report, wording=wording, charts=charts)
