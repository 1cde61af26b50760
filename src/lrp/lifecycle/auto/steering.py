"""The state machine that takes one group from no grades to a live policy, and back.

It touches no file, clock or network, and holds no content. docs/proof.md explains its tests.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from lrp.evaluate.tuning import DEFAULT_RETAIN
from lrp.lifecycle.auto import reasons
from lrp.lifecycle.auto.draws import Draw, draw_of
from lrp.lifecycle.auto.fits import MOST_REQUESTS, FitOrder, FitSchedule, FitSummary
from lrp.lifecycle.auto.graded import GradedRequest
from lrp.lifecycle.auto.sampling import RecentMean, SampleCosts
from lrp.lifecycle.auto.scorecard import Spend
from lrp.lifecycle.auto.sequential import ChangeDetector
from lrp.lifecycle.auto.task_outcomes import TaskOutcomes
from lrp.lifecycle.auto.trials import Trial, count_draws
from lrp.site.messages import Control, TaskFeedback
from lrp.site.status import Change, GroupProgress, Stage

RAMP = (0.25, 0.5, 0.95)
TOOL_SHARE = 0.5

# Shares of the anchor's bill: what is worth routing for, and worth changing the policy for.
_LEAST_SAVING, _LEAST_GAIN = 0.05, 0.02
_MOST_CHALLENGERS = 2
_MOST_DRAWS = 1000  # to confirm one policy
_COSTED_DRAWS = 200
_EARLIER_POLICIES = 5


class SteeringSettings(msgspec.Struct, frozen=True, kw_only=True):
    """What the operator asked for.

    Attributes:
        prices: Any text that changes whenever a price does.
        approve: A person confirms each promotion.
    """

    anchor: str
    candidates: tuple[str, ...]
    prices: str = ""
    retain: float = DEFAULT_RETAIN
    sample_rate: float = 1.0
    approve: bool = False


class Steering(msgspec.Struct, kw_only=True):
    """One group's state. Each method that takes the time, `at`, returns what changed.

    Attributes:
        latest: When the newest graded request arrived.
        useless: The candidates whose answers are no longer bought.
        challengers: The policies being confirmed, the oldest first.
        attempts: How many have been tried since the last promotion.
        held: The challenger that is confirmed, and waits for a person.
        lookout: With nothing to save, the last fit's policy, which tells when traffic is new.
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
    recent: list[Draw] = []
    challengers: list[Trial] = []
    attempts: int = 0
    held: str | None = None
    lookout: Trial | None = None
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
        return tuple(trial.name for trial in self._trials())

    @property
    def kept(self) -> set[str]:
        """The policies that may still be needed."""
        return {*self.watched, *(fit.name for fit in self.earlier)}

    def fit_order(self) -> FitOrder | None:
        """Return the fit that is due, until it is answered by `fitted` or `fit_failed`."""
        if self.paused or self.schedule.grades_needed:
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
        if self.settled:
            learn, audit = self.costs.settled_rates(self.live.now, routed, most)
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
        control, card = self.control(), self.live and self.live.now
        workloads = {n: kept.measure() for n, kept in card.workloads.items()} if card else {}
        return GroupProgress(
            group=self.group,
            anchor=self.settings.anchor,
            stage=stage,
            waiting_for=waiting_for,
            grades_needed=needed,
            graded=self.graded,
            policy=control.policy,
            share=control.share,
            tool_share=control.tool_share,
            quality=card.kept.measure() if card else None,
            quality_by_workload={name: kept for name, kept in workloads.items() if kept},
        )

    def observe(self, requests: Sequence[GradedRequest], at: float) -> list[Change]:
        """Count newly graded requests, each once, and take the steps that they have earned."""
        anchor, watched, draws = self.settings.anchor, self.watched, []
        live = self.live.name if self.live else None
        for request in requests:
            if draw := draw_of(request, self.graded, anchor=anchor, policies=watched, live=live):
                draws.append(draw)
            self.costs.add(request, anchor)
            self.latest = max(self.latest, request.at)
            self.graded += 1
            if not request.audit:
                self.schedule.grades += request.at >= self.schedule.since
                self.tool_traffic.add(request.tools)
        count_draws(self.recent, draws, self._trials(), self.settings.retain)
        return self._advance(at)

    def fitted(self, fit: FitSummary, at: float) -> list[Change]:
        """Take the result of `fit_order`, and begin to confirm it if it is worth that."""
        self.fits += 1
        self.schedule.record(fit)
        self.useless = tuple(dict.fromkeys((*self.useless, *fit.useless)))
        rivals = [trial.cost for trial in (self.live, self._held()) if trial]
        most = min([1 - _LEAST_SAVING, *(cost - _LEAST_GAIN for cost in rivals)])
        self.lookout = None
        if not fit.objection and fit.cost <= most and not self.held:
            self.attempts += 1
            self.challengers = self.challengers[1 - _MOST_CHALLENGERS :]
            self.challengers.append(Trial.of(fit, self.graded, self.attempts))
            self.settled &= self.live is not None
        elif self.live is None:
            self.lookout = Trial(fit=fit, began=self.graded)
        return self._advance(at)

    def fit_failed(self, problem: str) -> None:
        """Note why the fit that was ordered failed. It is ordered again on more grades."""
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
            return [self._roll_back(at, reasons.harmed(arms))]
        if not self.tools_cleared and (arms := self.outcomes.clears_tool_loops()):
            self.tools_cleared = True
            return [self._change(at, "ramp", reasons.cleared(arms))]
        return []

    def configure(self, settings: SteeringSettings, at: float) -> list[Change]:
        """Take today's settings. Whatever they outdate is learned again."""
        old, self.settings, changes = self.settings, settings, []
        gone = [name for name in old.candidates if name not in settings.candidates]
        if settings.anchor != old.anchor:
            if self.live:
                changes.append(self._roll_back(at, f"The anchor is now {settings.anchor}."))
            self.costs = SampleCosts()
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
            self._fit_now()
        if settings.prices != old.prices:
            self._forget_costs()
        return changes + self._advance(at)

    def traffic_changed(self, at: float) -> list[Change]:
        """Learn at full rate again, adding to the grades that there are."""
        if self.settled:
            self.schedule = FitSchedule(since=self.schedule.since)
            self.settled, self.useless = False, ()
            self._forget_costs()
        return []

    def forget(self, at: float) -> list[Change]:
        """Note that the stored requests are gone, so that the next fit waits for new ones."""
        self.schedule = FitSchedule(since=math.nextafter(self.latest, math.inf))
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
        if not self._holds_tools():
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
        if any(trial.now.sees_new_traffic for trial in (self.live, self.lookout) if trial):
            self.traffic_changed(at)
        self._settle()
        return changes

    def _audit(self, at: float) -> list[Change]:
        if (live := self.live) is None:
            return []
        if live.now.fallen:
            reason = reasons.fell(live, self.recent, self.settings.retain)
            return [self._roll_back(at, reason, culprit=live.now.culprit)]
        if live.now.spend.count >= _COSTED_DRAWS and live.now.spend.saving < -_LEAST_GAIN:
            reason = reasons.rejected(live, "no longer saves money")
            return [self._roll_back(at, reason, keep_grades=True)]
        return []

    def _confirm(self, at: float) -> list[Change]:
        """Reject the challengers that have failed, and promote the newest that has passed."""
        changes = []
        for trial in list(self.challengers):
            if why := self._objection(trial):
                self.challengers.remove(trial)
                changes.append(self._change(at, "reject", reasons.rejected(trial, why)))
        passed = [t for t in self.challengers if not t.draws_needed and self._pays(t)]
        chosen = self._held() or (passed[-1] if passed else None)
        waits = self.settings.approve or self.distrusted
        self.held = chosen.name if chosen and waits else None
        if chosen and not waits:
            changes.append(self._promote(chosen, at))
        return changes

    def _objection(self, trial: Trial) -> str:
        card, kept = trial.now, trial.now.kept.measure()
        if card.fallen or (kept and kept.high < self.settings.retain):
            return "keeps too little of the anchor's quality"
        if trial.name == self.held:
            return ""
        if card.draws >= _COSTED_DRAWS and not self._pays(trial):
            return "saves too little beside what serves now"
        return "could not be confirmed" if card.draws >= _MOST_DRAWS else ""

    def _pays(self, trial: Trial) -> bool:
        return trial.now.spend.gain >= _LEAST_GAIN

    def _promote(self, trial: Trial, at: float) -> Change:
        """Make a challenger live. It takes over the ramp where the policy before it stood."""
        if self.live:
            self.earlier = [*self.earlier, self.live.fit][-_EARLIER_POLICIES:]
        self.challengers = self.challengers[self.challengers.index(trial) + 1 :]
        self.live, self.held, self.lookout, self.distrusted = trial, None, None, False
        self.attempts = self.attempts if self.challengers else 0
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
        self._fit_now()
        if not keep_grades:
            self.forget(self.latest)
            self.useless = ()

    def _fit_now(self) -> None:
        self.challengers, self.held, self.lookout, self.settled = [], None, None, False
        self.schedule.last = None
        if self.schedule.fitted_at:
            self.schedule.due_at = self.schedule.grades

    def _forget_costs(self) -> None:
        """Measure the live policy's saving, and what is familiar, from now on."""
        for trial in self._trials():
            for card in trial.now, trial.closed:
                card.spend, card.new_traffic = Spend(), ChangeDetector()

    def _settle(self) -> None:
        if self.challengers or not self.schedule.grades_needed:
            return
        if self.live is None:
            hopeless = set(self.settings.candidates) <= set(self.useless)
            self.settled |= hopeless or not self.schedule.promising(1.0, _LEAST_SAVING)
        elif self.step == len(RAMP) - 1:
            self.settled |= not self.schedule.promising(self.live.cost, 2 * _LEAST_GAIN)

    def _stage(self) -> tuple[Stage, str, int | None]:
        next_fit = self.schedule.grades_needed
        if self.paused:
            return "paused", "Paused: the anchor serves everything. Resume to go on.", None
        if self.held:
            return "awaiting_approval", f"Policy {self.held} waits for your approval.", None
        if self.live and self.step < len(RAMP) - 1:
            needed = self.live.draws_needed
            return "ramping", f"About {needed:,} more grades to raise the share.", needed
        if self.live:
            return "live", "Nothing. Audits go on.", None
        if self.challengers:
            needed = min(trial.draws_needed for trial in self.challengers)
            return "confirming", f"About {needed:,} more grades to confirm a policy.", needed
        if self.settled:
            return "nothing_to_save", "No candidate saves money at this quality.", None
        return "learning", f"{next_fit:,} more grades for the next fit.", next_fit

    def _trials(self) -> list[Trial]:
        return [trial for trial in (self.live, *self.challengers, self.lookout) if trial]

    def _held(self) -> Trial | None:
        return next((trial for trial in self.challengers if trial.name == self.held), None)

    def _shares(self) -> tuple[float, float]:
        share = RAMP[self.step] if self.live else 0.0
        return share, share if self.tools_cleared else min(share, TOOL_SHARE)

    def _holds_tools(self) -> bool:
        return self.live is not None and not self.tools_cleared

    def _change(self, at: float, action: Any, reason: str) -> Change:
        control = self.control()
        return Change(
            at=at,
            group=self.group,
            action=action,
            policy=control.policy,
            share=control.share,
            reason=reason,
        )
