"""Read and check a LiteLLM configuration, without importing LiteLLM."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lrp.core import litellm_config
from lrp.core.decision import ANY_GROUP
from lrp.core.files import read_text, read_yaml
from lrp.core.litellm_config import Deployment, group_of, info_of, is_routed, target_of
from lrp.errors import ConfigError
from lrp.gateway.deployments import GROUP_KEYS

_KEYS = ["lrp_model", "lrp_provider", *GROUP_KEYS]
_LIMITS = ("max_input_tokens", "max_output_tokens")
# Left empty, each of these makes LiteLLM take the provider's public address.
_ADDRESSES = ("api_base", "base_url", "_endpoint", "_region_name", "_location")


def read_config(path: Path, *, seen: set[Path] | None = None) -> dict[str, Any]:
    """Read a LiteLLM configuration with its `include` files, exactly as LiteLLM will."""
    return litellm_config.read_config(path, _parse, seen=seen)


def _parse(path: Path) -> Any:
    """Read YAML 1.1 with LiteLLM's parser, for which `no` is false."""
    import yaml

    read_yaml(path)  # for its limits, and for errors that quote no key
    try:
        return yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise ConfigError(f"{path}, line {line}: not valid YAML. Use spaces, not tabs.") from None


def section(config: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """Return a section of a LiteLLM configuration, which may be absent or empty."""
    values = config.get(name) or {}
    if not isinstance(values, Mapping):
        raise ConfigError(f"`{name}` must hold keys and values.")
    return values


def connections(config: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the group and the parameters of each deployment that a routed request can reach.

    Those are the routed ones and their fallbacks. A named credential's values are included.
    """
    routed = routed_groups(config.get("model_list"))
    reached = set(routed)
    for settings in (section(config, "router_settings"), section(config, "litellm_settings")):
        reached.update(map(str, settings.get("default_fallbacks") or ()))
        for rule in settings.get("fallbacks") or ():
            for name in rule.keys() & {*routed, ANY_GROUP} if isinstance(rule, Mapping) else ():
                reached.update(map(str, rule[name] or ()))
    credentials = {
        entry.get("credential_name"): section(entry, "credential_values")
        for entry in config.get("credential_list") or ()
        if isinstance(entry, Mapping)
    }
    for deployment in config.get("model_list") or ():
        if reached & {group_of(deployment), info_of(deployment).get("id")}:
            params = deployment["litellm_params"]
            named = credentials.get(params.get("litellm_credential_name"), {})
            yield group_of(deployment), {**named, **params}


def check_addresses(config: Mapping[str, Any]) -> None:
    """In the hook, LiteLLM has put None in the place of each variable that it did not find."""
    for group, params in connections(config):
        for name, value in params.items():
            no_address = str(name).endswith(_ADDRESSES) and not str(value or "").strip()
            if no_address or (name == "api_key" and value is None):
                raise ConfigError(
                    f"A deployment of the group {group!r} has an empty `{name}`, so LiteLLM would "
                    "use the provider's default. Set its variable in LiteLLM's environment, or "
                    "remove the key."
                )


def routed_groups(model_list: Any) -> dict[str, list[Deployment]]:
    """Return the deployments of each routed group, in the order of the configuration.

    Raises:
        ConfigError: If a group is only partly routed, or one of its `lrp_` keys is wrong.
    """
    groups: dict[str, list[Deployment]] = {}
    if not isinstance(model_list, list | tuple | None):
        raise ConfigError("`model_list` must be a list: start each deployment with `- `.")
    for number, deployment in enumerate(model_list or (), 1):
        _check_deployment(deployment, f"model_list, entry {number}")
        groups.setdefault(group_of(deployment), []).append(deployment)
    groups = {name: group for name, group in groups.items() if any(map(is_routed, group))}
    for name, group in groups.items():
        if stray := next((each for each in group if not is_routed(each)), None):
            raise ConfigError(
                f"Group {name!r} is routed, but its deployment {target_of(stray)} has no "
                "model_info.lrp_model. Name its target, or move it to another group."
            )
        for key in GROUP_KEYS:
            if len({info[key] for info in map(info_of, group) if key in info}) > 1:
                raise ConfigError(f"The deployments of group {name!r} disagree on {key}.")
    return groups


def _check_deployment(deployment: Any, place: str) -> None:
    params = deployment.get("litellm_params") if isinstance(deployment, Mapping) else None
    if not (isinstance(params, Mapping) and params.get("model") and deployment.get("model_name")):
        raise ConfigError(f"{place} needs `model_name` and `litellm_params.model`.")
    if misplaced := [key for key in _KEYS if key in params or key in deployment]:
        raise ConfigError(f"{place}: {misplaced[0]} belongs under `model_info`.")
    for key, value in info_of(deployment).items():
        if str(key).lower().startswith("lrp") and key not in _KEYS:
            nearest = difflib.get_close_matches(key.lower(), _KEYS, 1, 0)[0]
            raise ConfigError(f"{place}: unknown key model_info.{key}; did you mean {nearest}?")
        if key in _LIMITS and is_routed(deployment) and not str(value or 0).isdecimal():
            raise ConfigError(f"{place}: model_info.{key} must be a number, such as 128000.")
        if key in GROUP_KEYS and value not in GROUP_KEYS[key]:
            allowed = ", ".join(str(each).lower() for each in GROUP_KEYS[key])
            raise ConfigError(f"{place}: model_info.{key} must be one of {allowed}.")
