"""The deployments of a LiteLLM config as targets, each reached as the gateway would reach it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lrp.core import litellm_config
from lrp.core.litellm_config import (
    Deployment,
    group_of,
    info_of,
    is_routed,
    order_of,
    target_of,
    variable_in,
)
from lrp.core.price_formats import from_litellm
from lrp.core.price_sources import FROM_TARGETS
from lrp.core.targets import Target
from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES
from lrp.errors import ConfigError
from lrp.outcomes.rows import Pricing, TargetRef
from lrp.providers.endpoint import Endpoint, checked_url
from lrp.providers.families import is_openai_reasoner

JUDGE_GROUP = "judge"
# A deployment's own parameters, which a request may override.
_DEFAULTS = (
    *("temperature", "top_p", "seed", "stop", "presence_penalty", "frequency_penalty"),
    *("reasoning_effort", "thinking", "verbosity"),
)
# Where LiteLLM sends a model that is named with no provider, by its first word.
_IMPLIED = {"claude": "anthropic", "gpt": "openai", "o1": "openai", "o3": "openai", "o4": "openai"}


class _Provider(NamedTuple):
    """Where LiteLLM finds a provider: at `url`, or at an `api_base` to which it adds `path`.

    Attributes:
        addresses, keys: The variables that LiteLLM reads, in order, before those named after it.
    """

    url: str | None
    path: str = ""
    addresses: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()


_PROVIDERS = {
    "openai": _Provider("https://api.openai.com/v1", addresses=("OPENAI_BASE_URL",)),
    "custom_openai": _Provider(None, addresses=("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    "anthropic": _Provider("https://api.anthropic.com", "/v1"),
    "azure": _Provider(None, "/openai/v1"),
    "gemini": _Provider("https://generativelanguage.googleapis.com/v1beta", "/openai"),
    "openrouter": _Provider("https://openrouter.ai/api/v1"),
    "cerebras": _Provider("https://api.cerebras.ai/v1"),
    "deepseek": _Provider("https://api.deepseek.com/v1"),
    "fireworks_ai": _Provider(
        "https://api.fireworks.ai/inference/v1", "", ("FIREWORKS_API_BASE",), ("FIREWORKS_API_KEY",)
    ),
    "groq": _Provider("https://api.groq.com/openai/v1"),
    "mistral": _Provider("https://api.mistral.ai", "/v1", ("MISTRAL_AZURE_API_BASE",)),
    "together_ai": _Provider(
        "https://api.together.xyz/v1", keys=("TOGETHER_API_KEY", "TOGETHERAI_API_KEY")
    ),
    "xai": _Provider("https://api.x.ai/v1"),
    "ollama": _Provider("http://localhost:11434", "/v1"),
    "ollama_chat": _Provider("http://localhost:11434", "/v1", ("OLLAMA_API_BASE",)),
    **dict.fromkeys(("hosted_vllm", "lm_studio", "litellm_proxy", "openai_like"), _Provider(None)),
}


@dataclass(frozen=True, repr=False)
class DeploymentEntry:
    """One deployment under its target's name. Nothing is resolved until it is to be called."""

    name: Target
    deployment: Deployment
    config: Mapping[str, Any]

    @property
    def model(self) -> str:
        return self.name.model

    @property
    def target(self) -> TargetRef:
        return TargetRef(*self.name, _split(self.deployment)[1])

    @property
    def base_url(self) -> str | None:
        """The address that the config gives, as opposed to its provider's usual one."""
        return self._params.get("api_base") or self._params.get("base_url")

    @property
    def pricing(self) -> Pricing | None:
        price = from_litellm({**info_of(self.deployment), **self._params})
        return Pricing.of(price, FROM_TARGETS) if price else None

    @property
    def provider(self) -> str:
        """LiteLLM's name for it, or "" if the model's name does not show it."""
        return _split(self.deployment)[0]

    @property
    def reachable(self) -> bool:
        """False if only LiteLLM itself can call its provider."""
        return self.provider in _PROVIDERS

    @property
    def address_variable(self) -> str | None:
        """The variable that moves its provider from the usual address, if one is set."""
        stem, own = self.provider.upper(), self._provider.addresses
        return next(filter(self._variable, (*own, f"{stem}_API_BASE", f"{stem}_BASE_URL")), None)

    @property
    def key_variable(self) -> str | None:
        """The variable whose key LiteLLM sends for want of an `api_key`, if one is set."""
        names = () if self._params.get("api_key") else (*self._provider.keys, self._usual_key)
        return next(filter(self._variable, names), None)

    def settings(self) -> dict[str, Any]:
        """Return the fields of its `Endpoint` that do not depend on where it is reached."""
        params, (provider, model) = self._params, _split(self.deployment)
        base_model = info_of(self.deployment).get("base_model") or params.get("base_model")
        extra = _mapping(params.get("extra_body"))
        dropped = params.get("additional_drop_params")
        return {
            "pricing": self.pricing,
            "listed_as": Target(provider, str(base_model or model).removeprefix(f"{provider}/")),
            "defaults": {n: params[n] for n in _DEFAULTS if params.get(n) is not None},
            "extra_body": dict.fromkeys(map(str, dropped) if isinstance(dropped, list) else ())
            | extra,
        }

    def endpoint(self, place: str) -> Endpoint:
        """Return the deployment at its own address, with its own key."""
        params, (name, model) = self._params, _split(self.deployment)
        if (provider := _PROVIDERS.get(name)) is None:
            raise ConfigError(
                f"{place}: only LiteLLM itself can call {params['model']}. List its model_name in "
                "a targets file with your gateway as the base_url, or leave it out with --group."
            )
        moved = self._variable(self.address_variable or "")
        given = self._resolved(self.base_url, place)
        if not (url := given or moved or provider.url):
            raise ConfigError(f"{place}: {params['model']} needs an `api_base`.")
        # The gateway already sends prompts there, so plain HTTP is the operator's choice.
        url = checked_url(url, f"{place}: api_base", allow_http=True).removesuffix("/messages")
        key = str(params.get("api_key") or "")
        # A provider's usual key is for its usual address only.
        usual = not given or url.startswith(f"{provider.url}/") or url == provider.url
        named = variable_in(key)
        variable = named or (self.key_variable or self._usual_key if usual and not key else None)
        thinks = name in ("openai", "azure") and is_openai_reasoner(model)
        only = RESPONSES if f"{name}/responses/" in params["model"] else None
        return Endpoint(
            target=self.target,
            base_url=url.removesuffix(provider.path) + provider.path,
            model=model,
            key_variable=variable,
            key_required=bool(named) or (bool(variable) and url.startswith("https:")),
            key_value=self._variable(variable) if variable else key,
            dialect=MESSAGES if name == "anthropic" else only,
            bridges={MESSAGES: RESPONSES if name == "openai" else CHAT},
            output_token_field="max_completion_tokens" if thinks else "max_tokens",
            price_list="openrouter" if name == "openrouter" else None,
            **self.settings(),
        )

    @property
    def _provider(self) -> _Provider:
        return _PROVIDERS.get(self.provider, _Provider(None))

    @property
    def _usual_key(self) -> str:
        return f"{self.provider.upper()}_API_KEY"

    @property
    def _params(self) -> dict[str, Any]:
        params: dict[str, Any] = self.deployment["litellm_params"]
        stored = self.config.get("credential_list")
        for credential in map(_mapping, stored if isinstance(stored, list) else ()):
            if credential.get("credential_name") == params.get("litellm_credential_name", ""):
                return _mapping(credential.get("credential_values")) | params
        return params

    def _variable(self, name: str) -> str:
        own = str(_mapping(self.config.get("environment_variables")).get(name) or "")
        if (source := variable_in(own)) is None and own:
            return own
        return os.environ.get(source or name, "").strip()

    def _resolved(self, value: Any, place: str) -> str:
        if (name := variable_in(value)) is None:
            return str(value or "")
        if found := self._variable(name):
            return found
        raise ConfigError(f"{place}: api_base needs the variable {name}, which is not set. Set it.")


