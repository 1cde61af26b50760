"""Run stored predictions through the decision that serving uses."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lrp.bundle.manifest import Manifest
from lrp.core.decision import Call, Label, Offer
from lrp.errors import NoEligibleTarget
from lrp.evaluate.evidence import Evidence, stored_requests
from lrp.evaluate.intervals import Codes, Floats, percentile
from lrp.policy.config import Config, by_name
from lrp.policy.decider import Decider
from lrp.policy.decision import within_latency

_CHUNK = 8192
_SELECTED = (Label.CHEAPEST_ABOVE_FLOOR, Label.VALUE_ABOVE_FLOOR)


@dataclass(frozen=True)
class Replay:
    """What a policy decided for each request. Matrices are (requests, trained targets).

    Attributes:
        choice: The chosen column.
        est_cost: NaN where unknown.
        selectable: Where the selection rule decided, the targets that it chose among.
        value_scale: The factor on the value of quality.
    """

    choice: Codes
    label: NDArray[np.object_]
    est_cost: Floats
    selectable: NDArray[np.bool_]
    value_scale: Floats

    @property
    def shares(self) -> Floats:
        return shares_of(self.choice, self.est_cost.shape[1])

    @staticmethod
    def join(parts: "list[Replay]") -> "Replay":
        """Return the requests of all the parts, in order."""
        return Replay(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))


def shares_of(choice: Codes, targets: int) -> Floats:
    """Return choices as the share of each request that goes to each target, as a mix has it."""
    return np.eye(targets)[choice]


def replay(manifest: Manifest, config: Config, group: str, evidence: Evidence) -> Replay:
    """Decide every request as a fresh service would, without exploration or shadowing.

    The trained targets are offered with the anchor first, and a conversation's turns arrive in
    order, so pins act as they do live.
    """
    config = config.with_rules(group, mode="enforce", explore_rate=0.0)
    decider, rules = Decider(manifest, config), config.groups[group]
    targets = evidence.grades.targets
    order = sorted(range(len(targets)), key=lambda column: targets[column] != manifest.anchor)
    offers = [Offer(targets[column]) for column in order]
    size = len(evidence), len(targets)
    result = Replay(
        choice=np.full(size[0], order[0]),
        label=np.full(size[0], "no-target-fits", dtype=object),
        est_cost=np.full(size, np.nan),
        selectable=np.zeros(size, dtype=bool),
        value_scale=np.ones(size[0]),
    )
    arrival = np.lexsort((evidence.shapes["input_tokens"], evidence.shapes["opening"]))
    for start in range(0, len(arrival), _CHUNK):
        rows = arrival[start : start + _CHUNK]
        requests, predictions = (
            stored_requests(evidence.shapes[rows]),
            evidence.predictions.take(rows),
        )
        for row, request, prediction in zip(rows, requests, predictions.rows(), strict=True):
            call = Call(group=group, offers=offers, project=evidence.grades.project[row])
            try:
                decision = decider.decide(request, call, prediction, commit=rules.pin_ttl_s > 0)
            except NoEligibleTarget:
                continue  # the caller gets an error with or without a policy: nothing is saved
            result.choice[row], result.label[row] = order[decision.index], str(decision.label)
            result.est_cost[row, order] = [estimate.est_cost for estimate in decision.estimates]
            result.value_scale[row] = decider.candidates(call).value_scale(request, prediction)
            if decision.label in _SELECTED:
                floor = rules.floor_for(call.project)
                for estimate in within_latency(decision.estimates, rules):
                    result.selectable[row, order[estimate.index]] = (
                        estimate.excluded_reason is None
                        and estimate.est_cost is not None
                        and (estimate.quality or 0.0) >= floor
                    )
    return result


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
