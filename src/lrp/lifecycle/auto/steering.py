"""The state machine that takes one group from no grades to a live policy, and back.

It touches no file, clock or network, and holds no content. docs/proof.md explains its tests.
"""

import math
from collections.abc import Iterable, Sequence

import msgspec

from lrp.evaluate.tuning import DEFAULT_RETAIN
from lrp.lifecycle.auto import reasons, waiting
from lrp.lifecycle.auto.draws import ConversationDraw, paired_draw
from lrp.lifecycle.auto.fits import MOST_REQUESTS, FitOrder, FitSchedule, FitSummary
from lrp.lifecycle.auto.graded import GradedRequest
from lrp.lifecycle.auto.sampling import RecentMean, SampleCosts
from lrp.lifecycle.auto.scorecard import AUDIT_SLACK
from lrp.lifecycle.auto.sequential import ChangeDetector
from lrp.lifecycle.auto.task_outcomes import TaskOutcomes
from lrp.lifecycle.auto.trials import Trial, count_draws
from lrp.site.messages import Control, TaskFeedback
from lrp.site.status import Action, Change, GroupProgress

RAMP = (0.25, 0.5, 0.95)
TOOL_SHARE = 0.5

# Shares of the anchor's bill: what is worth routing for, and worth changing the policy for.
_LEAST_SAVING, _LEAST_GAIN = 0.05, 0.02
_MOST_CHALLENGERS = 2
_MOST_DRAWS = 1000  # to confirm one policy
_EARLIER_POLICIES = 5
_TOO_LITTLE = "keeps too little of the anchor's quality"
_USUALLY_UNFAMILIAR, _UNFAMILIAR_STAKE, _UNFAMILIAR_ALARM = 0.1, 0.2, 8.0


class SteeringSettings(msgspec.Struct, frozen=True, kw_only=True):
    """What the operator asked for.

    Attributes:
        prices: Any text that changes whenever a price does.
        method: The same for the way that answers are made and graded.
        approve: A person confirms each promotion.
    """

    anchor: str
    candidates: tuple[str, ...]
    prices: str = ""
    method: str = ""
    retain: float = DEFAULT_RETAIN
    sample_rate: float = 1.0
    approve: bool = False


