"""Make LiteLLM come back for the next deployment after a failure.

Its `enable_weighted_failover` would do so for every group, and under one routing strategy only.
So each routed request gets a list of fallbacks to its own group, and the hook says who is next.
"""

from collections.abc import Mapping, MutableMapping
from typing import Any

from fastapi import HTTPException
from litellm.router import Router
from litellm.router_utils.fallback_event_handlers import get_fallback_model_group

from lrp.gateway.body import drop_router_controls

# LiteLLM skips a fallback equal to an earlier one. This key makes each differ, and the router
# removes it before the call.
_HOP_KEY = "_excluded_deployment_ids"
_HOP = "lrp-hop-"


def arrange_fallbacks(data: MutableMapping[str, Any], router: Router, group_size: int) -> None:
    """Replace a request's fallbacks and retries: each deployment once, then the operator's own."""
    drop_router_controls(data)
    names = [data["model"]] * (group_size - 1) + _configured(router, data["model"])
    data["fallbacks"] = [
        {"model": name, _HOP_KEY: [f"{_HOP}{number}"]} for number, name in enumerate(names)
    ]
    data["context_window_fallbacks"] = data["content_policy_fallbacks"] = None
    data["num_retries"] = 0
    # An `order` in the configuration makes LiteLLM add a hop for each of its values.
    data["max_fallbacks"] = len(names) + group_size


def is_our_fallback(request: Mapping[str, Any]) -> bool:
    """Say whether LiteLLM is following a fallback that `arrange_fallbacks` listed."""
    marks = request.get(_HOP_KEY)
    return isinstance(marks, list) and len(marks) == 1 and str(marks[0]).startswith(_HOP)


def forget_fallback(request: MutableMapping[str, Any]) -> None:
    """Remove our mark, which the router leaves on a fallback that names a deployment."""
    request.pop(_HOP_KEY, None)


def no_fallback() -> HTTPException:
    """Return the error that stops our fallbacks for a request that was never routed.

    A guardrail has moved it to another group, perhaps because its content must stay there.
    """
    return HTTPException(400, {"error": "This request has no fallback."})


def _configured(router: Router, group: str) -> list[str]:
    names, _ = get_fallback_model_group(list(router.fallbacks or ()), group)
    return [name for name in names or () if isinstance(name, str) and name != group]
