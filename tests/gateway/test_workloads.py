"""The header that names a workload, and a fixed mix, in every way of serving."""

import pytest

import lrp
from tests.gateway.samples import LONG, SHORT
from tests.support.sidecar import route_body

pytestmark = pytest.mark.slow

HEADERS = [
    ({}, "cheap"),
    ({"X-LRP-Workload": "Légal".encode()}, "strong"),
    ({"x-lrp-workload": "?"}, "cheap"),
]


def served(proxy, group, prompt, headers=None):
    body = {"model": group, "messages": [{"role": "user", "content": prompt}]}
    return proxy.post(body, headers=headers).lrp("served").rpartition("/")[2]


def chosen(sidecar, group, prompt, headers=None):
    return ("cheap", "strong")[
        sidecar.route(route_body(prompt, group=group), headers=headers)["targetIndex"]
    ]


def test_the_header_raises_the_protection_and_never_lowers_it(proxy, sidecar, upstream):
    for headers, model in HEADERS:
        for ask, server in ((served, proxy), (chosen, sidecar)):
            assert ask(server, "guarded", SHORT, headers) == model
            assert ask(server, "guarded", LONG, headers) == "strong"


def test_a_mix_draws_alike_everywhere(proxy, sidecar, store, upstream):
    policy, prompts = lrp.Policy.load(store / "first"), [f"Add {n} and 2." for n in range(12)]
    models = [policy.route(prompt, lrp.Call(group="drawn")).model for prompt in prompts]
    assert set(models) == {"cheap", "strong"}
    assert [served(proxy, "drawn", prompt) for prompt in prompts] == models
    assert [chosen(sidecar, "drawn", prompt) for prompt in prompts] == models
