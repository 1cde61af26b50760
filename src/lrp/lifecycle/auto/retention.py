"""Delete a site's content: as it expires, or all at once."""

import math
import time

from lrp.lifecycle.auto.budget import erase_scratch
from lrp.lifecycle.auto.state import steer, steerings
from lrp.site.database import SiteDatabase
from lrp.site.graded import drop_graded_before
from lrp.site.policies import drop_policies
from lrp.site.samples import drop_samples_before
from lrp.site.spending import DAY_S

PURGED = "purged"
KEPT_S = 30 * DAY_S
# A turn that has waited for longer says little of today's traffic, and would hold up newer ones.
WAITING_S = 3600


def delete_expired(database: SiteDatabase, now: float) -> None:
    """Delete old content, and the policies that no group can go back to."""
    if drop_samples_before(database, now - WAITING_S) + drop_graded_before(database, now - KEPT_S):
        database.erase_deleted()
    with database.exclusively():
        kept = {name for steering in steerings(database).values() for name in steering.kept}
        drop_policies(database, kept)


def purge(database: SiteDatabase) -> int:
    """Delete all stored prompts and answers, and count the requests. Live policies stay."""
    with database.exclusively():
        count = drop_samples_before(database, math.inf) + drop_graded_before(database, math.inf)
        for group in steerings(database):
            steer(database, group, lambda steering, at: steering.forget(at))
        database.put(PURGED, time.time())  # the learner drops what it is working on
    erase_scratch(database.site.scratch)
    database.erase_deleted()
    return count
