"""Answer LiteLLM's question, once for each attempt: which deployments may take this call?"""

import secrets
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import HTTPException
from litellm.proxy._types import UserAPIKeyAuth
from litellm.responses.utils import ResponsesAPIRequestUtils
from litellm.router import Router
from litellm.router_strategy.tag_based_routing import get_deployments_for_tag

from lrp.gateway.body import drop_call_controls, request_fields, to_json
from lrp.gateway.conversations import identify
from lrp.gateway.fallbacks import is_our_fallback, no_fallback
from lrp.gateway.flight import Flight
from lrp.gateway.groups import Deployment, group_of, info_of, is_routed, order_of, rules_of
from lrp.gateway.ledger.rows import Entry
from lrp.gateway.planner import Planner, refuse_unfit
from lrp.gateway.settings import Settings
from lrp.gateway.tracker import Tracker
from lrp.request import read_request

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
    """Return the token of a request's flight; empty if it has none."""
    return str(metadata_of(data).get(_TOKEN, ""))


def reset_token(data: Mapping[str, Any], *, routed: bool) -> None:
    """Discard any token that the caller sent, and give a routed request a new one."""
    metadata_of(data).pop(_TOKEN, None)
    if routed:
        metadata_of(data)[_TOKEN] = secrets.token_hex(16)


def not_by_name() -> HTTPException:
    """Return the error for a request that names a routed deployment instead of its group."""
    message = "routed-group-only: this deployment serves only through its group. Name that alone."
    return HTTPException(400, {"error": message})


class Dispatcher:
    """Makes a flight at a request's first attempt, and follows its ranking at the later ones."""

    def __init__(self, settings: Settings, tracker: Tracker) -> None:
        self._settings, self._tracker = settings, tracker
        self._planner = Planner(tracker.adviser)

    async def choose(
        self, router: Router, model: str, healthy: list[Deployment], call: dict[str, Any]
    ) -> list[Deployment]:
        """Return the deployments for this attempt, ranked by their `order`.

        Args:
            healthy: Those that the caller's key may use and that are not cooling down.
            call: The request. Guardrails have run on it.
        """
        metadata = metadata_of(call)
        if flight := self._tracker.get(str(metadata.get(_TOKEN))):
            return self._next(flight, healthy, call)
        if is_our_fallback(call):
            raise no_fallback()
        if healthy and not any(map(is_routed, healthy)):
            return healthy
        team = metadata.get("user_api_key_team_id")
        group: list[Any] = list(router.get_model_list(model_name=model, team_id=team) or ())
        if not any(map(is_routed, group)):  # called by a provider's model name, not by a group
            if others := [deployment for deployment in healthy if not is_routed(deployment)]:
                return others
            if healthy:
                raise not_by_name()
            return healthy
        dialect = DIALECTS.get(getattr(call.get("litellm_logging_obj"), "call_type", ""))
        if not (metadata and dialect):  # the proxy's own call, or one that writes nothing
            return sorted(healthy, key=order_of)[:1]
        flight = self._open(metadata, dialect, group, call)
        try:
            await self._plan(flight, router, model, group, healthy, call)
        except Exception as refusal:
            flight.refusal = refusal
            raise
        return flight.remaining(healthy, None)

    def _open(
        self, metadata: dict[str, Any], dialect: str, group: list[Deployment], call: dict[str, Any]
    ) -> Flight:
        name, request = group_of(group[0]), read_request(request_fields(call))
        caller = identify(metadata["user_api_key_auth"], metadata, name, request)
        entry = Entry(
            request_id=f"lrp_{uuid.uuid4().hex}",
            started_at=time.time(),
            group=name,
            mode=rules_of(group, self._settings).mode,
            project=caller.project,
            conversation_key=caller.key or None,
            dialect=dialect,
            stream=request.stream,
        )
        flight = Flight(entry, request, caller)
        self._tracker.add(metadata.setdefault(_TOKEN, secrets.token_hex(16)), flight)
        return flight

    async def _plan(
        self,
        flight: Flight,
        router: Router,
        model: str,
        group: list[Deployment],
        healthy: list[Deployment],
        call: dict[str, Any],
    ) -> None:
        drop_call_controls(call)
        chat_body = call if flight.entry.dialect == "openai-chat" else {}
        sift = self._planner.catalogue.sift
        allowed = await _allowed(router, model, group, healthy, call)
        eligible, reasons = sift(allowed, flight.request, chat_body)
        if not eligible:
            resting = [each for each in group if not _among(each, healthy)]
            if allowed and not sift(resting, flight.request, chat_body)[0]:
                raise refuse_unfit(flight, reasons)
            flight.entry.outcome = "no_eligible_target"  # for now: LiteLLM says when to retry
            return
        body = request_fields(call)
        if (capture := self._tracker.capture) and capture.wants(flight, call):
            flight.captured = to_json(body)  # now, as LiteLLM goes on to change it in place
        await self._planner.plan(flight, rules_of(group, self._settings), body, group, eligible)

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
        others, _ = self._planner.catalogue.sift(others, flight.request, {})
        for deployment in others:
            name = info_of(deployment)["id"]
            flight.prices[name] = self._planner.catalogue.abilities(deployment).price
        return others[:1] if any(map(is_routed, others)) else others


async def _allowed(
    router: Router, model: str, group: list[Any], healthy: list[Any], call: dict[str, Any]
) -> list[Deployment]:
    """Apply the limits that LiteLLM checks only after the hook, or only on request."""
    name: Any = "litellm_metadata" if "litellm_metadata" in call else "metadata"
    tagged: Any = await get_deployments_for_tag(
        router, model, healthy, call, name, request_deployments=group
    )
    allowed: list[Deployment] = list(tagged)
    if region := call.get("allowed_model_region"):
        allowed = [each for each in allowed if each["litellm_params"].get("region_name") == region]
    if holder := _holder_of_previous_response(call, group):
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
