"""The files of a policy folder beside its bundle: the configuration and the report."""

import io
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from lrp.bundle.manifest import MANIFEST_FILE
from lrp.bundle.signing import SIGNATURE_FILE
from lrp.core.files import write_atomic
from lrp.errors import ConfigError, InputError
from lrp.evaluate.assessment import assess
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.evidence import BundleEvidence
from lrp.evaluate.report.page import render_markdown, render_plot, render_report
from lrp.evaluate.report.schema import Report
from lrp.evaluate.report.wording import verdict
from lrp.policy.config import Config
from lrp.policy.policy import Policy
from lrp.policy.release import STORE_POINTER
from lrp.policy.source import BUNDLE_FOLDER, CONFIG_FILE, locate

REPORT_JSON, REPORT_HTML = "report.json", "report.html"
_BUNDLE_PARTS = {MANIFEST_FILE, SIGNATURE_FILE, "embed", "model"}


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


def check_writable(folder: Path) -> None:
    """Refuse a place where a policy must not be written."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the policy.")
    bundle = folder / BUNDLE_FOLDER
    if bundle.is_file() or (bundle.is_dir() and not _is_bundle(bundle)):
        raise InputError(
            f"{bundle} is not a bundle of lrp's, and would be replaced. Move it, or name another "
            "folder for the policy."
        )
    if _in_store(folder):
        raise InputError(
            f"{folder} is a store or one of its releases, which never change. Work in another "
            "folder, then `lrp promote` it."
        )


def set_operating_point(document: Any, measured: BundleEvidence, floor: float | None) -> None:
    """Set each group's floor, if one is given, and its value of quality, in parsed YAML."""
    groups = document["groups"]
    for name in list(groups):
        groups[name] = groups[name] or {}
        if floor is not None:
            groups[name]["quality_floor"] = floor
    config = Config.parse(document)
    for name, group in zip(list(groups), config.groups, strict=True):
        settings = {"quality_value_usd": 0.0, "always_anchor": False}
        if measured.retain is not None:
            settings = GroupFold.of(measured.shipped, config, group).curve.settings(measured.retain)
        groups[name].update(settings)


def write_config(folder: Path, document: Any, *, heading: str = "") -> None:
    """Write `lrp.yaml`, with any comments that the document was read with."""
    text = io.StringIO()
    YAML(pure=True).dump(document, text)
    write_atomic(folder / CONFIG_FILE, heading + text.getvalue())


def evaluate(measured: BundleEvidence, config: Config, config_path: Path) -> Report:
    """Return the report on the evidence under the configuration read from `config_path`."""
    return assess(measured, config, config.sha256())


def write_report(path: Path, report: Report) -> None:
    """Write the report as JSON to `path`, and as a page beside it."""
    page = render_report(report)
    write_atomic(path, json.dumps(report.as_json(), indent=1) + "\n")
    write_atomic(path.with_suffix(".html"), page)


def renew_report(folder: Path, report: Report) -> Path | None:
    """Replace a policy folder's report, unless it is in a store; return the path of the page."""
    if _in_store(folder):
        return None
    path = locate(folder).config.with_name(REPORT_JSON)
    write_report(path, report)
    return path.with_name(REPORT_HTML)


def export_report(path: Path, report: Report) -> Path:
    """Write the report as JSON, HTML, Markdown and SVG; return the path of the page."""
    path = path / REPORT_JSON if path.is_dir() else path
    if path.suffix in (".html", ".md", ".svg"):
        path = path.with_suffix(".json")
    write_report(path, report)
    write_atomic(path.with_suffix(".md"), render_markdown(report))
    write_atomic(path.with_suffix(".svg"), render_plot(report))
    return path.with_suffix(".html")


def _is_bundle(folder: Path) -> bool:
    """Recognise a bundle by the names in it, so that a damaged one can still be replaced."""
    names = {path.name for path in folder.iterdir()}
    return names <= _BUNDLE_PARTS or {MANIFEST_FILE, "model"} <= names


def _in_store(folder: Path) -> bool:
    places = folder, folder.resolve().parent.parent
    return any((place / STORE_POINTER).is_file() for place in places)
