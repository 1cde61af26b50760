"""The active learner's side jobs: keep the status up to date, and call the webhook."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Self

from lrp.errors import LrpError
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.measuring import MEASUREMENT, REST, measure, stored_measurement
from lrp.site.overview import SILENT_AFTER_S, SiteStatus
from lrp.site.timeline import TIMELINE, extended
from lrp.site.webhook import deliver

_PAUSE_S = 1.0
_LONGEST_RETRY_S = 300.0
_LAST_TURN_S = 2.0

log = logging.getLogger("lrp.site")


class Reporter:
    """Runs each job in a thread of its own, for the length of a `with` block.

    Neither can hold up the other or the learner, and all that they remember is in the database.
    """

    def __init__(self, site: Site, *, webhook: str | None = None) -> None:
        self._site, self._webhook, self._stop = site, webhook, threading.Event()
        self._reader = SiteDatabase(site)
        self._threads = [
            threading.Thread(target=self._repeat, args=job, name="lrp-reporter", daemon=True)
            for job in (("Measuring the saving", self._record), ("The webhook", self._post))
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(_LAST_TURN_S)
        if not self._threads[0].is_alive():  # closing would wait for a read that hangs
            self._reader.close()

    def _repeat(self, name: str, job: Callable[[SiteDatabase], float]) -> None:
        """Do a job, rest for as long as it says, and back off while it fails."""
        retry_s = _PAUSE_S
        with closing(SiteDatabase(self._site, writable=True)) as database:
            while not self._stop.is_set():
                try:
                    rest_s, retry_s = job(database), _PAUSE_S
                except Exception as error:
                    cause = error if isinstance(error, LrpError) else type(error).__name__
                    log.warning("%s failed, and will be tried again: %s", name, cause)
                    rest_s, retry_s = retry_s, min(2 * retry_s, _LONGEST_RETRY_S)
                self._stop.wait(max(rest_s, _PAUSE_S))

    def _record(self, database: SiteDatabase) -> float:
        return REST * record_status(database, self._reader)

    def _post(self, database: SiteDatabase) -> float:
        if trouble := deliver(database, self._webhook):
            raise LrpError(f"{trouble}.")
        return 0.0


def record_status(database: SiteDatabase, reader: SiteDatabase | None = None) -> float:
    """Store a new measurement, and add to each timeline. Return the seconds that it took.

    An idle site is only read, but for a rare note that its measurement still holds.

    Args:
        reader: Does the reading. On SQLite, a writer that reads keeps the others waiting.
    """
    reader = reader or database
    began, earlier = time.monotonic(), stored_measurement(reader)
    measurement = measure(reader, earlier)
    changed = measurement.inputs != earlier.inputs
    if changed or measurement.at - earlier.at > SILENT_AFTER_S / 2:
        database.put(MEASUREMENT, measurement)
    status = SiteStatus.read(reader, measurement)
    for group in status.groups:
        past = group.timeline
        if not past or past[-1] != group.moment(past[-1].at):
            database.put(TIMELINE + group.progress.group, extended(past, group.moment(status.at)))
    return measurement.took_s if changed else time.monotonic() - began
