"""Find the bundle and the configuration that a path stands for, check them and load them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lrp.bundle.manifest import MANIFEST_FILE, Manifest
from lrp.bundle.signing import Signature, write_signature
from lrp.bundle.store import Bundle, load_bundle, verify_bundle, verify_files
from lrp.core.targets import Target
from lrp.errors import BundleError
from lrp.policy.config import Config, load_config, resolve
from lrp.policy.release import STORE_POINTER, check_release, read_server_file, store_of

BUNDLE_FOLDER = "bundle"
CONFIG_FILE = "lrp.yaml"

_log = logging.getLogger(__name__)


class Location(NamedTuple):
    """Where a policy's two parts are."""

    bundle: Path
    config: Path

    @property
    def has_own_config(self) -> bool:
        """Whether `config` is the file beside the bundle, and not one given in its place."""
        return self.config.resolve() == (self.bundle.parent / CONFIG_FILE).resolve()


def live_folder(path: Path) -> Path:
    """Return the policy folder that a store points to, or `path` itself if it is no store."""
    pointer = path / STORE_POINTER
    if not pointer.is_file():
        return path
    return path / pointer.read_text(encoding="utf-8", errors="replace").strip()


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

    A release is held against its store's record, and takes the store's server settings. A signed
    policy is held against its signature.

    Args:
        config: Takes the place of the file that `location` names.

    Raises:
        BundleError, ConfigError: If either part is missing, wrong or changed.
    """
    own = config is None and location.has_own_config
    config = config or load_config(location.config)
    if store := store_of(location.bundle.parent):
        # What the operator gave wins over the store, and the store over a release's own keys.
        given = set() if own else config.model_fields_set
        server = {key: value for key, value in read_server_file(store).items() if key not in given}
        config = config.model_copy(update=server)
    bundle = load_bundle(
        location.bundle,
        trust=None if trust is None else Path(trust),
        require_signed=require_signed,
        device=config.compute.device,
        strict_device=config.compute.strict_device,
    )
    _check_record(location, bundle.manifest, config, own=own)
    _check_signed(location, bundle.signature, config, required=require_signed, own=own)
    trained = bundle.manifest.embedding
    for key, value in config.embedding.model_dump(exclude_none=True).items():
        if trained.get(key, value) != value:
            _log.warning("embedding.%s is ignored: the bundle has %r.", key, trained[key])
    _warn_of_unknown_targets(config, bundle.targets)
    return bundle, config


def verify_policy(
    location: Location, *, trust: Path | None, require_signed: bool, editing: bool = False
) -> tuple[Manifest, Signature | None]:
    """Make the checks of `load_policy`, without loading the bundle.

    Args:
        editing: The policy is being worked on, and will be signed again. So its configuration
            may differ from the signed one, unless a signature is required.
    """
    config, own = load_config(location.config), location.has_own_config
    manifest, signature = verify_bundle(location.bundle, trust=trust, require_signed=require_signed)
    _check_record(location, manifest, config, own=own)
    if require_signed or not editing:
        _check_signed(location, signature, config, required=require_signed, own=own)
    return manifest, signature


def sign_policy(location: Location, *, key: Path, key_id: str, bundle_alone: bool = False) -> str:
    """Check a policy's files and sign them; return the bundle's version."""
    manifest, data = verify_files(location.bundle)
    config_sha256 = ""
    if not bundle_alone:
        config = load_config(location.config)
        _check_record(location, manifest, config, own=location.has_own_config)
        config_sha256 = config.sha256()
    write_signature(location.bundle, data, manifest.version, config_sha256, key=key, key_id=key_id)
    return manifest.version


def _check_record(location: Location, manifest: Manifest, config: Config, *, own: bool) -> None:
    if store_of(folder := location.bundle.parent):
        check_release(folder, manifest.version, config, location.config if own else None)


def _check_signed(
    location: Location, signature: Signature | None, config: Config, *, required: bool, own: bool
) -> None:
    """Refuse deciding keys other than the signed ones.

    A configuration that the operator gave in place of the policy's own is their choice, and is
    refused only where a signature is required.
    """
    if signature is None or signature.config_sha256 == config.sha256():
        return
    if not signature.config_sha256:
        if required:
            raise BundleError(
                f"{location.bundle} was signed with no configuration, and --require-signed is "
                "set. Sign it again with `lrp sign-bundle --config FILE`."
            )
    elif own:
        raise BundleError(
            f"{location.config} has changed since the policy was signed. Restore it, or sign the "
            "policy again with `lrp sign-bundle`."
        )
    elif required:
        raise BundleError(
            f"{location.bundle} was signed with another configuration, and --require-signed is "
            "set. Restore that one, or sign it again with `lrp sign-bundle --config FILE`."
        )
    else:
        _log.warning("The signature of %s does not cover this configuration.", location.bundle)


def _warn_of_unknown_targets(config: Config, known: Sequence[Target]) -> None:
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
