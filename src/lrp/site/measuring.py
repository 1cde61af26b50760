"""The figures of a site that take a pass over its ledger or its feedback.

The learner keeps them in the site's database, where gateways only read them.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from statistics import fmean

import msgspec
import sqlalchemy as sa

from lrp.evaluate.intervals import Measure
from lrp.ledger import schema
from lrp.ledger.database import Database, sqlite_file
from lrp.ledger.report.schema import GroupSaving
from lrp.site.database import SiteDatabase
from lrp.site.messages import TaskFeedback
from lrp.site.schema import feedback as feedback_table

MEASUREMENT = "measurement"
# Measuring may take one part in this many of the learner's time.
REST = 20
_QUICK_REQUESTS = 50_000
_Z = 1.96


class ArmFeedback(msgspec.Struct, frozen=True):
    """The mean outcome of one arm's conversations, with its 95% interval."""

    conversations: int
    outcome: Measure


class Measurement(msgspec.Struct, frozen=True, kw_only=True):
    """The saving and the feedback of every group.

    Attributes:
        took_s: The processor time that it took.
        inputs: Changes whenever the ledger or the feedback does.
        feedback: By group, then by arm, under the latest policy that had any.
    """

    at: float = 0.0
    took_s: float = 0.0
    inputs: str = ""
    savings: dict[str, GroupSaving] = {}
    feedback: dict[str, dict[str, ArmFeedback]] = {}


def stored_measurement(database: SiteDatabase) -> Measurement:
    """Return what the learner measured last."""
    return database.get(MEASUREMENT, Measurement) or Measurement()


def current_measurement(database: SiteDatabase) -> Measurement:
    """Measure, unless nothing has changed, or that is slow and the learner is keeping up."""
    stored = stored_measurement(database)
    slow = sum(group.total.requests for group in stored.savings.values()) > _QUICK_REQUESTS
    if slow and time.time() - stored.at < 3 * REST * stored.took_s:
        return stored
    return measure(database, stored)


def measure(database: SiteDatabase, earlier: Measurement) -> Measurement:
    """Measure now. If the inputs have not changed, the earlier figures still hold."""
    at, ledger, table = time.time(), database.site.ledger_location, feedback_table
    with database.transaction() as connection:
        said = connection.execute(sa.select(sa.func.count(), sa.func.max(table.c.at))).one()
    requests = _count_requests(ledger)
    if (inputs := f"{requests} {tuple(said)}") == earlier.inputs:
        return msgspec.structs.replace(earlier, at=at)
    savings, began = {}, time.thread_time()
    if requests:
        from lrp.ledger.report.arms import measure_ledger  # Polars is slow to import

        began = time.thread_time()
        savings = measure_ledger(ledger)
    feedback = compare_feedback(database.feedback())
    took_s = time.thread_time() - began
    return Measurement(at=at, took_s=took_s, inputs=inputs, savings=savings, feedback=feedback)


def compare_feedback(feedback: Iterable[TaskFeedback]) -> dict[str, dict[str, ArmFeedback]]:
    """Return each arm's outcomes. A word on a whole conversation overrides those on its parts."""
    given = [said for said in feedback if said.policy is not None]
    first_heard = dict.fromkeys((said.group, said.policy) for said in given)
    latest = dict(first_heard.keys())
    conversations: dict[tuple[str, bool, str], list[TaskFeedback]] = defaultdict(list)
    for said in given:
        if said.policy == latest[said.group]:
            conversations[said.group, said.routed, said.conversation].append(said)
    outcomes: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for (group, routed, _), parts in conversations.items():
        whole = [said for said in parts if said.request_id is None]
        outcomes[group, routed].append(fmean(said.outcome for said in whole or parts))
    compared: dict[str, dict[str, ArmFeedback]] = defaultdict(dict)
    for (group, routed), values in sorted(outcomes.items(), reverse=True):
        arm = "routed" if routed else "control"
        compared[group][arm] = ArmFeedback(len(values), _wilson(fmean(values), len(values)))
    return dict(compared)


def _wilson(mean: float, count: int) -> Measure:
    """Return the interval for outcomes of 0 or 1, which vary the most that any can."""
    middle = (count * mean + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * (count * mean * (1 - mean) + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    return Measure(mean, middle - reach, middle + reach).within(0, 1)


def _count_requests(ledger: str) -> int:
    """Count the rows. A ledger is missing or empty until a gateway has started."""
    if (file := sqlite_file(ledger)) and not Path(file).exists():
        return 0
    with closing(Database(ledger)) as database, database.transaction() as connection:
        if not sa.inspect(connection).has_table(schema.requests.name):
            return 0
        return connection.scalar(sa.select(sa.func.count()).select_from(schema.requests)) or 0
