"""A spending limit that counts calls in flight, and those of earlier runs.

Before a call is sent, the most that it can cost is written to a file; its real cost replaces
that when the reply comes. So a call that timed out, gave no usage, or was cut off by a kill
stays at its worst case, and no number of restarts can carry a run past its limit.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from lrp.outcomes.journal import DiskFull, Journal
from lrp.outcomes.rows import Row


class Charge(Row, frozen=True, tag="lrp.charge.v1"):
    """The cost of one call in USD if `confirmed`, and otherwise the most that it can be.

    Attributes:
        doubt_usd: What a confirmed call may have cost beyond that, at rates that its price lacks.
        overran: The target, if the call passed its cap or the most that it should have cost.
    """

    call: int
    usd: float
    confirmed: bool = False
    doubt_usd: float | None = None
    overran: str | None = None

    @property
    def key(self) -> int:
        return self.call

    @property
    def final(self) -> bool:
        return self.confirmed


class Bound(NamedTuple):
    """What a call may cost.

    Attributes:
        room_usd: What it needs to run beside others: more than `most_usd`, if that is in doubt.
        capped: If not, it may cost more than either, so it runs alone.
    """

    most_usd: float
    room_usd: float
    capped: bool


class NotSent(Exception):
    """The limit does not allow this call. The argument is the row's `error_class`."""


class Budget:
    """The money of one output file, for the tasks of one event loop.

    Args:
        paid_usd: What the file's rows show, in case the file was moved without its charges.

    Attributes:
        spent_usd: The cost of all calls whose cost is known.
        unconfirmed_usd: The most that the finished calls can have cost beyond that.
        overruns: By target, the dearest call of any run that passed its bounds.
    """

    def __init__(self, charges: Journal[Charge], limit: float | None, paid_usd: float = 0) -> None:
        self._charges, self._limit = charges, limit
        unlisted = paid_usd - sum(charge.usd for charge in charges.rows.values())
        if unlisted > 1e-9:
            charges.append(Charge(len(charges.rows), unlisted, confirmed=True))
        self.spent_usd = sum(c.usd for c in charges.rows.values() if c.confirmed)
        doubts = ((c.doubt_usd or 0) if c.confirmed else c.usd for c in charges.rows.values())
        self.unconfirmed_usd = sum(doubts)
        self.overruns: dict[str, float] = {}
        for charge in charges.rows.values():
            self._note_overrun(charge)
        self._held: dict[int, float] = {}
        self._queue = asyncio.Lock()
        self._settled = asyncio.Event()
        self._unbounded = self._spend_unknown = False

    @property
    def left_usd(self) -> float:
        """What the limit leaves, before the calls in flight."""
        limit = math.inf if self._limit is None else self._limit
        return max(limit - self.spent_usd - self.unconfirmed_usd, 0)

    async def hold(self, worst_case: Callable[[], Bound]) -> Charge:
        """Wait until a call fits beside those in flight, and set its worst case aside.

        Args:
            worst_case: Asked again after each wait, as the calls that end may show it to be wrong.

        Raises:
            NotSent: If it would not fit even with none in flight.
        """
        async with self._queue:  # first come, first served, so that cheap calls starve no dear one
            while not self._fits(bound := worst_case()):
                self._settled.clear()
                await self._settled.wait()
            charge = Charge(len(self._charges.rows), bound.most_usd)
            self._charges.append(charge)
            self._held[charge.call], self._unbounded = bound.room_usd, not bound.capped
            return charge

    def settle(
        self, charge: Charge, usd: float | None, doubt_usd: float = 0, overran: str | None = None
    ) -> None:
        """Record what a held call cost, or None if that is unknown."""
        del self._held[charge.call]
        if usd is None:
            self.unconfirmed_usd += charge.usd
            self._spend_unknown |= self._unbounded
        else:
            self.spent_usd += usd
            self.unconfirmed_usd += doubt_usd
            self._note_overrun(known := Charge(charge.call, usd, True, doubt_usd or None, overran))
            with suppress(DiskFull):  # the answer matters more; the next hold stops the run
                self._charges.append(known)
        self._settled.set()

    def _note_overrun(self, charge: Charge) -> None:
        if target := charge.overran:
            cost = charge.usd + (charge.doubt_usd or 0)
            self.overruns[target] = max(self.overruns.get(target, 0), cost)

    def _fits(self, bound: Bound) -> bool:
        if self._limit is None:
            return True
        if self._spend_unknown:
            raise NotSent("spend_evidence_unavailable")
        if bound.most_usd > self.left_usd:
            raise NotSent("spend_limit_reached")
        shared = bound.capped and not self._unbounded
        return not self._held or (
            shared and bound.room_usd + sum(self._held.values()) <= self.left_usd
        )
