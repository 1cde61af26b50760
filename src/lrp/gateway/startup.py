"""Check a LiteLLM configuration, and open what routing needs. Whatever is wrong stops the start."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from lrp.errors import ConfigError
from lrp.gateway.advice import Adviser
from lrp.gateway.capture import Capture
from lrp.gateway.groups import Deployment, routed_groups
from lrp.gateway.local import LocalPolicy
from lrp.gateway.remote import RemotePolicy
from lrp.gateway.settings import Settings
from lrp.gateway.tracker import Tracker
from lrp.ledger.writer import Ledger
from lrp.policy.wire import AUTH_VARIABLE

log = logging.getLogger("lrp.gateway")


def section(config: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """Return a section of a LiteLLM configuration, which may be absent or empty."""
    values = config.get(name) or {}
    if not isinstance(values, Mapping):
        raise ConfigError(f"`{name}` must hold keys and values.")
    return values


def open_tracker(settings: Settings, config: Mapping[str, Any], *, workers: int) -> Tracker:
    """Load the policy, and open the ledger and the capture files.

    Raises:
        LrpError: If any of them, or the configuration, cannot be used.
    """
    groups = routed_groups(config.get("model_list"))
    stored = section(config, "general_settings").get("store_model_in_db")
    if not (groups or stored or os.environ.get("STORE_MODEL_IN_DB")):
        raise ConfigError(
            "No deployment is routed: none has model_info.lrp_model. "
            "`lrp gateway init POLICY --from CONFIG` adds a group that is."
        )
    if section(config, "router_settings").get("routing_strategy") == "usage-based-routing":
        raise ConfigError(
            "LiteLLM calls no routing hook under routing_strategy: usage-based-routing. "
            "Use usage-based-routing-v2, or any other."
        )
    if settings.capture:
        _check_guardrails(config.get("guardrails") or ())
    adviser = _open_adviser(settings, groups, workers)
    capture = Capture(settings) if settings.capture else None
    return Tracker(Ledger(settings.ledger), adviser, capture)


def _open_adviser(
    settings: Settings, groups: Mapping[str, list[Deployment]], workers: int
) -> Adviser | None:
    if settings.policy_url:
        remote = RemotePolicy(settings, os.environ.get(AUTH_VARIABLE, "").strip())
        if not settings.include_request:
            log.warning(
                "The policy is sent no content, so `lrp serve` will always answer with the "
                "first target. Add --include-request (LRP_INCLUDE_REQUEST=true)."
            )
        return remote
    if not settings.policy:
        return None
    local = LocalPolicy(settings, groups)
    config = local.policy.config
    if workers > 1 and not config.state_url:
        if any(rules.pin_ttl_s for rules in config.groups.values()):
            raise ConfigError(
                "Each worker would keep pins of its own. Set state_url in lrp.yaml, "
                "or use one worker or a remote policy."
            )
        local.warnings.append("Without state_url, a worker knows only the calls that it served.")
    for warning in local.warnings:
        log.warning("%s", warning)
    local.follow()
    return local


def _check_guardrails(guardrails: Any) -> None:
    for guardrail in guardrails:
        if "logging_only" in str(section(guardrail, "litellm_params").get("mode")):
            raise ConfigError(
                f"The guardrail {guardrail.get('guardrail_name')!r} masks only LiteLLM's logs, "
                "so capture would store what it hides. Set its mode to pre_call, or do not capture."
            )
