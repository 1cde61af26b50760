"""Gather what the pure decision needs, call it, and remember the result.

A `Decider` needs no model, only predictions, so evaluation replays stored ones through it.
"""

import hashlib
import random
from collections.abc import Set
from functools import lru_cache, partial

from msgspec.structs import replace

from lrp.bundle.manifest import Manifest
from lrp.core.decision import CacheHit, Call, Decision, Estimate, Label, Signals
from lrp.dialects.needs import Need
from lrp.dialects.request import Request
from lrp.model.predictions import Prediction
from lrp.policy.caches import WarmCaches
from lrp.policy.config import Config, GroupConfig
from lrp.policy.decision import Situation, decide
from lrp.policy.memory import Memory, MemoryState, PinPlace, State, conversation_of
from lrp.policy.offers import Candidates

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
        Label.PROTECTED_WORKLOAD,
        Label.UNCERTAIN,
        Label.PINNED,
    }
)
_NO_CACHES = WarmCaches()


def passthrough_label(request: Request) -> Label | None:
    """Return the label of a request for which nothing is predicted, else None."""
    if request.image_count and (request.message_count or not request.empty):
        return Label.IMAGE_PASSTHROUGH
    return Label.NO_REQUEST_CONTENT if request.empty else None


def is_unfamiliar(request: Request, prediction: Prediction) -> bool:
    """Say whether a prediction is in doubt. An attachment, which is not read, may be the task."""
    return prediction.novelty > 1 or request.file_count > 0


def signals_of(request: Request, prediction: Prediction) -> Signals:
    """Summarise a request for drift detection."""
    difficulty = 1 - sum(prediction.quality) / len(prediction.quality)
    sizes = request.turn_tokens, request.user_turns, request.tool_count
    return Signals(*sizes, difficulty, prediction.novelty, prediction.topic)


def draw_of(request: Request, call: Call, examples: Set[int] = frozenset()) -> float | None:
    """Return a conversation's own number from [0, 1), the same at every turn and in any process.

    Args:
        examples: The hashes of user turns that are worked examples, and so tell no two apart.
    """
    name, turns = "" if call.key_from_opening else call.conversation_key, request.turn_hashes
    if not name and turns and turns[0] in examples:
        name = str(next((turn for turn in turns if turn not in examples), turns[-1]))
    if not (name := name or request.opening):
        return None
    digest = hashlib.blake2b(name.encode("utf-8", "replace"), digest_size=6, person=b"lrp.mix")
    return int.from_bytes(digest.digest()) / 2**48


class Decider:
    """A manifest, a configuration and a state. Thread-safe."""

    def __init__(
        self,
        manifest: Manifest,
        config: Config,
        state: State | None = None,
        examples: Set[int] = frozenset(),
    ) -> None:
        self._examples = examples
        self.memory = Memory(MemoryState(config.max_pins) if state is None else state)
        self._candidates = lru_cache(maxsize=256)(partial(Candidates, manifest, config))
        for group in config.groups:  # a name that the bundle lacks is refused now, not in traffic
            self._candidates(group, None)

    def candidates(self, call: Call) -> Candidates:
        """Return the call's offers under the rules of its group."""
        return self._candidates(call.group, None if call.offers is None else tuple(call.offers))

    def decide(
        self,
        request: Request,
        call: Call,
        prediction: Prediction | None,
        *,
        degraded: Label | None = None,
        drifted: bool = False,
        commit: bool = True,
    ) -> Decision:
        """Decide one request.

        Args:
            degraded: Why there is no prediction, for a request that needs one.
            commit: Whether to explore, and to store the pin and the choice.
        """
        offered = self.candidates(call)
        rules, estimates = offered.rules, offered.estimate(request, prediction)
        situation = Situation(
            strengths=offered.strengths,
            project=call.project,
            anchor=offered.anchor,
            passthrough=passthrough_label(request),
            drifted=drifted,
            in_tool_loop=request.in_tool_loop,
        )
        if prediction is not None:
            situation.unfamiliar = is_unfamiliar(request, prediction)
            situation.value_scale = offered.value_scale(request, prediction)
        elif not situation.passthrough:
            situation.degraded = degraded or Label.EMBEDDING_FALLBACK
            for estimate, strength in zip(estimates, offered.strengths, strict=True):
                estimate.quality = None if estimate.excluded_reason else strength
        if rules.workload_values_usd:
            situation.workload_value = offered.workload_value(call, prediction)
        if offered.mix:
            situation.mix, situation.draw = offered.mix, draw_of(request, call, self._examples)
        if commit and rules.explore_rate:
            situation.roll, situation.seed = random.random(), random.getrandbits(32)
        if rules.latency_p95_ms_max is not None:
            self.add_latencies(call.group, rules, estimates)

        # A bare first turn has no conversation, so that deciding it touches no state.
        follows_a_call = call.conversation_key or call.cache or request.message_count > 1
        follows_a_call = follows_a_call or request.in_tool_loop
        leads_on = rules.pin_ttl_s or call.conversation_key or request.tool_count
        conversation = conversation_of(request, call) if follows_a_call or leads_on else ""
        pin = None
        if conversation and rules.pin_ttl_s:
            pin = self.memory.pin(conversation, request, call)
            situation.pinned = offered.position(pin.target)
        hit = self._follow(request, call, conversation, situation) if follows_a_call else None
        warm = _NO_CACHES
        if self.memory.caches.in_use:
            warm = self.memory.warm_caches(conversation, request)
        if hit or warm.prompts:
            offered.apply_caches(request, estimates, warm, hit)
        named = call.conversation_key and not call.key_from_opening
        if named and Need.PREVIOUS_RESPONSE in request.needs:  # who served it holds it
            call = self.memory.recall(conversation, request, call)
        offered.rule_out(request, call, estimates)

        decision = decide(rules, estimates, situation)
        if prediction is not None:
            decision.signals = signals_of(request, prediction)
        if warm.prompts:
            decision.lost_cache_share = warm.lost_share(request, decision.own_target)
        if commit and conversation and leads_on:
            self._remember(request, rules, conversation, pin, decision)
        return decision

    def add_latencies(self, group: str, rules: GroupConfig, estimates: list[Estimate]) -> None:
        """Fill in what is known of each target's latency."""
        found = self.memory.latency_p95(group, rules, [estimate.target for estimate in estimates])
        for estimate, p95 in zip(estimates, found, strict=True):
            estimate.latency_p95_ms = p95

    def _follow(
        self, request: Request, call: Call, conversation: str, situation: Situation
    ) -> CacheHit | None:
        """Keep a tool loop with who served the last call, and return the evidence of its cache."""
        offered = self.candidates(call)
        if call.shadow or offered.rules.mode == "shadow":  # who served was not our choice
            call = replace(call, served=None, cache=None)
        call = self.memory.recall(conversation, request, call)
        if request.in_tool_loop and call.served is not None:
            place = offered.position(call.served)
            situation.served = -1 if place is None else place
        return call.cache

    def _remember(
        self,
        request: Request,
        rules: GroupConfig,
        conversation: str,
        pin: PinPlace | None,
        decision: Decision,
    ) -> None:
        first = decision.estimates[0].target if decision.index else None
        target = decision.own_target
        self.memory.note_call(conversation, request, target, passed_over=first)
        if pin and decision.label in _PINNABLE:
            self.memory.set_pin(pin, target, rules.pin_ttl_s)
        elif pin and pin.target and decision.label == Label.TOOL_LOOP:
            self.memory.set_pin(pin, pin.target, rules.pin_ttl_s)
