"""The files of a policy folder beside its bundle: the configuration and the report."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lrp.core.files import write_atomic
from lrp.evaluate.report.page import render_markdown, render_plot, render_report
from lrp.evaluate.report.schema import Report
from lrp.evaluate.report.wording import verdict
from lrp.policy.release import in_store
from lrp.policy.source import locate
from lrp.runtime.policy import Policy

REPORT_JSON, REPORT_HTML = "report.json", "report.html"
TRAINING_LOG = "training.json"


@dataclass(frozen=True)
class FitResult:
    """A policy folder, and what was measured of it."""

    folder: Path
    evaluation: Report

    @cached_property
    def report(self) -> dict[str, Any]:
        """The contents of `report.json`."""
        return self.evaluation.as_json()

    def __repr__(self) -> str:
        return f"FitResult({str(self.folder)!r}: {verdict(self.evaluation)})"

    def load(self) -> Policy:
        """Load the policy, ready to route."""
        return Policy.load(self.folder)


def write_report(path: Path, report: Report) -> None:
    """Write the report as JSON to `path`, and as a page beside it."""
    page = render_report(report)
    write_atomic(path, json.dumps(report.as_json(), indent=1) + "\n")
    write_atomic(path.with_suffix(".html"), page)


def own_report(folder: Path) -> Path | None:
    """Return the path of a policy folder's JSON report, unless it is in a store."""
    return None if in_store(folder) else locate(folder).config.with_name(REPORT_JSON)


def exported_report(out: Path) -> Path:
    """Return the path of the JSON report, for a folder or the name of any of its four files."""
    if out.is_dir():
        return out / REPORT_JSON
    return out.with_suffix(".json") if out.suffix.lower() in (".html", ".md", ".svg") else out


def export_report(path: Path, report: Report) -> None:
    """Write the report as JSON to `path`, and as HTML, Markdown and SVG beside it."""
    write_report(path, report)
    write_atomic(path.with_suffix(".md"), render_markdown(report))
    write_atomic(path.with_suffix(".svg"), render_plot(report))
