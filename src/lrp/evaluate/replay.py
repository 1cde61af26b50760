"""Run stored predictions through the decision that serving uses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from lrp.bundle.manifest import Manifest
from lrp.core.arrays import Codes, Floats
from lrp.core.decision import Call, Label, Offer
from lrp.dialects.request import Request
from lrp.errors import NoEligibleTarget
from lrp.evaluate.conversations import cached_conversations
from lrp.evaluate.evidence import Evidence, stored_requests
from lrp.evaluate.intervals import percentile
from lrp.evaluate.scores import Routes
from lrp.features.answers import BLANK
from lrp.model.predictions import Prediction
from lrp.model.scorer import SeenAnswer, Shifts
from lrp.outcomes.grades import Status
from lrp.policy.cascade import CallResult, Cascade, plan_cascade
from lrp.policy.config import Config, by_name
from lrp.policy.decider import Decider
from lrp.policy.decision import within_latency
from lrp.policy.memory import conversation_of

_CHUNK = 8192
_SELECTED = (Label.CHEAPEST_ABOVE_FLOOR, Label.VALUE_ABOVE_FLOOR)
_UNPREDICTED = (Label.IMAGE_PASSTHROUGH, Label.NO_REQUEST_CONTENT)


@dataclass(frozen=True)
class Replay:
    """What a policy decided for each request. Matrices are (requests, trained targets).

    Attributes:
        choice: The chosen column.
        shares: The chance of each column. A mix is scored by these, and not by one lucky draw.
        discarded: The calls of a cascade whose answers the caller did not get.
        est_cost: NaN where unknown, as is `tuned_cost`.
        eligible: The targets that fit the request, and pass the latency gate.
        allowed: Those of them that also pass the floor.
        safest: Where the request goes in place of a target that is not allowed.
        value_scale: The factor on the value of quality.
    """

    choice: Codes
    shares: Floats
    discarded: NDArray[np.bool_]
    label: NDArray[np.object_]
    est_cost: Floats
    tuned_cost: Floats
    eligible: NDArray[np.bool_]
    allowed: NDArray[np.bool_]
    safest: Codes
    value_scale: Floats

    @property
    def routes(self) -> Routes:
        """The answers and the calls, by which the policy is scored and billed."""
        return Routes(self.shares, self.shares + self.discarded)

    @cached_property
    def selectable(self) -> NDArray[np.bool_]:
        """Where the selection rule decided, the targets that it chose among."""
        selected = np.isin(self.label, [str(label) for label in _SELECTED])
        return np.asarray(self.allowed & ~np.isnan(self.est_cost) & selected[:, None])

    def always(self, column: int) -> Codes:
        """Return the choices of a policy that uses one target wherever that is allowed."""
        return np.where(self.allowed[:, column], column, self.safest)

    @staticmethod
    def join(parts: "list[Replay]") -> "Replay":
        """Return the requests of all the parts, in order."""
        return Replay(
            *(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Replay))
        )


def shares_of(choice: Codes, targets: int) -> Floats:
    """Return choices as the share of each request that goes to each target, as a mix has it."""
    return np.eye(targets)[choice]


def replay(
    manifest: Manifest,
    config: Config,
    group: str,
    evidence: Evidence,
    *,
    named: bool = False,
    caches: bool = True,
) -> Replay:
    """Decide every request as a fresh service would, without exploration or shadowing.

    The trained targets are offered with the anchor first, and a conversation's turns arrive in
    order, so pins, tool loops and prompt caches act as they do live. A cascade is followed step
    by step, if the evidence has scored answers.

    Args:
        named: Whether each caller names its workload. If not, the policy has to recognise it.
        caches: False decides as if no provider had a cache.
    """
    config = config.with_rules(group, mode="enforce", explore_rate=0.0)
    decider, grades = Decider(manifest, config), evidence.grades
    first = decider.candidates(Call(group=group)).anchor_target
    order = np.argsort([target != first for target in grades.targets], kind="stable")
    offers = tuple(Offer(grades.targets[column]) for column in order)
    usual = Call(group=group, offers=offers, lowers_cap=True)  # as the gateway and `run` do
    offered = decider.candidates(usual)
    rules, count, width = offered.rules, len(evidence), len(order)

    # Until the end, a target is named by its position among the offers.
    choice, label = np.zeros(count, np.int64), np.full(count, "no-target-fits", dtype=object)
    (est_cost, tuned_cost), value_scale = np.full((2, count, width), np.nan), np.ones(count)
    kept, discarded = np.zeros((2, count, width), dtype=bool)
    cascades = rules.cascade is not None and evidence.shifts is not None
    # A tool loop goes on with the target whose answer a cascade accepted.
    looping = cascades & np.isin(
        evidence.sessions, evidence.sessions[evidence.shapes["in_tool_loop"] > 0]
    )
    statuses = grades.status[:, order]
    cached = caches & (cached_conversations(evidence.shapes, grades) >= 0)
    for row, request, prediction in _arrivals(evidence):
        decider.memory.caches.in_use = bool(cached[row])
        remembered = rules.pin_ttl_s > 0 or decider.memory.caches.in_use or bool(looping[row])
        workload = grades.workload[row] if named else ""
        call = msgspec.structs.replace(usual, project=grades.project[row], workload=workload)
        if remembered:  # conversations that open alike are told apart by their sessions
            key = f"{grades.session_id[row]} {call.project} {request.opening}"
            call = msgspec.structs.replace(call, conversation_key=key)
        try:
            decision = decider.decide(request, call, prediction, commit=remembered)
        except NoEligibleTarget:
            continue  # the caller gets an error with or without a policy: nothing is saved
        choice[row], label[row] = decision.index, str(decision.label)
        if evidence.shifts is not None and cascades:
            call = msgspec.structs.replace(call, checks=True)
            stored = _StoredAnswers(evidence.shifts, row)
            if cascade := plan_cascade(offered, request, call, prediction, decision, stored.score):
                choice[row], tried = stored.follow(cascade, statuses[row])
                label[row], discarded[row, tried] = str(Label.CASCADE), True
                discarded[row, choice[row]] = False
                if remembered:
                    target = offers[choice[row]].target
                    decider.memory.note_call(conversation_of(request, call), request, target)
        est_cost[row] = [estimate.est_cost for estimate in decision.estimates]
        tuned_cost[row] = [estimate.tuned_cost for estimate in decision.estimates]
        value_scale[row] = offered.value_scale(request, prediction)
        if decision.label not in _UNPREDICTED:
            quick = within_latency(decision.estimates, rules)
            kept[row, [e.index for e in quick if e.excluded_reason is None]] = True

    safety = np.array(offered.strengths, dtype=float) + (np.arange(width) == offered.anchor)
    safest = np.where(kept.any(axis=1), np.where(kept, safety, -1).argmax(axis=1), choice)
    floors = np.array([rules.floor_for(project) for project in grades.project])
    positions = np.argsort(order)
    result = Replay(
        choice=order[choice],
        shares=shares_of(order[choice], width),
        discarded=discarded[:, positions],
        label=label,
        est_cost=est_cost[:, positions],
        tuned_cost=tuned_cost[:, positions],
        eligible=kept[:, positions],
        allowed=kept[:, positions] & (evidence.predictions.quality >= floors[:, None]),
        safest=order[safest],
        value_scale=value_scale,
    )
    drawn = label == str(Label.FIXED_MIX)
    result.shares[drawn] = 0
    for position, share in offered.mix:
        served = result.safest if position is None else result.always(order[position])
        result.shares[drawn] += share * shares_of(served[drawn], width)
    return result


class _StoredAnswers(NamedTuple):
    """The answers to one request, of which only the scorer's shifts and the verdicts are left."""

    shifts: Shifts
    row: int

    def score(self, quality: Floats, _: Floats, answers: Mapping[int, SeenAnswer]) -> Floats:
        return self.shifts.quality(quality, list(answers), self.row)

    def follow(self, cascade: Cascade, statuses: NDArray[np.int8]) -> tuple[int, list[int]]:
        """Return the offer that is accepted, or else the last to fail, and all that are called."""
        results: list[CallResult] = []
        while (step := cascade.step(results)).ask is not None:
            member = cascade.members.get(step.ask)
            verdict = np.nan if member is None else self.shifts.checks[self.row, member]
            reading = BLANK._replace(check_passed=None if np.isnan(verdict) else bool(verdict))
            answer = SeenAnswer(reading) if statuses[step.ask] == Status.OK else None
            results.append(CallResult(step.ask, answer, statuses[step.ask] == Status.REFUSED))
        tried = [result.offer for result in results]
        return tried[-1] if step.best is None else step.best, tried


def _arrivals(evidence: Evidence) -> Iterator[tuple[int, Request, Prediction]]:
    arrival = np.lexsort((evidence.shapes["input_tokens"], evidence.shapes["opening"]))
    for start in range(0, len(arrival), _CHUNK):
        rows = arrival[start : start + _CHUNK]
        predictions = evidence.predictions.take(rows).rows()
        yield from zip(
            rows.tolist(), stored_requests(evidence.shapes[rows]), predictions, strict=True
        )


def with_measured_latency(config: Config, group: str, training: Evidence) -> Config:
    """Give the latency gate what feedback would have taught it: the p95 of training rows.

    A held-out row's own latency is never used, since serving could not have known it.
    """
    rules, grades = config.groups[group], training.grades
    if rules.latency_p95_ms_max is None:
        return config
    times = grades.ttfb_ms if rules.latency_metric == "ttfb" else grades.latency_ms
    measured = {
        str(target): p95
        for column, target in enumerate(grades.targets)
        if by_name(rules.latency_evidence, target) is None
        and (p95 := percentile(times[:, column], 0.95)) is not None
    }
    return config.with_rules(group, latency_evidence=rules.latency_evidence | measured)
