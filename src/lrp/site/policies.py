"""Pass policies through the site's database, so that a gateway needs nothing but its URL."""

import hashlib
import io
import shutil
import tempfile
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from lrp.errors import BundleError
from lrp.site.database import SiteDatabase
from lrp.site.schema import policies

_HASH_FILE = ".archive-sha256"


def publish_policy(database: SiteDatabase, name: str, folder: Path) -> None:
    """Store a policy's folder under a name, which must never come to mean another policy.

    Raises:
        BundleError: If it does.
    """
    database.site.policy(name)  # checks the name
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for file in sorted(folder.rglob("*")):
            if file.is_file() and file.name != _HASH_FILE:
                entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())  # with no date
                archive.writestr(entry, file.read_bytes())
    digest = hashlib.sha256(packed.getbuffer()).hexdigest()
    row = {"name": name, "sha256": digest, "archive": packed.getvalue()}
    with database.transaction() as connection:
        connection.execute(database.insert(policies).on_conflict_do_nothing(), row)
        if _stored(database, name, "sha256") != digest:
            raise BundleError(f"The site has another policy named {name}.")


def unpack_policy(database: SiteDatabase, name: str, *, again: bool = False) -> Path:
    """Return the folder of a published policy, which appears whole or not at all.

    Args:
        again: Replace a folder that is there already, as its files are damaged.

    Raises:
        BundleError: If there is no such policy, or its archive is damaged.
    """
    folder, digest = database.site.policy(name), _stored(database, name, "sha256")
    if not again and _hash_in(folder) == digest:
        return folder
    packed = _stored(database, name, "archive")
    if not isinstance(packed, bytes) or hashlib.sha256(packed).hexdigest() != digest:
        raise BundleError(f"The site's copy of the policy {name} is damaged.")
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=folder.parent) as stage:
        draft = Path(stage, "new")
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            archive.extractall(draft)  # it writes no link, and nothing outside the folder
        (draft / _HASH_FILE).write_text(str(digest))
        for entry in [draft, *draft.rglob("*")]:
            entry.chmod(0o700 if entry.is_dir() else 0o600)
        if again or _hash_in(folder) != digest:
            with suppress(FileNotFoundError):
                folder.rename(Path(stage, "old"))
        try:
            draft.rename(folder)
        except OSError:
            if _hash_in(folder) != digest:  # else another process was quicker
                raise
    return folder


def drop_policies(database: SiteDatabase, keep: Collection[str]) -> None:
    """Delete all the other policies from the database, and from this machine's folder."""
    with database.transaction() as connection:
        connection.execute(policies.delete().where(policies.c.name.not_in(keep)))
    drop_unpacked(database)


def drop_unpacked(database: SiteDatabase) -> None:
    """Delete this machine's copies of the policies that are no longer published."""
    copies = [file.parent for file in database.site.path.glob(f"policies/[!.]*/{_HASH_FILE}")]
    with database.transaction() as connection:
        published = set(connection.scalars(sa.select(policies.c.name)))
    for folder in copies:
        if folder.name not in published:
            shutil.rmtree(folder, ignore_errors=True)


def _stored(database: SiteDatabase, name: str, column: str) -> object:
    with database.transaction() as connection:
        value = connection.scalar(sa.select(policies.c[column]).where(policies.c.name == name))
    if value is None:
        raise BundleError(f"The site has no policy named {name}.")
    return value


def _hash_in(folder: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        return (folder / _HASH_FILE).read_text()
    return None
