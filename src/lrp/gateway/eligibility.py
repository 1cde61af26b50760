"""Which deployments can take a request, by the configuration and LiteLLM's model data."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import litellm
from litellm.exceptions import UnsupportedParamsError
from litellm.litellm_core_utils.get_model_cost_map import GetModelCostMap
from litellm.utils import get_optional_params

from lrp.core.prices import Price, known_price
from lrp.dialects.request import Request
from lrp.gateway.groups import Deployment, info_of, target_of

# Our token count is an estimate, and LiteLLM's `max_input_tokens` leaves the output out for some
# models. Up to this factor over a listed window, the provider judges if nothing else fits.
_WINDOW_DOUBT = 1.25
_PRICES = ("input_cost_per_token", "output_cost_per_token", "cache_read_input_token_cost")
# Chat parameters that some models refuse, and that LiteLLM then refuses on their behalf.
_FUSSY = (
    "temperature",
    "top_p",
    "n",
    "stop",
    "seed",
    "logprobs",
    "top_logprobs",
    "logit_bias",
    "presence_penalty",
    "frequency_penalty",
    "parallel_tool_calls",
    "reasoning_effort",
    "thinking",
    "verbosity",
    "modalities",
    "audio",
    "prediction",
)


class Abilities(NamedTuple):
    """What is known of one deployment. None is unknown.

    Attributes:
        configured: The keys of `model_info`. What the operator states is never in doubt.
    """

    provider: str
    model: str
    price: Price | None
    window: int | None
    output_cap: int | None
    images: bool | None
    tools: bool | None
    structure: bool | None
    reasoning: bool | None
    configured: frozenset[str]


class Obstacle(NamedTuple):
    """Why a deployment cannot take a request. One in doubt still serves if no other can."""

    reason: str
    in_doubt: bool = False


class Catalogue:
    """The abilities of deployments, looked up once for each."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, Abilities]] = {}

    def abilities(self, deployment: Deployment) -> Abilities:
        """Return what the configuration says of a deployment, else what LiteLLM's data says."""
        info = info_of(deployment)
        # LiteLLM makes a new `model_info` whenever it changes a deployment.
        seen, abilities = self._known.get(info["id"], (None, None))
        if abilities is None or seen is not info:
            abilities = _look_up(deployment)
            self._known[info["id"]] = info, abilities
        return abilities

    def sift(
        self, deployments: Sequence[Deployment], request: Request, chat_body: Mapping[str, Any]
    ) -> tuple[list[Deployment], list[str]]:
        """Return the deployments that can take a request, and why each other target cannot.

        Args:
            chat_body: The body if it is a Chat one, else empty.
        """
        fussy = {name: chat_body[name] for name in _FUSSY if chat_body.get(name) is not None}
        sure, doubtful, reasons = [], [], {}
        for deployment in deployments:
            abilities = self.abilities(deployment)
            found = _obstacles(abilities, request)
            if fussy and (refused := _refused(abilities, deployment, fussy, chat_body)):
                found.append(Obstacle(f"does not take this `{refused}`"))
            if firm := [obstacle.reason for obstacle in found if not obstacle.in_doubt]:
                reasons[target_of(deployment)] = firm[0]
            elif found:
                doubtful.append(deployment)
            else:
                sure.append(deployment)
        return sure or doubtful, [f"{target} {reason}" for target, reason in reasons.items()]


def _obstacles(can: Abilities, request: Request) -> list[Obstacle]:
    found = []
    needed = request.input_tokens + request.max_tokens
    if can.window and needed > can.window:
        reason = f"has a window of {can.window:,} tokens, and about {needed:,} are needed"
        near = request.input_tokens <= can.window * _WINDOW_DOUBT
        found.append(Obstacle(reason, near and "max_input_tokens" not in can.configured))
    if can.output_cap and request.max_tokens > can.output_cap:
        reason = f"writes at most {can.output_cap:,} tokens, and {request.max_tokens:,} are asked"
        found.append(Obstacle(reason))
    if request.image_count and not can.images:
        found.append(Obstacle("takes no images", can.images is None))
    for asked, able, key, reason in (
        (request.tool_count, can.tools, "supports_function_calling", "takes no tools"),
        (request.structured_output, can.structure, "supports_response_schema", "takes no schema"),
        (request.reasoning_requested, can.reasoning, "supports_reasoning", "does no reasoning"),
    ):
        if asked and able is False:
            found.append(Obstacle(reason, key not in can.configured))
    return found


def _refused(
    can: Abilities, deployment: Deployment, fussy: Mapping[str, Any], body: Mapping[str, Any]
) -> str | None:
    """Return a parameter for which LiteLLM would refuse to call this deployment."""
    params = deployment["litellm_params"]
    leeway = {
        name: body.get(name, params.get(name))
        for name in ("drop_params", "additional_drop_params", "allowed_openai_params")
    }

    def refuses(asked: Mapping[str, Any]) -> bool:
        try:
            get_optional_params(
                model=can.model, custom_llm_provider=can.provider, **asked, **leeway
            )
        except Exception as error:  # a malformed value is for LiteLLM to report, as it always does
            return isinstance(error, UnsupportedParamsError)
        return False

    if not refuses(fussy):
        return None
    return next((name for name, value in fussy.items() if refuses({name: value})), "combination")


def _look_up(deployment: Deployment) -> Abilities:
    params, info = deployment["litellm_params"], info_of(deployment)
    model, provider, _, _ = litellm.get_llm_provider(
        params["model"], params.get("custom_llm_provider"), params.get("api_base")
    )
    base_model = info.get("base_model") or params.get("base_model")
    listed = _listed(base_model, "") if base_model else _listed(model, provider)

    def flag(name: str) -> bool | None:
        # LiteLLM's data says what a model supports, and is silent on what it does not.
        value = info.get(name)
        return bool(listed.get(name)) if value is None and listed else value

    own_price = _price({**info, **params})
    return Abilities(
        provider=provider,
        model=model,
        price=own_price or (_price(listed) if listed.get(_PRICES[0]) else None),
        window=_count(info.get("max_input_tokens") or listed.get("max_input_tokens")),
        output_cap=_count(info.get("max_output_tokens") or listed.get("max_output_tokens")),
        images=flag("supports_vision"),
        tools=flag("supports_function_calling"),
        structure=flag("supports_response_schema"),
        reasoning=flag("supports_reasoning"),
        configured=frozenset(info),
    )


def _listed(model: str, provider: str) -> Mapping[str, Any]:
    """Return LiteLLM's data on a model, or nothing if it has none.

    `litellm.get_model_info` will not do: it gives a configured model that it does not know a
    price of 0, mixes in what other groups say of it, and for some providers calls a server.
    """
    shipped = GetModelCostMap.loaded_model_cost_map()
    if listed := shipped.get(f"{provider}/{model}"):
        return listed
    listed = shipped.get(model, {})
    return listed if str(listed.get("litellm_provider")).startswith(provider) else {}


def _price(values: Mapping[str, Any]) -> Price | None:
    read, written, cached = (
        None if values.get(name) is None else known_price(float(values[name]) * 1e6)
        for name in _PRICES
    )
    return None if read is None or written is None else Price(read, written, cached)


def _count(value: Any) -> int | None:
    return int(value) if value else None
