"""The report as one page that needs no network and no script, and as Markdown with a plot."""

import re

from lrp.evaluate.report import charts, wording
from lrp.evaluate.report.html import number, percent, render, usd
from lrp.evaluate.report.schema import Report
from lrp.evaluate.report.text import summary_lines


def render_report(report: Report) -> str:
    """Return `report.html`."""
    return render("report.html", report=report, wording=wording, charts=charts)


def render_plot(report: Report) -> str:
    """Return the first group's cost-quality plot as an SVG file."""
    return charts.cost_quality(next(iter(report.groups.values())))


def render_markdown(report: Report) -> str:
    """Return the findings, and each group's baselines."""
    lines = [
        "# Routing policy report",
        *(f"\n{_plain(line)}" for line in summary_lines(report) if line),
    ]
    for name, group in report.groups.items():
        lines += [
            f"\n## Group {_plain(name)}\n",
            "| Policy | Requests | Mean quality | Floor violations | Known cost |",
            "|---|--:|--:|--:|--:|",
        ]
        lines += [
            f"| {policy} | {row.n} | {number(row.quality_mean, 3)} "
            f"| {percent(row.floor_violation_rate)} | {usd(row.cost_total_usd)} |"
            for policy, row in group.baselines.items()
        ]
    return "\n".join(lines) + "\n"


def _plain(text: str) -> str:
    """Keep users' names from being read as Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>|#&!~$]", r"\\\g<0>", " ".join(text.split()))
