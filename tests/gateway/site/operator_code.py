"""What a team keeps beside its LiteLLM config: its own keys and its own guardrail."""

import json
import os
import re

from fastapi import HTTPException
from litellm.integrations.custom_guardrail import CustomGuardrail
from litellm.proxy._types import LitellmUserRoles, UserAPIKeyAuth

from lrp.gateway import feedback, limits, sampling, site_router

# With no database LiteLLM ignores `team_models` and `team_max_budget`, so a team's limits are
# put on its key.
KEYS = {
    "sk-support": {"metadata": {"project": "support", "environment": "staging"}},
    "sk-billing": {"team_id": "billing"},
    "sk-narrow": {"models": ["auto"]},
    "sk-cheap-only": {"models": ["economy"]},
    "sk-europe": {"allowed_model_region": "eu"},
    "sk-team": {"team_id": "search", "models": ["auto"]},
    "sk-private": {"metadata": {"turn_off_message_logging": True}},
    "sk-private-team": {
        "team_id": "legal",
        "team_metadata": {
            "callback_settings": {"callback_vars": {"turn_off_message_logging": "true"}}
        },
    },
    "sk-budget": {"team_id": "trial", "max_budget": 0.5},
}

if seconds := os.environ.get("TEST_MINUTE_S"):  # so that a test need not wait for minutes
    limits.MINUTE_S = float(seconds)
if os.environ.get("LRP_SITE"):
    site_router.POLL_S = sampling.INTERVAL_S = 0.05
    site_router.FAILING_S = feedback.SESSION_WAIT_S = 0.2


async def auth(request, api_key):
    if api_key == os.environ["LITELLM_MASTER_KEY"]:
        return UserAPIKeyAuth(api_key=api_key, user_role=LitellmUserRoles.PROXY_ADMIN)
    if api_key not in KEYS:
        raise HTTPException(401, "Unknown key")
    return UserAPIKeyAuth(api_key=api_key, **KEYS[api_key])


class MaskAddresses(CustomGuardrail):
    async def async_pre_call_hook(self, user_api_key_dict, cache, data, call_type):
        for field in {"messages", "input"} & data.keys():
            data[field] = json.loads(
                re.sub(r"\w+@example\.com", "<EMAIL>", json.dumps(data[field]))
            )
        if "KEEP-IN-HOUSE" in json.dumps(data.get("messages")):
            data["model"] = "in-house"
        return data


class MaskAnswers(CustomGuardrail):
    async def apply_guardrail(self, inputs, request_data, input_type, logging_obj=None):
        texts = inputs.get("texts", [])
        if any("FORBIDDEN" in text for text in texts):
            raise HTTPException(400, "Blocked")
        return {**inputs, "texts": [re.sub(r"\w+@example\.com", "<EMAIL>", t) for t in texts]}
