"""The names by which callers asked for a site's anchors before there was a gateway."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import litellm
from litellm.exceptions import BadRequestError
from litellm.router import Router

from lrp.core.litellm_config import Deployment, order_of


class AnchorNames:
    """Leads an anchor's own name, with or without its provider, to the group that it anchors."""

    def __init__(self, groups: Mapping[str, list[Deployment]]) -> None:
        self._groups: dict[str, str] = {}
        for group, deployments in groups.items():
            params = min(deployments, key=order_of)["litellm_params"]
            with suppress(BadRequestError):  # an unknown provider, which LiteLLM will report
                model, provider, _, _ = litellm.get_llm_provider(
                    params["model"], params.get("custom_llm_provider"), params.get("api_base")
                )
                for name in (model, f"{provider}/{model}", params["model"]):
                    self._groups.setdefault(name, group)

    def resolve(self, name: str, router: Router, auth: Any) -> str:
        """Return the group, unless the name means something already or the key may not use it."""
        if (group := self._groups.get(name)) is None:
            return name
        taken = name in router.model_names or name in router.model_group_alias
        lists = [set(models) for models in (auth.models, auth.team_models) if models]
        barred = any(models.isdisjoint({group, "*", "all-proxy-models"}) for models in lists)
        return name if taken or barred else group
