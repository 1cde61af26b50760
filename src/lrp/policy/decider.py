"""Gather what the pure decision needs, call it, and remember the result.

A `Decider` needs no model, only predictions, so evaluation replays stored ones through it.
"""

import math
import random
from functools import lru_cache, partial

from lrp.bundle.manifest import Manifest
from lrp.core.decision import ANY_GROUP, Call, Decision, Estimate, Label, Offer, Signals
from lrp.core.targets import Target
from lrp.dialects.request import Request
from lrp.errors import UnknownGroup
from lrp.model.predictions import Prediction
from lrp.policy.config import Config, GroupConfig
from lrp.policy.decision import Situation, decide
from lrp.policy.memory import Memory, conversation_id, conversation_of, turn_of
from lrp.policy.menu import Menu
from lrp.policy.selection import value_scale
from lrp.policy.state import MemoryState, State

# Fallbacks and exploration say nothing about the conversation, so they are never pinned.
_PINNABLE = frozenset(
    {
        Label.CHEAPEST_ABOVE_FLOOR,
        Label.VALUE_ABOVE_FLOOR,
        Label.NO_CANDIDATE_MET_FLOOR,
        Label.UNKNOWN_PRICING,
        Label.LATENCY_CONSTRAINED,
        Label.LATENCY_UNKNOWN_EXCLUDED,
        Label.UNFAMILIAR,
        Label.UNCERTAIN,
        Label.PINNED,
    }
)


def passthrough_label(request: Request) -> Label | None:
    """Return the label of a request for which nothing is predicted, else None."""
    if request.image_count and (request.message_count or not request.empty):
        return Label.IMAGE_PASSTHROUGH
    return Label.NO_REQUEST_CONTENT if request.empty else None


def signals_of(request: Request, prediction: Prediction) -> Signals:
    """Summarise a request for drift detection."""
    difficulty = 1 - sum(prediction.quality) / len(prediction.quality)
    sizes = request.turn_tokens, request.user_turns, request.tool_count
    return Signals(*sizes, difficulty, prediction.novelty, prediction.topic)


