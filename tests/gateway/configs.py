"""The LiteLLM configs of the shared proxies. Router settings stay at LiteLLM's defaults."""

from tests.support.gateway import deployment, pair

UNPRICED = {"input_cost_per_token": None, "output_cost_per_token": None}
CACHE_PRICES = {
    "cache_read_input_token_cost": 0.05e-6,
    "cache_creation_input_token_cost": 2e-6,
    "cache_creation_input_token_cost_above_1hr": 3e-6,
    "input_cost_per_token_above_200k_tokens": 5e-6,
}
OPERATOR = {
    "general_settings": {
        "custom_auth": "operator_code.auth",
        "custom_auth_run_common_checks": True,
    },
    "litellm_settings": {"enable_post_custom_auth_checks": True},
    "guardrails": [
        {
            "guardrail_name": "mask",
            "litellm_params": {
                "guardrail": "operator_code.MaskAddresses",
                "mode": "pre_call",
                "default_on": True,
            },
        },
        {
            "guardrail_name": "answers",
            "litellm_params": {"guardrail": "operator_code.MaskAnswers", "mode": "post_call"},
        },
    ],
}


def plain(group, model, url):
    return deployment(group, model, url, lrp_model=None)


def claude(provider):
    return {"model": "anthropic/strong", "api_base": provider.root}


def wildcard(url):
    """A pattern whose order, LiteLLM's own `order` and the policy's ranking all differ."""
    return [
        deployment("team/*", "strong", url, params={"order": 1}),
        deployment("team/*", "cheap", url, params={"order": 3}),
        deployment("team/*", "mystery", url, params={"order": 2}),
    ]


def local_config(provider):
    url = provider.url

    def group(name, cheap=(), strong=()):
        return [
            deployment(name, "cheap", url, **dict(cheap)),
            deployment(name, "strong", url, **dict(strong)),
        ]

    def replica(name, **params):
        return deployment("replicas", "cheap", url, params={"model": f"openai/{name}", **params})

    small = {"max_input_tokens": 8000, "max_output_tokens": 4000, "supports_vision": False}
    small |= {"supports_function_calling": False, "supports_response_schema": False}
    deployments = [
        *group("auto", {"id": "auto-cheap"}, {"id": "auto-strong"}),
        *(
            each
            for name in ("pinned", "held", "exploring", "timed", "guarded", "drawn")
            for each in pair(name, url)
        ),
        *pair("shadow", url, lrp_mode="shadow"),
        *pair("baseline", url, lrp_mode="baseline"),
        *pair("backed", url),
        *pair("untrained", url),
        *group("mirrored", {"params": {"silent_model": "spare"}}),
        *group("limits", small, {"max_input_tokens": 20_000, "supports_vision": True}),
        *group("limits-shadow", small | {"lrp_mode": "shadow"}),
        *group("limits-baseline", small | {"lrp_mode": "baseline"}),
        *group("listed", {"params": {"model": "openai/gpt-3.5-turbo", **UNPRICED}}),
        *group("fussy", {"params": {"model": "openai/o3"}}),
        *group("mixed", strong={"params": claude(provider)}),
        *group("ordered", {"params": {"order": 2}}, {"params": {"order": 1}}),
        *group("cooling", {"cooldown_time": 600}),
        *group("access", {"access_groups": ["economy"]}),
        *group("regions", strong={"params": {"region_name": "eu"}}),
        *group(
            "tagged",
            {"params": {"tags": ["default"]}, "enable_tag_filtering": True},
            {"params": {"tags": ["default", "paid"]}},
        ),
        *group("unpriced", {"params": UNPRICED}, {"params": UNPRICED}),
        deployment("unpriced", "mystery", url),
        deployment("replicas", "strong", url),
        replica("cheap-east", weight=1),
        replica("cheap-west", weight=1),
        replica("cheap-spare", weight=0),
        *wildcard(url),
        *group("bridged", {"params": {"model": "custom_openai/cheap"}}),
        *group("translated", {"params": {"model": "custom_openai/cheap"}}),
        *group("to-claude", {"params": claude(provider) | {"model": "anthropic/cheap"}}),
        *group(
            "all-translated",
            *({"params": {"model": f"custom_openai/{name}"}} for name in ("cheap", "strong")),
        ),
        *group("readers", {"supports_pdf_input": True}),
        *group("capped", {"max_output_tokens": 4096}, {"max_output_tokens": 64_000}),
        *group("to-gpt", {"params": {"model": "openai/gpt-5-mini"}, "max_output_tokens": 16_384}),
        *group("to-haiku", {"params": claude(provider) | {"model": "anthropic/claude-haiku-4-5"}}),
        *group("gemini", {"params": {"model": "gemini/cheap", "api_base": provider.root}}),
        *group("billed", {"params": CACHE_PRICES}, {"params": claude(provider) | CACHE_PRICES}),
        plain("plain", "plain-a", url),
        plain("plain", "plain-b", url),
        plain("spare", "spare", url),
        plain("in-house", "in-house", url),
    ]
    router = {"fallbacks": [{"backed": ["spare"]}], "model_group_alias": {"nickname": "replicas"}}
    return {"model_list": deployments, "router_settings": router, **OPERATOR}


def remote_config(provider):
    url = provider.url
    deployments = [
        deployment("auto", "cheap", url, id="auto-cheap"),
        deployment("auto", "strong", url, id="auto-strong"),
        *(each for name in ("pinned", "guarded", "drawn") for each in pair(name, url)),
        *pair("backed", url),
        deployment("mixed", "cheap", url),
        deployment("mixed", "strong", url, params=claude(provider)),
        *pair("open", url, lrp_on_error="fallback"),
        *pair("blind", url, lrp_include_request=False),
        *pair("shadow", url, lrp_mode="shadow"),
        *pair("baseline", url, lrp_mode="baseline"),
        deployment("spare", "spare", url, lrp_model=None, id="the-spare"),
        plain("in-house", "in-house", url),
    ]
    # A team that follows LiteLLM's own advice has these on, and the hook must work with them too.
    router = {
        "enable_weighted_failover": True,
        "enable_pre_call_checks": True,
        "optional_pre_call_checks": ["responses_api_deployment_check"],
        "fallbacks": [{"backed": ["spare", "the-spare"]}],
    }
    settings = OPERATOR["litellm_settings"] | {"callbacks": ["lrp.gateway.hook.hook"]}
    return OPERATOR | {
        "model_list": deployments,
        "router_settings": router,
        "litellm_settings": settings,
    }
