"""Ed25519 signatures on policies.

One covers the manifest, which hashes every file of the bundle, and the hash of the configuration's
deciding keys. It lies in the bundle.
"""

import base64
import hashlib
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from lrp.core.files import read_text, write_atomic
from lrp.core.outputs import check_output
from lrp.errors import BundleError, InputError

SIGNATURE_FILE = "manifest.sig"
MAX_KEYS = 64
_MAX_FILE_BYTES = 2**18
_KEY_BYTES = 32

_T = TypeVar("_T")
# No control characters: a newline in a key id would shift the lines of the signed message.
_KeyId = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f]{1,128}\Z")]


class Signature(msgspec.Struct):
    """The contents of `manifest.sig`.

    Attributes:
        config_sha256: Empty if only the bundle was signed, as it always was in version 1.
    """

    schema_version: Literal["lrp.bundle.sig.v1", "lrp.bundle.sig.v2"]
    algorithm: Literal["ed25519"]
    key_id: _KeyId
    manifest_version: str
    manifest_sha256: str
    config_sha256: str = ""
    signature_base64: bytes = b""

    def __post_init__(self) -> None:
        if self.is_version_1 and self.config_sha256:
            raise ValueError("version 1 does not sign config_sha256")

    @property
    def is_version_1(self) -> bool:
        return self.schema_version == "lrp.bundle.sig.v1"

    def message(self) -> bytes:
        values = msgspec.structs.astuple(self)[: 5 if self.is_version_1 else 6]
        return "".join(f"{value}\n" for value in values).encode()


class _TrustedKey(msgspec.Struct):
    key_id: _KeyId
    algorithm: Literal["ed25519"]
    public_key_base64: Annotated[bytes, msgspec.Meta(min_length=_KEY_BYTES, max_length=_KEY_BYTES)]


class _TrustStore(msgspec.Struct):
    schema_version: Literal["lrp.bundle.trust.v1"]
    keys: Annotated[list[_TrustedKey], msgspec.Meta(min_length=1, max_length=MAX_KEYS)]


def check_signature(
    folder: Path, manifest_bytes: bytes, version: str, *, trust: Path | None, require_signed: bool
) -> Signature | None:
    """Return the bundle's signature, made by a trusted key, or None if it is unsigned.

    The caller holds its `config_sha256` against the configuration.

    Raises:
        BundleError: If there is a signature and it cannot be checked or does not hold, or if
            one is required and there is none, or one of version 1.
    """
    keys = None if trust is None else _read_trust(trust)
    path = folder / SIGNATURE_FILE
    if not path.exists() and not path.is_symlink():
        if require_signed:
            raise BundleError(
                f"{folder} is not signed, and --require-signed is set. "
                "Sign it with `lrp sign-bundle`."
            )
        return None
    signature = _read_json(path, Signature, "a signature", "Sign the bundle again.")
    if keys is None:
        raise BundleError(
            f"{folder} is signed by key {signature.key_id!r}. "
            "Pass --trust FILE, a trust store that holds this key."
        )
    if signature.key_id not in keys:
        raise BundleError(
            f"{folder} is signed by key {signature.key_id!r}, which is not in {trust}. "
            "Add its public key there, or sign with a trusted key."
        )
    digest = hashlib.sha256(manifest_bytes).hexdigest()
    if (signature.manifest_version, signature.manifest_sha256) != (version, digest):
        raise BundleError(
            f"{path} was made for another manifest: the bundle changed after it was signed. "
            "Restore the bundle, or sign it again."
        )
    try:
        VerifyKey(keys[signature.key_id]).verify(signature.message(), signature.signature_base64)
    except CryptoError:
        raise BundleError(
            f"{path} was not made by the key that {trust} calls {signature.key_id!r}. "
            "Do not use this bundle until you know who signed it."
        ) from None
    if require_signed and signature.is_version_1:
        raise BundleError(
            f"{folder} has a version 1 signature, which does not cover lrp.yaml, and "
            "--require-signed is set. Check lrp.yaml, then sign it again with `lrp sign-bundle`."
        )
    return signature


def write_signature(
    folder: Path, manifest_bytes: bytes, version: str, config_sha256: str, *, key: Path, key_id: str
) -> None:
    """Sign what the caller has verified, replacing any earlier signature."""
    _check_key_id(key_id)
    check_output(folder / SIGNATURE_FILE, [key])
    digest = hashlib.sha256(manifest_bytes).hexdigest()
    signature = Signature("lrp.bundle.sig.v2", "ed25519", key_id, version, digest, config_sha256)
    signature.signature_base64 = _read_key(key).sign(signature.message()).signature
    write_atomic(folder / SIGNATURE_FILE, msgspec.json.encode(signature) + b"\n")


def make_key(key: Path, key_id: str, trust: Path) -> bool:
    """Put a key's public half in a trust store, making either file if it does not exist.

    An existing key is never replaced. Returns whether a new key was made.
    """
    _check_key_id(key_id)
    check_output(trust, [key])
    new = not key.exists()
    private = SigningKey.generate() if new else _read_key(key)
    public = bytes(private.verify_key)
    keys = _read_trust(trust) if trust.exists() else {}
    if keys.setdefault(key_id, public) != public:
        raise InputError(f"{trust} already has another key called {key_id!r}. Choose a new id.")
    if len(keys) > MAX_KEYS:
        raise InputError(f"{trust} already has {MAX_KEYS} keys. Remove one that is retired.")
    if new:
        write_atomic(key, base64.b64encode(bytes(private)) + b"\n", private=True)
    entries = [_TrustedKey(name, "ed25519", value) for name, value in keys.items()]
    store = msgspec.json.encode(_TrustStore("lrp.bundle.trust.v1", entries))
    write_atomic(trust, msgspec.json.format(store) + b"\n")
    return new


def _check_key_id(key_id: str) -> None:
    if not (0 < len(key_id) <= 128 and key_id.isprintable()):
        raise InputError("A key id is 1 to 128 printable characters, such as release-2027.")


def _read_key(path: Path) -> SigningKey:
    """Read a seed, or a seed followed by its public key as Go and libsodium store it."""
    try:
        raw = base64.b64decode("".join(_read_small(path).split()), validate=True)
        private = SigningKey(raw[:_KEY_BYTES])
        if raw[_KEY_BYTES:] in (b"", bytes(private.verify_key)):
            return private
    except ValueError:
        pass
    raise InputError(
        f"{path} is not an Ed25519 key (base64 of 32 or 64 bytes). Make one with `lrp keygen`."
    )


def _read_trust(path: Path) -> dict[str, bytes]:
    store = _read_json(path, _TrustStore, "a trust store", "Make one with `lrp keygen`.")
    keys: dict[str, bytes] = {}
    for entry in store.keys:
        if keys.setdefault(entry.key_id, entry.public_key_base64) != entry.public_key_base64:
            raise BundleError(f"{path} has two keys called {entry.key_id!r}. Keep one.")
    return keys


def _read_json(path: Path, kind: type[_T], name: str, cure: str) -> _T:
    try:
        return msgspec.json.decode(_read_small(path), type=kind)
    except msgspec.DecodeError as error:
        cause = str(error)[-200:]
    except (RecursionError, InputError):
        cause = "it is too large, too deeply nested, or not text"
    raise BundleError(f"{path} is not {name}: {cause}. {cure}")


def _read_small(path: Path) -> str:
    if not path.is_file():
        raise BundleError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over {_MAX_FILE_BYTES // 1024} KiB. Is it the right file?")
    return read_text(path)
