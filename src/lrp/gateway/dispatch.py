"""Answer LiteLLM's question, once for each attempt: which deployments may take this call?"""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from fastapi import HTTPException
from msgspec.structs import replace

from lrp.core.decision import PREDICTION_FAILED, Call, Offer
from lrp.core.litellm_config import Deployment, group_of, info_of, is_routed, order_of, target_of
from lrp.core.targets import Target, find_target
from lrp.dialects.needs import Need
from lrp.dialects.request import Request, read_request
from lrp.dialects.to_chat import RESPONSES
from lrp.errors import LrpError, NoEligibleTarget, UnknownGroup
from lrp.gateway.body import (
    configured_fallbacks,
    dialect_of,
    drop_call_controls,
    give_token,
    is_our_fallback,
    metadata_of,
    other_fields,
    picked_of,
    request_fields,
    token_of,
)
from lrp.gateway.cascades import whole_request
from lrp.gateway.deployments import Rules, rules_of
from lrp.gateway.feedback import FeedbackDesk
from lrp.gateway.limits import serving_scope, serving_task, time_limit, timeout_is_set
from lrp.gateway.progress import Progress
from lrp.gateway.remote import RemoteRouter
from lrp.gateway.rollout import Arm, Rollout
from lrp.gateway.route_body import RouteQuery
from lrp.gateway.sampling import draw
from lrp.gateway.screening import Eligible, Screen, Selection, for_the_policy
from lrp.gateway.settings import GatewaySettings
from lrp.gateway.tracker import Tracker
from lrp.policy.eligibility import lowered_cap
from lrp.policy.memory import conversation_id
from lrp.policy.wire import WORKLOAD_HEADER, read_workload_header
from lrp.runtime.router import Plan
from lrp.runtime.walk import wants_one_answer

POLICY_ERROR = "routing-policy-error"
NO_TARGET = "no-eligible-target"
DEFAULT_PROJECT = "default"
_QUIET_S = 10

_Body = Mapping[str, Any]

log = logging.getLogger("lrp.gateway")


def no_fallback() -> HTTPException:
    """Return the error that stops our fallbacks for a request that was never routed.

    A guardrail has moved it to another group, perhaps because its content must stay there.
    """
    return HTTPException(400, {"error": "This request has no fallback."})


def not_by_name() -> HTTPException:
    """Return the error for a request that names a routed deployment instead of its group."""
    message = "routed-group-only: this deployment serves only through its group. Name that alone."
    return HTTPException(400, {"error": message})


