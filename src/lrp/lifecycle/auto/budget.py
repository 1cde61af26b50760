"""Spend the day's budget through the stages' own limits, and share it between keys and groups.

A stage writes the most that each call can cost to a journal before it makes the call. A purchase
is settled from that journal, so after a crash it is charged for its calls and not its reservation.
"""

import asyncio
import shutil
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from pathlib import Path

from lrp.outcomes.journal import peek, state_folder
from lrp.providers.budget import Charge
from lrp.site.database import SiteDatabase
from lrp.site.spending import DAY_S, Purchase, reserve, settle, used_today

OUT = "out.jsonl"
_JOURNAL = state_folder(Path(OUT)) / "spend.jsonl"
# A purchase first reserves this much for each call, up to this share of the day's budget.
_CALL_USD, _FIRST_SHARE = 0.05, 1 / 8
# The share of the budget that one key or group must leave at midnight: alone, and beside others.
_KEPT_ALONE, _KEPT_FOR_OTHERS = 0.1, 0.5
# The share that all must leave while a policy is live, so that it is watched all day.
_KEPT_BY_LEARNING, _KEPT_BY_AUDITS = 0.2, 0.05

# Given the most that all its runs may spend, a stage says whether that limit held it back.
PaidStage = Callable[[float], Awaitable[bool]]


class Allowance:
    """What each key and each group may still spend today.

    What is kept back for the others shrinks to nothing as the day ends, so none of it is wasted.

    Args:
        live: A policy routes in some group.
    """

    def __init__(
        self, budget_usd: float, used: dict[tuple[str, str], float], now: float, *, live: bool
    ) -> None:
        self.left_usd, self._live = budget_usd - sum(used.values()), live
        self._budget_usd, self._rest_of_day = budget_usd, 1 - now % DAY_S / DAY_S
        self._groups, self._keys = defaultdict[str, float](float), defaultdict[str, float](float)
        for (group, key), usd in used.items():
            self.charge(group, key, usd)

    def charge(self, group: str, key: str, usd: float) -> None:
        """Count a cost against a group and a key. Even a cost of 0 makes them known."""
        self._groups[group] += usd
        self._keys[key] += usd

    def allows(self, group: str, key: str, *, audit: bool = False) -> bool:
        """Say whether a sample may be bought: neither has used its part, nor have all together."""
        by_all = (_KEPT_BY_AUDITS if audit else _KEPT_BY_LEARNING) if self._live else 0.0
        by_key = _KEPT_FOR_OTHERS if len(self._keys) > 1 else _KEPT_ALONE
        by_group = _KEPT_FOR_OTHERS if len(self._groups) > 1 else 0.0
        free_usd = self._budget_usd * self._freed(by_all)
        return (
            self._keys[key] <= free_usd * self._freed(by_key)
            and self._groups[group] <= free_usd * self._freed(by_group)
            and (not self._live or sum(self._keys.values()) <= free_usd)
        )

    def _freed(self, kept: float) -> float:
        return 1 - kept * self._rest_of_day


class DailyBudget:
    """The budget of a site, for the tasks of one event loop."""

    def __init__(self, database: SiteDatabase, usd: float) -> None:
        self._database, self.usd = database, usd
        self._running: set[str] = set()
        self._changed = asyncio.Condition()

    def allowance(self) -> Allowance:
        now, live = time.time(), any(each.policy for each in self._database.controls().values())
        return Allowance(self.usd, used_today(self._database, now), now, live=live)

    async def spend(self, purchase: Purchase, calls: int, stage: PaidStage) -> bool:
        """Run a stage, and again with a larger reservation while its limit holds it back.

        It must write to `OUT` in the purchase's folder. Return False if the budget did not suffice.
        """
        folder = self._database.site.scratch / purchase.name
        wanted = min(_CALL_USD * calls, _FIRST_SHARE * self.usd)
        while True:
            alone, granted = not self._running, 0.0
            if wanted:
                granted = reserve(
                    self._database, purchase, wanted, budget_usd=self.usd, now=time.time()
                )
            self._running.add(purchase.name)
            try:
                held_back = await stage(cost_of(folder) + granted)
            finally:
                self._running.remove(purchase.name)
                async with self._changed:
                    self._changed.notify_all()
                if wanted:
                    settle(self._database, purchase.name, cost_of(folder), now=time.time())
            if not held_back or (alone and granted < wanted):
                return not held_back
            if granted < wanted:  # the others may give back what it lacks
                async with self._changed:
                    await self._changed.wait_for(lambda: not self._running)
            wanted = max(4 * wanted, _CALL_USD)


def cost_of(folder: Path) -> float:
    """Return the most that the calls of the purchase in a folder can have cost."""
    charges = peek(folder / _JOURNAL, Charge).values()
    return sum((charge.usd + (charge.doubt_usd or 0) for charge in charges), 0.0)


def erase_scratch(folder: Path) -> None:
    """Delete the content under a folder. The journals of spending hold none, and stay."""
    for file in list(folder.rglob("*")):
        if not (file.is_dir() or file.match(str(_JOURNAL))):
            file.unlink(missing_ok=True)


def close_scratch(database: SiteDatabase, in_use: Collection[Path] = ()) -> None:
    """Settle the purchases that a failure cut short, and delete all of their files."""
    scratch = database.site.scratch
    for folder in set(scratch.glob("*/")) - set(in_use):
        erase_scratch(folder)
        for purchase in folder.glob("*/"):
            settle(database, purchase.relative_to(scratch).as_posix(), cost_of(purchase))
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
