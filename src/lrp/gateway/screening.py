"""Find the deployments of a group that may take a request, before the policy chooses among them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from litellm.responses.utils import ResponsesAPIRequestUtils
from litellm.router import Router as ProxyRouter
from litellm.router_strategy.tag_based_routing import get_deployments_for_tag
from litellm.router_utils.common_utils import filter_team_based_models
from litellm.router_utils.cooldown_handlers import async_get_cooldown_deployments
from msgspec.structs import replace

from lrp.core.decision import Exclusion, Offer
from lrp.core.litellm_config import Deployment, info_of, order_of, target_of
from lrp.core.targets import Target
from lrp.dialects.request import Request
from lrp.errors import NoEligibleTarget
from lrp.gateway.deployments import Catalogue
from lrp.gateway.progress import Progress
from lrp.gateway.remote import RemoteRouter
from lrp.policy.eligibility import lowered_cap, obstacles
from lrp.runtime.router import Plan, Router

Eligible = list[tuple[Deployment, Offer]]


class Selection(NamedTuple):
    """The router is about to pick a deployment.

    Attributes:
        healthy: The deployments that the caller's key may use and that are not cooling down.
        call: The request, on which the guardrails have run. Chat's `messages` come apart.
    """

    router: ProxyRouter
    model: str
    healthy: list[Any]
    call: dict[str, Any]
    messages: Any

    def __repr__(self) -> str:
        return "Selection()"


class Screen:
    """Applies the caller's access, and then the eligibility that every way of serving shares."""

    def __init__(self, router: Router) -> None:
        self._router, self._catalogue = router, Catalogue()
        # A policy in this process goes on to judge a lower cap by the length that it predicts.
        self._length = None if isinstance(router, RemoteRouter) else 0

    async def eligible(self, progress: Progress, pick: Selection, group: list[Any]) -> Eligible:
        """Return the deployments that may serve; none if those that could are cooling down.

        Raises:
            NoEligibleTarget: If none could, with the reasons.
        """
        allowed, awake = await _allowed(pick, group), _ids(pick.healthy)
        resting = [each for each in group if info_of(each)["id"] not in awake]
        if holder := _holder_of_previous_response(pick.call, group):
            if len({str(info_of(each).get("lrp_model")) for each in group}) > 1:
                progress.trace.ruled_out.add(Exclusion.STORED_STATE)
            allowed, resting = _among(allowed, {holder}), _among(resting, {holder})
        judged = allowed
        if resting and progress.plan.request.needs:  # the anchor keeps a request while it rests
            cooling = await async_get_cooldown_deployments(pick.router, None)
            judged = allowed + _among(resting, set(cooling))
        eligible: Eligible = []
        try:
            fitting = self._judge(progress, judged, pick.call) if allowed else []
            eligible = [pair for pair in fitting if info_of(pair[0])["id"] in awake]
        except NoEligibleTarget:
            if not self.elsewhere(progress.plan, resting):
                raise
        if not eligible:
            progress.trace.outcome = "no_eligible_target"  # for now: LiteLLM says when to retry
        return _roomiest(eligible, progress.plan.request)

    async def anchors(
        self, plan: Plan, pick: Selection, group: list[Any], anchor: Target
    ) -> Eligible:
        """Return the deployments that would get a request if the group had no candidates.

        They are not judged, and do not all cool down, as a lone deployment does not. Another
        target stands in only if the key may not use the anchor, or the request continues a
        response that the other holds.
        """
        holder = _holder_of_previous_response(pick.call, group)

        def wanted(deployment: Deployment) -> bool:
            return (
                info_of(deployment)["id"] == holder if holder else target_of(deployment) == anchor
            )

        if not (found := list(filter(wanted, await _allowed(pick, group)))):
            allowed = await _allowed(pick._replace(healthy=_awake_or_not(pick)), group)
            found = list(filter(wanted, allowed))
            if not (found or holder) and allowed:
                first = target_of(min(allowed, key=order_of))
                found = [each for each in allowed if target_of(each) == first]
        return list(zip(found, self._catalogue.offers(found, plan, {}), strict=True))

    def elsewhere(self, plan: Plan, deployments: list[Deployment]) -> Eligible:
        """Return those of some other deployments that all of a request is known to reach."""
        deployments = sorted(deployments, key=order_of)
        offers = self._catalogue.offers(deployments, plan, {})
        try:
            found = obstacles(offers, plan.request, plan.call, keepers=())
        except NoEligibleTarget:
            return []
        return [(d, o) for d, o, bar in zip(deployments, offers, found, strict=True) if not bar]

    def _judge(
        self, progress: Progress, deployments: list[Deployment], body: Mapping[str, Any]
    ) -> Eligible:
        plan, deployments, keepers = progress.plan, sorted(deployments, key=order_of), None
        offers = self._catalogue.offers(deployments, plan, body)
        if plan.request.needs and progress.trace.mode == "enforce":
            keepers = self._keepers(plan, offers)
        lengths = [self._length] * len(offers)
        found = obstacles(offers, plan.request, plan.call, keepers=keepers, lengths=lengths)
        judged = list(zip(deployments, offers, found, strict=True))
        able = {offer.target for _, offer, bar in judged if not bar}
        progress.trace.ruled_out |= {b.code for _, o, b in judged if b and o.target not in able}
        return [(deployment, offer) for deployment, offer, bar in judged if not bar]

    def _keepers(self, plan: Plan, offers: Sequence[Offer]) -> list[int] | None:
        targets = list(dict.fromkeys(offer.target for offer in offers))
        order = self._router.keepers(replace(plan.call, offers=tuple(map(Offer, targets))))
        if order is None:
            return None
        ranked = [targets[place] for place in order]
        return sorted(range(len(offers)), key=lambda at: ranked.index(offers[at].target))


