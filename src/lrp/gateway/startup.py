"""Check a LiteLLM configuration, and open what routing needs. Whatever is wrong stops the start."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lrp.core.decision import ANY_GROUP, Call, Offer
from lrp.core.litellm_config import Deployment, order_of, target_of
from lrp.core.targets import Target, find_target
from lrp.errors import ConfigError
from lrp.gateway.capture import Capture
from lrp.gateway.config import check_addresses, routed_groups, section
from lrp.gateway.deployments import rules_of
from lrp.gateway.remote import RemoteRouter
from lrp.gateway.sampling import Sampler
from lrp.gateway.settings import GatewaySettings
from lrp.gateway.site_router import SiteRouter
from lrp.gateway.tracker import Tracker
from lrp.graders.own import MAX_PROCESSES, FileGrader
from lrp.ledger.writer import Ledger
from lrp.policy.config import Config
from lrp.policy.offers import warn_of_price
from lrp.policy.wire import AUTH_VARIABLE
from lrp.runtime.loading import NEEDS_CHECK, LoadedPolicy, PolicySource, paths_by_group
from lrp.runtime.router import Router
from lrp.runtime.shared_state import state_at
from lrp.runtime.walk import TeamCheck
from lrp.site.folder import Site

_OffersOf = Callable[[list[Deployment]], list[Offer]]
_SITE_CONVERSATIONS = 50_000

log = logging.getLogger("lrp.gateway")


def open_tracker(
    settings: GatewaySettings,
    config: Mapping[str, Any],
    *,
    workers: int,
    offers_of: _OffersOf | None = None,
) -> Tracker:
    """Load the policy, and open the ledger and the capture files.

    Args:
        offers_of: Gives the live prices, which each policy then compares with its tuned ones.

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
    check_addresses(config)
    if settings.capture or settings.site:
        _check_guardrails(config.get("guardrails") or ())
    router = _open_router(settings, groups, workers, offers_of)
    check = _open_check(settings, groups)
    capture = Capture(settings) if settings.capture else None
    ledger = Ledger(settings.ledger)
    sampler = Sampler(Site(Path(settings.site))) if settings.site else None
    return Tracker(ledger, router, capture, sampler, check)


def _open_check(
    settings: GatewaySettings, groups: Mapping[str, list[Deployment]]
) -> TeamCheck | None:
    if not settings.check:
        return None
    grader = FileGrader(settings.check, timeout=settings.check_timeout, processes=MAX_PROCESSES)
    with ThreadPoolExecutor(1) as thread:  # this one may be running LiteLLM's event loop
        thread.submit(asyncio.run, grader.__aenter__()).result()
    if groups and all(rules_of(group, settings).mode != "enforce" for group in groups.values()):
        log.warning("The check runs only in enforce mode, and no group is in it.")
    return TeamCheck(grader, settings.check_timeout)


