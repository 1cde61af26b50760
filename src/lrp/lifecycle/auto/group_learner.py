"""The learner's work for one group: grade what waits, tell the steering, and fit when it asks."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from lrp.core.decision import Offer
from lrp.errors import LrpError
from lrp.graders.protocol import ABSTAINED
from lrp.lifecycle.auto.batches import Batch, Order, cost_of_rows
from lrp.lifecycle.auto.cascades import add_verdicts, askable, replayed
from lrp.lifecycle.auto.choosing import redrawn, targets_for
from lrp.lifecycle.auto.context import LearnerContext
from lrp.lifecycle.auto.fits import FitOrder
from lrp.lifecycle.auto.fitting import POLICY, fit_policy
from lrp.lifecycle.auto.graded import GradedRequest, Pick, graded_request, pick_of, plan_of
from lrp.lifecycle.auto.setbacks import Setback, described
from lrp.lifecycle.auto.setup import LearnedGroup
from lrp.lifecycle.auto.state import steerings
from lrp.lifecycle.auto.steering import Steering
from lrp.outcomes.journal import DiskFull
from lrp.runtime.policy import Policy
from lrp.runtime.router import Plan
from lrp.site.graded import GradedRows, add_graded
from lrp.site.messages import SampledTurn
from lrp.site.policies import publish_policy, unpack_policy
from lrp.site.samples import drop_samples, waiting_samples

_LEAST_BATCH, _MOST_BATCH = 2, 40
_LOOK_AHEAD = 2  # batches, of which some turns will not be wanted
# So many requests in a row with no grade stop the buying. A grader may abstain for longer.
_FAILURES, _ABSTENTIONS = 6, 100
_SPENT = "Today's budget allows no more grades. Learning goes on at midnight UTC."
_KEPT = "The rest of today's budget is kept for audits or other callers, and freed bit by bit."

log = logging.getLogger("lrp.auto")


class _Chosen(NamedTuple):
    order: Order
    picks: dict[str, Pick]
    plans: dict[str, Plan]

    def given(self, rows: GradedRows) -> dict[str, Pick]:
        """Return the picks, now that the answers show where each cascade would have ended."""
        ended = {name: replayed(plan, rows.responses) for name, plan in self.plans.items()}
        return {name: pick for name, pick in {**self.picks, **ended}.items() if pick}


class GroupLearner:
    """Works for one group. All that must outlast it is in the site's database."""

    def __init__(self, group: LearnedGroup, context: LearnerContext) -> None:
        self._group, self._context, self._database = group, context, context.database
        self._policies: dict[str, Policy] = {}
        self._outages = {model.target: Setback() for model in group.models}
        self._own, self._grading, self._money = Setback(), Setback(), Setback()
        self._size, self._usd_per_size, self._ungraded = _LEAST_BATCH, 0.0, 0
        self._paid = False
        self._batch: Batch | None = None

    @property
    def problem(self) -> str | None:
        """What holds up the group's learning, if anything does."""
        setbacks = self._own, self._grading, self._money, *self._outages.values()
        silence = self._batch.silence if self._batch else None
        return next(filter(None, (setback.problem for setback in setbacks)), silence)

    @property
    def out_of_money(self) -> bool:
        return self._money.problem is not None

    async def work(self) -> None:
        """Go on until there is nothing to do, or something has to be waited for."""
        try:
            while not (self._own.waiting or self._context.closing) and await self._step():
                self._own.note(None)
                await asyncio.sleep(0)  # a step that only drops turns has waited for nothing
        except Exception as error:
            self._size = _LEAST_BATCH
            self._own.note(described(error), paid=self._paid)

    async def _step(self) -> bool:
        self._paid = False
        steering = steerings(self._database).get(self._group.name)
        if steering is None or steering.paused:
            return False
        if order := steering.fit_order():
            return await self._fit(order, steering)
        anchor, *candidates = (setback.waiting for setback in self._outages.values())
        if anchor or all(candidates) or self._grading.waiting or self._money.waiting:
            return False
        limit = _LOOK_AHEAD * self._size
        if turns := waiting_samples(self._database, limit, group=self._group.name):
            chosen, unwanted = self._choose(turns, steering)
            drop_samples(self._database, unwanted)
            if chosen:
                await self._grade(chosen)
        return bool(turns)

    def _choose(
        self, turns: Mapping[int, SampledTurn], steering: Steering
    ) -> tuple[dict[int, _Chosen], list[int]]:
        """Return the next batch, and the turns that will never be wanted."""
        name, anchor, control = self._group.name, self._group.anchor.target, steering.control()
        allowance = self._context.budget.allowance()
        for drawn in turns.values():
            allowance.charge(name, drawn.key, 0.0)
        resting = {target for target, setback in self._outages.items() if setback.waiting}
        chosen: dict[int, _Chosen] = {}
        unwanted, room_usd, refused = [], allowance.left_usd / 2, False
        for number, drawn in turns.items():
            if len(chosen) == self._size or (chosen and room_usd < 0):
                break
            turn = redrawn(drawn, control, anchor)
            if turn and not allowance.allows(name, turn.key, audit=turn.audit):
                turn, refused = None, True
            picks, plans = self._picks(turn, steering) if turn else ({}, {})
            targets = targets_for(turn, self._group, picks, steering.to_buy) if turn else set()
            targets = targets.union(*map(askable, plans.values()))
            if turn is None or len(targets) < 2:
                unwanted.append(number)
                continue
            if anchor in resting or len(targets - resting) < 2:
                unwanted += [] if chosen else [number]  # else it would stand in the way
                continue
            chosen[number] = _Chosen(order := Order(turn, targets - resting), picks, plans)
            if len(chosen) == _LEAST_BATCH:  # enough to try a model that was down
                resting = {target for target, setback in self._outages.items() if setback.problem}
            allowance.charge(name, turn.key, likely_usd := order.size * self._usd_per_size)
            room_usd -= likely_usd
        if refused and not chosen:  # no wait: another key's turns may be next
            self._money.problem = _KEPT
        return chosen, unwanted

    def _picks(
        self, turn: SampledTurn, steering: Steering
    ) -> tuple[dict[str, Pick], dict[str, Plan]]:
        if turn.audit:
            return {str(turn.policy): Pick(str(turn.chosen))}, {}
        self._policies = {
            name: self._policies.get(name) or self._load(name) for name in steering.watched
        }
        offers = [Offer(model.target, price=model.price) for model in self._group.models]
        picks, plans, checks = {}, {}, self._context.check is not None
        for name, policy in self._policies.items():
            try:
                plans[name] = plan_of(policy, turn, offers, checks=checks)
                picks[name] = pick_of(plans[name])
            except LrpError:  # the anchor would serve it
                picks[name] = Pick(str(self._group.anchor.target))
        return picks, plans

    def _load(self, name: str) -> Policy:
        try:
            return Policy.load(unpack_policy(self._database, name), live=False)
        except LrpError:
            return Policy.load(unpack_policy(self._database, name, again=True), live=False)

    async def _grade(self, chosen: Mapping[int, _Chosen]) -> None:
        orders = [each.order for each in chosen.values()]
        with self._context.folder() as folder:
            batch = Batch(self._group, orders, folder, self._context.budget, self._context.grading)
            self._batch = batch
            try:
                bought = await batch.buy()
                if check := self._context.check:
                    fair = (o.turn.request.request_id for o in orders if not o.turn.audit)
                    await add_verdicts([bought[name] for name in fair if name in bought], check)
            except (OSError, LrpError):
                raise
            except Exception:  # one of these turns must not stand in the way for ever
                drop_samples(self._database, list(chosen))
                raise
            finally:
                self._paid, self._batch = batch.cost_usd > 0, None
            self._take_stock(batch, len(bought))
            with self._context.lease.held():
                # A turn that has gone was purged meanwhile, or counted by another learner.
                kept = [
                    chosen[number] for number in sorted(drop_samples(self._database, list(chosen)))
                ]
                self._observe(kept, bought)

    def _observe(self, kept: list[_Chosen], bought: Mapping[str, GradedRows]) -> None:
        method = steerings(self._database)[self._group.name].settings.method
        graded: list[GradedRequest] = []
        for each in kept:
            turn = each.order.turn
            if rows := bought.get(turn.request.request_id):
                if not turn.audit:
                    add_graded(self._database, method, turn.at, rows)
                graded.append(
                    graded_request(
                        turn,
                        rows.responses,
                        rows.judgments,
                        picks=each.given(rows),
                        spent_usd=cost_of_rows(rows),
                        anchor=self._group.anchor.target,
                    )
                )
        self._context.steer(self._group.name, lambda steering, at: steering.observe(graded, at))

    def _take_stock(self, batch: Batch, graded: int) -> None:
        """Note what failed, and size the next batch: it grows only while all goes well."""
        for target, outage in batch.outages.items():
            self._outages[target].note(outage.problem, paid=outage.paid, took_s=outage.took_s)
        self._money.note(_SPENT if batch.short and not graded else None, paid=self._paid)
        if graded:
            self._ungraded = 0
            self._grading.note(None)
            self._usd_per_size = batch.cost_usd / sum(order.size for order in batch.orders)
        elif batch.grading_failures and not batch.short:
            self._ungraded += len(batch.orders)
            [(problem, _)] = batch.grading_failures.most_common(1)
            if self._ungraded >= (_ABSTENTIONS if ABSTAINED in problem else _FAILURES):
                self._grading.note(problem, paid=self._paid)
        going_well = graded and not batch.short
        self._size = min(2 * self._size, _MOST_BATCH) if going_well else _LEAST_BATCH

    async def _fit(self, order: FitOrder, steering: Steering) -> bool:
        name, context = self._group.name, self._context
        if not context.embedding_ready:
            return False
        with context.folder() as folder:
            try:
                arguments = self._group, order, steering.settings, context.embedding, folder
                work = partial(fit_policy, self._database, *arguments, max_calls=context.max_calls)
                fitted = await context.fit(name, work)
            except (OSError, DiskFull):
                raise
            except Exception as error:
                problem = described(error)
                log.info("No policy for %s yet. %s", name, problem)
                context.steer(name, lambda steering, _: steering.fit_failed(problem))
                return True
            with context.lease.held():
                publish_policy(self._database, fitted.name, folder / POLICY)
                context.steer(name, lambda steering, at: steering.fitted(fitted, at))
        return True
