import signal
import time

import pytest

from lrp.errors import ConfigError
from lrp.policy.config import Config
from lrp.policy.memory import LATENCY_WINDOW
from lrp.runtime.shared_state import open_state
from tests.support.redis_server import RedisServer
from tests.support.sidecar import LONG, SHORT, Sidecar, copy_policy, route_body, wait_for

redis = pytest.importorskip("redis")

PASSWORD = "zq-redis-password"
PATIENT = "?socket_timeout=2&socket_connect_timeout=2"


@pytest.fixture(scope="module")
def server():
    with RedisServer(PASSWORD) as running:
        yield running


@pytest.fixture(scope="module")
def replicas(server, policy_dir, config, tmp_path_factory):
    settings = config | {"state_url": server.url + PATIENT, "deadline_ms": 1000}
    folder = copy_policy(policy_dir, tmp_path_factory.mktemp("redis") / "policy", settings)
    with Sidecar(folder) as first, Sidecar(folder) as second:
        yield first, second


def state_at(url):
    return open_state(Config.parse({"groups": {"*": {}}, "state_url": url}))


def turn(sidecar, key, prompt):
    reply = sidecar.route(route_body(prompt, group="pinned", context={"conversationKey": key}))
    return reply["targetIndex"], reply["classLabel"]


def test_values_expire_and_series_keep_their_last_samples(server):
    writer, reader = state_at(server.url + PATIENT), state_at(server.url + PATIENT)
    writer.put("pin:long", "é", 600)
    writer.put("pin:short", "x", 0.001)
    for value in range(100):
        writer.add_sample("series", value + 0.5)
    time.sleep(0.01)
    assert (reader.get("pin:long"), reader.get("pin:short")) == ("é", None)
    last = [value + 0.5 for value in range(100 - LATENCY_WINDOW, 100)]
    assert reader.samples(["series", "none"]) == [last, []]


def test_a_wrong_password_is_survived_and_never_logged(server, caplog):
    state = state_at(server.url.replace(PASSWORD, "zq-wrong") + PATIENT)
    state.put("pin:a", "kept here", 600)
    assert (state.get("pin:a"), state.up, state.failures) == ("kept here", False, 2)
    assert "AuthenticationError" in caplog.text
    assert "zq-wrong" not in caplog.text


@pytest.mark.parametrize("rest", ["127.0.0.1:port", "127.0.0.1?colour=red"])
def test_a_malformed_address_is_refused_and_not_quoted(rest):
    with pytest.raises(ConfigError, match="state_url") as caught:
        state_at(f"redis://:{PASSWORD}@{rest}")
    assert PASSWORD not in str(caught.value)


def test_replicas_share_pins_and_latency_evidence_but_store_no_content(replicas, server):
    first, second = replicas
    assert turn(first, "ck_zq", SHORT) == (0, "lrp:cheapest-above-floor")
    assert turn(second, "ck_zq", LONG) == (0, "lrp:pinned")

    target = {"provider": "synthetic", "model": "cheap"}
    slow = {"requestId": "zq", "status": 200, "group": "quick", "latencyMs": 9000}
    first.post("/feedback", slow | {"selectedTarget": target})
    assert second.route(route_body(group="quick"))["targetIndex"] == 1

    with redis.Redis.from_url(server.url) as client:
        keys = client.keys()
        assert all(client.ttl(key) > 0 for key in keys)
        assert b"zq" not in b"".join([*keys, *filter(None, client.mget(keys))])


def test_routing_goes_on_while_redis_is_away_and_a_metric_says_so(replicas, server):
    first, second = replicas
    turn(first, "ck_before", SHORT)
    server.stop()
    wait_for(lambda: first.metric("lrp_state_up") == 0)
    assert turn(first, "ck_before", LONG) == (0, "lrp:pinned")
    assert turn(second, "ck_during", LONG) == (1, "lrp:cheapest-above-floor")
    assert second.metric("lrp_state_errors_total") > 0
    assert first.get("/readyz").is_success

    server.start()
    wait_for(lambda: first.metric("lrp_state_up") == second.metric("lrp_state_up") == 1)
    turn(first, "ck_after", SHORT)
    assert turn(second, "ck_after", LONG) == (0, "lrp:pinned")
    assert PASSWORD not in first.log


def test_routing_goes_on_while_redis_hangs(replicas, server):
    def noticed():
        server.process.send_signal(signal.SIGSTOP)  # again: job control can resume a process
        return replicas[0].metric("lrp_state_up") == 0

    server.process.send_signal(signal.SIGSTOP)
    try:
        assert turn(replicas[0], "ck_frozen", LONG) == (1, "lrp:cheapest-above-floor")
        assert replicas[0].get("/healthz").is_success
        wait_for(noticed)
    finally:
        server.process.send_signal(signal.SIGCONT)