def for_the_policy(offer: Offer, request: Request) -> Offer:
    """Return an eligible offer with only what the policy has yet to judge."""
    return _stripped(offer, keep_limits=bool(lowered_cap(offer, request, 0)))


@lru_cache(maxsize=1024)
def _stripped(offer: Offer, *, keep_limits: bool) -> Offer:
    bare = Offer(
        offer.target,
        offer.price,
        offer.accepts_images,
        accepts_files=offer.accepts_files or None,
        accepts_audio=offer.accepts_audio or None,
    )
    if not keep_limits:
        return bare
    return replace(
        bare,
        context_window=offer.context_window,
        max_output_tokens=offer.max_output_tokens,
        doubtful=offer.doubtful,
    )


def _roomiest(eligible: Eligible, request: Request) -> Eligible:
    """Of a target's replicas, keep those that take the highest output cap."""
    caps = [lowered_cap(offer, request, 0) or request.max_tokens for _, offer in eligible]
    best: dict[Target, int] = {}
    for (_, offer), cap in zip(eligible, caps, strict=True):
        best[offer.target] = max(cap, best.get(offer.target, 0))
    return [pair for pair, cap in zip(eligible, caps, strict=True) if cap == best[pair[1].target]]


def _ids(deployments: list[Deployment]) -> set[str]:
    return {info_of(each)["id"] for each in deployments}


def _among(deployments: list[Deployment], ids: set[str]) -> list[Deployment]:
    return [each for each in deployments if info_of(each)["id"] in ids]


async def _allowed(pick: Selection, group: list[Any]) -> list[Deployment]:
    """Apply the limits that LiteLLM checks only after the hook, or only on request."""
    name: Any = "litellm_metadata" if "litellm_metadata" in pick.call else "metadata"
    tagged: Any = await get_deployments_for_tag(
        pick.router, pick.model, pick.healthy, pick.call, name, request_deployments=group
    )
    allowed: list[Deployment] = list(tagged)
    if region := pick.call.get("allowed_model_region"):
        allowed = [each for each in allowed if each["litellm_params"].get("region_name") == region]
    return allowed


def _awake_or_not(pick: Selection) -> list[Deployment]:
    """Return the deployments that the caller's key may use, with those that are cooling down."""
    _, found = pick.router._common_checks_available_deployment(pick.model, request_kwargs=pick.call)
    return list(filter_team_based_models(found, pick.call))


def _holder_of_previous_response(call: Mapping[str, Any], group: list[Deployment]) -> str | None:
    """Return the deployment that stores the response which this request continues."""
    if not isinstance(previous := call.get("previous_response_id"), str):
        return None
    holder = ResponsesAPIRequestUtils.get_model_id_from_response_id(previous)
    return holder if holder in _ids(group) else None
