"""Write a bundle, and load one after checking every byte of it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import msgspec

from lrp.bundle.manifest import (
    MANIFEST_FILE,
    SCHEMA_VERSION,
    Manifest,
    canonical_json,
    version_of,
)
from lrp.bundle.signing import SIGNATURE_FILE, Signature, check_signature
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.dialects.request import read_request
from lrp.errors import BundleError
from lrp.features.builder import FEATURE_VERSION, FEATURE_VERSIONS, Featurizer
from lrp.model.predictor import Predictor, load_predictor
from lrp.model.scorer import AnswerScorer

MAX_MANIFEST_BYTES = 4 * 2**20
_FEATURIZER = "embed/featurizer.json"  # every bundle has it
_CURE = "Restore the bundle from a good copy, or fit it again."


@dataclass(frozen=True)
class Bundle:
    """A loaded bundle, with its checked signature and its answer scorer if it has them."""

    manifest: Manifest
    featurizer: Featurizer
    predictor: Predictor
    signature: Signature | None = None
    scorer: AnswerScorer | None = None

    @property
    def signed_by(self) -> str | None:
        """The id of the trusted key that signed it."""
        return self.signature.key_id if self.signature else None

    @property
    def targets(self) -> list[Target]:
        """The trained targets, in the order of the predictions."""
        return [card.target for card in self.manifest.trained]

    @property
    def prices(self) -> list[Price]:
        """The prices at training time, in the order of `targets`."""
        return [card.price for card in self.manifest.trained]

    @property
    def anchor(self) -> Target:
        return self.manifest.anchor


def write_bundle(folder: Path, bundle: Bundle) -> Manifest:
    """Write into a new folder, and return the manifest with its hashes and version.

    Callers write inside `lrp.core.files.staged`, so that a reader never sees half a bundle.
    """
    for name, part in (("embed", bundle.featurizer), ("model", bundle.predictor)):
        (folder / name).mkdir(parents=True)
        part.save(folder / name)
    if bundle.scorer:
        bundle.scorer.save(folder / "model")
    files = {name: _sha256(folder / name) for name in _list_files(folder)}
    fields = msgspec.to_builtins(msgspec.structs.replace(bundle.manifest, files=files))
    fields["version"] = version_of(fields)
    (folder / MANIFEST_FILE).write_bytes(canonical_json(fields))
    # Some libraries write owner-only files, which a service under another user could not read.
    mode = (folder / MANIFEST_FILE).stat().st_mode
    for name in files:
        (folder / name).chmod(mode)
    return msgspec.convert(fields, Manifest)


def read_manifest(folder: Path) -> Manifest:
    """Return the manifest, checked against its own version. The other files are not read."""
    return _parse_manifest(folder, _manifest_bytes(folder))


def verify_files(folder: Path) -> tuple[Manifest, bytes]:
    """Check that the folder holds exactly the files of its manifest, unchanged.

    Returns the manifest, and its bytes for checking or making a signature.
    """
    data = _manifest_bytes(folder)
    manifest = _parse_manifest(folder, data)
    # Only what is found inside the folder is opened, so a listed path cannot lead out of it.
    present = _list_files(folder)
    if missing := sorted(manifest.files.keys() - set(present)):
        raise BundleError(f"{folder}: {missing[0]!r} is missing, or outside the bundle. {_CURE}")
    for name in present:
        if name not in manifest.files:
            raise BundleError(f"{folder}: {name!r} is not part of the bundle. Remove it.")
        if _sha256(folder / name) != manifest.files[name]:
            raise BundleError(f"{folder}: {name!r} has changed since it was written. {_CURE}")
    return manifest, data


def verify_bundle(
    folder: Path, *, trust: Path | None = None, require_signed: bool = False
) -> tuple[Manifest, Signature | None]:
    """Check the files and the signature. `lrp.policy.source` checks a whole policy."""
    manifest, data = verify_files(folder)
    return manifest, check_signature(
        folder, data, manifest.version, trust=trust, require_signed=require_signed
    )


def load_bundle(
    folder: Path,
    *,
    trust: Path | None = None,
    require_signed: bool = False,
    device: str = "cpu",
    strict_device: bool = False,
) -> Bundle:
    """Verify a bundle, load it and predict once, so that the first request finds it warm."""
    manifest, signature = verify_bundle(folder, trust=trust, require_signed=require_signed)
    if manifest.feature_version not in FEATURE_VERSIONS:
        raise BundleError(
            f"{folder} was trained on features of version {manifest.feature_version}, and this "
            f"lrp builds version {FEATURE_VERSION}. Use the lrp that wrote it, or fit it again."
        )
    try:
        featurizer = Featurizer.load(folder / "embed", device=device, strict_device=strict_device)
        predictor = load_predictor(folder / "model")
        scorer = AnswerScorer.load(folder / "model") if manifest.cascade else None
        prediction = predictor.one(featurizer.one(read_request("Warm up.")), spread=True)
    except (OSError, ValueError, KeyError, IndexError) as error:
        raise BundleError(f"{folder} cannot be loaded ({type(error).__name__}). {_CURE}") from error
    if (
        list(featurizer.feature_names) != manifest.feature_names
        or featurizer.fingerprint != manifest.embedding_fingerprint
        or len(prediction.quality) != len(manifest.trained)
    ):
        raise BundleError(f"{folder}: its features or targets are not the manifest's. {_CURE}")
    if read_manifest(folder).version != manifest.version:
        raise BundleError(f"{folder} was replaced while it was being loaded. Try again.")
    return Bundle(manifest, featurizer, predictor, signature, scorer)


def in_bundle(path: Path) -> bool:
    """Say whether a path is or lies in a bundle, which would not load with another file in it."""
    places = path, *path.resolve().parents
    return any((at / MANIFEST_FILE).is_file() and (at / _FEATURIZER).is_file() for at in places)


def foreign_files(folder: Path) -> list[Path]:
    """Return the files that replacing a bundle at this path would lose. It may be damaged."""
    if not folder.is_dir():
        return [folder] if folder.exists() else []
    files = sorted(path for path in folder.rglob("*") if not path.is_dir())
    try:
        ours = {folder / name for name in read_manifest(folder).files}
    except BundleError:
        if not (folder / _FEATURIZER).is_file():
            return files
        ours = {path for path in files if path.relative_to(folder).parts[0] in ("embed", "model")}
    ours |= {folder / MANIFEST_FILE, folder / SIGNATURE_FILE}
    return [path for path in files if path not in ours]


def _manifest_bytes(folder: Path) -> bytes:
    path = folder / MANIFEST_FILE
    if not path.is_file():
        raise BundleError(f"{folder} is not a bundle: it has no {MANIFEST_FILE}. Run `lrp fit`.")
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise BundleError(f"{path} is too large to be a manifest. {_CURE}")
    return path.read_bytes()


def _parse_manifest(folder: Path, data: bytes) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        fields = json.loads(data)
        intact = data == canonical_json(fields) and fields["version"] == version_of(fields)
    except (ValueError, TypeError, KeyError, RecursionError):
        intact = False
    if not intact:
        raise BundleError(f"{path} has changed since it was written. {_CURE}")
    if fields.get("schema_version") != SCHEMA_VERSION:
        raise BundleError(f"{path} is not in the format {SCHEMA_VERSION}. Upgrade lrp.")
    try:
        return msgspec.convert(fields, Manifest)
    except msgspec.ValidationError as error:
        raise BundleError(f"{path} was not written by lrp: {error}. Run `lrp fit`.") from None


def _list_files(folder: Path) -> list[str]:
    names = []
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink() or not (path.is_dir() or path.is_file()):
            raise BundleError(f"{folder}: {name!r} is a link or a special file. {_CURE}")
        if path.is_file() and name not in (MANIFEST_FILE, SIGNATURE_FILE):
            names.append(name)
    return names


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
