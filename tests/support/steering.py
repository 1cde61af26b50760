"""Made-up traffic round a `Steering`, with a stand-in for the fit."""

import random

import msgspec

from lrp.lifecycle.auto.fits import FitSummary
from lrp.lifecycle.auto.graded import GradedRequest, Pick
from lrp.lifecycle.auto.steering import Steering, SteeringSettings
from lrp.site.messages import TaskFeedback


class World:
    """Each model is right with its own chance. A policy sends `taken` of the traffic to one model.

    The fit chooses the cheapest model that did about as well as the anchor, unless `reckless`.
    """

    def __init__(self, seed=0, *, right=None, taken=1.0, reckless=False, **settings):
        self.random, self.taken, self.reckless = random.Random(seed), taken, reckless
        self.right = right or {"large": 1.0, "small": 1.0}
        self.price = {"large": 1.0, "medium": 0.5, "small": 0.1}
        candidates = tuple(name for name in self.right if name != "large")
        settings = SteeringSettings(anchor="large", candidates=candidates, **settings)
        self.steering = Steering(group="chat", settings=settings)
        self.clock, self.spent, self.changes, self.orders = 0, 0.0, [], []
        self.fair, self.model_of, self.new_from = [], {}, None
        self.alter = lambda request: request

    @property
    def actions(self):
        return [change.action for change in self.changes]

    @property
    def stage(self):
        return self.steering.progress().stage

    def send(self, requests, *, until=None, batch=20):
        """Send traffic, stopping early at the first new change with the action `until`."""
        end, seen = self.clock + requests, len(self.changes)
        while self.clock < end and until not in self.actions[seen:]:
            control = self.steering.control()
            sampled = filter(None, [self._sample(control) for _ in range(batch)])
            self.changes += self.steering.observe(list(map(self.alter, sampled)), self.clock)
            if order := self.steering.fit_order():
                self.changes += self.steering.fitted(self.fit(order), self.clock)
        return self

    def tell(self, command):
        self.changes += getattr(self.steering, command)(self.clock)
        return self

    def configure(self, **changes):
        settings = msgspec.structs.replace(self.steering.settings, **changes)
        self.changes += self.steering.configure(settings, self.clock)
        return self

    def report(self, conversations, *, routed, control, tool_loop=False):
        """Give feedback on conversations, half in each arm, which succeed with these chances."""
        reports = []
        for number in range(conversations):
            self.clock, arm = self.clock + 1, bool(number % 2)
            report = TaskFeedback(
                at=self.clock,
                group="chat",
                key="key",
                conversation=str(self.clock),
                request_id=None,
                policy=self.steering.control().policy,
                routed=arm,
                outcome=float(self.random.random() < (routed if arm else control)),
                tool_loop=tool_loop,
            )
            reports.append(report)
        self.changes += self.steering.feedback(reports, self.clock)
        return self

    def restart(self):
        self.steering = msgspec.json.decode(msgspec.json.encode(self.steering), type=Steering)
        return self

    def fit(self, order):
        self.orders.append(order)
        rows = [quality for at, quality in self.fair if at >= order.since]

        def kept(model):
            both = [row for row in rows if model in row]
            return sum(row[model] for row in both) / sum(row["large"] for row in both)

        good = [name for name in order.candidates if self.reckless or kept(name) >= 0.96]
        model = self.model_of[order.name] = min(["large", *good], key=self.price.get)
        cost = 1 - self.taken * (1 - self.price[model] / self.price["large"])
        return FitSummary(
            name=order.name,
            requests=len(rows),
            cost=cost,
            later_cost=cost,
            can_learn=len(rows) >= 200,
            models=(model,),
            useless=tuple(name for name in order.candidates if not kept(name)),
        )

    def _sample(self, control):
        self.clock += 1
        luck, taken = self.random.random(), self.random.random() < self.taken
        audit = luck >= control.learn_rate
        if audit and not (taken and luck < control.learn_rate + control.audit_rate * control.share):
            return None
        names = [control.policy] if audit else self.steering.watched
        served = self.model_of[control.policy] if audit else "large"
        models = ["large", *([served] if audit else self.steering.to_buy)]
        quality = {name: float(self.random.random() < self.right[name]) for name in models}
        if not audit:
            self.fair.append((self.clock, quality))
        spent = sum(self.price[name] for name in models if name != served)
        self.spent += spent
        return GradedRequest(
            at=self.clock,
            conversation=str(self.clock),
            prompt=str(self.random.random()),
            audit=audit,
            quality=quality,
            cost_usd={name: self.price[name] for name in models},
            spent_usd=spent,
            picks={
                name: Pick(self.model_of[name] if taken else "large", self._unfamiliar(name))
                for name in names
            },
        )

    def _unfamiliar(self, policy):
        return self.new_from is not None and int(policy) <= self.new_from