class Decider:
    """A manifest, a configuration and a state. Thread-safe."""

    def __init__(self, manifest: Manifest, config: Config, state: State | None = None) -> None:
        self.manifest = manifest
        self.config = config
        self.memory = Memory(MemoryState(config.max_pins) if state is None else state)
        self._anchor = [card.target for card in manifest.targets].index(manifest.anchor)
        self._menus = lru_cache(maxsize=256)(partial(_menu, manifest, config))

    def menu(self, call: Call) -> Menu:
        """Return the call's offers under the rules of its group."""
        return self._menus(call.group, None if call.offers is None else tuple(call.offers))

    def decide(
        self,
        request: Request,
        call: Call,
        prediction: Prediction | None,
        *,
        degraded: Label | None = None,
        drifted: bool = False,
        commit: bool = True,
        explore: bool = True,
    ) -> Decision:
        """Decide one request.

        Args:
            degraded: Why there is no prediction, for a request that needs one.
            commit: Whether to store the pin and the choice.
            explore: Whether to roll the dice in a project that explores.
        """
        menu = self.menu(call)
        rules, estimates = menu.rules, menu.estimate(request, prediction)
        situation = Situation(
            strengths=menu.strengths,
            project=call.project,
            anchor=menu.anchor,
            passthrough=passthrough_label(request),
            drifted=drifted,
            in_tool_loop=request.in_tool_loop,
        )
        if prediction is not None:
            # The model has not read an attachment, which may be all that makes the task hard.
            situation.unfamiliar = prediction.novelty > 1 or request.file_count > 0
            situation.value_scale = self.value_scale(request, prediction)
        elif not situation.passthrough:
            situation.degraded = degraded or Label.EMBEDDING_FALLBACK
            for estimate, strength in zip(estimates, menu.strengths, strict=True):
                estimate.quality = None if estimate.excluded_reason else strength
        if explore and rules.explore_rate:
            situation.roll, situation.seed = random.random(), random.getrandbits(32)
        if rules.latency_p95_ms_max is not None:
            self.add_latencies(call.group, rules, estimates)

        remembered = rules.pin_ttl_s or call.conversation_key or request.tool_count or call.cache
        conversation = conversation_of(request, call) if remembered else ""
        pin = self.memory.pin(conversation) if conversation and rules.pin_ttl_s else None
        situation.pinned = menu.position(pin)
        if request.in_tool_loop or call.cache:
            self._follow(request, call, conversation, menu, estimates, situation)
        menu.rule_out(request, estimates)

        decision = decide(rules, estimates, situation)
        if prediction is not None:
            decision.signals = signals_of(request, prediction)
        if commit and conversation:
            self._remember(request, call, rules, conversation, pin, decision)
        return decision

    def value_scale(self, request: Request, prediction: Prediction) -> float:
        """Return the factor by which this request's size raises the value of quality."""
        manifest, card = self.manifest, self.manifest.targets[self._anchor]
        tokens = card.input_tokens(request.turn_tokens), prediction.out_tokens[self._anchor]
        return value_scale(
            card.price.cost(*tokens) or 0.0,
            typical=manifest.typical_cost_usd,
            high=manifest.high_cost_usd,
        )

    def add_latencies(self, group: str, rules: GroupConfig, estimates: list[Estimate]) -> None:
        """Fill in what is known of each target's latency."""
        found = self.memory.latency_p95(group, rules, [estimate.target for estimate in estimates])
        for estimate, p95 in zip(estimates, found, strict=True):
            estimate.latency_p95_ms = p95

    def observe(
        self,
        *,
        group: str,
        target: Target,
        status: int,
        latency_ms: float | None,
        ttfb_ms: float | None = None,
        conversation_key: str = "",
    ) -> None:
        """Learn from a finished call who served it and how fast. Quality is never learned here."""
        try:
            name = self.config.group_name(group or ANY_GROUP)
        except UnknownGroup:
            return
        group, rules, succeeded = group or name, self.config.groups[name], 200 <= status < 300
        sample = ttfb_ms if rules.latency_metric == "ttfb" else latency_ms
        # A slow failure shows that a target is slow; a quick one does not show that it is quick.
        least = 0 if succeeded else rules.latency_p95_ms_max
        if sample is not None and least is not None and least <= sample < math.inf:
            self.memory.add_latency(group, rules, target, sample)
        if succeeded and conversation_key:
            conversation = conversation_id(group, conversation_key)
            self.memory.set_served(conversation, target, self.memory.served(conversation)[1])

    def _follow(
        self,
        request: Request,
        call: Call,
        conversation: str,
        menu: Menu,
        estimates: list[Estimate],
        situation: Situation,
    ) -> None:
        """Use who served the last call: a tool loop stays there, and its cache is the warm one."""
        served, turn = call.served, ""
        if served is None and conversation:
            served, turn = self.memory.served(conversation)
        # Two conversations can share a key, so a record from another turn is not followed.
        this_turn = turn in ("", turn_of(request)) or not request.user_turns
        if request.in_tool_loop and served is not None and this_turn:
            place = menu.position(served)
            situation.served = -1 if place is None else place
        if call.cache and (warm := menu.position(call.cache.target or served)) is not None:
            cached = math.inf if call.cache.tokens is None else call.cache.tokens
            menu.discount(request, estimates[warm], cached)

    def _remember(
        self,
        request: Request,
        call: Call,
        rules: GroupConfig,
        conversation: str,
        pin: Target | None,
        decision: Decision,
    ) -> None:
        if call.conversation_key or request.tool_count or rules.pin_ttl_s:
            self.memory.set_served(conversation, decision.target, turn_of(request))
        if rules.pin_ttl_s and decision.label in _PINNABLE:
            self.memory.set_pin(conversation, decision.target, rules.pin_ttl_s)
        elif pin is not None and decision.label == Label.TOOL_LOOP:
            self.memory.set_pin(conversation, pin, rules.pin_ttl_s)


def _menu(manifest: Manifest, config: Config, group: str, offers: tuple[Offer, ...] | None) -> Menu:
    return Menu(manifest, config, config.groups[config.group_name(group)], offers)