def _open_router(
    settings: GatewaySettings,
    groups: Mapping[str, list[Deployment]],
    workers: int,
    offers_of: _OffersOf | None,
) -> Router:
    if settings.site:
        if workers > 1 and not settings.state_url:
            log.warning("Without --state-url, a worker knows only the calls that it served.")
        anchors = {name: target_of(min(group, key=order_of)) for name, group in groups.items()}
        state = state_at(settings.state_url, _SITE_CONVERSATIONS)
        return SiteRouter(Site(Path(settings.site)), anchors, state)
    if settings.policy_url:
        remote = RemoteRouter(settings, os.environ.get(AUTH_VARIABLE, "").strip())
        if not settings.include_request:
            log.warning(
                "The policy is sent no content, so `lrp serve` will always answer with the "
                "first target. Add --include-request (LRP_INCLUDE_REQUEST=true)."
            )
        return remote
    paths, trust = paths_by_group(settings.policy), Path(settings.trust) if settings.trust else None
    if groups and (idle := paths.keys() - {ANY_GROUP, *groups}):
        raise ConfigError(
            f"--policy names the group {min(idle)!r}, which the config does not route. "
            f"Its routed groups are: {', '.join(groups)}."
        )
    for name, deployments in groups.items():
        if (
            not paths.keys() & {name, ANY_GROUP}
            and rules_of(deployments, settings).mode != "baseline"
        ):
            raise ConfigError(f"The routed group {name!r} has no policy. Add --policy {name}=DIR.")

    def check(served: str, policy: LoadedPolicy) -> list[str]:
        own = [name for name in groups if (name if name in paths else ANY_GROUP) == served]
        warnings = [each for name in own for each in _check_match(policy, name, groups[name])]
        warnings += _check_sharing(policy.config) if workers > 1 else []
        warnings += _check_cascade(policy, checked=bool(settings.check))
        warn_of_price.cache_clear()  # each reload says it again
        for name in own:
            if offers_of and (offers := offers_of(groups[name])):  # this tells of changed prices
                policy.decider.candidates(Call(group=name, offers=offers))
        return warnings

    signed = settings.require_signed
    router = Router(
        {g: PolicySource(p, None, trust, signed) for g, p in paths.items()}, check=check
    )
    router.start()
    return router


def _check_match(policy: LoadedPolicy, name: str, deployments: list[Deployment]) -> list[str]:
    """Return warnings on how a policy and a routed group fit together.

    Raises:
        ConfigError: If the policy has no rules for the group, or knows none of its targets.
    """
    policy.config.check_serves(name, "The policy")
    known, warnings = [card.target for card in policy.bundle.manifest.targets], []
    offered = list(dict.fromkeys(map(target_of, sorted(deployments, key=order_of))))
    unknown = [target for target in offered if find_target(target, known) is None]
    if len(unknown) == len(offered):
        raise ConfigError(
            f"The policy matches no deployment of the group {name!r}, which offers "
            f"{_names(offered)}. Set model_info.lrp_model to the policy's names: "
            f"{', '.join(target.model for target in known)}."
        )
    if unknown:
        warnings.append(f"The policy does not know {_names(unknown)} in the group {name!r}.")
    if absent := [target for target in policy.targets if not any(map(target.matches, offered))]:
        warnings.append(
            f"The group {name!r} has no deployment of {_names(absent)}, which the policy was "
            "tuned with, so its report does not hold there. `lrp gateway init` writes them."
        )
    anchor = policy.decider.candidates(Call(group=name)).anchor_target
    if not offered[0].matches(anchor):
        warnings.append(
            f"The group {name!r} starts with {offered[0]}, not the anchor {anchor}. "
            "The first target serves in shadow, and requests that cannot be predicted."
        )
    return warnings


def _check_cascade(policy: LoadedPolicy, *, checked: bool) -> list[str]:
    if policy.needs_check and not checked:
        return [f"{NEEDS_CHECK} Add --check FILE.py:FUNCTION."]
    if checked and not policy.needs_check:
        return [
            "The policy was not learned with a check. An answer that fails it gives way to the "
            "anchor's, and the policy's report does not count those calls."
        ]
    return []


def _check_sharing(config: Config) -> list[str]:
    if config.state_url:
        return []
    if any(rules.pin_ttl_s for rules in config.groups.values()):
        raise ConfigError(
            "Each worker would keep pins of its own. Set state_url in lrp.yaml, "
            "or use one worker or a remote policy."
        )
    return ["Without state_url, a worker knows only the calls that it served."]


def _names(targets: Sequence[Target]) -> str:
    return ", ".join(map(str, targets))


def _check_guardrails(guardrails: Any) -> None:
    for guardrail in guardrails:
        if "logging_only" in str(section(guardrail, "litellm_params").get("mode")):
            raise ConfigError(
                f"The guardrail {guardrail.get('guardrail_name')!r} masks only LiteLLM's logs, "
                "so capture or `lrp auto` would store what it hides. Set its mode to pre_call."
            )
