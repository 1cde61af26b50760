"""Keep files that hold prompts and answers out of other users' reach, and out of git."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from lrp.errors import InputError


def prepare_private(path: Path) -> None:
    """Make the folder of a content file, and see to it that git ignores the file.

    A new folder is owner-only and ignores itself. In a folder that exists and is part of a
    checkout, a file that no rule covers gets one in git's own `info/exclude`, which changes
    nothing that is tracked; only where that fails is `.gitignore` added to.
    """
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise InputError(f"{path} is not a plain file. Name a file to write, not a link or folder.")
    folder = path.parent
    if not folder.exists():
        private_folder(folder)
    elif any((parent / ".git").exists() for parent in path.resolve().parents):
        _ignore(path)


def private_folder(folder: Path) -> None:
    """Make a folder of ours that only its owner can enter, and that git ignores whole."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    rules = folder / ".gitignore"
    if not rules.exists() or not rules.stat().st_size:
        rules.touch(0o600)
        rules.write_text("*\n")


def _ignore(path: Path) -> None:
    ignored = ("check-ignore", "--no-index", "--", f"./{path.name}")
    if _git(path.parent, *ignored):
        return
    if said := _git(path.parent, "rev-parse", "--git-path", "info/exclude", "--show-prefix"):
        rules, prefix = said.split("\n")[:2]
        with suppress(OSError):  # git's own folder may be read-only
            _add_rule(path.parent / rules, prefix, path.name)
    if not _git(path.parent, *ignored):
        _add_rule(path.with_name(".gitignore"), "", path.name)


def _git(folder: Path, *words: str) -> str:
    """Return what git prints, or nothing if it fails or is not installed."""
    git = shutil.which("git")
    done = git and subprocess.run([git, *words], cwd=folder, capture_output=True)
    return os.fsdecode(done.stdout) if done and done.returncode == 0 else ""


def _add_rule(rules: Path, prefix: str, name: str) -> None:
    prefix, name = (re.sub(r"([\\*?\[ ])", r"\\\1", part) for part in (prefix, name))
    present = os.fsdecode(rules.read_bytes()) if rules.exists() else ""
    if f"/{prefix}{name}" not in present.splitlines():
        gap = "\n" if present and not present.endswith("\n") else ""
        with rules.open("ab") as file:
            file.write(os.fsencode(f"{gap}/{prefix}{name}\n/{prefix}.{name}.*\n"))
