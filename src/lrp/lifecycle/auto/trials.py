"""The policies that are being watched, and the recent draws that may yet change."""

import copy
import math
from collections.abc import Iterable, Sequence

import msgspec

from lrp.lifecycle.auto.draws import WINDOW, ConversationDraw, GradePair
from lrp.lifecycle.auto.fits import FitSummary
from lrp.lifecycle.auto.scorecard import Scorecard, Spend
from lrp.lifecycle.auto.sequential import Bet

# The chance that the next policy to be promoted is under the floor, however many are tried.
ERROR_RATE = 0.05

_STEP_EVIDENCE = math.log(3)
_STEP_DRAWS = 30
_USUAL_EVIDENCE = 0.02  # from one draw, for a sound policy
_COSTED_DRAWS = 200


class Trial(msgspec.Struct, kw_only=True):
    """One policy, and what the grades that came after its fit say of it.

    Attributes:
        began: How many requests had been graded by then. No earlier draw counts.
        stake: Its share of the error rate.
        repriced: The prices or the traffic have changed, so its fit no longer says what it costs.
        now: The scorecard of all its draws.
        closed: That of the draws which can no longer change.
        needs: The evidence that its next step needs, beyond `mark`.
        mark: The evidence at its last step, when it had `marked_draws`.
    """

    fit: FitSummary
    began: int
    stake: float = 0.0
    repriced: bool = False
    now: Scorecard = msgspec.field(default_factory=Scorecard)
    closed: Scorecard = msgspec.field(default_factory=Scorecard)
    needs: float = _STEP_EVIDENCE
    mark: Bet = msgspec.field(default_factory=Bet)
    marked_draws: int = 0

    @classmethod
    def of(cls, fit: FitSummary, began: int, unspent: float) -> "Trial":
        """Begin to confirm a policy, with a part of the share of the error rate that is `unspent`.

        If none gives any back, the attempts get 1/2, 1/6, 1/12 and so on.
        """
        stake = unspent**2 / (1 + unspent)
        return cls(fit=fit, began=began, stake=stake, needs=-math.log(stake * ERROR_RATE))

    @property
    def refund(self) -> float:
        """What it has not lost of its stake. Its winnings are no evidence for another policy."""
        return self.stake * math.exp(min(self.now.above_floor.evidence(), 0.0))

    @property
    def name(self) -> str:
        """The policy's name."""
        return self.fit.name

    @property
    def costed(self) -> bool:
        """Whether enough draws have shown what it costs."""
        return self.now.spend.count >= _COSTED_DRAWS

    @property
    def cost(self) -> float:
        """Its cost as a share of the anchor's: as measured, or until then as its fit expected."""
        return 1 - self.now.spend.saving if self.costed else 1.0 if self.repriced else self.fit.cost

    @property
    def fresh_draws(self) -> int:
        """How many draws have counted since its last step."""
        return self.now.draws - self.marked_draws

    @property
    def draws_needed(self) -> int:
        """About how many more draws its next step needs. At 0 it has earned that step."""
        evidence = self.now.above_floor.evidence(self.mark)
        # The pace so far, drawn towards the usual one while there is little to go by.
        pace = (self.now.above_floor.evidence() + 100 * _USUAL_EVIDENCE) / (self.now.draws + 100)
        to_go = math.ceil((self.needs - evidence) / max(pace, _USUAL_EVIDENCE / 4))
        return max(to_go, _STEP_DRAWS - self.fresh_draws, 0)

    def grades_needed(self, graded: int) -> int:
        """Turn `draws_needed` into graded requests, of which many may repeat a conversation."""
        per_draw = (graded - self.began + 1) / (self.now.conversations + 1)
        return max(round(self.draws_needed * per_draw), 1)

    def take_step(self) -> None:
        """Let the next step of the ramp count only the draws from now on."""
        self.mark, self.marked_draws = copy.deepcopy(self.now.above_floor), self.now.draws
        self.needs = _STEP_EVIDENCE

    def leans_on(self, model: str) -> bool:
        """Say whether the policy sends any requests to a model."""
        return model in self.fit.models or model in self.now.models

    def gain_over(self, other: "Trial | None", recent: Sequence[ConversationDraw]) -> float:
        """Return the share of the anchor's bill that it saves beyond another policy, of late."""
        if other is None:
            return self.now.spend.saving
        both = [draw for draw in recent if {self.name, other.name} <= draw.pairs.keys()]
        spends = Spend(), Spend()
        for draw in both:
            for spend, trial in zip(spends, (self, other), strict=True):
                if costs := draw.pairs[trial.name].costs:
                    spend.add(*costs)
        return spends[0].saving - spends[1].saving

    def forget_costs(self, recent: Iterable[ConversationDraw]) -> None:
        """Measure its cost from now on."""
        self.repriced, self.now.spend, self.closed.spend = True, Spend(), Spend()
        for draw in recent:
            if pair := draw.pairs.get(self.name):
                draw.pairs[self.name] = msgspec.structs.replace(pair, costs=None)

    def pairs(self, draws: Iterable[ConversationDraw]) -> list[GradePair]:
        """Return its own side of those draws that are fresh for it."""
        name = self.name
        return [d.pairs[name] for d in draws if d.number >= self.began and name in d.pairs]


def count_draws(
    recent: list[ConversationDraw],
    new: Iterable[ConversationDraw],
    trials: Sequence[Trial],
    retain: float,
) -> None:
    """Merge new draws into the `recent` ones, and bring each trial's scorecards up to date."""
    conversations = {draw.conversation: draw for draw in recent}
    prompts = {draw.prompt: draw for draw in recent}
    added, closed, revised = [], [], False
    for draw in new:
        while recent and recent[0].number <= draw.number - WINDOW:
            closed.append(recent.pop(0))
            del conversations[closed[-1].conversation], prompts[closed[-1].prompt]
        if (earlier := conversations.get(draw.conversation) or prompts.get(draw.prompt)) is None:
            conversations[draw.conversation] = prompts[draw.prompt] = draw
            recent.append(draw)
            added.append(draw)
        elif draw.rank < earlier.rank:
            earlier.rank, earlier.pairs, revised = draw.rank, draw.pairs, True
    for trial in trials:
        for pair in trial.pairs(closed):
            trial.closed.add(pair, retain)
        if revised:
            trial.now = copy.deepcopy(trial.closed)
        for pair in trial.pairs(recent if revised else added):
            trial.now.add(pair, retain)
