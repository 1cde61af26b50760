"""The one check that a command makes of each file that it will write, before it starts work."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from lrp.errors import InputError

_HEAD_BYTES = 4096


def check_output(
    path: Path, reads: Iterable[object], *, mark: bytes | None = None, named: bool = True
) -> None:
    """Refuse to replace an input, or a file that the user did not name and lrp did not write.

    Args:
        reads: The files and folders that the command reads, however they are spelled or linked.
            What is no path, such as None or a data frame, is skipped.
        mark: A pattern found near the start of each file of this kind that lrp has written.
        named: Whether the user gave this very path, and not one from which it follows.
    """
    inputs = [Path(read) for read in reads if isinstance(read, str | os.PathLike)]
    for read in inputs:
        if _same(read, path) or (path.is_dir() and _lies_in(read, path)):
            raise InputError(
                f"{read} is both an input and the output, and would be replaced. Write to a file "
                "with another name."
            )
    if not os.path.lexists(path) or _is_ours(path, mark):
        return
    if not named:
        raise InputError(
            f"{path} was not written by lrp, and would be replaced. Move it, or write elsewhere."
        )
    for folder in filter(Path.is_dir, inputs if path.is_file() else ()):
        if _lies_in(path, folder) or any(_same(path, entry) for entry in folder.iterdir()):
            raise InputError(
                f"{path} is part of the input {folder}, and would be replaced. Write to a file "
                "with another name."
            )


def _same(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # one of them is yet to be written
        return os.path.realpath(first) == os.path.realpath(second)


def _lies_in(path: Path, folder: Path) -> bool:
    parents = Path(os.path.realpath(path)).parents
    return path.exists() and any(_same(parent, folder) for parent in parents)


def _is_ours(path: Path, mark: bytes | None) -> bool:
    """Say whether the file has the mark, or is empty, so that nothing of the user's is lost."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return not head or (mark is not None and re.search(mark, head) is not None)
