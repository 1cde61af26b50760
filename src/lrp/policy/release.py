"""What loading needs to know of a store: what a release must be, and the store's settings.

`lrp.lifecycle.store` describes the layout, and writes it.
"""

import hashlib
import re
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML

from lrp.core.files import read_yaml
from lrp.errors import BundleError
from lrp.policy.config import Config, ServerConfig

STORE_POINTER = "current"
RELEASES_FOLDER = "releases"
HISTORY_FILE = "history.jsonl"
SERVER_FILE = "server.yaml"
RECORD_FILE = "promotion.json"

_SERVER_LINES = re.compile(rf"(?m)^({'|'.join(ServerConfig.model_fields)}):.*\n?( .*\n?)*".encode())
_CURE = "Promote the policy again, or roll back."


class _ReleaseRecord(msgspec.Struct):
    bundle_version: str
    config_sha256: str


def store_of(folder: Path) -> Path | None:
    """Return the store into which `folder` was promoted. A copy made elsewhere has none."""
    for release in (folder.resolve(), folder.absolute()):  # `releases` may itself be a link
        store = release.parent.parent
        marks = release / RECORD_FILE, store / HISTORY_FILE
        if release.parent.name == RELEASES_FOLDER and any(mark.exists() for mark in marks):
            return store
    return None


def in_store(folder: Path) -> bool:
    """Say whether a folder is a store, or is or lies in one of its releases."""
    above = folder.resolve().parents
    return (folder / STORE_POINTER).is_file() or any(map(store_of, (folder, *above)))


def check_release(release: Path, version: str, config: Config, config_path: Path | None) -> None:
    """Raise unless a release is what was promoted.

    Args:
        config_path: The release's own file, or None if the operator gave another in its place.
    """
    path = release / RECORD_FILE
    try:
        record = msgspec.json.decode(path.read_bytes(), type=_ReleaseRecord)
    except (FileNotFoundError, msgspec.DecodeError, RecursionError):
        raise BundleError(f"{path} is missing or damaged. {_CURE}") from None
    if version != record.bundle_version:
        raise BundleError(f"The bundle in {release} has changed since it was approved. {_CURE}")
    if config_path and not is_hash_of(record.config_sha256, config, config_path):
        raise BundleError(f"{config_path} has changed since it was approved. {_CURE}")


def is_hash_of(sha256: str, config: Config, path: Path) -> bool:
    """Say whether a stored hash stands for the configuration that was read from `path`.

    Reports and releases of version 0.1.0 hold the hash of the whole file. That still stands if
    only server settings have been added since.
    """
    if sha256 == config.sha256() or sha256 == hashlib.sha256(data := path.read_bytes()).hexdigest():
        return True
    earlier = _SERVER_LINES.sub(b"", data)
    if sha256 != hashlib.sha256(earlier).hexdigest():
        return False
    # The added lines may have changed how the others are read.
    keys = YAML(typ="safe", pure=True).load(earlier.decode(errors="replace"))
    return Config.parse(keys).sha256() == config.sha256()


def read_server_file(store: Path) -> dict[str, Any]:
    """Return the server settings that a store sets."""
    path = store / SERVER_FILE
    if not path.exists():
        return {}
    server = ServerConfig.parse(read_yaml(path) or {}, source=str(path))
    return {key: getattr(server, key) for key in server.model_fields_set}
