"""`lrp.tune`: choose another operating point, or apply new prices, without training."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from lrp.core.files import read_yaml, staged, write_yaml
from lrp.evaluate.assessment import assess
from lrp.evaluate.evidence_file import read_evidence, write_evidence
from lrp.evaluate.tuning import DEFAULT_RETAIN
from lrp.policy.config import Config, load_config
from lrp.policy.release import in_store
from lrp.policy.source import CONFIG_FILE, locate, verify_policy
from lrp.training.folder import (
    REPORT_JSON,
    FitResult,
    write_report,
)
from lrp.training.operating_point import check_goal, set_operating_point, set_workload_targets
from lrp.training.outputs import check_tune
from lrp.training.pricing import at_configured_prices, list_prices

_log = logging.getLogger(__name__)


def tune(
    folder: Path | str,
    *,
    retain: float | None = None,
    retain_workloads: Mapping[str, float] | None = None,
    floor: float | None = None,
    prices: Path | str | None = None,
    trust: Path | None = None,
    require_signed: bool = False,
) -> FitResult:
    """Choose the policy and its settings again, and rewrite `lrp.yaml` and the report.

    It uses the stored out-of-fold predictions, so it needs no prompts. The bundle and its version
    stay as they are, and so do all other settings. A signed policy must be signed again.

    Args:
        retain: The share of the anchor's quality to keep; by default, the last one asked for.
        retain_workloads: The same for single workloads, by name. Earlier ones are kept.
        floor: A new floor. Alone, it means the cheapest target that meets it.
        prices: A file of new prices. Targets that it does not name keep theirs.
    """
    folder = Path(folder)
    check_goal(retain, floor, retain_workloads or {})
    location = locate(folder)
    folder = folder if in_store(folder) else location.config.parent
    check_tune(folder, [prices, trust])
    load_config(location.config)
    document = read_yaml(location.config, keep_comments=True)
    manifest, signature = verify_policy(
        location, trust=trust, require_signed=require_signed, editing=True
    )
    measured = read_evidence(folder, manifest.version)
    if retain is None and (floor is None or retain_workloads):
        retain = measured.retain or DEFAULT_RETAIN
    if prices is not None:
        list_prices(document, manifest, Path(prices))
    measured = at_configured_prices(replace(measured, retain=retain), Config.parse(document))
    set_workload_targets(
        document, retain_workloads or {}, measured.shipped.training.grades.workload
    )
    set_operating_point(document, measured, floor)
    with staged(folder) as stage:
        write_yaml(stage / CONFIG_FILE, document)
        report = assess(measured, Config.parse(document))
        write_report(stage / REPORT_JSON, report)
        write_evidence(stage, measured)
    if signature and signature.config_sha256 not in ("", report.config_sha256):
        _log.warning("%s has changed since it was signed. Run `lrp sign-bundle` again.", folder)
    return FitResult(folder, report)
