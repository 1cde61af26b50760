"""What the sandbox can see: an interpreter, its libraries and pytest, all read-only."""

import importlib
import os
import re
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lrp.errors import InputError

PACKAGES = "/packages"
_PYTEST_NEEDS = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments")
_ROOTFS_PYTHONS = ("usr/local/bin/python3", "usr/bin/python3", "bin/python3")
_ROOTFS_FOLDERS = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "etc", "opt")


class Mounts(NamedTuple):
    """The file system of the sandbox, as arguments for bubblewrap, and its Python."""

    arguments: list[str]
    python: str


@cache
def mounts_of(rootfs: Path | None) -> Mounts:
    """Return the view of a root file system, or of this interpreter if there is none."""
    mounts = _rootfs_mounts(rootfs.resolve()) if rootfs else _interpreter_mounts()
    return Mounts([*mounts.arguments, *_bind(_pytest_files())], mounts.python)


def _interpreter_mounts() -> Mounts:
    python = Path(sys.executable).resolve()
    standard = Path(os.__file__).parent.resolve()
    extensions = Path(sysconfig.get_config_var("DESTSHARED") or standard)
    if not extensions.is_dir():  # an interpreter that was moved after it was built
        extensions = standard / "lib-dynload"
    folders = [standard] if extensions.is_relative_to(standard) else [standard, extensions]
    libraries = _shared_libraries([python, *sorted(extensions.glob("*.so"))])
    paths = [python, *folders, *libraries, Path("/etc/ld.so.cache")]
    arguments = _bind({path: path for path in paths if path.exists()})
    for name in ("site-packages", "dist-packages"):
        if (installed := standard / name).is_dir() and not installed.is_symlink():
            arguments += ["--tmpfs", str(installed), "--remount-ro", str(installed)]
    return Mounts(arguments, str(python))


def _shared_libraries(programs: list[Path]) -> list[Path]:
    listing = subprocess.run(
        ["ldd", *programs], capture_output=True, text=True, env={"PATH": os.defpath}, check=False
    ).stdout
    found = re.findall(r"^\t(?:\S+ => )?(/.+) \(0x", listing, re.MULTILINE)
    libraries = {Path(os.path.normpath(path)) for path in found}
    # The C library loads this one by itself when a thread ends.
    return sorted(libraries | {path.with_name("libgcc_s.so.1") for path in libraries})


def _rootfs_mounts(rootfs: Path) -> Mounts:
    python = next((name for name in _ROOTFS_PYTHONS if os.path.lexists(rootfs / name)), None)
    if python is None or rootfs == Path("/"):
        raise InputError(
            f"--sandbox-rootfs: {rootfs} must be a separate root file system that holds "
            "usr/local/bin/python3 or usr/bin/python3. Leave the option out to use this Python."
        )
    arguments = []
    for name in _ROOTFS_FOLDERS:
        entry = rootfs / name
        if entry.is_symlink():  # followed here, an absolute link would lead to the host's files
            arguments += ["--symlink", str(entry.readlink()), f"/{name}"]
        elif entry.is_dir():
            arguments += ["--ro-bind", str(entry), f"/{name}"]
    return Mounts(arguments, f"/{python}")


def _pytest_files() -> dict[Path, Path]:
    # Importing them also writes their byte code, which a read-only mount could not keep.
    files = [Path(importlib.import_module(name).__file__ or "") for name in _PYTEST_NEEDS]
    sources = [file.parent for file in files] + [files[0].parent.with_name("py.py")]
    return {Path(PACKAGES, source.name): source for source in sources if source.exists()}


def _bind(sources: dict[Path, Path]) -> list[str]:
    # Folders that bubblewrap makes by itself may be closed to an unprivileged user.
    parents = sorted({parent for place in sources for parent in place.parents[:-1]})
    arguments = [word for parent in parents for word in ("--dir", str(parent))]
    for place, source in sources.items():
        arguments += ["--ro-bind", str(source), str(place)]
    return arguments
