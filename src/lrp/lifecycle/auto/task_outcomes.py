"""Compare callers' feedback between the routed conversations and the others."""

import copy

import msgspec

from lrp.evaluate.intervals import Measure
from lrp.lifecycle.auto.sequential import Moments, at_any_time
from lrp.site.messages import TaskFeedback

# Tool loops pass half of the traffic once a loss of this much in their outcomes is ruled out.
TASK_TOLERANCE = 0.05

_LEAST_CONVERSATIONS = 10
_OPEN_CONVERSATIONS = 300
_LEVEL = 0.98  # both looks for harm together then err at most 2% of the time


class ArmOutcomes(msgspec.Struct):
    """The outcomes of the conversations in each arm."""

    routed: Moments = msgspec.field(default_factory=Moments)
    control: Moments = msgspec.field(default_factory=Moments)

    def difference(self, level: float) -> Measure | None:
        """Return the routed arm's mean outcome less the control's."""
        routed, control = self.routed, self.control
        if (count := min(routed.count, control.count)) < _LEAST_CONVERSATIONS:
            return None
        # A small arm in which all went well would understate its own spread.
        spread = max(arm.variance_of_mean * arm.count for arm in (routed, control))
        variance = spread / routed.count + spread / control.count
        return at_any_time(routed.mean - control.mean, variance, 4 * count, level)


class _Reported(msgspec.Struct, array_like=True):
    routed: bool
    tool_loop: bool = False
    whole: float | None = None
    turns: Moments = msgspec.field(default_factory=Moments)

    def add_to(self, everything: ArmOutcomes, tool_loops: ArmOutcomes) -> None:
        for arms in (everything, tool_loops) if self.tool_loop else (everything,):
            arm = arms.routed if self.routed else arms.control
            arm.add(self.turns.mean if self.whole is None else self.whole)


class TaskOutcomes(msgspec.Struct):
    """Feedback, with each conversation counted once: by the word on all of it, else by the mean."""

    recent: dict[str, _Reported] = {}
    everything: ArmOutcomes = msgspec.field(default_factory=ArmOutcomes)
    tool_loops: ArmOutcomes = msgspec.field(default_factory=ArmOutcomes)

    def add(self, feedback: TaskFeedback) -> None:
        """Count one piece of feedback."""
        reported = self.recent.pop(feedback.conversation, None) or _Reported(feedback.routed)
        self.recent[feedback.conversation] = reported
        reported.tool_loop |= feedback.tool_loop
        if feedback.request_id is None:
            reported.whole = feedback.outcome
        else:
            reported.turns.add(feedback.outcome)
        if len(self.recent) > _OPEN_CONVERSATIONS:
            self.recent.pop(next(iter(self.recent))).add_to(self.everything, self.tool_loops)

    def harm(self) -> ArmOutcomes | None:
        """Return the outcomes that are clearly worse when routed: all, or those of tool loops."""
        for arms in self._totals():
            if (difference := arms.difference(_LEVEL)) and difference.high < 0:
                return arms
        return None

    def clears_tool_loops(self) -> ArmOutcomes | None:
        """Return the outcomes of the tool loops, if they rule out a loss of `TASK_TOLERANCE`."""
        _, arms = self._totals()
        difference = arms.difference(0.9)
        return arms if difference and difference.low > -TASK_TOLERANCE else None

    def _totals(self) -> tuple[ArmOutcomes, ArmOutcomes]:
        totals = copy.deepcopy((self.everything, self.tool_loops))
        for reported in self.recent.values():
            reported.add_to(*totals)
        return totals
