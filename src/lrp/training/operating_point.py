"""Put what the operator aims for, and the policy that tuning chooses for it, into `lrp.yaml`."""

import copy
import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from lrp.errors import ConfigError
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.evidence import BundleEvidence
from lrp.evaluate.tuning import UNTUNED, Goal
from lrp.policy.config import EVERY_WORKLOAD, CascadeConfig, Config, workload_key


def check_goal(retain: float | None, floor: float | None, workloads: Mapping[str, float]) -> None:
    """Refuse a target that is not a share."""
    if retain is not None and not 0 < retain <= 1.5:
        raise ConfigError(f"retain is {retain:g}. Give a share of the anchor's quality, as 0.97.")
    if floor is not None and not 0 <= floor <= 1:
        raise ConfigError(f"floor is {floor:g}. Give a quality from 0 to 1, as 0.8.")
    for name, share in workloads.items():
        if not 0 <= share <= 1.5:
            raise ConfigError(
                f"--retain-workload {name} is {share:g}. Give a share of the anchor's quality, "
                "as 0.99."
            )


def set_workload_targets(document: Any, asked: Mapping[str, float], known: Iterable[str]) -> None:
    """Add to each group's `retain_workloads` in parsed YAML, in the outcomes' own spelling."""
    spelling = {workload_key(name): name for name in sorted({*known, EVERY_WORKLOAD} - {""})}
    for name, share in asked.items():
        if (key := workload_key(name)) not in spelling:
            names = [each for each in spelling.values() if each != EVERY_WORKLOAD]
            nearest = difflib.get_close_matches(name, names, n=8, cutoff=0)
            cure = f"Name one of: {', '.join(nearest)}." if names else "Add a `workload` column."
            raise ConfigError(f"--retain-workload: the outcomes have no workload {name!r}. {cure}")
        for rules in groups_of(document):
            earlier = (rules.get("retain_workloads") or {}).items()
            others = {n: s for n, s in earlier if workload_key(str(n)) != key}
            rules["retain_workloads"] = others | {spelling[key]: float(share)}


def set_operating_point(document: Any, measured: BundleEvidence, floor: float | None) -> None:
    """Set each group's floor, if one is given, and the keys that tuning owns, in parsed YAML."""
    for rules in groups_of(document):
        for key in UNTUNED:  # they may name the targets of another bundle
            if rules.get(key):
                rules[key] = copy.copy(UNTUNED[key])
        if floor is not None:
            rules["quality_floor"] = floor
    document["tuned_prices"] = copy.deepcopy(document.get("prices") or {})
    config = Config.parse(document)
    for rules, group in zip(groups_of(document), config.groups, strict=True):
        unsolved = measured.shipped.training.grades.unsolved_workloads()
        settings = {**UNTUNED, "workload_values_usd": dict.fromkeys(unsolved, "anchor")}
        own = config.groups[group]
        if measured.retain is not None:
            goal = Goal(measured.retain, own.retain_workloads)
            settings = GroupFold.of(measured.shipped, config, group).tuner.choose(goal).settings
        elif all(card.n_train < own.min_train_rows for card in measured.shipped.manifest.trained):
            raise ConfigError(
                f"--floor alone goes by predictions, which need {own.min_train_rows} graded "
                "requests on each model. Grade more and fit again, or use --retain."
            )
        for key, value in settings.items():
            if value in ({}, None):
                rules.pop(key, None)
            elif isinstance(value, CascadeConfig):
                rules[key] = {name: each for name, each in value.model_dump().items() if each}
            else:
                rules[key] = value


def groups_of(document: Any) -> list[Any]:
    """Return each group's keys, to be changed in place."""
    groups = document["groups"]
    for name in list(groups):
        groups[name] = groups[name] or {}
    return list(groups.values())
