"""See that a site has one active learner: in its folder, and among all that share its database."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil
from filelock import FileLock, Timeout

from lrp.site.database import SiteDatabase
from lrp.site.folder import Site

LEARNER_MODULE = "lrp.lifecycle.auto.learner"
LEASE_S = 15.0
_DOCUMENT = "lease"


class LeaseLost(BaseException):
    """Another learner has taken over. No handler of ordinary failures may go on after that."""


class _Claim(msgspec.Struct, frozen=True):
    holder: str
    renewals: int = 0


class Lease:
    """The right to learn. It lapses when a rival, by its own clock, sees no renewal for a while.

    Args:
        holder: A learner that is restarted under the same name goes on at once.
    """

    def __init__(self, database: SiteDatabase, holder: str) -> None:
        self.database, self._holder = database, holder
        self._folder_lock = FileLock(database.site.learner_lock, timeout=0, mode=0o600)
        self._seen: _Claim | None = None
        self._seen_at = 0.0

    def lock_folder(self) -> bool:
        """Try to become the only learner in the site's folder, for as long as the process lives."""
        if not self._folder_lock.is_locked:
            with suppress(Timeout):
                self._folder_lock.acquire()
                with suppress(OSError):  # a full disk
                    _pid_file(self.database.site).write_text(str(os.getpid()))
        return self._folder_lock.is_locked

    def take(self) -> bool:
        """Try to become the active learner. The folder must be locked."""
        with self.database.exclusively():
            claim = self.database.get(_DOCUMENT, _Claim)
            if claim != self._seen:
                self._seen, self._seen_at = claim, time.monotonic()
            lapsed = time.monotonic() - self._seen_at > LEASE_S
            free = self.database.sqlite or claim is None or claim.holder == self._holder or lapsed
            if free:
                self.database.put(_DOCUMENT, _Claim(self._holder))
        return free

    @contextmanager
    def held(self, *, renew: bool = False) -> Iterator[None]:
        """Open a transaction in which this learner is still the active one.

        Raises:
            LeaseLost: If it is not.
        """
        with self.database.exclusively():
            claim = self.database.get(_DOCUMENT, _Claim)
            if claim is None or claim.holder != self._holder:
                raise LeaseLost
            if renew:
                self.database.put(_DOCUMENT, _Claim(self._holder, claim.renewals + 1))
            yield

    def release(self) -> None:
        """Let another learner take over without waiting."""
        with self.held():
            self.database.remove(_DOCUMENT)


def kill_learner(site: Site) -> bool:
    """End the learner that works in a site's folder, if one does. Its supervisor starts another."""
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int(_pid_file(site).read_text()))
        if process.cmdline()[-2:] == [LEARNER_MODULE, str(site.path.resolve())]:
            process.kill()
            return True
    return False


def _pid_file(site: Site) -> Path:
    return site.learner_lock.with_suffix(".pid")
