"""What a LiteLLM `model_list` says about routing. Reading it needs no LiteLLM."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

from lrp.core.targets import Target
from lrp.errors import ConfigError
from lrp.gateway.settings import GatewaySettings, Mode, OnError

Deployment = dict[str, Any]

_MODES: tuple[Mode, ...] = get_args(Mode)
_GROUP_KEYS: dict[str, tuple[object, ...]] = {
    "lrp_mode": _MODES,
    "lrp_on_error": get_args(OnError),
    "lrp_include_request": (True, False),
}
_KEYS = ["lrp_model", "lrp_provider", *_GROUP_KEYS]
_LIMITS = ("max_input_tokens", "max_output_tokens")


class Rules(NamedTuple):
    """The settings as they apply to one group."""

    mode: Mode
    on_error: OnError
    include_request: bool


def info_of(deployment: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a deployment's `model_info`."""
    info = deployment.get("model_info")
    return info if isinstance(info, dict) else {}


def is_routed(deployment: Mapping[str, Any]) -> bool:
    """Say whether a deployment has opted in."""
    return bool(info_of(deployment).get("lrp_model"))


def group_of(deployment: Deployment) -> str:
    """Return the name by which callers ask for a deployment."""
    return str(info_of(deployment).get("team_public_model_name") or deployment.get("model_name"))


def target_of(deployment: Deployment) -> Target:
    """Return the target that a deployment names, or else its LiteLLM model."""
    info = info_of(deployment)
    model = info.get("lrp_model") or deployment["litellm_params"]["model"]
    return Target(str(info.get("lrp_provider") or ""), str(model))


def order_of(deployment: Deployment) -> float:
    """Return LiteLLM's `order`. As in LiteLLM, a deployment with none comes last."""
    order = deployment["litellm_params"].get("order", info_of(deployment).get("order"))
    return order if isinstance(order, int) else float("inf")


def rules_of(deployments: Sequence[Deployment], settings: GatewaySettings) -> Rules:
    """Apply a group's own keys.

    A group can hold back but never go further, so `--mode shadow` stops all enforcing.
    """
    own = {
        key: info[key] for info in map(info_of, deployments) for key in info.keys() & _GROUP_KEYS
    }
    mode = own["lrp_mode"] if own.get("lrp_mode") in _MODES else settings.mode
    return Rules(
        mode=min(settings.mode, mode, key=_MODES.index),
        on_error=own.get("lrp_on_error", settings.on_error),
        include_request=settings.include_request and own.get("lrp_include_request") is not False,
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
        for key in _GROUP_KEYS:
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
        if key in _GROUP_KEYS and value not in _GROUP_KEYS[key]:
            allowed = ", ".join(str(each).lower() for each in _GROUP_KEYS[key])
            raise ConfigError(f"{place}: model_info.{key} must be one of {allowed}.")
