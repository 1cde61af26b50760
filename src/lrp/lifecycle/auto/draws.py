"""Turn graded requests into independent draws.

The turns of one conversation are alike, and so are the repeats of one prompt. Each such set counts
once, by a turn that is chosen without regard to its grade or its place in the conversation.
"""

from collections.abc import Iterable

import msgspec

from lrp.lifecycle.auto.graded import GradedRequest

# A conversation or a prompt that returns after this many graded requests counts again. Otherwise
# traffic with a fixed stock of prompts could never show that a model has got worse.
WINDOW = 300


class GradePair(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One policy beside the anchor, on one request.

    Attributes:
        model: Where the policy sends it, unless that is the anchor.
        quality: That model's grade, unless the grader abstained.
        costs: The anchor's and the policy's, in USD, if the anchor's is known.
    """

    anchor: float
    model: str | None = None
    quality: float | None = None
    costs: tuple[float, float] | None = None
    audit: bool = False
    workload: str = ""


class ConversationDraw(msgspec.Struct, array_like=True):
    """One conversation, or one prompt with its repeats.

    Attributes:
        number: How many requests had been graded when it began.
        rank: The turn of the least rank stands for it.
        pairs: That turn under each policy.
    """

    number: int
    conversation: str
    prompt: str
    rank: tuple[bool, str]
    pairs: dict[str, GradePair]

    def forget_hashes(self) -> None:
        """Drop the hashes, by which a guess at a prompt could be checked. The grades stay."""
        self.conversation = self.prompt = f"draw {self.number}"
        self.rank = False, ""


def paired_draw(
    request: GradedRequest, number: int, *, anchor: str, policies: Iterable[str], live: str | None
) -> ConversationDraw | None:
    """Set each policy beside the anchor. Without the anchor's grade there is nothing to compare."""
    if anchor not in request.quality:
        return None
    anchor_cost = request.cost_usd.get(anchor)
    pairs = {}
    for policy in policies:
        if (pick := request.picks.get(policy)) is None or (request.audit and policy != live):
            continue
        # An unknown cost, as that of a failed call, is no saving.
        calls = pick.target, *pick.discarded
        cost = sum(request.cost_usd.get(target, anchor_cost or 0.0) for target in calls)
        pairs[policy] = GradePair(
            anchor=request.quality[anchor],
            model=None if pick.target == anchor else pick.target,
            quality=None if pick.target == anchor else request.quality.get(pick.target),
            costs=None if anchor_cost is None else (anchor_cost, cost),
            audit=request.audit,
            workload=request.workload,
        )
    rank = request.audit, request.prompt
    return ConversationDraw(number, request.conversation, request.prompt, rank, pairs)
