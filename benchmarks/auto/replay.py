"""Play the gateway's and the learner's parts round one `Steering`."""

import copy
import math
from typing import NamedTuple, Self

import numpy as np
from msgspec import structs

from benchmarks.auto.fitting import DataSet, Fitted
from lrp.evaluate.intervals import Measure
from lrp.lifecycle.auto.graded import GradedRequest, Pick
from lrp.lifecycle.auto.steering import Steering, SteeringSettings
from lrp.outcomes.split import folds_of
from lrp.site.status import Change

REQUESTS, BATCH = 3000, 20
_LEAST_RESERVE = 0.15


class Served(NamedTuple):
    """Some requests, and how the group stood when they arrived."""

    rows: np.ndarray
    graded: int
    policy: str | None
    share: float
    quality: Measure | None


class Replay:
    """One run.

    Attributes:
        stream: The rows that arrive, in order. The others are kept to score the last policy.
        fair: The fair samples, each as its time and its row.
        worse: A column that has lost a fifth of its quality.
    """

    def __init__(self, data: DataSet, seed: int, *, verdicts: bool = True) -> None:
        self.data, self.seed, self.verdicts = data, seed, verdicts
        self.rng, self.sessions = np.random.default_rng(seed), data.corpus.grades.session_id
        order = np.argsort(folds_of(self.sessions, len(self.sessions), seed), kind="stable")
        length = min(REQUESTS, int(len(order) * (1 - _LEAST_RESERVE)))
        self.stream = order[:length]
        anchor = data.targets[data.anchor]
        candidates = tuple(name for name in data.targets if name != anchor)
        settings = SteeringSettings(anchor=anchor, candidates=candidates)
        self.steering = Steering(group="replay", settings=settings)
        self.policies: dict[str, Fitted] = {}
        self.fair: list[tuple[int, int]] = []
        self.served: list[Served] = []
        self.changes: list[Change] = []
        self.clock, self.worse = 0, None

    @property
    def live(self) -> Fitted | None:
        return self.policies.get(self.steering.control().policy)

    @property
    def rollbacks(self) -> list[Change]:
        return [change for change in self.changes if change.action == "rollback"]

    def learn(self) -> Self:
        """Send each request of the stream once, and fit whenever the steering asks."""
        steering = self.steering
        while self.clock < len(self.stream):
            control, batch = steering.control(), []
            size = min(BATCH, steering.schedule.grades_needed)
            rows = self.stream[self.clock : self.clock + size]
            shown = steering.progress()
            self.served.append(Served(rows, shown.graded, shown.policy, shown.share, shown.quality))
            sampled = control.learn_rate + control.audit_rate * control.share
            for row, luck in zip(rows.tolist(), self.rng.random(len(rows)), strict=True):
                self.clock += 1
                if luck < control.learn_rate:
                    self.fair.append((self.clock, row))
                    batch.append(self._graded(row, self.sessions[row], audit=False))
                elif luck < sampled and self.live.choice[row] != self.data.anchor:
                    batch.append(self._graded(row, self.sessions[row], audit=True))
            self.changes += steering.observe(batch, self.clock)
            self._fit_if_due()
        return self

    def audit(
        self, audits: int, *, batch: int = 100, graded: float = math.inf
    ) -> tuple[int, float]:
        """Go on with no more fits, until a rollback, so many audits, or so many `graded` in all.

        Requests are drawn, with replacement, from those that no watched policy was fitted on.

        Returns:
            The audits made, and what sampling cost as a share of the saving once it had settled.
        """
        data, steering, rollbacks = self.data, self.steering, len(self.rollbacks)
        pool = data.unseen(*(self.policies[name] for name in steering.watched))
        made, spent, saved = 0, 0.0, 0.0
        while made < audits and steering.graded < graded and len(self.rollbacks) == rollbacks:
            control, live, settled = steering.control(), self.live, steering.settled
            taken = pool[live.choice[pool] != data.anchor]
            rate = control.learn_rate + control.audit_rate * control.share * len(taken) / len(pool)
            requests = []
            for fair in self.rng.random(batch) < control.learn_rate / rate:
                self.clock += 1
                rows = pool if fair else taken
                row = rows.item(int(self.rng.random() * len(rows)))
                requests.append(self._graded(row, str(self.clock), audit=not fair))
                made += live.choice.item(row) != data.anchor
            if settled:
                bill = batch / rate * np.nanmean(data.cost[pool, data.anchor])
                saved += bill * control.share * (1 - data.result(live, pool)[1])
                spent += sum(request.spent_usd for request in requests)
            self.changes += steering.observe(requests, self.clock)
            if steering.fit_order():
                steering.fit_failed("No request is left to fit on.")
        return made, spent / saved if saved else math.nan

    def fork(self, worse: int) -> Self:
        """Return a copy of the run in which one model now loses a fifth of its quality."""
        other = copy.copy(self)
        other.steering, other.changes = copy.deepcopy(self.steering), []
        other.worse = worse
        return other

    def _fit_if_due(self) -> None:
        if order := self.steering.fit_order():
            rows = np.array([row for at, row in self.fair if at >= order.since][-order.limit :])
            tried = self.steering.worth_trying if self.verdicts else lambda cost: False
            fitted = self.policies[order.name] = self.data.fit(
                rows, order.candidates, self.seed, tried
            )
            summary = structs.replace(fitted.summary, name=order.name)
            self.changes += self.steering.fitted(summary, self.clock)

    def _graded(self, row: int, conversation: str, *, audit: bool) -> GradedRequest:
        data, steering = self.data, self.steering
        names = [steering.live.name] if audit else steering.watched
        chosen = {name: self.policies[name].choice.item(row) for name in names}
        served = chosen[steering.live.name] if audit else data.anchor
        columns = {
            data.anchor,
            served,
            *(() if audit else map(data.targets.index, steering.to_buy)),
        }
        quality = {column: data.quality.item(row, column) for column in columns}
        if self.worse in quality and self.rng.random() < 0.2:
            quality[self.worse] *= 0
        cost = {column: data.cost.item(row, column) for column in columns}
        quality, cost = (
            {data.targets[column]: value for column, value in each.items() if not math.isnan(value)}
            for each in (quality, cost)
        )
        return GradedRequest(
            at=self.clock,
            conversation=conversation,
            prompt=f"{hash((row, self.clock)):x}",
            audit=audit,
            quality=quality,
            cost_usd=cost,
            spent_usd=sum(cost.values()) - cost.get(data.targets[served], 0.0),
            picks={
                name: Pick(data.targets[column], self.policies[name].unfamiliar.item(row))
                for name, column in chosen.items()
            },
        )
