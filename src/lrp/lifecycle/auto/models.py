"""Turn the model flags, or a LiteLLM config, into the gateway's config and the groups to learn."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lrp.core.litellm_config import (
    Deployment,
    group_of,
    info_of,
    is_routed,
    order_of,
    reference_to,
    target_of,
)
from lrp.core.targets import Target
from lrp.errors import ConfigError
from lrp.gateway.config import read_config, routed_groups
from lrp.gateway.launch import KEY_VARIABLE
from lrp.grading.deployments import JUDGE_GROUP, DeploymentEntry, is_chat
from lrp.lifecycle.auto.mirrored import ModelResolver, listed_by_litellm
from lrp.lifecycle.auto.setup import LearnedGroup, MirroredModel

_Groups = dict[str, list[Deployment]]


class ModelChoice(NamedTuple):
    """The models of a site.

    Attributes:
        config: The LiteLLM config that the gateway is to serve.
        caller_keys: The variables that hold the keys which callers use today.
    """

    config: dict[str, Any]
    groups: tuple[LearnedGroup, ...]
    judge: MirroredModel | None
    caller_keys: tuple[str, ...]


def choose_models(
    path: Path | None,
    anchor: str | None,
    candidates: Sequence[str],
    judge: str | None,
    *,
    prices: Path | None = None,
    judged: bool = True,
) -> ModelChoice:
    """Resolve each model's address, key and price. Nothing is written, and no model is called.

    Args:
        path: A LiteLLM config. With it, a model flag may name one of its groups, and only the
            anchor's group is learned.
        judged: False if a grader stands in for the judge.

    Raises:
        ConfigError: With the cause and the cure, if a model could not be served or mirrored.
    """
    if not (path or anchor) or bool(anchor) != bool(candidates):
        raise ConfigError(
            "Name the model that you use today with --anchor, and a cheaper one with --candidate. "
            "Or give --config, a LiteLLM config in which a group has several models."
        )
    config = read_config(path) if path else _empty_config()
    routed_groups(config.get("model_list"))  # checks the shape of each deployment
    # YAML's aliases let deployments share their parts, and each is about to get its own name.
    listed = config["model_list"] = [copy.deepcopy(d) for d in config.get("model_list") or ()]
    groups: _Groups = {}
    for deployment in sorted(listed, key=order_of):
        groups.setdefault(group_of(deployment), []).append(deployment)

    resolver = ModelResolver(config, prices)
    grading = _judge(judge, groups, resolver) if judged else None
    if anchor:
        chosen = _group_from_flags(anchor, candidates, groups, listed)
    else:
        chosen = {name: group for name, group in groups.items() if name != JUDGE_GROUP}
    learned = tuple(filter(None, (_learned(n, group, resolver) for n, group in chosen.items())))
    if not learned:
        raise ConfigError(
            "No group has a second chat model, so there is nothing to learn. List a cheaper model "
            "under the same model_name, or name one with --anchor and --candidate."
        )
    keys = () if path else _pass_through(listed)
    return ModelChoice(config, learned, grading, keys)


def _empty_config() -> dict[str, Any]:
    return {"general_settings": {"master_key": reference_to(KEY_VARIABLE)}}


def _entry(deployment: Deployment) -> DeploymentEntry:
    return DeploymentEntry(target_of(deployment), deployment, {})


def _named(name: str, groups: _Groups) -> list[Deployment]:
    """Return copies of the deployments that a flag names: a group, a model in one, or any model."""
    found = groups.get(name) or [
        deployment
        for group in groups.values()
        for deployment in group
        if name in (deployment["litellm_params"]["model"], _entry(deployment).target.model_ref)
    ]
    return copy.deepcopy(found) or [_deployment_of(name)]


def _deployment_of(name: str) -> Deployment:
    deployment: Deployment = {"model_name": name, "litellm_params": {"model": name}}
    provider = _entry(deployment).provider or listed_by_litellm(name).get("litellm_provider")
    if not provider and any(map(os.environ.get, ("OPENAI_BASE_URL", "OPENAI_API_BASE"))):
        provider = "openai"
    if not (provider and name.strip()):
        raise ConfigError(
            f"LiteLLM does not know the provider of {name!r}. Write it before the name, as in "
            "openai/gpt-4o or anthropic/claude-sonnet-4-5."
        )
    model = name.removeprefix(f"{provider}/")
    return {"model_name": model, "litellm_params": {"model": f"{provider}/{model}"}}


def _judge(name: str | None, groups: _Groups, resolver: ModelResolver) -> MirroredModel:
    if not (name or JUDGE_GROUP in groups):
        raise ConfigError(
            "Answers need grades. Name a model with --judge, or your own function with "
            "--grader FILE.py:FUNCTION."
        )
    deployment = _named(name or JUDGE_GROUP, groups)[0]
    info = {key: value for key, value in info_of(deployment).items() if "lrp_" not in key}
    return resolver.resolve(deployment | {"model_name": JUDGE_GROUP, "model_info": info})


def _group_from_flags(
    anchor: str, candidates: Sequence[str], groups: _Groups, listed: list[Deployment]
) -> _Groups:
    """Add the candidates to the anchor's group, and that to `listed` if it is new."""
    first = _named(anchor, groups)[0]
    name = anchor if anchor in groups else str(_entry(first).target.model_ref)
    group = list(groups.get(name, []))
    for flag in candidates if group else (anchor, *candidates):
        for deployment in _named(flag, groups):
            params = {k: v for k, v in deployment["litellm_params"].items() if k != "order"}
            # An id must be unique, and access to one group is not access to another.
            info = {
                k: v for k, v in info_of(deployment).items() if k not in ("id", "access_groups")
            }
            if all(params != other["litellm_params"] for other in group):
                group.append({"model_name": name, "litellm_params": params, "model_info": info})
                listed.append(group[-1])
    return {name: group}


