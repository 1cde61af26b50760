"""`lrp validate`, `keygen`, `sign-bundle` and `verify-bundle`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lrp.cli.options import BundleFolder, ConfigFile, Folder, RequireSigned, Trust, one_of
from lrp.cli.output import finish, notice, print_json

if TYPE_CHECKING:
    from lrp.bundle.signing import Signature
    from lrp.policy.source import Location

app = typer.Typer()

KeyId = Annotated[str, typer.Option(help="The key's name in the trust store.")]


@app.command()
def validate(
    folder: Folder = None,
    bundle: BundleFolder = None,
    config: ConfigFile = None,
    trust: Trust = None,
    require_signed: RequireSigned = False,
) -> None:
    """Check a policy as a server would, load it and predict once.

    \b
    Example:
      lrp validate policy
    """
    path = one_of(folder, bundle)

    from lrp.bundle.store import load_bundle
    from lrp.policy.source import load_policy

    location, bundle_alone = _locate(path, config, checking=True)
    if bundle_alone:
        loaded = load_bundle(location.bundle, trust=trust, require_signed=require_signed)
        _say_what_is_unchecked(loaded.signature)
    else:
        loaded, _ = load_policy(location, trust=trust, require_signed=require_signed)
    _done("validate", loaded.manifest.version, loaded.signed_by)


@app.command()
def keygen(
    key: Annotated[Path, typer.Option(help="The private key. Made if it does not exist.")],
    key_id: KeyId,
    trust: Annotated[Path, typer.Option(help="The trust store to add its public half to.")],
) -> None:
    """Make a signing key, and add it to a trust store.

    \b
    Example:
      lrp keygen --key release.key --key-id release-1 --trust trust.json
    """
    from lrp.bundle.signing import make_key

    if new := make_key(key, key_id, trust):
        notice(f"Keep {key} secret and out of git. Servers need only {trust}.")
    else:
        notice(f"{key} exists, and was kept. Its public half is in {trust}.")
    finish("keygen", key_id=key_id, new_key=new)


@app.command()
def sign_bundle(
    key: Annotated[Path, typer.Option(help="A private key, from `lrp keygen`.")],
    key_id: KeyId,
    folder: Folder = None,
    bundle: BundleFolder = None,
    config: ConfigFile = None,
) -> None:
    """Sign a bundle and the deciding keys of its lrp.yaml. It then loads only with --trust.

    \b
    Example:
      lrp sign-bundle policy --key release.key --key-id release-1
    """
    path = one_of(folder, bundle)

    from lrp.policy.source import sign_policy

    location, bundle_alone = _locate(path, config, checking=False)
    version = sign_policy(location, key=key, key_id=key_id, bundle_alone=bundle_alone)
    if bundle_alone:
        notice(
            "Only the bundle was signed, as no lrp.yaml lies beside it. To serve it with "
            "--require-signed, sign it with --config FILE."
        )
    _done("sign-bundle", version, key_id)


@app.command()
def verify_bundle(
    trust: Annotated[Path, typer.Option(help="The trust store.")],
    folder: Folder = None,
    bundle: BundleFolder = None,
    config: ConfigFile = None,
    require_signed: RequireSigned = False,
) -> None:
    """Check a policy's files and signature, without loading.

    \b
    Example:
      lrp verify-bundle policy --trust trust.json --require-signed
    """
    path = one_of(folder, bundle)

    from lrp.bundle import store
    from lrp.policy.source import verify_policy

    location, bundle_alone = _locate(path, config, checking=True)
    if bundle_alone:
        manifest, signature = store.verify_bundle(
            location.bundle, trust=trust, require_signed=require_signed
        )
        _say_what_is_unchecked(signature)
    else:
        manifest, signature = verify_policy(location, trust=trust, require_signed=require_signed)
    if signature is None:
        notice(f"{location.bundle} is whole, but not signed. --require-signed would refuse it.")
    elif signature.is_version_1:
        notice("This signature does not cover lrp.yaml. Sign again, for --require-signed.")
    _done("verify-bundle", manifest.version, signature.key_id if signature else None)


def _locate(path: Path, config: Path | None, *, checking: bool) -> "tuple[Location, bool]":
    """Find a policy's parts, and say whether the bundle is to be taken by itself."""
    from lrp.bundle.signing import SIGNATURE_FILE
    from lrp.policy.source import BUNDLE_FOLDER, locate

    location = locate(path)
    if config:
        return location._replace(config=config), False
    named_bundle = location.bundle == path
    if not location.config.exists():  # a policy folder must have one; `lrp train` writes none
        return location, named_bundle or location.bundle.name != BUNDLE_FOLDER
    return location, checking and named_bundle and not (path / SIGNATURE_FILE).exists()


def _say_what_is_unchecked(signature: "Signature | None") -> None:
    if signature and signature.config_sha256:
        notice("Only the bundle was checked. Add --config FILE to check what was signed with it.")


def _done(command: str, version: str, signer: str | None) -> None:
    print_json({"bundle_version": version, "signed_by": signer})
    finish(command)