class Dispatcher:
    """Plans a request at its first attempt, and follows the plan at the later ones."""

    def __init__(
        self,
        settings: GatewaySettings,
        tracker: Tracker,
        workers: int,
        rollout: Rollout | None,
        feedback: FeedbackDesk | None,
    ) -> None:
        self._rollout, self._feedback = rollout, feedback
        self._settings, self._tracker, self._workers = settings, tracker, workers
        self._router, self._screen = tracker.router, Screen(tracker.router)
        self._complained_at = -float("inf")

    async def choose(self, pick: Selection) -> list[Deployment]:
        """Return the deployments for this attempt, ranked by their `order`."""
        healthy, call, metadata = pick.healthy, pick.call, metadata_of(pick.call)
        if progress := self._tracker.get(token_of(call)):
            return self._next(progress, pick)
        if is_our_fallback(call):
            raise no_fallback()
        if healthy and not any(map(is_routed, healthy)):
            return healthy
        team = metadata.get("user_api_key_team_id")
        group: list[Any] = list(pick.router.get_model_list(pick.model, team_id=team) or ())
        if not any(map(is_routed, group)):  # called by a provider's model name, not by a group
            others = [deployment for deployment in healthy if not is_routed(deployment)]
            if healthy and not others:
                raise not_by_name()
            return others
        if not (metadata and (dialect := dialect_of(call))):
            return sorted(healthy, key=order_of)[:1]  # the proxy's own call, or it writes nothing
        drop_call_controls(call)
        body = request_fields({"messages": pick.messages, **call}, dialect)
        rest = other_fields(call, dialect, serving_scope.get({}))
        if dialect == RESPONSES and self._workers > 1 and rest.get("store") is None:
            rest["store"] = True  # the default; another worker could not continue a translated turn
        rules, request = rules_of(group, self._settings), read_request(rest | body)
        # Under a wildcard or an alias, `group` bears the name that the caller used.
        name = group_of(pick.router.get_model_info(info_of(group[0])["id"]) or group[0])
        caller, key_source = _call_of(metadata, name, request, rules, dialect)
        arm = self._rollout and await self._rollout.assign(request, caller, metadata, rules.mode)
        if arm:
            rules = rules._replace(mode=arm.mode)
            caller = replace(caller, shadow=arm.mode == "shadow")
        # The control's ledger must say which requests a cascade would have moved.
        whole = whole_request(call) if arm or rules.mode == "enforce" else None
        if whole and wants_one_answer(call) and not isinstance(self._router, RemoteRouter):
            caller = replace(caller, cascades=True, checks=self._tracker.check is not None)
        progress = Progress(Plan(request, caller, (), ()), dialect, rules.mode, key_source)
        progress.trace.workload = caller.claimed_workload or None
        progress.members = {info_of(each)["id"] for each in group}
        progress.task = serving_task.get(None)
        give_token(call)  # it has none if it came from another group
        self._tracker.add(token_of(call), progress)
        try:
            if arm:
                eligible = await self._route_in_arm(arm, progress, pick, group, rules, body)
                if self._tracker.sampler:
                    targets = _mirrorable(group, eligible)
                    with suppress(Exception):  # no request fails for the sake of a sample
                        progress.drawn = draw(progress, arm, call, (body, rest), targets)
            else:
                await self._route(progress, pick, group, rules, body)
        except NoEligibleTarget as error:
            progress.trace.outcome, progress.trace.error_class = "no_eligible_target", NO_TARGET
            self._router.counts.count_error(NO_TARGET)
            progress.refusal = HTTPException(400, {"error": f"{NO_TARGET}: {error}"})
            raise progress.refusal from None
        except Exception as refusal:
            progress.refusal = refusal
            raise
        if whole and caller.cascades:
            whole.expect(progress, body)
        return _remaining(progress, pick)

    async def _route(
        self, progress: Progress, pick: Selection, group: list[Any], rules: Rules, body: _Body
    ) -> Eligible:
        """Plan a request among the deployments that are eligible, and return those."""
        if eligible := await self._screen.eligible(progress, pick, group):
            if capture := self._tracker.capture:
                progress.captured = capture.sample(progress.trace, pick.call, body)
            await self._plan(progress, rules, body, eligible)
            progress.trace.anchor = progress.plan.anchor or target_of(min(group, key=order_of))
        return eligible

    async def _route_in_arm(
        self,
        arm: Arm,
        progress: Progress,
        pick: Selection,
        group: list[Any],
        rules: Rules,
        body: _Body,
    ) -> Eligible:
        """Do as `_route`, and then hold on the anchor what the policy may not, or cannot, route."""
        trace, request, routed = progress.trace, progress.plan.request, arm.mode == "enforce"
        arm.describe(trace)
        trace.opening = progress.key_source != "conversation_id" and _opens(request)
        eligible: Eligible = []
        forgiving = bool(self._settings.site) or not routed
        try:
            eligible = await self._route(progress, pick, group, rules, body)
        except Exception as error:
            if not forgiving:
                raise
            if not isinstance(error, NoEligibleTarget):  # of which the provider is the judge
                self._complain(trace.group, error)
        trace.anchor, decision = self._anchor(trace.group, group), progress.plan.decision
        if not routed or (forgiving and (decision is None or decision.label in PREDICTION_FAILED)):
            progress.hold(
                anchors := await self._screen.anchors(progress.plan, pick, group, trace.anchor)
            )
            if anchors and not eligible:
                trace.offers = [anchors[0][1]]
                trace.outcome = "fallback" if routed else "baseline"
            if anchors and anchors[0][1].target != trace.anchor:  # so it is in neither arm
                trace.arm = trace.arm_chance = None
        if self._feedback:
            self._feedback.note(trace, has_tools=bool(request.tool_count))
        return eligible

    def _anchor(self, name: str, group: list[Any]) -> Target:
        """Return the policy's anchor as the group spells it, or else the group's first target."""
        targets, place = list(dict.fromkeys(map(target_of, sorted(group, key=order_of)))), None
        with suppress(UnknownGroup):
            anchor = self._router.policy_of(name).decider.candidates(Call(group=name)).anchor_target
            place = find_target(anchor, targets)
        return targets[place or 0]

    async def _plan(
        self, progress: Progress, rules: Rules, body: _Body, eligible: Eligible
    ) -> None:
        """Offer the router each target once, and rank the deployments by its plan."""
        offers: dict[Target, Offer] = {}
        for _, offer in eligible:
            offers.setdefault(offer.target, for_the_policy(offer, progress.plan.request))
        router, trace, began = self._router, progress.trace, time.perf_counter()
        request = progress.plan.request
        call = replace(progress.plan.call, offers=tuple(offers.values()))
        try:
            if rules.mode == "baseline":
                plan = router.unrouted(request, call)
            elif isinstance(router, RemoteRouter):
                shared = body if rules.include_request else None
                query = RouteQuery(request, call, trace.dialect or "", progress.key_source, shared)
                plan = await router.ask(query)
            else:
                plan = await router.aplan(request, call)
        except NoEligibleTarget:
            raise
        except Exception as error:  # left to LiteLLM, it would be a 500 that quotes the error
            self._complain(call.group, error)
            progress.follow(router.unrouted(request, call), eligible)
            trace.mode = rules.mode
            trace.outcome = "shadow_error" if rules.mode == "shadow" else rules.on_error
            if trace.outcome == "fail_closed":
                trace.error_class = POLICY_ERROR
                raise HTTPException(502, {"error": POLICY_ERROR}) from None
        else:
            progress.follow(plan, eligible)
        finally:
            if rules.mode != "baseline":
                trace.policy_ms = (time.perf_counter() - began) * 1000

    def _complain(self, group: str, error: Exception) -> None:
        self._router.counts.count_error(POLICY_ERROR)
        if time.monotonic() - self._complained_at > _QUIET_S:
            self._complained_at = time.monotonic()
            cause = error if isinstance(error, LrpError) else type(error).__name__
            log.error("No decision for the group %r: %s", group, cause)

    def _next(self, progress: Progress, pick: Selection) -> list[Deployment]:
        if progress.refusal:
            raise progress.refusal
        if progress.trace.ttfb_ms is not None:  # a second model must not finish the first's answer
            raise progress.failure or HTTPException(502, {"error": "The provider's stream broke."})
        drop_call_controls(pick.call)
        if pick.healthy and progress.members.isdisjoint(info_of(d)["id"] for d in pick.healthy):
            if progress.narrowed:
                raise progress.failure or no_fallback()
            return self._leave(progress, pick)
        progress.move_on(info_of(picked_of(pick.call)).get("id"))
        remaining = _remaining(progress, pick)
        if not remaining and progress.failure:
            raise progress.failure
        return remaining

    def _leave(self, progress: Progress, pick: Selection) -> list[Deployment]:
        """Follow the operator's fallback to another group, as far as the request fits there."""
        fitting = self._screen.elsewhere(progress.plan, pick.healthy)
        for each, offer in fitting:
            progress.offers[name := info_of(each)["id"]] = offer
            progress.caps[name] = lowered_cap(offer, progress.plan.request, None)
        others = [each for each, _ in fitting]
        if self._settings.site and any(map(is_routed, others)):  # its candidates are unproven too
            group: Any = pick.router.get_model_list(pick.model) or others
            first = min(group, key=order_of)
            others = [each for each in others if target_of(each) == target_of(first)]
        return others[:1] if any(map(is_routed, others)) else others


