"""Find the bundle and the configuration that a path stands for, and load them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lrp.bundle.manifest import MANIFEST_FILE
from lrp.bundle.store import Bundle, load_bundle
from lrp.core.targets import Target
from lrp.errors import BundleError
from lrp.policy.config import Config, load_config, resolve

BUNDLE_FOLDER = "bundle"
CONFIG_FILE = "lrp.yaml"
STORE_POINTER = "current"

_log = logging.getLogger(__name__)


class Location(NamedTuple):
    """Where a policy's two parts are."""

    bundle: Path
    config: Path


def live_folder(path: Path) -> Path:
    """Return the policy folder that a store points to, or `path` itself if it is no store."""
    pointer = path / STORE_POINTER
    return path / pointer.read_text(encoding="utf-8").strip() if pointer.is_file() else path


def locate(path: Path | str) -> Location:
    """Resolve a folder written by `lrp fit`, a store, or a bundle folder."""
    folder = live_folder(Path(path))
    if (folder / MANIFEST_FILE).exists():
        return Location(folder, folder.parent / CONFIG_FILE)
    if (folder / BUNDLE_FOLDER).is_dir():
        return Location(folder / BUNDLE_FOLDER, folder / CONFIG_FILE)
    if len(versions := list(folder.glob(f"*/{MANIFEST_FILE}"))) == 1:  # as `lrp train` writes
        return Location(versions[0].parent, folder / CONFIG_FILE)
    if versions:
        raise BundleError(f"{path} holds {len(versions)} bundles. Name the folder of one.")
    problem = "holds no policy" if folder.exists() else "does not exist"
    raise BundleError(f"{folder} {problem}. Give the folder that `lrp fit --out` wrote.")


def load_policy(
    location: Location,
    *,
    config: Config | None = None,
    trust: Path | str | None = None,
    require_signed: bool = False,
) -> tuple[Bundle, Config]:
    """Check and load both parts. Every way of serving loads a policy through here.

    Args:
        config: Takes the place of the file that `location` names.

    Raises:
        BundleError, ConfigError: If either part is missing or wrong.
    """
    config = config or load_config(location.config)
    bundle = load_bundle(
        location.bundle,
        trust=None if trust is None else Path(trust),
        require_signed=require_signed,
        device=config.compute.device,
        strict_device=config.compute.strict_device,
    )
    trained = bundle.manifest.embedding
    for key, value in config.embedding.model_dump(exclude_none=True).items():
        if trained.get(key, value) != value:
            _log.warning("embedding.%s is ignored: the bundle has %r.", key, trained[key])
    _warn_of_strangers(config, bundle.targets)
    return bundle, config


def _warn_of_strangers(config: Config, known: Sequence[Target]) -> None:
    """Warn of each target that a group names and the bundle lacks: a typo would do nothing."""
    for group, rules in config.groups.items():
        named = {
            "zero_price_targets": rules.zero_price_targets,
            "abstention_anchor": [rules.abstention_anchor] if rules.abstention_anchor else [],
            "latency_evidence": [Target("", name) for name in rules.latency_evidence],
        }
        for key, targets in named.items():
            for target in targets:
                if not any(map(resolve(target, known).matches, known)):
                    _log.warning("groups.%s.%s: the bundle has no %r.", group, key, str(target))
