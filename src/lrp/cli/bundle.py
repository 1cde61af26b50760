"""`lrp validate`, `keygen`, `sign-bundle` and `verify-bundle`."""

from pathlib import Path
from typing import Annotated

import typer

from lrp.cli.options import RequireSigned, Trust
from lrp.cli.output import finish, notice, print_json

app = typer.Typer()

Folder = Annotated[
    Path | None, typer.Argument(metavar="DIR", help="A folder written by `lrp fit`, or a store.")
]
BundleFolder = Annotated[Path | None, typer.Option(help="A bundle folder, in place of DIR.")]
KeyId = Annotated[str, typer.Option(help="The key's name in the trust store.")]


def one_of(folder: Path | None, bundle: Path | None) -> Path:
    """Return whichever of DIR and --bundle was given."""
    path = folder or bundle
    if path is None or (folder and bundle):
        raise typer.BadParameter("Give either DIR or --bundle.")
    return path


@app.command()
def validate(
    folder: Folder = None,
    bundle: BundleFolder = None,
    trust: Trust = None,
    require_signed: RequireSigned = False,
) -> None:
    """Check every byte of a bundle, load it and predict once. With DIR, check its lrp.yaml too.

    \b
    Example:
      lrp validate policy
    """
    path = one_of(folder, bundle)

    from lrp.bundle.store import load_bundle
    from lrp.policy.config import load_config
    from lrp.policy.source import locate

    location = locate(path)
    loaded = load_bundle(location.bundle, trust=trust, require_signed=require_signed)
    if folder and location.config.exists():
        load_config(location.config)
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
) -> None:
    """Check a bundle's files, and sign it. From then on it loads only with --trust.

    \b
    Example:
      lrp sign-bundle policy --key release.key --key-id release-1
    """
    path = one_of(folder, bundle)

    from lrp.bundle.signing import write_signature
    from lrp.bundle.store import verify_files
    from lrp.policy.source import locate

    place = locate(path).bundle
    manifest, data = verify_files(place)
    write_signature(place, data, manifest.version, key=key, key_id=key_id)
    _done("sign-bundle", manifest.version, key_id)


@app.command()
def verify_bundle(
    trust: Annotated[Path, typer.Option(help="The trust store.")],
    folder: Folder = None,
    bundle: BundleFolder = None,
    require_signed: RequireSigned = False,
) -> None:
    """Check a bundle's files and signature, without loading.

    \b
    Example:
      lrp verify-bundle policy --trust trust.json --require-signed
    """
    path = one_of(folder, bundle)

    from lrp.bundle import store
    from lrp.policy.source import locate

    place = locate(path).bundle
    manifest, signer = store.verify_bundle(place, trust=trust, require_signed=require_signed)
    if signer is None:
        notice(f"{place} is whole, but not signed. --require-signed would refuse it.")
    _done("verify-bundle", manifest.version, signer)


def _done(command: str, version: str, signer: str | None) -> None:
    print_json({"bundle_version": version, "signed_by": signer})
    finish(command)
