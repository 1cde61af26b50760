"""Choose which of the waiting turns are worth grading now. Nothing is bought here."""

import random
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from lrp.core.targets import Target
from lrp.lifecycle.auto.graded import Pick
from lrp.lifecycle.auto.setup import LearnedGroup
from lrp.providers.replayable import obstacle
from lrp.site.messages import Control, SampledTurn


def redrawn(turn: SampledTurn, control: Control, anchor: Target) -> SampledTurn | None:
    """Return a turn as it would have been drawn at today's rates, or None if it would not have.

    Otherwise the backlog of a burst would be bought in full after learning has settled.
    """
    if anchor not in turn.allowed or obstacle(turn.request.body()):
        return None
    if not turn.audit and random.random() * turn.chance < control.learn_rate:
        return turn
    taken_away = turn.policy == control.policy and turn.chosen not in (None, anchor)
    drawn = taken_away and random.random() * turn.chance < control.audit_rate
    return replace(turn, audit=True) if drawn else None


def targets_for(
    turn: SampledTurn, group: LearnedGroup, picks: Mapping[str, Pick], candidates: Collection[str]
) -> set[Target]:
    """Return the targets whose answers a turn needs, among those that it may be sent to."""
    names = {pick.target for pick in picks.values()} | set(() if turn.audit else candidates)
    targets = {model.target for model in group.models if str(model.target) in names}
    return (targets | {group.anchor.target}) & set(turn.allowed)
