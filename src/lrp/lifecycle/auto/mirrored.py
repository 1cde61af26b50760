"""Give a deployment one address and one price, which the gateway and the mirrors then share."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lrp.core.litellm_config import Deployment, info_of, reference_to, target_of
from lrp.core.price_formats import from_litellm, to_litellm
from lrp.core.price_sources import PriceList
from lrp.core.prices import Price
from lrp.errors import ConfigError
from lrp.gateway.config import section
from lrp.grading.deployments import DeploymentEntry
from lrp.grading.pricing import priced
from lrp.lifecycle.auto.setup import MirroredModel
from lrp.providers.prompt import digest
from lrp.providers.run import Observer

_SHARED_SECTIONS = ("environment_variables", "credential_list")
_ALWAYS_KEYED = ("openai", "anthropic")  # LiteLLM calls neither without a key, at any address


class ModelResolver:
    """Resolves the deployments of one config.

    A price comes from the file, else from the deployment, else from LiteLLM's list, else as it
    does for `lrp fanout`.
    """

    def __init__(self, config: Mapping[str, Any], prices: Path | None) -> None:
        self._config = config
        self._prices: PriceList | None = None
        if prices:
            from lrp.outcomes.prices import read_prices  # slow to import, as it reads tables

            self._prices = read_prices(prices)

    def resolve(self, deployment: Deployment) -> MirroredModel:
        """Settle a deployment, and return the model that calls it as the gateway does.

        Raises:
            ConfigError: If it has no address, key or price.
        """
        entry, model = self._entry(deployment), deployment["litellm_params"]["model"]
        if not entry.reachable:
            raise ConfigError(
                f"Requests cannot be mirrored to {model}, since only LiteLLM itself can call it. "
                "Serve it from a LiteLLM proxy, and list it as litellm_proxy/NAME with that "
                "proxy as its api_base."
            )
        self._check_default_address(entry)
        price = self.settle(deployment)
        if price is None:
            raise ConfigError(
                f"No price is known for {model}, so the budget could not be kept. Give --prices, "
                "a table of model, input_usd_per_million and output_usd_per_million, or set "
                "input_cost_per_token and output_cost_per_token on its deployment."
            )
        own = {**deployment, "litellm_params": dict(deployment["litellm_params"])}
        _set_price(own, price)
        if entry.key_variable:  # the gateway sends it to this address, whichever that is
            own["litellm_params"]["api_key"] = reference_to(entry.key_variable)
        endpoint = self._entry(own).endpoint(model)
        if not endpoint.key() and entry.provider in _ALWAYS_KEYED:
            variable = f"{entry.provider.upper()}_API_KEY"
            raise ConfigError(f"{model} needs a key for {endpoint.host}. Set {variable}.")
        shared = {name: self._config[name] for name in _SHARED_SECTIONS if name in self._config}
        return MirroredModel(
            target=entry.name,
            url=endpoint.base_url,
            price=price,
            config={"model_list": [own], **shared},
            revision=digest(endpoint.listed_as and endpoint.listed_as.model, endpoint.defaults),
        )

    def settle(self, deployment: Deployment, fallback: Price | None = None) -> Price | None:
        """Write in the address and the price that LiteLLM might otherwise find differently."""
        entry = self._entry(deployment)
        if not entry.base_url and entry.address_variable:
            deployment["litellm_params"]["api_base"] = reference_to(entry.address_variable)
        listed_as = entry.settings()["listed_as"]
        quote = self._prices and (self._prices(entry.name) or self._prices(listed_as))
        if quote and quote.price.known:
            return _set_price(deployment, quote.price)
        if entry.pricing:
            return entry.pricing.price
        listed = listed_by_litellm(str(listed_as))
        if listed.get("input_cost_per_token") and (price := from_litellm(listed)):
            return price
        if fallback is None:
            [found] = priced([entry.endpoint(str(listed_as))], None, Observer())
            fallback = found.pricing.price if found.pricing else None
        return fallback and _set_price(deployment, fallback)

    def _entry(self, deployment: Deployment) -> DeploymentEntry:
        return DeploymentEntry(target_of(deployment), deployment, self._config)

    def _check_default_address(self, entry: DeploymentEntry) -> None:
        router = section(section(self._config, "router_settings"), "default_litellm_params")
        defaults = {**section(self._config, "litellm_settings"), **router}
        moved = [
            name for name in ("api_base", "base_url", "use_litellm_proxy") if defaults.get(name)
        ]
        if moved and not entry.base_url:
            raise ConfigError(
                f"The config sets {moved[0]} for all models at once, which the mirrors would not "
                f"follow. Give {entry.deployment['litellm_params']['model']} its own api_base."
            )


def listed_by_litellm(name: str) -> Mapping[str, Any]:
    """Return what LiteLLM's own list says of a model, without the seconds that its import takes."""
    provider, _, model = name.partition("/")
    if found := _litellm_list().get(name):
        return found
    found = _litellm_list().get(model, {})
    return found if str(found.get("litellm_provider")).startswith(provider) else {}


@cache
def _litellm_list() -> dict[str, dict[str, Any]]:
    spec = find_spec("litellm")
    path = Path(str(spec and spec.origin)).with_name("model_prices_and_context_window_backup.json")
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _set_price(deployment: Deployment, price: Price) -> Price:
    params, info = (
        {key: value for key, value in part.items() if "cost" not in key and "pricing" not in key}
        for part in (deployment["litellm_params"], info_of(deployment))
    )
    for key, usd in to_litellm(price).items():
        # LiteLLM would send a tier that it does not know to the provider, as a parameter.
        (info if "_above_" in key else params)[key] = usd
    deployment |= {"litellm_params": params, "model_info": info}
    return price
