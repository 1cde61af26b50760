"""Find the bundle and the configuration that a path stands for."""

from pathlib import Path
from typing import NamedTuple

from lrp.bundle.manifest import MANIFEST_FILE
from lrp.errors import BundleError

BUNDLE_FOLDER = "bundle"
CONFIG_FILE = "lrp.yaml"
STORE_POINTER = "current"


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
