"""Decide in which order a request tries the deployments of its group."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import HTTPException
from msgspec.structs import replace

from lrp.core.decision import Call
from lrp.errors import LrpError, NoEligibleTarget
from lrp.gateway.advice import Advice, Adviser, Question, with_state
from lrp.gateway.conversations import Conversations
from lrp.gateway.eligibility import Catalogue
from lrp.gateway.flight import Flight
from lrp.gateway.groups import Deployment, Rules
from lrp.gateway.lineup import Lineup
from lrp.ledger.rows import Entry

POLICY_ERROR = "routing-policy-error"
NO_TARGET = "no-eligible-target"
_QUIET_S = 10
_MAX_LINEUPS = 1024

log = logging.getLogger("lrp.gateway")


class Planner:
    """Eligibility, then the policy, then the mode."""

    def __init__(self, adviser: Adviser | None) -> None:
        self.catalogue = Catalogue()
        self._adviser = adviser
        self._lineups: dict[tuple[int, ...], Lineup] = {}
        self._complained_at = -float("inf")

    async def plan(
        self,
        flight: Flight,
        rules: Rules,
        body: Mapping[str, Any],
        group: Sequence[Deployment],
        eligible: Sequence[Deployment],
    ) -> None:
        """Rank `eligible`, a part of `group`, and note the decision in the flight's entry.

        Raises:
            HTTPException: If the policy fails and the group fails closed.
        """
        entry, lineup = flight.entry, self._lineup(group, eligible)
        entry.offers, entry.anchor = lineup.offers, lineup.anchor
        order: Sequence[int] = range(len(lineup.offers))
        if self._adviser is None or rules.mode == "baseline":
            entry.outcome = "baseline"
        elif advice := await self._ask(self._adviser, flight, rules, body):
            _record(entry, advice)
            order = advice.order if rules.mode == "enforce" else order
        flight.ranking, flight.prices = lineup.ranking(tuple(order)), dict(lineup.prices)

    def _lineup(self, group: Sequence[Deployment], eligible: Sequence[Deployment]) -> Lineup:
        # LiteLLM makes a new `model_info` whenever it changes a deployment.
        epoch = self._adviser.epoch if self._adviser else 0
        key = epoch, len(group), *[id(each["model_info"]) for each in (*group, *eligible)]
        if key not in self._lineups:
            if len(self._lineups) >= _MAX_LINEUPS:
                self._lineups.clear()
            self._lineups[key] = Lineup(group, eligible, self.catalogue, self._adviser)
        return self._lineups[key]

    async def _ask(
        self, adviser: Adviser, flight: Flight, rules: Rules, body: Mapping[str, Any]
    ) -> Advice | None:
        entry, caller, began = flight.entry, flight.caller, time.perf_counter()
        call = Call(
            group=entry.group,
            offers=entry.offers,
            project=caller.project,
            environment=caller.environment,
            conversation_key=caller.key,
        )
        try:
            # In shadow, who served is the first target every time. Told so, the policy would
            # keep each tool loop there, and the ledger would not show what enforcing changes.
            if rules.mode == "enforce":
                recall = Conversations(adviser.state).recall
                served, cache = await with_state(
                    adviser.state, lambda: recall(caller.thread, flight.request)
                )
                call = replace(call, served=served, cache=cache)
            dialect, share = entry.dialect or "", rules.include_request
            return await adviser.advise(
                Question(flight.request, call, dialect, body, share, caller.source)
            )
        except Exception as error:  # left to LiteLLM, it would be a 500 that quotes the error
            self._on_error(flight, rules, error)
            return None
        finally:
            entry.policy_ms = (time.perf_counter() - began) * 1000

    def _on_error(self, flight: Flight, rules: Rules, error: Exception) -> None:
        if rules.mode == "enforce" and isinstance(error, NoEligibleTarget):
            raise refuse_unfit(flight, [str(error)]) from None
        if time.monotonic() - self._complained_at > _QUIET_S:
            self._complained_at = time.monotonic()
            cause = error if isinstance(error, LrpError) else type(error).__name__
            log.error("No decision for the group %r: %s", flight.entry.group, cause)
        if rules.mode == "shadow":
            flight.entry.outcome = "shadow_error"
        elif rules.on_error == "fallback":
            flight.entry.outcome = "fallback"
        else:
            flight.entry.outcome, flight.entry.error_class = "fail_closed", POLICY_ERROR
            raise HTTPException(502, {"error": POLICY_ERROR}) from None


def refuse_unfit(flight: Flight, reasons: Sequence[str]) -> HTTPException:
    """Return the error for a request that no target can take."""
    flight.entry.outcome, flight.entry.error_class = "no_eligible_target", NO_TARGET
    return HTTPException(400, {"error": f"{NO_TARGET}: {'; '.join(reasons).rstrip('.')}."})


def _record(entry: Entry, advice: Advice) -> None:
    if advice.withheld is None:
        entry.probability = advice.probability
    else:
        entry.mode = "shadow"
    entry.outcome = "selected" if entry.mode == "enforce" else "shadow_recommended"
    chosen = advice.order[0] if advice.withheld is None else advice.withheld
    entry.recommended = entry.offers[chosen].target
    entry.bundle_version, entry.signals = advice.version, advice.signals
    entry.label, entry.estimates = advice.label, advice.estimates