def _remaining(progress: Progress, pick: Selection) -> list[Deployment]:
    """Return copies of the next deployments in the plan, each with its time limit.

    LiteLLM picks among those of the lowest `order`.
    """
    usable = pick.healthy if progress.held is None else progress.held
    left = {name: each for each in usable if (name := info_of(each)["id"]) in progress.ranks}
    others = progress.narrowed or configured_fallbacks(pick.router, pick.model)
    last, copies = len(left) == 1 and not others, []
    for name, deployment in left.items():
        params = {**deployment["litellm_params"], "order": progress.ranks[name]}
        if progress.held is None and not timeout_is_set(pick.router, params):
            params["timeout"] = time_limit(progress.plan, progress.offers[name], last=last)
        copies.append({**deployment, "litellm_params": params})
    return copies


def _mirrorable(group: list[Any], eligible: Eligible) -> Iterator[Target]:
    """Yield the targets whose first replica is eligible, as that is the one which mirrors call."""
    first = {target_of(each): each for each in sorted(group, key=order_of)[::-1]}
    for deployment, offer in eligible:
        if info_of(first.get(offer.target, {})).get("id") == info_of(deployment)["id"]:
            yield offer.target


def _opens(request: Request) -> bool:
    """Say whether a request holds no earlier answer."""
    goes_on = request.answer or request.in_tool_loop or Need.PREVIOUS_RESPONSE in request.needs
    return not goes_on


def _call_of(
    metadata: Mapping[str, Any], group: str, request: Request, rules: Rules, dialect: str
) -> tuple[Call, str]:
    """Name the caller, and say in the wire's words where the conversation's key comes from.

    The project sets a floor and consents to capture, so it comes from the API key alone. A
    conversation never spans two API keys or end users.
    """
    auth = metadata["user_api_key_auth"]
    given = {**(auth.team_metadata or {}), **(auth.metadata or {})}
    project = given.get("project") or auth.team_alias or auth.team_id or DEFAULT_PROJECT
    session = metadata.get("session_id")
    source, name = ("conversation_id", session) if session else ("turn0_hash", request.opening)
    who = str(auth.api_key), str(auth.team_id), str(auth.end_user_id)
    headers = metadata.get("headers") or {}
    claimed = next((v for name, v in headers.items() if name.lower() == WORKLOAD_HEADER), "")
    call = Call(
        group=group,
        project=str(project).strip(),
        environment=str(given.get("environment") or ""),
        conversation_key=f"ck_{conversation_id(group, *who, source, str(name))}" if name else "",
        key_from_opening=not session,
        claimed_workload=read_workload_header(str(claimed)) if claimed else "",
        shadow=rules.mode == "shadow",
        dialect=dialect,
        lowers_cap=True,
    )
    return call, source if name else "anonymous"
