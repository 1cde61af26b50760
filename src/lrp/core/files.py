"""Read the files that people edit, and write files so that nothing is ever half written."""

import ctypes
import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import YAMLError

from lrp.errors import ConfigError, InputError

MAX_YAML_BYTES = 4 * 2**20
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # `read_text` has its own message


def read_text(path: Path) -> str:
    """Return the text of a file, saved as UTF-8, as UTF-16 with its mark, or as Windows-1252."""
    read = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"])
    text = read.unicode_markup
    # A NUL at the very start is UTF-16 with no mark; a later one may be part of a prompt.
    if text is None or (text and read.contains_replacement_characters) or "\0" in text[:2]:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return text


def read_yaml(path: Path, *, keep_comments: bool = False) -> Any:
    """Parse a YAML file. An error names the line, and never quotes it: it may hold a key."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise ConfigError(f"{path} is over {MAX_YAML_BYTES // 2**20} MiB. Is it the right file?")
    try:
        return YAML(typ="rt" if keep_comments else "safe", pure=True).load(read_text(path))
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


def write_atomic(path: Path, data: bytes | str, *, private: bool = False) -> None:
    """Replace `path` in one step. A private file is readable by its owner only."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose entries replace their namesakes in `folder` on success.

    Other entries of `folder` stay. If the block fails, `folder` is left as it was.
    """
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    stage = Path(tempfile.mkdtemp(prefix=".staging-", dir=folder))
    try:
        yield stage
        for entry in sorted(stage.iterdir()):
            _move_over(entry, folder / entry.name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        if created:
            with suppress(OSError):  # only an empty folder goes
                folder.rmdir()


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
