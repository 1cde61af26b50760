"""What people can do to a site. None of it needs a learner, or waits for one that hangs."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from lrp.errors import ConfigError, InputError
from lrp.lifecycle.auto import retention
from lrp.lifecycle.auto.lease import kill_learner
from lrp.lifecycle.auto.state import SteeringStep, steer, steerings
from lrp.lifecycle.auto.steering import Steering
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.graded import read_graded, write_graded
from lrp.site.status import Change

_T = TypeVar("_T")


def pause(site: Site, group: str | None = None) -> list[Change]:
    """Send everything to the anchor, and spend nothing."""
    return _steer_groups(site, group, Steering.pause)


def resume(site: Site, group: str | None = None) -> list[Change]:
    """Go on from where `pause` stopped."""
    return _steer_groups(site, group, Steering.resume)


def approve(site: Site, group: str | None = None) -> list[Change]:
    """Let the policies that wait go live. If none does, let tool loops pass half of the traffic."""

    def approve_all(database: SiteDatabase) -> list[Change]:
        with database.exclusively():
            groups = _groups(database, group)
            names = [name for name, steering in groups.items() if steering.held] or groups
            return [change for name in names for change in steer(database, name, Steering.approve)]

    return _writing(site, approve_all)


def purge(site: Site) -> int:
    """Delete all stored prompts and answers, and count the requests."""
    return _writing(site, retention.purge)


def export(site: Site, out: Path, group: str | None = None) -> int:
    """Write a group's graded requests to a new folder that `lrp fit` reads, and count them."""
    if out.is_file() or any(out.glob("[!.]*")):
        raise InputError(f"{out} is not an empty folder. Name a new one.")
    with closing(SiteDatabase(site)) as database:
        if len(groups := _groups(database, group)) != 1:
            raise InputError(f"Name one group with --group: {', '.join(groups)}.")
        [steering] = groups.values()
        method, since = steering.settings.method, time.time() - retention.KEPT_S
        requests = list(read_graded(database, steering.group, method, since=since))
    if not requests:
        raise InputError(f"{site.path} holds no graded requests yet. `lrp status` says why.")
    write_graded(out, requests)
    return len(requests)


def _steer_groups(site: Site, group: str | None, step: SteeringStep) -> list[Change]:
    def steer_all(database: SiteDatabase) -> list[Change]:
        with database.exclusively():
            names = _groups(database, group)
            return [change for name in names for change in steer(database, name, step)]

    return _writing(site, steer_all)


def _groups(database: SiteDatabase, group: str | None) -> dict[str, Steering]:
    known = steerings(database)
    if group is not None and group not in known:
        raise InputError(f"The site has no group {group!r}. It has: {', '.join(known)}.")
    return known if group is None else {group: known[group]}


def _writing(site: Site, work: Callable[[SiteDatabase], _T]) -> _T:
    with closing(SiteDatabase(site, writable=True)) as database:
        try:
            return work(database)
        except ConfigError as error:  # a learner that froze as it wrote keeps SQLite's lock
            if not (database.sqlite and "locked" in str(error) and kill_learner(site)):
                raise
            return work(database)