class Steering(msgspec.Struct, kw_only=True):
    """One group's state. Each method that takes the time, `at`, returns what changed.

    Attributes:
        latest: When the newest graded request arrived.
        useless: The candidates whose answers are no longer bought.
        challengers: The policies being confirmed, the oldest first.
        unspent: The share of the error rate that is left for the next promotion.
        held: The challenger that is confirmed, and waits for a person.
        newest: The last fit. Its policy says which requests are unfamiliar.
        new_traffic: Evidence that many have lately been so.
        step: The live policy's place in `RAMP`.
        earlier: The policies that were live and sound when replaced, the oldest first.
        settled: More grades would gain little, so few are bought.
        distrusted: Feedback took back a policy whose grades were good.
        tool_traffic: The share of the fair samples that have tools.
    """

    group: str
    settings: SteeringSettings
    graded: int = 0
    latest: float = 0.0
    fits: int = 0
    schedule: FitSchedule = msgspec.field(default_factory=FitSchedule)
    useless: tuple[str, ...] = ()
    recent: list[ConversationDraw] = []
    challengers: list[Trial] = []
    unspent: float = 1.0
    held: str | None = None
    newest: FitSummary | None = None
    new_traffic: ChangeDetector = msgspec.field(default_factory=ChangeDetector)
    live: Trial | None = None
    step: int = 0
    earlier: list[FitSummary] = []
    settled: bool = False
    paused: bool = False
    distrusted: bool = False
    tools_cleared: bool = False
    tool_traffic: RecentMean = msgspec.field(default_factory=RecentMean)
    outcomes: TaskOutcomes = msgspec.field(default_factory=TaskOutcomes)
    costs: SampleCosts = msgspec.field(default_factory=SampleCosts)

    @property
    def to_buy(self) -> tuple[str, ...]:
        """The candidates to ask on a fair sample. If none is of use, any may yet become so."""
        candidates = self.settings.candidates
        return tuple(name for name in candidates if name not in self.useless) or candidates

    @property
    def watched(self) -> tuple[str, ...]:
        """The policies whose picks each graded request should have."""
        fits = [*(trial.fit for trial in self._trials()), self.newest]
        return tuple(dict.fromkeys(fit.name for fit in fits if fit))

    @property
    def kept(self) -> set[str]:
        """The policies that may still be needed."""
        return {*self.watched, *(fit.name for fit in self.earlier)}

    def fit_order(self) -> FitOrder | None:
        """Return the fit that is due, until it is answered by `fitted` or `fit_failed`."""
        if self.paused or self.held or self.schedule.grades_needed:
            return None
        name, since = str(self.fits + 1), self.schedule.since
        return FitOrder(name=name, since=since, limit=MOST_REQUESTS, candidates=self.to_buy)

    def control(self) -> Control:
        """Return what the gateways should do."""
        most = self.settings.sample_rate
        if self.paused:
            return Control()
        if self.live is None:
            idle = self.settled or self.held
            return Control(learn_rate=self.costs.watch_rate(most) if idle else most)
        share, tool_share = self._shares()
        routed = share + (tool_share - share) * self.tool_traffic.mean
        learn, audit = most, 0.0
        if self.settled or (self.held and self.step == len(RAMP) - 1):
            learn, audit = self.costs.settled_rates(self.live, routed, most)
        return Control(
            policy=self.live.name,
            share=share,
            tool_share=tool_share,
            learn_rate=learn,
            audit_rate=audit,
        )

    def progress(self) -> GroupProgress:
        """Return what people are shown."""
        stage, waiting_for, needed = self._stage()
        shown = self.live or self._held() or next(iter(self.challengers), None)
        control, card = self.control(), shown and shown.now
        workloads = {n: kept.measure() for n, kept in card.workloads.items()} if card else {}
        return GroupProgress(
            group=self.group,
            anchor=self.settings.anchor,
            stage=stage,
            waiting_for=waiting_for,
            grades_needed=needed,
            graded=self.graded,
            quality_target=self.settings.retain,
            policy=control.policy,
            share=control.share,
            tool_share=control.tool_share,
            quality=card.kept.measure() if card else None,
            quality_by_workload={name: kept for name, kept in workloads.items() if kept},
        )

    def observe(self, requests: Sequence[GradedRequest], at: float) -> list[Change]:
        """Count newly graded requests, each once, and take the steps that they have earned."""
        anchor, watched, draws = self.settings.anchor, [t.name for t in self._trials()], []
        live = self.live.name if self.live else None
        for request in requests:
            if draw := paired_draw(
                request, self.graded, anchor=anchor, policies=watched, live=live
            ):
                draws.append(draw)
            self.costs.add(request, anchor)
            self.latest = max(self.latest, request.at)
            self.graded += 1
            if not request.audit:
                self.schedule.grades += request.at >= self.schedule.since
                self.tool_traffic.add(request.tools)
                if pick := request.picks.get(self.newest.name if self.newest else ""):
                    surprise = pick.unfamiliar / _USUALLY_UNFAMILIAR - 1
                    self.new_traffic.add(_UNFAMILIAR_STAKE * surprise)
        count_draws(self.recent, draws, self._trials(), self.settings.retain)
        return self._advance(at)

    def fitted(self, fit: FitSummary, at: float) -> list[Change]:
        """Take the result of `fit_order`, and begin to confirm it if it is worth that."""
        self.fits += 1
        if self.schedule.grades_needed:  # its grades were given up while it ran
            return []
        self.schedule.record(fit)
        self.newest, self.new_traffic = fit, ChangeDetector()
        if not fit.objection and self.worth_trying(fit.cost):
            if len(self.challengers) == _MOST_CHALLENGERS:
                self.unspent += self.challengers.pop(0).refund
            self.challengers.append(trial := Trial.of(fit, self.graded, self.unspent))
            self.unspent -= trial.stake
            self.settled &= self.live is not None
        self.useless = tuple(
            name
            for name in self.settings.candidates
            if (name in fit.useless or name not in self.to_buy)
            and not any(trial.leans_on(name) for trial in self._trials())
        )
        return self._advance(at)

    def worth_trying(self, cost: float) -> bool:
        """Say whether a policy of this cost, as a share of the anchor's, would be confirmed."""
        most = self.live.cost - _LEAST_GAIN if self.live else 1 - _LEAST_SAVING
        return cost <= most and not self.held

    def fit_failed(self, problem: str) -> None:
        """Note why the fit that was ordered failed. It is ordered again on more grades."""
        if not self.schedule.grades_needed:
            self.schedule.record(None, problem)
            self._settle()

    def feedback(self, reports: Iterable[TaskFeedback], at: float) -> list[Change]:
        """Count callers' feedback. It can stop or free the ramp, and never reaches a fit."""
        if self.live is None:
            return []
        lineage = {self.live.name, *(fit.name for fit in self.earlier)}
        for report in reports:
            if report.policy in lineage:
                self.outcomes.add(report)
        if arms := self.outcomes.harm():
            self.distrusted = True
            return [self._roll_back(at, reasons.harmed(arms), keep_grades=True)]
        if not self.tools_cleared and (arms := self.outcomes.clears_tool_loops()):
            self.tools_cleared = True
            return [self._change(at, "ramp", reasons.cleared(arms))]
        return []

    def configure(self, settings: SteeringSettings, at: float) -> list[Change]:
        """Take today's settings. Whatever they outdate is learned again."""
        old, self.settings, changes = self.settings, settings, []
        gone = [name for name in old.candidates if name not in settings.candidates]
        self.earlier = [fit for fit in self.earlier if set(gone).isdisjoint(fit.models)]
        if (settings.anchor, settings.method) != (old.anchor, old.method):
            if self.live:
                changes.append(
                    self._roll_back(at, reasons.new_yardstick(settings.anchor, old.anchor))
                )
            self.costs, self.newest = SampleCosts(), None
            self._learn_again(keep_grades=False)
        elif settings.retain > old.retain and self.live:
            reason = f"The share of quality to keep was raised to {settings.retain:g}."
            changes.append(self._roll_back(at, reason, keep_grades=True))
        elif self.live and (lost := [name for name in gone if self.live.leans_on(name)]):
            reason = f"{lost[0]} is no longer a candidate."
            changes.append(self._roll_back(at, reason, culprit=lost[0], keep_grades=True))
        if set(settings.candidates) - set(old.candidates):
            self._learn_again(keep_grades=False)  # no earlier request has the newcomer's grade
        elif gone or (settings.prices, settings.retain) != (old.prices, old.retain):
            self._learn_again(keep_grades=True)
        if settings.prices != old.prices:
            self._forget_costs()
        return changes + self._advance(at)

    def forget(self, at: float) -> list[Change]:
        """Note that the stored requests are gone, so that the next fit waits for new ones."""
        self.schedule = FitSchedule(since=math.nextafter(self.latest, math.inf))
        for draw in self.recent:
            draw.forget_hashes()
        return []

    def pause(self, at: float) -> list[Change]:
        """Send everything to the anchor, and sample nothing."""
        was, self.paused = self.paused, True
        return [] if was else [self._change(at, "pause", "A person paused routing and learning.")]

    def resume(self, at: float) -> list[Change]:
        """Go on from where `pause` stopped."""
        if not self.paused:
            return []
        self.paused = False
        return [self._change(at, "resume", "A person ended the pause."), *self._advance(at)]

    def approve(self, at: float) -> list[Change]:
        """Let the policy that is held go live, or else let tool loops pass half of the traffic."""
        if held := self._held():
            approval = self._change(at, "approve", f"A person approved policy {held.name}.")
            return [approval, self._promote(held, at), *self._advance(at)]
        if self.tools_cleared or self._shares()[0] < TOOL_SHARE:
            return []
        self.tools_cleared = True
        return [self._change(at, "approve", "A person let tool loops be routed like the rest.")]

    def _advance(self, at: float) -> list[Change]:
        changes = self._audit(at)
        if self.paused:
            return changes
        if self.live and self.step < len(RAMP) - 1 and not self.live.draws_needed:
            self.step += 1
            changes.append(self._change(at, "ramp", reasons.ramped(self.live)))
            self.live.take_step()
        changes += self._confirm(at)
        if self.settled and self.new_traffic.evidence >= _UNFAMILIAR_ALARM:
            self.schedule = FitSchedule(since=self.schedule.since)  # the old grades still count
            self.settled, self.useless, self.new_traffic = False, (), ChangeDetector()
            self._forget_costs()
        self._settle()
        return changes

    def _audit(self, at: float) -> list[Change]:
        if (live := self.live) is None:
            return []
        if live.now.fallen:
            reason = reasons.fell(live, self.recent, self.settings.retain)
            return [self._roll_back(at, reason, culprit=live.now.culprit)]
        if live.now.is_under(self.settings.retain - AUDIT_SLACK):
            return [self._roll_back(at, reasons.rejected(live, _TOO_LITTLE))]
        if live.costed and live.cost >= 1:
            reason = reasons.rejected(live, "no longer saves money")
            return [self._roll_back(at, reason, keep_grades=True)]
        return []

    def _confirm(self, at: float) -> list[Change]:
        """Reject the challengers that have failed, and promote the newest that has passed."""
        changes = []
        for trial in list(self.challengers):
            if why := self._objection(trial):
                self.challengers.remove(trial)
                self.unspent += trial.refund
                changes.append(self._change(at, "reject", reasons.rejected(trial, why)))
        passed = [t for t in self.challengers if not t.draws_needed and self._pays(t)]
        chosen = self._held() or (passed[-1] if passed else None)
        waits = self.settings.approve or self.distrusted
        self.held = chosen.name if chosen and waits else None
        if chosen and not waits:
            changes.append(self._promote(chosen, at))
        return changes

    def _objection(self, trial: Trial) -> str:
        if trial.now.fallen or trial.now.is_under(self.settings.retain):
            return _TOO_LITTLE
        if trial.name == self.held:
            return ""
        if trial.costed and not self._pays(trial):
            return "saves too little beside what serves now"
        return "could not be confirmed" if trial.now.draws >= _MOST_DRAWS else ""

    def _pays(self, trial: Trial) -> bool:
        return trial.gain_over(self.live, self.recent) >= _LEAST_GAIN / 2

    def _promote(self, trial: Trial, at: float) -> Change:
        """Make a challenger live. It takes over the ramp where the policy before it stood."""
        if self.live:
            self.earlier = [*self.earlier, self.live.fit][-_EARLIER_POLICIES:]
        self.challengers = self.challengers[self.challengers.index(trial) + 1 :]
        self.live, self.held, self.distrusted = trial, None, False
        self.unspent = 1 - sum(other.stake for other in self.challengers)
        trial.take_step()
        return self._change(at, "promote", reasons.confirmed(trial, self.settings.retain))

    def _roll_back(
        self, at: float, reason: str, *, culprit: str | None = None, keep_grades: bool = False
    ) -> Change:
        """Go back to the last policy that does without the `culprit`, or else to the anchor."""
        self.earlier = [fit for fit in self.earlier if culprit and culprit not in fit.models]
        self.live = Trial(fit=self.earlier.pop(), began=self.graded) if self.earlier else None
        self.step, self.tools_cleared, self.outcomes = 0, False, TaskOutcomes()
        self._learn_again(keep_grades=keep_grades)
        serves = f"Policy {self.live.name}" if self.live else "The anchor"
        return self._change(at, "rollback", f"{reason} {serves} serves again.")

    def _learn_again(self, *, keep_grades: bool) -> None:
        self.unspent += sum(trial.refund for trial in self.challengers)
        self.challengers, self.held, self.settled, self.useless = [], None, False, ()
        if keep_grades:
            self.schedule.hasten()
        else:
            self.forget(self.latest)

    def _forget_costs(self) -> None:
        for trial in self._trials():
            trial.forget_costs(self.recent)

    def _settle(self) -> None:
        if self.challengers or not self.schedule.grades_needed:
            return
        if self.live is None:
            hopeless = set(self.settings.candidates) <= set(self.useless)
            self.settled |= hopeless or self.schedule.exhausted
        elif self.step == len(RAMP) - 1 and (self.live.costed or not self.live.repriced):
            self.settled |= self.schedule.exhausted

    def _stage(self) -> waiting.Wait:
        if self.paused:
            return waiting.PAUSED
        if held := self._held():
            return waiting.for_approval(held, self.settings.retain, distrusted=self.distrusted)
        if self.live and self.step < len(RAMP) - 1:
            return waiting.for_ramp(self.live, self.graded, RAMP[self.step], RAMP[self.step + 1])
        if self.live:
            tools_held = not self.tools_cleared and self.tool_traffic.mean > 0
            return waiting.while_live(
                self.challengers,
                self.graded,
                self.schedule,
                settled=self.settled,
                tools_held=tools_held,
            )
        if self.challengers:
            return waiting.for_confirmation(self.challengers, self.graded, self.settings.retain)
        if self.settled and not self.schedule.problem:
            return waiting.for_a_change(self.newest, self.settings.retain, _LEAST_SAVING)
        return waiting.for_fit(self.schedule, self.newest, _LEAST_SAVING)

    def _trials(self) -> list[Trial]:
        return [trial for trial in (self.live, *self.challengers) if trial]

    def _held(self) -> Trial | None:
        return next((trial for trial in self.challengers if trial.name == self.held), None)

    def _shares(self) -> tuple[float, float]:
        share = RAMP[self.step] if self.live else 0.0
        return share, share if self.tools_cleared else min(share, TOOL_SHARE)

    def _change(self, at: float, action: Action, reason: str) -> Change:
        control = self.control()
        return Change(
            at=at,
            group=self.group,
            action=action,
            policy=control.policy,
            share=control.share,
            reason=reason,
        )
