"""Draw turns for a site's learner, and hand them over from a thread, so that no request waits."""

import logging
import random
import threading
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from lrp.core.targets import Target
from lrp.core.trace import Attempt
from lrp.dialects.needs import SHAPING
from lrp.errors import LrpError
from lrp.gateway.capture import answer_row, may_keep, request_row, response_row
from lrp.gateway.progress import Draw, Progress
from lrp.gateway.rollout import Arm
from lrp.gateway.route_body import to_json
from lrp.ledger.records import conversation_hash
from lrp.outcomes.rows import Pricing, ResponseRow
from lrp.policy.decider import passthrough_label
from lrp.providers.replayable import REPLAYED
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.messages import SampledTurn
from lrp.site.samples import MAX_TURN_BYTES, add_samples

INTERVAL_S = 0.5
MAX_WAITING, MAX_WAITING_BYTES = 5000, 64 * 2**20
_CLOSING_S = 5

log = logging.getLogger("lrp.gateway")


def draw(
    progress: Progress,
    arm: Arm,
    call: Mapping[str, Any],
    fields: tuple[Mapping[str, Any], Mapping[str, Any]],
    allowed: Iterable[Target],
) -> Draw | None:
    """Return a request that is drawn, as the guardrails left it and before LiteLLM changes it.

    Args:
        fields: Those that describe the request, and the caller's others.
    """
    request, trace, roll = progress.plan.request, progress.trace, random.random()
    taken_away = progress.held is None and trace.recommended != trace.anchor
    audit = roll >= arm.control.learn_rate
    if audit and not (taken_away and roll < arm.control.audit_rate):
        return None
    (body, rest), targets = fields, tuple(dict.fromkeys(allowed))
    decides = not (request.in_tool_loop or passthrough_label(request))
    comparable = trace.anchor in targets and len(targets) > 1
    if not (decides and comparable and request.needs <= REPLAYED and may_keep(trace, call, body)):
        return None
    shaping = {name: rest[name] for name in rest.keys() & SHAPING[trace.dialect or ""].split()}
    written = to_json({**shaping, **body})
    rate = arm.control.audit_rate if audit else arm.control.learn_rate
    return Draw(written, arm.key, targets, audit, rate) if len(written) <= MAX_TURN_BYTES else None


class Sampler:
    """A bounded queue of finished turns. What the site cannot take is dropped."""

    def __init__(self, site: Site) -> None:
        self._database = SiteDatabase(site, writable=True)
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._waiting: list[tuple[Progress, Draw, Any]] = []
        self._waiting_bytes = self._lost = 0
        self._thread = threading.Thread(target=self._run, name="lrp-samples", daemon=True)
        self._thread.start()

    def write(self, progress: Progress, drawn: Draw, answer: Any) -> None:
        """Queue a finished request, with the `response` that LiteLLM logged for it."""
        with self._lock:
            size = self._waiting_bytes + len(drawn.body)
            if size > MAX_WAITING_BYTES or len(self._waiting) >= MAX_WAITING:
                self._lose(1, "The site's database is too slow.")
            else:
                self._waiting.append((progress, drawn, answer))
                self._waiting_bytes = size

    def close(self) -> None:
        """Store what waits, unless the database hangs."""
        self._stop.set()
        self._thread.join(_CLOSING_S)

    def _run(self) -> None:
        with closing(self._database):
            while not self._stop.wait(INTERVAL_S):
                self._flush()
            self._flush()

    def _flush(self) -> None:
        with self._lock:
            taken, self._waiting, self._waiting_bytes = self._waiting, [], 0
        turns = []
        for each in taken:
            try:
                turns.append(_turn(*each))
            except Exception as error:  # its text may quote the request
                self._lose(1, f"{type(error).__name__}.")
        try:
            self._database.tidy()
            add_samples(self._database, turns)
        except Exception as error:
            cause = str(error) if isinstance(error, LrpError) else f"{type(error).__name__}."
            self._lose(len(turns), cause)

    def _lose(self, count: int, cause: str) -> None:
        before, self._lost = self._lost, self._lost + count
        if self._lost.bit_length() > before.bit_length():  # at each doubling
            log.warning("Samples lost so far: %d. %s", self._lost, cause)


def _turn(progress: Progress, drawn: Draw, answer: Any) -> SampledTurn:
    trace, workload = progress.trace, progress.plan.call.claimed_workload
    routed = progress.held is None
    served = _priced(progress, response_row(progress, answer), trace.final_attempt)
    # Bought again, a rejected answer would get a second chance, and its model too good a grade.
    discarded = (
        _priced(progress, answer_row(trace, attempt, said), attempt)
        for attempt, said, _ in progress.discarded
        if said and served
    )
    chosen = trace.recommended
    if trace.accepted or progress.plan.cascade:  # only the answer that was accepted can be audited
        chosen = served.target.identity if served else None
    return SampledTurn(
        at=trace.started_at,
        request=replace(request_row(progress, drawn.body), workload=workload or None),
        served=served,
        discarded=tuple(filter(None, discarded)),
        cascades=progress.plan.call.cascades,
        key=drawn.key,
        conversation=conversation_hash(trace.conversation_key or trace.request_id),
        allowed=drawn.allowed,
        policy=trace.policy_name if routed else None,
        chosen=chosen if routed else None,
        audit=drawn.audit,
        chance=drawn.chance,
    )


def _priced(
    progress: Progress, row: ResponseRow | None, attempt: Attempt | None
) -> ResponseRow | None:
    """Return an answer, unless it came from another group or from LiteLLM's own cache."""
    if not (row and row.usage and row.usage.input_tokens and attempt):
        return None
    if attempt.deployment not in progress.members:
        return None
    price = progress.offers[attempt.deployment].price
    return replace(row, pricing=Pricing.of(price, "gateway") if price else None)