Listed = list[tuple[DeploymentEntry, str]]


def read_deployments(path: Path, group: str | None) -> tuple[Listed, Listed]:
    """Return the targets, and then every deployment under each name that a judge may go by.

    The targets are those of `group`; else those of the routed groups; else all but the judge.
    """
    config = litellm_config.read_config(path)
    usable = _chat_deployments(config.get("model_list"), path)
    models: dict[str, set[str]] = {}
    for deployment, _ in usable:
        models.setdefault(group_of(deployment), set()).add(_split(deployment)[1])
    if group is not None and group not in models:
        raise ConfigError(f"{path} has no group {group!r}. It has: {', '.join(models)}.")

    def names(deployment: Deployment) -> list[Target]:
        routed = [target_of(deployment)] if is_routed(deployment) else []
        alone = [Target("", group_of(deployment))] if len(models[group_of(deployment)]) == 1 else []
        return [*routed, *alone, Target("", _split(deployment)[1]), Target(*_split(deployment))]

    chosen = (
        [item for item in usable if group_of(item[0]) == group]
        or [item for item in usable if is_routed(item[0])]
        or [item for item in usable if group_of(item[0]) != JUDGE_GROUP]
        or usable
    )
    targets: dict[Target, tuple[DeploymentEntry, str]] = {}
    for deployment, place in chosen:  # of a target's replicas, the first is called
        name = names(deployment)[0]
        targets.setdefault(name, (DeploymentEntry(name, deployment, config), place))
    every = [(DeploymentEntry(name, d, config), place) for d, place in usable for name in names(d)]
    return list(targets.values()), every


def is_chat(deployment: Deployment, usual_mode: str = "chat") -> bool:
    """Say whether a deployment is of one chat model. A wildcard is not."""
    model = deployment["litellm_params"]["model"]
    chats = info_of(deployment).get("mode", usual_mode) in ("chat", "responses")
    return chats and "*" not in model and "embed" not in model


def _chat_deployments(listed: Any, path: Path) -> list[tuple[Deployment, str]]:
    usable = []
    for number, deployment in enumerate(listed if isinstance(listed, list) else (), 1):
        place = f"{path}, model_list, entry {number}"
        model = _mapping(_mapping(deployment).get("litellm_params")).get("model")
        if not (isinstance(model, str) and model and deployment.get("model_name")):
            raise ConfigError(f"{place} needs `model_name` and `litellm_params.model`.")
        if is_chat(deployment):
            usable.append((deployment, place))
    if not usable:
        raise ConfigError(f"{path} names no chat model under `model_list`. A wildcard is not one.")
    return sorted(usable, key=lambda item: order_of(item[0]))


def _split(deployment: Deployment) -> tuple[str, str]:
    """Return LiteLLM's name for the provider, and the provider's name for the model."""
    params = deployment["litellm_params"]
    model, provider = params["model"], params.get("custom_llm_provider")
    if not provider:
        provider = (
            model.partition("/")[0] if "/" in model else _IMPLIED.get(model.partition("-")[0], "")
        )
    return str(provider), model.removeprefix(f"{provider}/").removeprefix("responses/")


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
