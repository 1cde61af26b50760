"""LiteLLM is slow to start, so two proxies with many groups serve nearly all of these tests."""

import shutil

import pytest

from lrp.core.files import read_yaml
from tests.gateway.configs import local_config, remote_config
from tests.gateway.gemini import UpstreamWithGemini
from tests.gateway.relay import Relay
from tests.support.gateway import Gateway, write_config
from tests.support.sidecar import TOKEN, Sidecar


@pytest.fixture(scope="session")
def provider():
    with UpstreamWithGemini() as upstream:
        yield upstream


@pytest.fixture
def upstream(provider):
    provider.reset()
    return provider


@pytest.fixture(scope="session")
def store(policy_dir, tmp_path_factory):
    """A store whose live policy `first` has pins on for the group `pinned`."""
    store = tmp_path_factory.mktemp("store")
    shutil.copytree(policy_dir, store / "first")
    config = read_yaml(policy_dir / "lrp.yaml")
    rules = config["groups"]["*"]
    config["groups"] |= {
        "pinned": rules | {"pin_ttl_s": 600},
        "held": rules | {"mode": "shadow"},
        "exploring": rules | {"explore_rate": 0.5, "exploration_projects": ["support"]},
        "untrained": rules | {"min_train_rows": 10**6},
        "guarded": rules | {"workload_values_usd": {"légal": "anchor"}},
        "drawn": {"quality_floor": 0, "mix": {"cheap": 0.5, "strong": 0.5}},
        "timed": rules | {"latency_p95_ms_max": 900},
    }
    write_config(store / "first" / "lrp.yaml", config)
    (store / "current").write_text("first\n")
    return store


@pytest.fixture(scope="session")
def gateway(provider, store, tmp_path_factory):
    """`lrp gateway`, with the policy in its own process."""
    arguments = ["--policy", store, "--mode", "enforce", "--capture-project", "support"]
    arguments += ["--capture", "captured/requests.ndjson"]
    arguments += ["--capture-answers", "captured/answers.ndjson"]
    with Gateway(tmp_path_factory.mktemp("local"), local_config(provider), *arguments) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def sidecar(store):
    with Sidecar(store / "first") as sidecar:
        yield sidecar


@pytest.fixture(scope="session")
def shared_relay(sidecar):
    with Relay(sidecar.url) as relay:
        yield relay


@pytest.fixture
def relay(shared_relay):
    shared_relay.reset()
    yield shared_relay
    shared_relay.reset()


@pytest.fixture(scope="session")
def remote(provider, shared_relay, tmp_path_factory):
    """A team's own `litellm` command with the hook in its config, asking `lrp serve`."""
    variables = {
        "LRP_POLICY_URL": shared_relay.url,
        "LRP_POLICY_AUTH_HEADER": TOKEN,
        "LRP_POLICY_TIMEOUT_MS": "3000",
        "LRP_MODE": "enforce",
        "LRP_INCLUDE_REQUEST": "true",
        "LRP_FEEDBACK": "true",
    }
    with Gateway(tmp_path_factory.mktemp("remote"), remote_config(provider), **variables) as proxy:
        yield proxy


@pytest.fixture(params=["gateway", "remote"])
def proxy(request):
    """Each of the two proxies in turn."""
    return request.getfixturevalue(request.param)
