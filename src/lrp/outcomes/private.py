"""Keep files that hold prompts and answers out of other users' reach, and out of git."""

import re
import shutil
import subprocess
from pathlib import Path

from lrp.errors import InputError


def prepare_private(path: Path) -> None:
    """Make the folder of a content file, and see to it that git ignores the file.

    A new folder is owner-only and ignores itself. In a folder that exists and is part of a
    checkout, the file's name is added to `.gitignore` unless a rule already covers it.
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
        rules.write_text("*\n")


def _ignore(path: Path) -> None:
    if git := shutil.which("git"):
        command = [git, "check-ignore", "--quiet", "--no-index", "--", f"./{path.name}"]
        if subprocess.run(command, cwd=path.parent, capture_output=True).returncode == 0:
            return
    name = re.sub(r"([\\*?\[ ])", r"\\\1", path.name)
    rules = path.with_name(".gitignore")
    present = rules.read_bytes() if rules.exists() else b""
    if f"/{name}".encode() not in present.splitlines():
        gap = "\n" if present and not present.endswith(b"\n") else ""
        with rules.open("a", encoding="utf-8") as file:
            file.write(f"{gap}/{name}\n/.{name}.*\n")
