"""Which targets can take the whole of a request. Every way of serving asks here."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lrp.core.decision import Call, Exclusion, Offer
from lrp.dialects.needs import NEED_RULES, Need
from lrp.dialects.request import Request
from lrp.dialects.to_chat import CHAT
from lrp.errors import NoEligibleTarget

# Our token count is an estimate, and a catalogue's window may leave the output out. Up to this
# factor over such a window, the provider judges if nothing else fits.
_WINDOW_DOUBT = 1.25
# From here on, an output cap is taken for a harness's default. A smaller one may have been chosen
# for the answer, and is never lowered.
_BLANKET_CAP = 8000
_LEAST_ANSWER_TOKENS, _ANSWER_HEADROOM, _THINKING_TOKENS = 1000, 4, 4000
# How surely a target cannot take a request.
_UNKNOWN, _DOUBTFUL, _CERTAIN = 1, 2, 3
_UNPROVEN = {
    Exclusion.UNKNOWN_FIELD: "may not receive a field that lrp does not know",
    Exclusion.UNKNOWN_CONTENT: "may not receive an item, part or tool that lrp does not know",
    Exclusion.STORED_STATE: "may not hold the stored state that the request refers to",
    Exclusion.HOSTED_TOOL: "may not run the request's hosted tool",
    Exclusion.TRANSLATION: "may lose part of the request in translation",
    Exclusion.NO_FILES: "may take no files",
    Exclusion.NO_AUDIO: "may take no audio",
}


class Obstacle(NamedTuple):
    """Why a target cannot take a request: a code for programs, and a reason for people."""

    certainty: int
    code: Exclusion
    reason: str


def obstacles(
    offers: Sequence[Offer],
    request: Request,
    call: Call,
    *,
    keepers: Sequence[int] | None = None,
    lengths: Sequence[float | None] | None = None,
) -> list[Obstacle | None]:
    """Return what rules each offer out, or None for an eligible one.

    The eligible offers are those that most surely take the whole request. One target, the keeper,
    also gets what is not known to reach it, as it would with no routing.

    Args:
        keepers: The positions of the offers that may be the keeper, the anchor first. By default,
            all of them in their order.
        lengths: The expected length of each offer's answer, where it is known.

    Raises:
        NoEligibleTarget: If every offer certainly cannot, with each one's reason.
    """
    found = []
    for index, offer in enumerate(offers):
        cap = call.lowers_cap and lowered_cap(offer, request, lengths[index] if lengths else None)
        found.append(max(_limits(offer, request, cap or request.max_tokens), default=None))
    if request.needs:
        order = range(len(offers)) if keepers is None else keepers
        found = _with_needs(found, offers, sorted(request.needs), call.dialect, order)
    least = min(map(_certainty, found), default=_CERTAIN)
    if least == _CERTAIN:
        reasons = {o.target: each.reason for o, each in zip(offers, found, strict=True) if each}
        listed = "; ".join(f"{target} {reason}" for target, reason in reasons.items())
        raise NoEligibleTarget(f"No target can take the request: {listed or 'none is on offer'}.")
    return [each if each and each.certainty > least else None for each in found]


def lowered_cap(offer: Offer, request: Request, length: float | None) -> int | None:
    """Return the highest cap that an offer takes, if the request's is above it and need not be.

    Args:
        length: The expected length of the answer, if it is known.
    """
    if (cap := request.max_tokens) < _BLANKET_CAP:
        return None
    room = min(offer.max_output_tokens or cap, cap)
    if (window := offer.context_window) and request.input_tokens + room > window:
        room = window - int(request.input_tokens * _WINDOW_DOUBT)
    expected = _LEAST_ANSWER_TOKENS if length is None else length
    needed = max(_ANSWER_HEADROOM * expected, _LEAST_ANSWER_TOKENS)
    if request.reasoning_requested:  # thinking counts against the cap
        needed += request.thinking_tokens or _THINKING_TOKENS
    return int(room) if needed <= room < cap else None


def _certainty(obstacle: Obstacle | None) -> int:
    return obstacle.certainty if obstacle else 0


def _limits(offer: Offer, request: Request, cap: int) -> Iterator[Obstacle]:
    window, most = offer.context_window, offer.max_output_tokens
    if window and (needed := request.input_tokens + cap) > window:
        near = "context_window" in offer.doubtful and request.input_tokens <= window * _WINDOW_DOUBT
        reason = f"has a window of {window:,} tokens, and about {needed:,} are needed"
        yield Obstacle(_DOUBTFUL if near else _CERTAIN, Exclusion.WINDOW, reason)
    if most and cap > most:
        reason = f"writes at most {most:,} tokens, and {cap:,} are asked"
        yield Obstacle(_CERTAIN, Exclusion.OUTPUT_CAP, reason)
    if offer.refuses:
        yield Obstacle(_CERTAIN, Exclusion.PARAMETER, f"does not take this `{offer.refuses}`")
    if request.image_count and offer.accepts_images is None:
        yield Obstacle(_UNKNOWN, Exclusion.NO_IMAGES, "may take no images")
    held = {NEED_RULES[need].exclusion for need in request.needs}
    for asked, field, code in (
        (request.image_count, "accepts_images", Exclusion.NO_IMAGES),
        (request.tool_count, "accepts_tools", Exclusion.NO_TOOLS),
        (request.structured_output, "accepts_schema", Exclusion.NO_SCHEMA),
        (request.reasoning_requested, "accepts_reasoning", Exclusion.NO_REASONING),
        (Exclusion.NO_FILES in held, "accepts_files", Exclusion.NO_FILES),
        (Exclusion.NO_AUDIO in held, "accepts_audio", Exclusion.NO_AUDIO),
    ):
        if asked and getattr(offer, field) is False:
            certainty = _DOUBTFUL if field in offer.doubtful else _CERTAIN
            yield Obstacle(certainty, code, code.replace("_", " "))


def _with_needs(
    found: list[Obstacle | None],
    offers: Sequence[Offer],
    needs: list[Need],
    dialect: str,
    keepers: Sequence[int],
) -> list[Obstacle | None]:
    """Rule out the offers that would lose a need, and all but the keeper where that is in doubt."""
    # A provider is given all of a Chat request, or LiteLLM refuses it.
    translatable = dialect not in ("", CHAT)
    bridges = [
        (dialect, offer.dialect) if translatable and offer.dialect not in ("", dialect) else None
        for offer in offers
    ]
    lost = [_lost(needs, bridge) for bridge in bridges]
    found = [loss or each for loss, each in zip(lost, found, strict=True)]
    # Stored state does not move to another target because its holder is too small.
    stored = any(NEED_RULES[need].exclusion is Exclusion.STORED_STATE for need in needs)
    able = (at for at in keepers if _certainty((lost if stored else found)[at]) < _CERTAIN)
    kept_on = next((offers[at].target for at in able), None)
    return [
        each
        if offer.target == kept_on or _certainty(each) == _CERTAIN
        else _unproven(needs, offer, bridge) or each
        for offer, bridge, each in zip(offers, bridges, found, strict=True)
    ]


def _lost(needs: list[Need], bridge: tuple[str, str] | None) -> Obstacle | None:
    for need in needs:
        if bridge and bridge[0] in NEED_RULES[need].dropped_from:
            reason = f"would lose the request's {need.replace('_', ' ')} in translation"
            return Obstacle(_CERTAIN, Exclusion.TRANSLATION, reason)
    return None


def _unproven(needs: list[Need], offer: Offer, bridge: tuple[str, str] | None) -> Obstacle | None:
    receives = {
        Exclusion.TRANSLATION: True,
        Exclusion.NO_FILES: offer.accepts_files,
        Exclusion.NO_AUDIO: offer.accepts_audio,
    }
    for code, carried, _ in map(NEED_RULES.__getitem__, needs):
        if not receives.get(code):
            return Obstacle(_CERTAIN, code, _UNPROVEN[code])
        if bridge and bridge not in carried:
            return Obstacle(_CERTAIN, Exclusion.TRANSLATION, _UNPROVEN[Exclusion.TRANSLATION])
    return None
