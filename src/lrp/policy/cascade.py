"""One request's cascade: given the answers so far, accept one or ask another target.

`docs/cascades.md` describes it. Serving and evaluation both follow `Cascade.step`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lrp.core.arrays import Floats
from lrp.core.decision import Call, Decision, Label
from lrp.dialects.answers import Answer
from lrp.dialects.needs import Need
from lrp.dialects.request import Request
from lrp.features.answers import read_reply
from lrp.model.predictions import Prediction
from lrp.model.scorer import SeenAnswer
from lrp.policy.decider import is_unfamiliar
from lrp.policy.offers import Candidates
from lrp.policy.steps import choose_member, look_ahead

# Gives each member's quality from the predicted qualities, the predicted tokens and the answers.
Score = Callable[[Floats, Floats, Mapping[int, SeenAnswer]], Floats]

# Under any other label, something besides the trade of quality against cost has decided.
BY_TRADE = frozenset(
    {
        Label.CHEAPEST_ABOVE_FLOOR,
        Label.VALUE_ABOVE_FLOOR,
        Label.NO_CANDIDATE_MET_FLOOR,
        Label.SINGLE_MODEL,
        Label.FIXED_MIX,
    }
)
# A call with one of these acts at its provider, where an answer cannot be discarded.
ONE_CALL_NEEDS = frozenset(
    {
        Need.HOSTED_TOOL,
        Need.EMULATED_TOOL,
        Need.WEB_SEARCH,
        Need.STORED_STATE,
        Need.PREVIOUS_RESPONSE,
        Need.UNKNOWN_FIELD,
        Need.UNKNOWN_CONTENT,
    }
)


class CallResult(NamedTuple):
    """What came of one call.

    Attributes:
        offer: Its position among the offers.
        answer: None if the call failed or the model refused.
        refused: Or answered with nothing. That is returned only if there is nothing else.
    """

    offer: int
    answer: SeenAnswer | None = None
    refused: bool = False

    @classmethod
    def of(cls, offer: int, answer: Answer, *, check_passed: bool | None = None) -> "CallResult":
        """Read a bounded part of an answer.

        An empty one is scored like any other, as it was in training. It also counts as a refusal,
        unless it passed a check.
        """
        if answer.refused:
            return cls(offer, refused=True)
        reading = read_reply(answer.content, answer.tool_calls, check_passed)
        tokens = answer.usage.output_tokens if answer.usage else None
        said = bool(answer.content) and not answer.content.isspace()
        empty = not (said or answer.tool_calls or check_passed)
        return cls(offer, SeenAnswer(reading, tokens), refused=empty)


class Step(NamedTuple):
    """What to do next. Both are positions among the offers.

    Attributes:
        ask: The offer to call; None to stop.
        best: The offer whose answer is the best so far; None while there is none.
    """

    ask: int | None
    best: int | None


@dataclass(frozen=True)
class Cascade:
    """All that the steps of one request depend on. Arrays are (1, members).

    Attributes:
        members: For each offer that is an eligible member, its position in the cascade.
        cost: At the context that tuning saw, so that more input never buys a worse answer.
        value: USD that a unit of quality is worth; infinite to go straight to `safest`.
        one_call: The choice of the one-call rule, and its fallbacks.
        safest: The anchor's offer, or else that of the strongest eligible target.
    """

    score: Score
    forecast: Floats
    first: Sequence[int]
    max_calls: int
    needs_check: bool
    members: Mapping[int, int]
    quality: Floats
    out_tokens: Floats
    cost: Floats
    value: float
    floor: float
    one_call: Sequence[int]
    safest: int

    def step(self, results: Sequence[CallResult]) -> Step:
        """Return the next step, given every call so far, in order.

        If the first call fails, the one-call rule takes over, with its fallbacks. After a later
        failure, or a refusal, the anchor is asked if a call is left.
        """
        tried = [result.offer for result in results]
        answers = {result.offer: result.answer for result in results if result.answer}
        refusals = [result.offer for result in results if result.refused]
        if results and not (results[0].answer or results[0].refused):
            best = next(iter([*answers, *refusals]), None)
            untried = (offer for offer in self.one_call if offer not in tried)
            return Step(next(untried, None) if best is None else None, best)

        scored = {self.members[at]: answer for at, answer in answers.items() if at in self.members}
        quality = self.score(self.quality, self.out_tokens, scored)
        given = [at for at in answers if at not in refusals]
        # Where the scorer has not learned how far to trust a check, it is taken at its word.
        sound = [at for at in given if answers[at].reading.check_passed is not False]
        usable = sound if sound and not self.needs_check else given
        own = {at: quality[0, self.members[at]] if at in self.members else 0 for at in usable}
        best = max(own, key=own.__getitem__, default=refusals[-1] if refusals else None)
        calls_left = self.max_calls - len(tried)
        if (wanted := self._without_scores(results)) is None:
            wanted = self._by_value(quality, list(scored), calls_left)
        if wanted in refusals:
            wanted = self.safest
        if wanted in usable:
            return Step(None, wanted)
        return Step(None if wanted in tried or calls_left < 1 else wanted, best)

    def _without_scores(self, results: Sequence[CallResult]) -> int | None:
        """Return the offer to settle for where the scorer has not learned what is happening."""
        verdicts = [result.answer.reading.check_passed for result in results if result.answer]
        unlearned = not self.needs_check and False in verdicts
        if unlearned or len(verdicts) < len(results) or self.value == math.inf:
            return self.safest
        if self.needs_check and verdicts[:1] == [None]:
            offer = results[0].offer
            return self.one_call[0] if self.members[offer] in self.first else offer
        return None

    def _by_value(self, quality: Floats, answered: list[int], calls_left: int) -> int:
        cost = self.cost.copy() if calls_left > 0 else np.full_like(self.cost, np.inf)
        cost[:, answered] = 0
        outlook = look_ahead(quality, self.forecast, self.first, answered, calls_left)
        member = choose_member(outlook, cost, np.array([self.value]), np.array([self.floor]))[0]
        return next(offer for offer, own in self.members.items() if own == member)


def plan_cascade(
    offered: Candidates,
    request: Request,
    call: Call,
    prediction: Prediction,
    decision: Decision,
    score: Score,
) -> Cascade | None:
    """Return the cascade for a request, or None where it takes the one call of `decision`."""
    if offered.cascade is None:
        return None
    rules, (settings, card, first, forecast, workload_values) = offered.rules, offered.cascade
    if (
        not rules.allows_cascade
        or decision.label not in BY_TRADE
        or (card.needs_check and not call.checks)
        or call.shadow
        or request.stream
        or request.in_tool_loop
        or request.needs & ONE_CALL_NEEDS
        or (is_unfamiliar(request, prediction) and rules.unfamiliar == "anchor")
    ):
        return None
    eligible = [e for e in decision.estimates if e.excluded_reason is None]
    members, cost = {}, np.full((1, len(card.columns)), np.inf)
    for estimate in eligible:
        column = offered.columns[estimate.index]
        if column is not None and column in card.columns:
            member = card.columns.index(column)
            if estimate.tuned_cost is not None and cost[0, member] == np.inf:
                members[estimate.index], cost[0, member] = member, estimate.tuned_cost
    safest = max(eligible, key=lambda e: offered.strengths[e.index] or 0.0).index
    # Without its openers, or the target that it falls back on, it is not what was measured.
    if safest not in members or not set(first) <= set(members.values()):
        return None
    value = max(settings.quality_value_usd, *workload_values.of(call, prediction))
    return Cascade(
        score=score,
        forecast=forecast,
        first=first,
        max_calls=settings.max_calls,
        needs_check=card.needs_check,
        members=members,
        quality=np.array([[prediction.quality[column] for column in card.columns]]),
        out_tokens=np.array([[prediction.out_tokens[column] for column in card.columns]]),
        cost=cost,
        value=value if value == math.inf else value * offered.value_scale(request, prediction),
        floor=rules.floor_for(call.project),
        one_call=[decision.index, *decision.fallback_indexes],
        safest=safest,
    )


def opening(decision: Decision, cascade: Cascade) -> Decision:
    """Return the decision that names a cascade's first call."""
    first = cascade.step(()).ask
    assert first is not None
    rest = [offer for offer in cascade.one_call if offer != first]
    changes = {"label": Label.CASCADE, "probability": 1.0, "fallback_indexes": rest}
    return replace(decision, index=first, **changes)
