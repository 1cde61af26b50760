"""A store: every policy that was promoted, and a pointer to the live one.

    STORE/current                 the relative path of the live release
    STORE/releases/0002-VERSION/  a copy of a policy folder, with its promotion.json
    STORE/server.yaml             the server settings, which no release holds
    STORE/history.jsonl           a line per promotion and rollback

Replacing `current` is the only step that readers can see, so a crash before it changes nothing.
"""

import getpass
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from filelock import FileLock, Timeout

from lrp.bundle.store import in_bundle
from lrp.core.files import write_atomic
from lrp.errors import InputError
from lrp.lifecycle.server_file import copy_deciding_keys
from lrp.outcomes.rows import now
from lrp.policy.release import HISTORY_FILE, RECORD_FILE, RELEASES_FOLDER, STORE_POINTER
from lrp.policy.source import BUNDLE_FOLDER, CONFIG_FILE, live_folder

_LOCK, _DRAFT = ".lrp-lock", ".lrp-draft"
_LOCK_WAIT_S = 60


class Event(msgspec.Struct, frozen=True, kw_only=True):
    """A change of the live policy.

    Attributes:
        release: The folder that went live, relative to the store, in place of `previous`.
        config_sha256: The hash of the deciding keys; in version 0.1.0, of the whole file.
        waived: The failed gates that `reason` overrode.
        checklist: The state of each item when the policy was promoted.
    """

    schema_version: Literal["lrp.store-event.v1"] = "lrp.store-event.v1"
    action: Literal["promote", "rollback"]
    at: str = msgspec.field(default_factory=now)
    by: str = msgspec.field(default_factory=lambda: _user())
    release: str = ""
    previous: str | None = None
    bundle_version: str
    config_sha256: str
    waived: list[str] = []
    reason: str = ""
    checklist: dict[str, str] = {}


class Store:
    """The folder at `path`. Changes need `locked`; reading does not."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def live(self) -> str | None:
        """The live release, relative to the store; None before the first promotion."""
        folder = live_folder(self.path)
        return None if folder == self.path else os.path.relpath(folder, self.path)

    def require_live(self) -> str:
        if (live := self.live) is None:
            raise InputError(f"{self.path} is not a store. `lrp promote DIR --to` makes one.")
        return live

    def promotion_of(self, release: str) -> Event:
        """Return the record of the promotion that made a release."""
        path = self.path / release / RECORD_FILE
        try:
            return msgspec.json.decode(path.read_bytes(), type=Event)
        except (FileNotFoundError, msgspec.DecodeError):
            raise InputError(f"{path} is missing or damaged. Promote the policy again.") from None

    def history(self) -> list[Event]:
        """Return every change, oldest first."""
        return _events(self._lines())

    def _lines(self) -> list[bytes]:
        path = self.path / HISTORY_FILE
        lines = path.read_bytes().splitlines() if path.exists() else []
        # A crash may have come between a promotion and its line.
        if (live := self.live) and live not in {event.release for event in _events(lines)}:
            with suppress(InputError):
                lines.append(msgspec.json.encode(self.promotion_of(live)))
        return lines

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out, making the folder if need be."""
        if (self.path / BUNDLE_FOLDER).exists():
            raise InputError(f"{self.path} is a policy, not a store. Name a new folder.")
        if in_bundle(self.path):
            raise InputError(
                f"{self.path} is in a bundle, which must not change. Name a new folder."
            )
        if self._has_foreign_files():
            raise InputError(f"{self.path} has files that are not a store's. Name a new folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path / _LOCK, timeout=_LOCK_WAIT_S):
                yield
        except Timeout:
            raise InputError(f"Another command is changing {self.path}. Try again.") from None

    def _has_foreign_files(self) -> bool:
        """Say whether files that a promotion replaces are there, in a folder that is no store."""
        pointer, history = self.path / STORE_POINTER, self.path / HISTORY_FILE
        if not (os.path.lexists(pointer) or os.path.lexists(history)):
            return False
        if not pointer.is_file():
            return True
        if history.exists():
            data = history.read_bytes()
            if data.strip():
                return not _events(data.splitlines())
        return not (live_folder(self.path) / BUNDLE_FOLDER).is_dir()

    def add(self, parts: list[Path], event: Event, check: Callable[[Path], Any]) -> Event:
        """Copy a policy's parts into a new release, `check` the copy, and make it live."""
        releases, draft = self.path / RELEASES_FOLDER, self.path / _DRAFT
        releases.mkdir(exist_ok=True)
        # A deleted release keeps its number, or the history would name two releases alike.
        earlier = [*releases.iterdir(), *(Path(past.release) for past in self.history())]
        taken = [int(n) for old in earlier if (n := old.name.split("-")[0]).isdecimal()]
        release = f"{RELEASES_FOLDER}/{max(taken, default=0) + 1:04d}-{event.bundle_version}"
        event = msgspec.structs.replace(event, release=release, previous=self.live)
        shutil.rmtree(draft, ignore_errors=True)  # what a crash left
        try:
            draft.mkdir()
            for part in parts:
                copy = copy_deciding_keys if part.name == CONFIG_FILE else shutil.copy
                (shutil.copytree if part.is_dir() else copy)(part, draft / part.name)
            (draft / RECORD_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(event)))
            check(draft)
            _sync(*draft.rglob("*"), draft)
            draft.rename(self.path / release)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        _sync(releases)
        self.switch(event)
        return event

    def switch(self, event: Event) -> None:
        """Make the event's release live, and record it."""
        lines = [*self._lines(), msgspec.json.encode(event)]
        write_atomic(self.path / STORE_POINTER, f"{event.release}\n")
        _sync(self.path)
        write_atomic(self.path / HISTORY_FILE, b"\n".join(lines) + b"\n")


def _events(lines: list[bytes]) -> list[Event]:
    events = []
    for line in lines:
        with suppress(msgspec.DecodeError):  # an edit by hand must not stand in a rollback's way
            events.append(msgspec.json.decode(line, type=Event))
    return events


def _sync(*paths: Path) -> None:
    """Force files and folders to disk, so that `current` never outlives what it points to."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
