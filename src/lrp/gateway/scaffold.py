"""Write a routed group for a policy, as a new LiteLLM configuration or into an existing one."""

import copy
import io
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from lrp.core.decision import ANY_GROUP, Call
from lrp.core.files import read_text
from lrp.core.litellm_config import (
    Deployment,
    group_of,
    info_of,
    reference_to,
    target_of,
)
from lrp.core.price_formats import to_litellm
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.errors import ConfigError
from lrp.gateway.config import read_config, routed_groups
from lrp.gateway.launch import KEY_VARIABLE, OFFLINE, require_litellm
from lrp.runtime.policy import Policy

DEFAULT_GROUP = "auto"
# Families that only their makers sell. Not "gpt": a private gpt-oss must not be sent to OpenAI.
_MAKERS = {"claude": "anthropic", "gemini": "gemini"}
_KEYLESS = ("vertex_ai", "bedrock", "ollama", "ollama_chat")  # these sign in by other means


class Scaffold(NamedTuple):
    """A configuration, and what its reader still has to do."""

    group: str
    text: str
    notes: list[str]


def scaffold(policy: Policy, *, group: str | None = None, base: Path | None = None) -> Scaffold:
    """Return a configuration with a group of the policy's trained targets, the anchor first.

    Args:
        base: A configuration to add the group to. Its comments stay, and its deployments of the
            policy's targets are copied with their addresses and keys.
    """
    require_litellm()
    named = [name for name in policy.config.groups if name != ANY_GROUP]
    group = group or next(iter(named), DEFAULT_GROUP)
    policy.config.group_name(group)  # raises if the policy has no rules for it
    existing = (read_config(base).get("model_list") or []) if base else []
    routed_groups(existing)  # checks their shape
    if any(group_of(deployment) == group for deployment in existing):
        raise ConfigError(f"{base} has a group {group!r} already. Name another with --group.")

    offered = policy.router.policy_of(group).decider.candidates(Call(group=group))
    anchor, notes, added = offered.anchor_target, [], []
    targets = sorted(policy.bundle.targets, key=lambda target: target != anchor)
    offers = offered.offers
    prices = {offer.target: offer.price for offer in offers}
    for target in targets:
        naming = {"lrp_model": target.model}
        if sum(other.model == target.model for other in targets) > 1:
            naming["lrp_provider"] = target.provider
        found = _deployments_of(target, existing, by_provider="lrp_provider" in naming)
        if not found:
            found, note = _new_deployment(target, prices[target] or Price())
            notes += [note] if note else []
        for deployment in found:
            # An id must be unique, and access granted to one group is not granted to this one.
            info = {
                k: v for k, v in info_of(deployment).items() if k not in ("id", "access_groups")
            }
            params = {k: v for k, v in deployment["litellm_params"].items() if k != "order"}
            entry = {"model_name": group, "litellm_params": params, "model_info": info | naming}
            added.append(copy.deepcopy(entry))
    return Scaffold(group, _extend(base, added), notes)


def _deployments_of(
    target: Target, existing: list[Deployment], *, by_provider: bool
) -> list[Deployment]:
    """Find the deployments of a target, each once even if several groups list it."""
    found: list[Deployment] = []
    for deployment in existing:
        params = deployment["litellm_params"]
        model, names = str(params["model"]), (deployment["model_name"], target_of(deployment).model)
        if by_provider:
            same = model == str(target) or target_of(deployment) == target
        else:
            same = target.model in names or f"/{model}".endswith(f"/{target.model}")
        if same and all(params != other["litellm_params"] for other in found):
            found.append(deployment)
    return found


def _new_deployment(target: Target, price: Price) -> tuple[list[Deployment], str | None]:
    for name, value in OFFLINE.items():
        os.environ.setdefault(name, value)
    import litellm

    listed: Mapping[str, Any] = next(
        filter(None, map(litellm.model_cost.get, (str(target), target.model))), {}
    )
    # Our name for made-up models is also that of a real provider.
    known = {str(getattr(name, "value", name)) for name in litellm.provider_list} - {"synthetic"}
    provider = target.provider if target.provider in known else listed.get("litellm_provider")
    if not (provider or target.provider):  # too old or new to be listed
        provider = _MAKERS.get(target.model.partition("-")[0])
    note, params, info = None, dict[str, Any](), dict[str, float]()
    if provider in known:
        params["model"] = f"{provider}/{target.model.removeprefix(f'{provider}/')}"
        if provider not in _KEYLESS:
            params["api_key"] = reference_to(f"{_variable(provider)}_API_KEY")
    else:
        stem = _variable(target.provider or target.model)
        params["model"] = f"openai/{target.model}"
        params["api_base"] = reference_to(f"{stem}_API_BASE")
        params["api_key"] = reference_to(f"{stem}_API_KEY")
        note = (
            f"LiteLLM does not know {target}. Set {stem}_API_BASE and {stem}_API_KEY for an "
            "OpenAI-compatible server, and give its max_input_tokens under model_info."
        )
    if not listed.get("input_cost_per_token"):  # else LiteLLM's budgets would count it as free
        for key, usd in to_litellm(price).items():
            # LiteLLM would send a tier that it does not know to the provider, as a parameter.
            (info if "_above_" in key else params)[key] = usd
    return [{"litellm_params": params, "model_info": info}], note


def _variable(name: str) -> str:
    stem = re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
    return stem if stem[:1].isalpha() else f"MODEL_{stem}"


def _extend(base: Path | None, added: list[Deployment]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width, yaml.preserve_quotes = 4096, True
    yaml.version = (1, 1)  # as LiteLLM reads it: there `1e-07` is a string, and `no` is false
    fresh = {"model_list": [], "general_settings": {"master_key": reference_to(KEY_VARIABLE)}}
    with warnings.catch_warnings(action="ignore"):  # they quote the file
        config: Any = yaml.load(read_text(base).replace("\r\n", "\n")) if base else fresh
    config["model_list"] = config.get("model_list") or []
    config["model_list"].extend(added)
    yaml.dump(config, text)
    return text.getvalue().removeprefix("%YAML 1.1\n---\n")
