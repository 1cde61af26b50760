"""Read a LiteLLM config, and what its deployments are called. It needs no LiteLLM."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lrp.core.files import read_yaml
from lrp.core.targets import Target
from lrp.errors import ConfigError

Deployment = dict[str, Any]

_REFERENCE = "os.environ/"


def read_config(
    path: Path, parse: Callable[[Path], Any] = read_yaml, *, seen: set[Path] | None = None
) -> dict[str, Any]:
    """Read a LiteLLM configuration with its `include` files, merged as LiteLLM merges them."""
    seen = set() if seen is None else seen
    seen.add(path.resolve())
    if not path.is_file():
        raise ConfigError(f"{path} does not exist. `lrp gateway init` writes a LiteLLM config.")
    if not isinstance(config := parse(path), dict):
        raise ConfigError(f"{path} is not a LiteLLM config: it needs `model_list:`.")
    if not isinstance(included := config.pop("include", None) or [], list):
        raise ConfigError(f"{path}: `include` must be a list of files.")
    for name in included:
        if (other := path.parent / str(name)).resolve() not in seen:
            for key, value in read_config(other, parse, seen=seen).items():
                both_lists = isinstance(value, list) and isinstance(config.get(key), list)
                config[key] = config[key] + value if both_lists else value
    return config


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


def variable_in(value: Any) -> str | None:
    """Return the environment variable that a value refers to, if it does."""
    refers = isinstance(value, str) and value.startswith(_REFERENCE)
    return value.removeprefix(_REFERENCE) if refers else None


def reference_to(variable: str) -> str:
    """Return the value that stands for an environment variable."""
    return _REFERENCE + variable
