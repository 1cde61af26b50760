"""Answer LiteLLM's question, once for each attempt: which deployments may take this call?"""

import secrets
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastapi import HTTPException
from litellm.proxy._types import UserAPIKeyAuth
from litellm.responses.utils import ResponsesAPIRequestUtils
from litellm.router import Router
from litellm.router_strategy.tag_based_routing import get_deployments_for_tag

from lrp.dialects.request import read_request
from lrp.gateway.body import drop_call_controls, request_fields, to_json
from lrp.gateway.conversations import identify
from lrp.gateway.fallbacks import is_our_fallback, no_fallback
from lrp.gateway.flight import Flight
from lrp.gateway.groups import Deployment, Rules, group_of, info_of, is_routed, order_of, rules_of
from lrp.gateway.planner import Planner, refuse_unfit
from lrp.gateway.settings import Settings
from lrp.gateway.tracker import Tracker
from lrp.ledger.rows import Entry

# LiteLLM's names for the calls that make a model write. Others, such as fetching a stored
# response, name their deployment and are not routed.
DIALECTS = {
    "acompletion": "openai-chat",
    "aresponses": "openai-responses",
    "anthropic_messages": "anthropic",
    "atext_completion": "openai-completions",
    "agenerate_content": "gemini",
    "agenerate_content_stream": "gemini",
}
_TOKEN = "lrp_flight"


