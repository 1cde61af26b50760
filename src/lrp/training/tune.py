"""`lrp.tune`: choose another operating point, or apply new prices, without training."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lrp.bundle.store import verify_bundle
from lrp.errors import InputError
from lrp.evaluate.evidence import Evidence, Study, Trial
from lrp.evaluate.study_file import read_study, write_study
from lrp.evaluate.tuning import DEFAULT_RETAIN
from lrp.files import read_yaml, staged
from lrp.outcomes.prices import FROM_FILE, reprice, usable
from lrp.policy.config import Config, load_config
from lrp.policy.source import CONFIG_FILE, locate
from lrp.training.folder import (
    REPORT_JSON,
    Result,
    check_goal,
    check_writable,
    evaluate,
    set_operating_point,
    write_config,
    write_report,
)


def tune(
    folder: Path | str,
    *,
    retain: float | None = None,
    floor: float | None = None,
    prices: Path | str | None = None,
    trust: Path | None = None,
    require_signed: bool = False,
) -> Result:
    """Choose the value of quality again, and rewrite `lrp.yaml` and the report.

    It uses the stored out-of-fold predictions, so it needs no prompts. The bundle, its version
    and its signature stay as they are, and so do all other settings.

    Args:
        retain: The share of the anchor's quality to keep; by default, the last one asked for.
        floor: A new floor. Alone, it means the cheapest target that meets it.
        prices: A file of new prices. Targets that it does not name keep theirs.
    """
    folder = Path(folder)
    check_goal(retain, floor)
    check_writable(folder)
    location = locate(folder)
    folder = location.config.parent
    load_config(location.config)
    document = read_yaml(location.config, keep_comments=True)
    manifest, _ = verify_bundle(location.bundle, trust=trust, require_signed=require_signed)
    study = read_study(folder, manifest.version)
    if retain is None and floor is None:
        retain = study.retain or DEFAULT_RETAIN
    study = replace(study, retain=retain)
    if prices is not None:
        study = _repriced(study, Path(prices))
        _list_prices(document, study)
    set_operating_point(document, study, floor)
    with staged(folder) as stage:
        write_config(stage, document)
        report = evaluate(study, Config.parse(document), stage / CONFIG_FILE)
        write_report(stage / REPORT_JSON, report)
        write_study(stage, study)
    return Result(folder, report)


def _repriced(study: Study, path: Path) -> Study:
    def priced(evidence: Evidence) -> Evidence:
        return replace(evidence, grades=reprice(evidence.grades, path))

    shipped, *folds = [
        Trial(trial.manifest, priced(trial.training), priced(trial.held_out))
        for trial in (study.shipped, *study.folds)
    ]
    before, after = study.shipped.training.grades, shipped.training.grades
    for target, old, new in zip(after.targets, before.prices, after.prices, strict=True):
        if usable(old) and not usable(new):
            raise InputError(f"{path} has no usable price for {target}. Correct or delete its row.")
    return replace(study, shipped=shipped, folds=folds)


def _list_prices(document: Any, study: Study) -> None:
    """Put the prices that differ from the bundle's into the configuration, which overrides it."""
    listed = {}
    cards, grades = study.shipped.manifest.trained, study.shipped.training.grades
    for card, price, source in zip(cards, grades.prices, grades.price_sources, strict=True):
        if source == FROM_FILE and price != card.price:
            rates = {
                "input_usd_per_million": price.input,
                "output_usd_per_million": price.output,
                "cached_input_usd_per_million": price.cached_input,
            }
            listed[str(card.target)] = {k: float(v) for k, v in rates.items() if v is not None}
    document.pop("prices", None)
    if listed:
        document["prices"] = listed
