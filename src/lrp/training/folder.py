"""The files of a policy folder beside its bundle: the configuration and the report."""

import copy
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lrp.core.files import write_atomic
from lrp.errors import ConfigError
from lrp.evaluate.assessment import assess
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.evidence import BundleEvidence
from lrp.evaluate.report.page import render_markdown, render_plot, render_report
from lrp.evaluate.report.schema import Report
from lrp.evaluate.report.wording import verdict
from lrp.policy.config import Config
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


def check_goal(retain: float | None, floor: float | None) -> None:
    """Refuse a target that is not a share."""
    if retain is not None and not 0 < retain <= 1.5:
        raise ConfigError(f"retain is {retain:g}. Give a share of the anchor's quality, as 0.97.")
    if floor is not None and not 0 <= floor <= 1:
        raise ConfigError(f"floor is {floor:g}. Give a quality from 0 to 1, as 0.8.")


def set_operating_point(document: Any, measured: BundleEvidence, floor: float | None) -> None:
    """Set each group's floor, if one is given, and its value of quality, in parsed YAML."""
    groups = document["groups"]
    for name in list(groups):
        groups[name] = groups[name] or {}
        if floor is not None:
            groups[name]["quality_floor"] = floor
    document["tuned_prices"] = copy.deepcopy(document.get("prices") or {})
    config = Config.parse(document)
    for name, group in zip(list(groups), config.groups, strict=True):
        settings = {"quality_value_usd": 0.0, "always_anchor": False}
        if measured.retain is not None:
            settings = GroupFold.of(measured.shipped, config, group).curve.settings(measured.retain)
        groups[name].update(settings)


def evaluate(measured: BundleEvidence, config: Config) -> Report:
    """Return the report on the evidence under a configuration."""
    return assess(measured, config, config.sha256())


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