def metadata_of(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return the proxy's own metadata. Its key differs by dialect; the other is the caller's."""
    for name in ("litellm_metadata", "metadata"):
        values = data.get(name)
        if isinstance(values, dict) and isinstance(values.get("user_api_key_auth"), UserAPIKeyAuth):
            return values
    return {}


def token_of(data: Mapping[str, Any]) -> str:
    """Return what a request's flight is tracked by.

    The call id alone will not do, as callers can choose it. Nor will the secret alone: the calls
    that a guardrail or a traffic mirror makes inherit the request's metadata.
    """
    return f"{metadata_of(data).get(_TOKEN)}/{data.get('litellm_call_id')}"


def reset_token(data: Mapping[str, Any], *, routed: bool) -> None:
    """Discard any token that the caller sent, and give a routed request a new one."""
    metadata_of(data).pop(_TOKEN, None)
    if routed:
        metadata_of(data)[_TOKEN] = secrets.token_hex(16)


def not_by_name() -> HTTPException:
    """Return the error for a request that names a routed deployment instead of its group."""
    message = "routed-group-only: this deployment serves only through its group. Name that alone."
    return HTTPException(400, {"error": message})


class Pick(NamedTuple):
    """The router is about to pick a deployment.

    Attributes:
        healthy: The deployments that the caller's key may use and that are not cooling down.
        call: The request, on which the guardrails have run. Chat's `messages` come apart.
    """

    router: Router
    model: str
    healthy: list[Any]
    call: dict[str, Any]
    messages: Any

    def body(self, dialect: str | None) -> dict[str, Any]:
        """Return the fields that describe the request itself."""
        return request_fields({"messages": self.messages, **self.call}, dialect)

    def __repr__(self) -> str:
        return "Pick()"


class Dispatcher:
    """Makes a flight at a request's first attempt, and follows its ranking at the later ones."""

    def __init__(self, settings: Settings, tracker: Tracker) -> None:
        self._settings, self._tracker = settings, tracker
        self._planner = Planner(tracker.adviser)
        self._catalogue = self._planner.catalogue

    async def choose(self, pick: Pick) -> list[Deployment]:
        """Return the deployments for this attempt, ranked by their `order`."""
        healthy, call, metadata = pick.healthy, pick.call, metadata_of(pick.call)
        if flight := self._tracker.get(token_of(call)):
            return self._next(flight, healthy, call)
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
        dialect = DIALECTS.get(getattr(call.get("litellm_logging_obj"), "call_type", ""))
        if not (metadata and dialect):  # the proxy's own call, or one that writes nothing
            return sorted(healthy, key=order_of)[:1]
        drop_call_controls(call)
        rules = rules_of(group, self._settings)
        flight = self._open(pick, dialect, group_of(group[0]), rules)
        try:
            await self._plan(flight, pick, group, rules)
        except Exception as refusal:
            flight.refusal = refusal
            raise
        return flight.remaining(healthy, None)

    def _open(self, pick: Pick, dialect: str, name: str, rules: Rules) -> Flight:
        metadata, request = metadata_of(pick.call), read_request(pick.body(dialect))
        caller = identify(metadata["user_api_key_auth"], metadata, name, request)
        entry = Entry(
            request_id=f"lrp_{uuid.uuid4().hex}",
            started_at=time.time(),
            group=name,
            mode=rules.mode,
            project=caller.project,
            conversation_key=caller.key or None,
            dialect=dialect,
            stream=request.stream,
        )
        flight = Flight(entry, request, caller)
        metadata.setdefault(_TOKEN, secrets.token_hex(16))  # if it came from another group
        self._tracker.add(token_of(pick.call), flight)
        return flight

    async def _plan(
        self, flight: Flight, pick: Pick, group: list[Deployment], rules: Rules
    ) -> None:
        chat_body = pick.call if flight.entry.dialect == "openai-chat" else {}
        allowed = await _allowed(pick, group)
        eligible, reasons = self._catalogue.sift(allowed, flight.request, chat_body)
        if not eligible:
            resting = [each for each in group if not _among(each, pick.healthy)]
            if allowed and not self._catalogue.sift(resting, flight.request, chat_body)[0]:
                raise refuse_unfit(flight, reasons)
            flight.entry.outcome = "no_eligible_target"  # for now: LiteLLM says when to retry
            return
        body = pick.body(flight.entry.dialect)
        if (capture := self._tracker.capture) and capture.wants(flight, pick.call | body):
            flight.captured = to_json(body)  # now, as LiteLLM goes on to change it in place
        await self._planner.plan(flight, rules, body, group, eligible)

    def _next(
        self, flight: Flight, healthy: list[Deployment], call: dict[str, Any]
    ) -> list[Deployment]:
        if flight.refusal:
            raise flight.refusal
        if flight.entry.ttfb_ms is not None:  # a second model must not finish the first's answer
            raise flight.failure or HTTPException(502, {"error": "The provider's stream broke."})
        drop_call_controls(call)
        if healthy and not any(group_of(each) == flight.entry.group for each in healthy):
            return self._leave(flight, healthy)
        remaining = flight.remaining(healthy, info_of(metadata_of(call)).get("id"))
        if not remaining and flight.failure:
            raise flight.failure
        return remaining

    def _leave(self, flight: Flight, others: list[Deployment]) -> list[Deployment]:
        """Follow the operator's fallback to another group, as far as the request fits there."""
        others, _ = self._catalogue.sift(others, flight.request, {})
        for deployment in others:
            flight.prices[info_of(deployment)["id"]] = self._catalogue.abilities(deployment).price
        return others[:1] if any(map(is_routed, others)) else others


async def _allowed(pick: Pick, group: list[Any]) -> list[Deployment]:
    """Apply the limits that LiteLLM checks only after the hook, or only on request."""
    name: Any = "litellm_metadata" if "litellm_metadata" in pick.call else "metadata"
    tagged: Any = await get_deployments_for_tag(
        pick.router, pick.model, pick.healthy, pick.call, name, request_deployments=group
    )
    allowed: list[Deployment] = list(tagged)
    if region := pick.call.get("allowed_model_region"):
        allowed = [each for each in allowed if each["litellm_params"].get("region_name") == region]
    if holder := _holder_of_previous_response(pick.call, group):
        allowed = [each for each in allowed if info_of(each)["id"] == holder]
    return allowed


def _holder_of_previous_response(call: Mapping[str, Any], group: list[Deployment]) -> str | None:
    """Return the deployment that stores the response which this request continues."""
    if not isinstance(previous := call.get("previous_response_id"), str):
        return None
    holder = ResponsesAPIRequestUtils.get_model_id_from_response_id(previous)
    return holder if any(info_of(each)["id"] == holder for each in group) else None


def _among(deployment: Deployment, deployments: Sequence[Deployment]) -> bool:
    return any(info_of(each)["id"] == info_of(deployment)["id"] for each in deployments)
