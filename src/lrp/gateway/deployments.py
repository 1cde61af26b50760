"""A deployment in LiteLLM's `model_list`: its group's rules, and what it takes and costs.

LiteLLM takes seconds to import, which the checks at a start should not wait for. So the functions
that ask it import it themselves.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from lrp.core.decision import Offer
from lrp.core.litellm_config import Deployment, info_of, target_of
from lrp.core.price_formats import from_litellm
from lrp.dialects.needs import Need
from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES
from lrp.gateway.settings import GatewaySettings, Mode, OnError
from lrp.runtime.router import Plan

_MODES: tuple[Mode, ...] = get_args(Mode)
GROUP_KEYS: dict[str, tuple[object, ...]] = {
    "lrp_mode": _MODES,
    "lrp_on_error": get_args(OnError),
    "lrp_include_request": (True, False),
}
# What the operator states is never in doubt; these are, where only LiteLLM's data gives them.
_DOUBTED = {
    "context_window": "max_input_tokens",
    "accepts_tools": "supports_function_calling",
    "accepts_schema": "supports_response_schema",
    "accepts_reasoning": "supports_reasoning",
    "accepts_files": "supports_pdf_input",
    "accepts_audio": "supports_audio_input",
}
# Chat parameters that some models refuse, and that LiteLLM then refuses on their behalf.
_FUSSY = (
    *("temperature", "top_p", "n", "stop", "seed", "logprobs", "top_logprobs", "logit_bias"),
    *("presence_penalty", "frequency_penalty", "parallel_tool_calls", "reasoning_effort"),
    *("thinking", "verbosity", "modalities", "audio", "prediction"),
)


class Rules(NamedTuple):
    """The settings as they apply to one group."""

    mode: Mode
    on_error: OnError
    include_request: bool


def rules_of(deployments: Sequence[Deployment], settings: GatewaySettings) -> Rules:
    """Apply a group's own keys.

    A group can hold back but never go further, so `--mode shadow` stops all enforcing.
    """
    own = {key: info[key] for info in map(info_of, deployments) for key in info.keys() & GROUP_KEYS}
    mode = own["lrp_mode"] if own.get("lrp_mode") in _MODES else settings.mode
    return Rules(
        mode=min(settings.mode, mode, key=_MODES.index),
        on_error="fallback" if settings.site else own.get("lrp_on_error", settings.on_error),
        include_request=settings.include_request and own.get("lrp_include_request") is not False,
    )


class _Known(NamedTuple):
    """What is known of one deployment, with LiteLLM's own names for its provider and model.

    Attributes:
        translated: For each dialect that LiteLLM translates for it, the one that it is called in.
        searches: It can search the web, even when a request is translated for it.
    """

    info: object
    provider: str
    model: str
    offer: Offer
    translated: dict[str, str]
    searches: bool


class Catalogue:
    """The deployments as offers, looked up once for each."""

    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}

    def offers(
        self, deployments: Sequence[Deployment], plan: Plan, body: Mapping[str, Any]
    ) -> list[Offer]:
        """Return what the configuration says of each deployment, else what LiteLLM's data says."""
        dialect = plan.call.dialect
        chat = body if dialect == CHAT else {}
        fussy = {name: chat[name] for name in _FUSSY if chat.get(name) is not None}
        offers = []
        for deployment in deployments:
            info = info_of(deployment)
            # LiteLLM makes a new `model_info` whenever it changes a deployment.
            if (known := self._known.get(info["id"])) is None or known.info is not info:
                known = self._known[info["id"]] = _look_up(deployment)
            refused = _refused(known, deployment, fussy, chat) if fussy else None
            called_in = known.translated.get(dialect, "")
            if called_in == CHAT and Need.WEB_SEARCH in plan.request.needs and not known.searches:
                refused = "web_search"
            offers.append(_as_called(known.offer, refused or "", called_in))
        return offers


def offers_at_start(deployments: Sequence[Deployment]) -> list[Offer]:
    """Return the offers of a configuration that LiteLLM has yet to load."""
    from litellm.exceptions import BadRequestError

    offers = []
    for deployment in deployments:
        with suppress(BadRequestError):  # an unknown provider, which LiteLLM will report
            offers.append(_look_up(deployment).offer)
    return offers


@lru_cache(maxsize=1024)
def _as_called(offer: Offer, refuses: str, dialect: str) -> Offer:
    return replace(offer, refuses=refuses, dialect=dialect)


def _refused(
    can: _Known, deployment: Deployment, fussy: Mapping[str, Any], body: Mapping[str, Any]
) -> str | None:
    """Return a parameter for which LiteLLM would refuse to call this deployment."""
    from litellm.exceptions import UnsupportedParamsError
    from litellm.utils import get_optional_params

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


def _look_up(deployment: Deployment) -> _Known:
    import litellm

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

    offer = Offer(
        target_of(deployment),
        # LiteLLM lists 0 for some models whose price it does not know.
        price=from_litellm({**info, **params})
        or (from_litellm(listed) if listed.get("input_cost_per_token") else None),
        accepts_images=flag("supports_vision"),
        context_window=_count(info.get("max_input_tokens") or listed.get("max_input_tokens")),
        max_output_tokens=_count(info.get("max_output_tokens") or listed.get("max_output_tokens")),
        accepts_tools=flag("supports_function_calling"),
        accepts_schema=flag("supports_response_schema"),
        accepts_reasoning=flag("supports_reasoning"),
        accepts_files=flag("supports_pdf_input"),
        accepts_audio=flag("supports_audio_input"),
        doubtful=frozenset(field for field, key in _DOUBTED.items() if key not in info),
    )
    translated = _translations(deployment, provider, model)
    return _Known(info, provider, model, offer, translated, bool(flag("supports_web_search")))


def _translations(deployment: Deployment, provider: str, model: str) -> dict[str, str]:
    """Ask LiteLLM which dialects it translates for a deployment, and into what."""
    from litellm.llms.anthropic.pass_through.messages import handler as messages
    from litellm.responses.main import _will_bridge_to_chat_completions as bridges

    params, info, found = deployment["litellm_params"], info_of(deployment), {}
    as_chat = bool(params.get("use_chat_completions_api"))
    if bridges(model, provider, as_chat, info, params.get("api_base")):
        found[RESPONSES] = CHAT
    if messages._native_messages_config(model, provider, info) is None:
        as_responses = messages._should_route_to_responses_api(provider, params["model"], model)
        found[MESSAGES] = RESPONSES if as_responses and RESPONSES not in found else CHAT
    return found


def _listed(model: str, provider: str) -> Mapping[str, Any]:
    """Return LiteLLM's data on a model, or nothing if it has none.

    `litellm.get_model_info` will not do: it gives a configured model that it does not know a
    price of 0, mixes in what other groups say of it, and for some providers calls a server.
    """
    from litellm.litellm_core_utils.get_model_cost_map import GetModelCostMap

    shipped = GetModelCostMap.loaded_model_cost_map()
    if listed := shipped.get(f"{provider}/{model}"):
        return listed
    listed = shipped.get(model, {})
    return listed if str(listed.get("litellm_provider")).startswith(provider) else {}


def _count(value: Any) -> int | None:
    return int(value) if value else None