def _learned(name: str, group: list[Deployment], resolver: ModelResolver) -> LearnedGroup | None:
    """Name the targets of a group that has several, and resolve each by its first replica."""
    modes = (listed_by_litellm(d["litellm_params"]["model"]).get("mode", "chat") for d in group)
    targets = _targets_of(group)
    if "*" in name or len(set(targets)) < 2 or not all(map(is_chat, group, modes)):
        return None
    models: dict[Target, MirroredModel] = {}
    for deployment, target in zip(group, targets, strict=True):
        deployment["model_info"] = {**info_of(deployment), "lrp_model": target.model}
        if target in models:
            resolver.settle(deployment, models[target].price)
        else:
            models[target] = resolver.resolve(deployment)
    return LearnedGroup(name, tuple(models.values()))


def _targets_of(group: list[Deployment]) -> list[Target]:
    """One model at several addresses is one target, and at several efforts it is several."""
    if all(map(is_routed, group)):
        return list(map(target_of, group))
    pairs = [
        (_entry(d).settings()["listed_as"].model, d["litellm_params"].get("reasoning_effort"))
        for d in group
    ]
    efforts = {model: {e for other, e in pairs if other == model} for model, _ in pairs}
    return [Target("", f"{m} ({e})" if e and len(efforts[m]) > 1 else m) for m, e in pairs]


def _pass_through(listed: list[Deployment]) -> tuple[str, ...]:
    """Keep the other models of the anchor's provider working. Return the variable of its key."""
    anchor = _entry(listed[0])
    address = {k: v for k, v in listed[0]["litellm_params"].items() if k == "api_base"}
    for pattern in (f"{anchor.provider}/*", "*"):
        params = {"model": f"{anchor.provider}/*", **address}
        listed.append({"model_name": pattern, "litellm_params": params})
    return (anchor.key_variable,) if anchor.key_variable else ()
