"""One gateway that follows a site. The tests take the learner's place."""

from contextlib import closing

import pytest

from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.messages import Control
from lrp.site.policies import publish_policy
from lrp.site.samples import drop_samples_before, waiting_samples
from tests.gateway.configs import OPERATOR, plain
from tests.gateway.samples import SHORT
from tests.support.gateway import Gateway, deployment
from tests.support.sidecar import wait_for

PROVIDER_KEY = "the-key-that-callers-use-today"


def site_config(provider):
    def group(name, strong=(), cheap=()):
        return [
            deployment(name, "strong", provider.url, **dict(strong)),
            deployment(name, "cheap", provider.url, **dict(cheap)),
        ]

    deployments = [
        *(each for name in ("auto", "backed", "beacon") for each in group(name)),
        *group("cooling", {"cooldown_time": 600}),
        *group("small", {"max_input_tokens": 100}),
        *group("narrow", cheap={"supports_function_calling": False}),
        *group("access", cheap={"access_groups": ["economy"]}),
        *group("regions", {"params": {"region_name": "eu"}}),
        deployment("regions", "cheap", provider.url, params={"region_name": "eu"}),
        *group("gpt-4o", {"params": {"model": "openai/gpt-4o"}}),
        *group("openai/gpt-4.1", {"params": {"model": "openai/gpt-4.1"}}),
        *group("support", {"params": {"model": "openai/gpt-4-turbo"}}),
        plain("spare", "spare", provider.url),
        plain("*", "*", provider.url),
    ]
    router = {"fallbacks": [{"backed": ["spare"]}]}
    config = {"model_list": deployments, "router_settings": router, **OPERATOR}
    cache = {"cache": True, "cache_params": {"type": "local", "mode": "default_off"}}
    return config | {"litellm_settings": config["litellm_settings"] | cache}


class SiteGateway(Gateway):
    """Under the published policy `p1`, SHORT goes to `cheap`. The anchor is `strong`."""

    lit = False

    def steer(self, group="auto", **control):
        """Set a group's control, and wait until the gateway has read the site through once more."""
        self.database.set_control(group, Control(**control))
        for _ in range(2):
            self.lit = not self.lit
            self.database.set_control("beacon", Control(policy="p1", share=float(self.lit)))
            wait_for(lambda: (self.served("beacon") == "cheap") == self.lit, 30)

    def served(self, group="auto", prompt=SHORT, session=None, **fields):
        headers = {"x-litellm-session-id": session} if session else {}
        return self.ask(group, prompt, extra_headers=headers, **fields).lrp("served")

    def sample_of(self, answer):
        """Wait for a request's sample."""
        return wait_for(lambda: self.samples().get(answer.lrp("request-id")), 30)

    def samples(self):
        turns = waiting_samples(self.database, 1000).values()
        return {turn.request.request_id: turn for turn in turns}

    def unsampled(self, *answers):
        """Say whether none of these was sampled, once a later request has been."""
        for answer in answers:
            assert self.row(answer).status == 200
        self.sample_of(self.ask("auto", SHORT, user="the-last"))
        return self.samples().keys().isdisjoint(a.lrp("request-id") for a in answers)


@pytest.fixture(scope="session")
def site_gateway(provider, policy_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("auto")
    site = Site(folder / "site")
    variables = {"LRP_SITE": str(site.path), "LRP_CALLER_KEY_VARIABLES": "ANCHOR_KEY"}
    variables |= {"ANCHOR_KEY": PROVIDER_KEY, "ledger": site.ledger_location}
    with closing(SiteDatabase.create(site)) as database:
        publish_policy(database, "p1", policy_dir)
        with SiteGateway(folder, site_config(provider), "--workers", 1, **variables) as gateway:
            gateway.database = database
            yield gateway


@pytest.fixture
def live_site(site_gateway, upstream):
    drop_samples_before(site_gateway.database, float("inf"))
    return site_gateway
