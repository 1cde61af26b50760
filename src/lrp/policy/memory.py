"""Pins, who served each conversation, and latency evidence, kept in a `State`."""

import hashlib
import math
from collections.abc import Sequence

import msgspec

from lrp.core.decision import Call
from lrp.core.targets import Target
from lrp.dialects.request import Request
from lrp.policy.config import GroupConfig, by_name
from lrp.policy.state import State

SERVED_TTL_S = 3600


def conversation_id(group: str, *identity: str) -> str:
    """Return the hash under which a conversation is remembered."""
    text = "\0".join((group, *identity)).encode("utf-8", "replace")
    return hashlib.blake2b(text, digest_size=16).hexdigest()


def conversation_of(request: Request, call: Call) -> str:
    """Identify a conversation by its key, or else by its opening; empty if it has neither."""
    if call.conversation_key:
        return conversation_id(call.group, call.conversation_key)
    if request.opening:
        return conversation_id(call.group, call.project.strip(), call.environment, request.opening)
    return ""


def turn_of(request: Request) -> str:
    """Tell one user turn from another, alike at every step of its tool loop."""
    return f"{request.user_turns}/{request.turn_tokens}"


class Memory:
    """Typed access to the records in a `State`."""

    def __init__(self, state: State) -> None:
        self.state = state

    def pin(self, conversation: str) -> Target | None:
        """Return the conversation's live pin."""
        return self._read(f"pin:{conversation}")[0]

    def set_pin(self, conversation: str, target: Target, ttl_s: float) -> None:
        """Pin a conversation, or renew its pin."""
        self._write(f"pin:{conversation}", target, "", ttl_s)

    def served(self, conversation: str) -> tuple[Target | None, str]:
        """Return who last served the conversation, and in which turn (empty if unknown)."""
        return self._read(f"served:{conversation}")

    def set_served(self, conversation: str, target: Target, turn: str) -> None:
        """Record who serves the conversation now."""
        self._write(f"served:{conversation}", target, turn, SERVED_TTL_S)

    def add_latency(self, group: str, rules: GroupConfig, target: Target, ms: float) -> None:
        """Record one sample of the group's latency metric."""
        self.state.add_sample(_series(group, rules, target), ms)

    def latency_p95(
        self, group: str, rules: GroupConfig, targets: Sequence[Target]
    ) -> list[float | None]:
        """Return each target's nearest-rank p95; one live sample supersedes the configured one."""
        series = self.state.samples([_series(group, rules, target) for target in targets])
        return [
            sorted(samples)[math.ceil(0.95 * len(samples)) - 1]
            if samples
            else by_name(rules.latency_evidence, target)
            for target, samples in zip(targets, series, strict=True)
        ]

    def _read(self, key: str) -> tuple[Target | None, str]:
        value = self.state.get(key)
        if value is None:
            return None, ""
        provider, model, turn = msgspec.json.decode(value)
        return Target(provider, model), turn

    def _write(self, key: str, target: Target, turn: str, ttl_s: float) -> None:
        self.state.put(key, msgspec.json.encode((*target, turn)).decode(), ttl_s)


def _series(group: str, rules: GroupConfig, target: Target) -> str:
    return f"{rules.latency_metric}:{conversation_id(group, *target)}"
