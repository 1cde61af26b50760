"""Put a site into any state, with no gateway or learner."""

import time
import uuid

from lrp.site.spending import Purchase, reserve, settle
from lrp.site.status import LEARNER, Change, GroupProgress, LearnerReport


def progress(stage="learning", group="auto", **fields):
    usual = {"anchor": "strong", "waiting_for": "It needs 100 more grades."}
    return GroupProgress(group=group, stage=stage, **usual | fields)


def report(database, *groups, **fields):
    """Write what a learner with a budget of $5 would."""
    usual = {"at": time.time(), "daily_budget_usd": 5.0}
    database.put(LEARNER, LearnerReport(groups=list(groups), **usual | fields))


def spend(database, usd, *, group="auto", at=None):
    purchase = Purchase(uuid.uuid4().hex, group, {("key", False): 1.0})
    reserve(database, purchase, usd, budget_usd=1e9, now=at or time.time())
    settle(database, purchase.name, usd)


def change(action, reason="Quality held.", **fields):
    usual = {"at": time.time(), "group": "auto", "policy": "p1", "share": 0.1}
    return Change(action=action, reason=reason, **usual | fields)
