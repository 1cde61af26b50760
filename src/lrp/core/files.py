"""Read the files that people edit, and write files so that nothing is ever half written."""

import ctypes
import io
import json
import math
import os
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from lrp.errors import ConfigError, InputError

MAX_YAML_BYTES = 4 * 2**20
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_ACL = "system.posix_acl_access"


def open_unicode(path: Path, *, errors: str = "strict") -> TextIO:
    """Open a file in one of our own formats: UTF-8, or the UTF-16 that JSON and YAML also allow.

    Nothing is guessed. For a table or a log, use `lrp.outcomes.formats.text.open_text`.
    """
    with path.open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)), errors=errors, newline="\n")


def read_text(path: Path) -> str:
    """Return the text of a file in one of our own formats."""
    try:
        with open_unicode(path) as file:
            return file.read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None


def read_yaml(path: Path, *, keep_comments: bool = False) -> Any:
    """Parse a YAML file. An error names the line, and never quotes it: it may hold a key."""
    limit = f"{MAX_YAML_BYTES // 2**20} MiB"
    if path.stat().st_size > MAX_YAML_BYTES:
        raise ConfigError(f"{path} is over {limit}. Is it the right file?")
    text = read_text(path)
    try:
        tree = YAML(typ="safe", pure=True).compose(text) if "&" in text else None
        if tree is not None and _expanded_size(tree, {}) > MAX_YAML_BYTES:
            raise ConfigError(
                f"{path}: its aliases (*name) expand to over {limit}, or without end. Write the "
                "values out, or use fewer aliases inside aliases."
            )
        return YAML(typ="rt" if keep_comments else "safe", pure=True).load(text)
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply. Is it the right file?") from None
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else str(path)
        if isinstance(error, DuplicateKeyError):
            raise ConfigError(f"{place}: this key is set twice. Keep one.") from None
        raise ConfigError(
            f"{place}: not valid YAML. Indent with spaces, not tabs, close every quote and "
            'bracket, and put quotes round "*".'
        ) from None


def _expanded_size(node: Node, sizes: dict[int, float]) -> float:
    """Return how many characters a node would take with each alias written out."""
    if isinstance(node, ScalarNode):
        return len(node.value) + 1
    if id(node) not in sizes:
        sizes[id(node)] = math.inf  # what a node that holds itself will find
        children = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


def write_yaml(path: Path, document: Any, *, heading: str = "", like: Path | None = None) -> None:
    """Write YAML in the document's order, with any comments that it was read with."""
    text = io.StringIO()
    YAML(pure=True).dump(document, text)
    write_atomic(path, heading + text.getvalue(), like=like)


def write_atomic(
    path: Path, data: bytes | str, *, private: bool = False, like: Path | None = None
) -> None:
    """Replace `path` in one step. Nobody gains access who had none to the file that was there.

    Args:
        private: Make it readable by its owner only.
        like: A file that `data` comes from. Whoever cannot read that cannot read this.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    earlier = path.exists()
    mode = stat.S_IMODE(path.stat().st_mode) if earlier else 0o666
    mode &= (0o600 if private else 0o777) & (like.stat().st_mode | 0o600 if like else 0o777)
    # Created with its final mode, since a reader who opened it earlier would keep that access.
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with os.fdopen(descriptor, "wb") as file:
            if earlier:
                with suppress(OSError):
                    draft.chmod(mode)  # the umask is for new files
                _limit_access(draft, path, replaces=True)
            if like:
                _limit_access(draft, like, replaces=False)
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose entries replace their namesakes in `folder` on success.

    Other entries of `folder` stay, and no entry is opened to anyone who had no access to the one
    that it replaces. If the block fails, `folder` is left as it was.
    """
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    stage = Path(tempfile.mkdtemp(prefix=".staging-", dir=folder))
    try:
        yield stage
        for entry in stage.rglob("*"):
            if (earlier := folder / entry.relative_to(stage)).exists():
                _limit_access(entry, earlier, replaces=True)
        for entry in sorted(stage.iterdir()):
            _move_over(entry, folder / entry.name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        if created:
            with suppress(OSError):  # only an empty folder goes
                folder.rmdir()


def _limit_access(new: Path, model: Path, *, replaces: bool) -> None:
    """Take from `new` the access that `model` denies, and give it the owner of one it replaces."""
    was, mode = model.stat(), stat.S_IMODE(new.stat().st_mode)
    mode &= was.st_mode | ~0o077
    if replaces and new.is_file():
        mode &= was.st_mode
        with suppress(OSError):  # only root may give a file away
            os.chown(new, was.st_uid, -1)
    # The group's bits are only as safe as the group, or as the list of users that they stand for.
    if replaces or (mode >> 3) & ~mode & 0o007:
        try:
            os.chown(new, -1, was.st_gid)
        except OSError:
            mode &= ~0o070 | mode << 3  # no more than anyone has
        if sys.platform == "linux":
            with suppress(OSError):
                os.setxattr(new, _ACL, os.getxattr(model, _ACL))
    with suppress(OSError):  # some file systems have no modes
        new.chmod(mode)


def _move_over(new: Path, place: Path) -> None:
    if new.is_dir() and place.exists():
        if _exchange(new, place):
            return
        place.rename(new.with_name(f".old-{new.name}"))
    new.replace(place)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can; `rename` cannot replace a full one."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return (
        swap is not None
        and swap(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0
    )
