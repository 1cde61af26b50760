"""Keep each group's steering in the site's database, together with all that follows from it.

The database is the only copy. The learner and people's commands each load, change and store it in
one transaction, so a command needs no learner.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from lrp.graders import FileGrader
from lrp.lifecycle.auto.setup import LearnedGroup, LearnerSetup, MirroredModel
from lrp.lifecycle.auto.steering import Steering, SteeringSettings
from lrp.providers.prompt import digest
from lrp.site.database import SiteDatabase
from lrp.site.status import LEARNER, Change, LearnerReport

_STEERING, _REVISIONS, _PROBLEMS = "steering/", "revisions/", "problems"

SteeringStep = Callable[[Steering, float], Iterable[Change] | None]


def steerings(database: SiteDatabase) -> dict[str, Steering]:
    """Return the state of each group. Only `steer` changes it."""
    return database.get_all(_STEERING, Steering)


def steer(database: SiteDatabase, group: str, step: SteeringStep) -> list[Change]:
    """Apply a step to a group's steering at the present time, and publish what has changed."""
    with database.exclusively():
        steering = database.get(_STEERING + group, Steering)
        if steering is None:
            return []
        changes = list(step(steering, time.time()) or ())
        _store(database, steering)
        for change in changes:
            database.add_change(change)
        write_report(database)
    return changes


def write_report(
    database: SiteDatabase, problems: Mapping[str, str] | None = None, **fields: Any
) -> None:
    """Bring the report that people read up to date.

    Args:
        problems: What holds up each group, which is shown before what it waits for. By
            default, the same as last time.
    """
    with database.exclusively():
        report = database.get(LEARNER, LearnerReport) or LearnerReport(
            daily_budget_usd=0, groups=[]
        )
        if problems is None:
            problems = database.get(_PROBLEMS, dict[str, str]) or {}
        else:
            database.put(_PROBLEMS, problems)
        groups = [steering.progress() for steering in steerings(database).values()]
        for number, group in enumerate(groups):
            if group.stage != "paused" and (problem := problems.get(group.group)):
                groups[number] = replace(group, waiting_for=f"{problem} {group.waiting_for}")
        database.put(LEARNER, replace(report, groups=groups, **fields))


def grading_of(grading: FileGrader | MirroredModel, check: FileGrader | None) -> str:
    """Return a text that changes with the judge, or with the code of the grader or the check."""
    graded = grading.fingerprint if isinstance(grading, FileGrader) else grading.revision
    return graded + (check.fingerprint if check else "")


def open_groups(database: SiteDatabase, setup: LearnerSetup, grading: str) -> None:
    """Give a state to each group that has none, so that its first requests are sampled."""
    with database.exclusively():
        known = steerings(database)
        for group in (group for group in setup.groups if group.name not in known):
            steering = Steering(group=group.name, settings=_settings(group, setup, grading))
            steering.paused = any(other.paused for other in known.values())
            _store(database, steering)
        report = database.get(LEARNER, LearnerReport)
        if report is None or report.stopped:
            write_report(
                database, {}, at=0.0, daily_budget_usd=setup.daily_budget_usd, stopped=False
            )


def configure_groups(database: SiteDatabase, setup: LearnerSetup, grading: str) -> None:
    """Make the setup's groups the site's only ones, and have each take its present settings."""
    with database.exclusively():
        open_groups(database, setup, grading)
        for name in steerings(database).keys() - {group.name for group in setup.groups}:
            database.remove(_STEERING + name)
            database.remove_control(name)
        for group in setup.groups:
            _configure(database, group, _settings(group, setup, grading))


def _configure(database: SiteDatabase, group: LearnedGroup, settings: SteeringSettings) -> None:
    revisions = {str(model.target): model.revision for model in group.models}
    before = revisions | (database.get(_REVISIONS + group.name, dict[str, str]) or {})
    # A candidate that has become another model under the same name leaves, and then joins.
    same = tuple(name for name in settings.candidates if before[name] == revisions[name])
    if same != settings.candidates:
        steer(
            database, group.name, lambda s, at: s.configure(replace(settings, candidates=same), at)
        )
    steer(database, group.name, lambda steering, at: steering.configure(settings, at))
    database.put(_REVISIONS + group.name, revisions)


def _settings(group: LearnedGroup, setup: LearnerSetup, grading: str) -> SteeringSettings:
    anchor, *candidates = (str(model.target) for model in group.models)
    prices = {str(model.target): msgspec.to_builtins(model.price) for model in group.models}
    return SteeringSettings(
        anchor=anchor,
        candidates=tuple(candidates),
        prices=digest(prices)[:16],
        method=digest(grading, group.anchor.revision, setup.max_calls)[:16],
        retain=setup.retain,
        sample_rate=setup.sample_rate,
        approve=setup.approve,
    )


def _store(database: SiteDatabase, steering: Steering) -> None:
    database.put(_STEERING + steering.group, steering)
    database.set_control(steering.group, steering.control())
