"""The choices that exploration draws from."""

import random
from collections.abc import Callable, Sequence

import msgspec

from lrp.core.decision import Estimate, Label
from lrp.policy.config import GroupConfig

THOMPSON_DRAWS = 32
# A cold-start target has a strength and no ensemble, so its draws are wide.
COLD_START_SPREAD = 0.25


def explored(
    kept: Sequence[Estimate],
    cold: Sequence[Estimate],
    rules: GroupConfig,
    best: Callable[[Sequence[Estimate]], Estimate],
    seed: int,
) -> list[tuple[Estimate, Label]]:
    """Return equally likely choices; none if the strategy lacks what it needs.

    Thompson sampling has no closed form for the chance of a choice. Making several draws and
    then picking one of them leaves its distribution as it is, and gives that chance exactly.

    Args:
        kept: The trained targets that passed the latency gate.
        cold: The admitted cold-start targets, with their strength as quality.
        best: The selection rule.
    """
    candidates = [*kept, *cold]
    cold_indexes = {estimate.index for estimate in cold}
    if kept and rules.exploration_strategy == "epsilon_greedy":
        picks, label = candidates, Label.EXPLORE
    elif any(estimate.spread is None for estimate in kept):
        return []
    else:
        rng = random.Random(seed)
        winners = [best([_drawn(e, rng) for e in candidates]) for _ in range(THOMPSON_DRAWS)]
        picks = [next(e for e in candidates if e.index == winner.index) for winner in winners]
        label = Label.EXPLORE_THOMPSON
    return [(e, Label.EXPLORE_COLD_START if e.index in cold_indexes else label) for e in picks]


def _drawn(estimate: Estimate, rng: random.Random) -> Estimate:
    spread = COLD_START_SPREAD if estimate.spread is None else estimate.spread
    quality = min(1.0, max(0.0, rng.gauss(estimate.quality or 0.0, spread)))
    return msgspec.structs.replace(estimate, quality=quality)
