"""Limits, warnings, metrics and shutdown, under `lrp gateway` and in a team's own LiteLLM."""

import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from lrp.core.files import read_yaml, write_atomic
from lrp.demo.upstream import Reply
from lrp.errors import LrpError
from tests.gateway.configs import OPERATOR, claude, plain
from tests.gateway.samples import LONG, SHORT, WORDS, body_of, called, chat
from tests.support.gateway import (
    DIALECTS,
    MASTER_KEY,
    PATHS,
    Gateway,
    deployment,
    pair,
    write_config,
)
from tests.support.sidecar import wait_for

pytestmark = pytest.mark.slow

MINUTE_S = 1.5
AUTH = {"Authorization": f"Bearer {MASTER_KEY}"}
HANG = Reply(delay=600)
HOOKED = {"callbacks": ["lrp.gateway.hook.hook"]}


def copy_of(policy_dir, folder, failed_gates=(), **rules):
    shutil.copytree(policy_dir, folder)
    config = read_yaml(folder / "lrp.yaml")
    config["groups"]["*"] |= rules
    write_config(folder / "lrp.yaml", config)
    report = json.loads((folder / "report.json").read_text())
    (folder / "report.json").write_text(json.dumps(report | {"failed_gates": failed_gates}))
    return folder


@pytest.fixture(scope="module", params=["lrp-gateway", "own-litellm"])
def served(request, provider, policy_dir, tmp_path_factory):
    """One policy for the group `careful`, a store for `tuned`, and a third for all the others."""
    folder, url = tmp_path_factory.mktemp("operating"), provider.url
    copy_of(policy_dir, folder / "all")
    copy_of(policy_dir, folder / "care=ful", always_anchor=True)
    copy_of(policy_dir, folder / "store" / "first", ["first_gate"], quality_value_usd=0.01)
    (folder / "store" / "current").write_text("first\n")
    dear = {"input_cost_per_token": 1e-3, "output_cost_per_token": 1e-3}
    deployments = [
        *pair("auto", url),
        *pair("careful", url),
        *pair("patient", url, params={"timeout": 600}),
        *pair("thinking", url, supports_reasoning=True),
        deployment("mixed", "cheap", url),
        deployment("mixed", "strong", url, params=claude(provider)),
        deployment("tuned", "strong", url, params=dear),
        plain("plain", "plain", url),
    ]
    config, variables = OPERATOR | {"model_list": deployments}, {"TEST_MINUTE_S": str(MINUTE_S)}
    policies = ["all", "careful=care=ful", "tuned=store"]
    arguments = ["--mode", "enforce", *(part for each in policies for part in ("--policy", each))]
    if request.param == "own-litellm":
        config["litellm_settings"] = config["litellm_settings"] | HOOKED
        arguments = []
        variables |= {"LRP_POLICY": ",".join(policies), "LRP_MODE": "enforce"}
    with Gateway(folder, config, *arguments, **variables) as gateway:
        gateway.own = not arguments
        gateway.start_log = gateway.log
        for dialect in DIALECTS:  # LiteLLM imports much at a first call
            gateway.ask("patient", SHORT, dialect)
        yield gateway


def test_each_group_has_its_policy(served, upstream):
    assert [served.ask(group, SHORT).lrp("served") for group in ("auto", "careful")] == [
        "cheap",
        "strong",
    ]


@pytest.mark.parametrize(
    "warning",
    [
        "'tuned' has no deployment of synthetic/cheap",
        "failed its gates (first_gate)",
        "times what it did",
    ],
)
def test_the_start_warns_once(served, warning):
    assert served.start_log.count(warning) == 1


def test_a_reload_warns_again(served, policy_dir):
    store, before = served.folder / "store", len(served.log)
    second = copy_of(policy_dir, store / "second", ["second_gate"], quality_value_usd=0.02)
    write_atomic(store / "current", f"{second.name}\n")
    wait_for(lambda: "'tuned' has no deployment of synthetic/cheap" in served.log[before:])
    assert "failed its gates (second_gate)" in served.log[before:]
    assert "times what it did" in served.log[before:]


def test_metrics_need_the_master_key(served, upstream):
    served.ask("auto", SHORT)
    for headers in ({}, {"Authorization": "Bearer sk-support"}):
        assert served.http.get("/lrp/metrics", headers=headers).status_code == 401
    families = text_string_to_metric_families(served.http.get("/lrp/metrics", headers=AUTH).text)
    values = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert values["lrp_route_total", "lrp:cheapest-above-floor"] >= 1
    assert values["lrp_drifted", "careful"] == 0


def test_a_large_body_is_refused_unread_and_with_no_key(served):
    head = f"POST /v1/messages HTTP/1.1\r\nHost: x\r\nContent-Length: {200 * 2**20}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", served.port), timeout=30) as connection:
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_chunked_body_is_limited_too(served, upstream):
    limit = 100 if served.own else 32
    response = served.http.post(PATHS["chat"], content=(b" " * 2**20 for _ in range(limit + 1)))
    assert response.status_code == 413
    assert f"over {limit} MiB" in response.json()["error"]["message"]
    small = iter(json.dumps(chat("auto")).encode().partition(b","))
    assert served.http.post(PATHS["chat"], content=small, headers=AUTH).status_code == 200


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_provider_that_hangs_gives_way_to_the_next(served, upstream, dialect, stream):
    upstream.script(HANG, model="cheap")
    answer = served.post(body_of(dialect, "auto", stream=stream), dialect)
    assert (answer.status, called(upstream)) == (200, ["cheap", "strong"])
    assert served.attempts(answer) == [("cheap", 408), ("strong", 200)]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("prompt", [SHORT, LONG], ids=["openai", "anthropic"])
def test_a_stream_that_stalls_is_ended(served, upstream, dialect, prompt):
    upstream.script(Reply(WORDS, chunk_delay=600))
    answer = served.post(body_of(dialect, "mixed", prompt, stream=True), dialect)
    row = served.row(answer)
    assert row.error_class or row.attempts == 2
    assert row.error_class is None or "error" in answer.text


def test_a_slow_answer_is_not_cut_off(served, upstream):
    slow = Reply("Slow.", delay=3 * MINUTE_S)
    bodies = {
        "the operator's timeout": chat("patient", max_tokens=9),
        "the caller's timeout": chat("auto", max_tokens=9, timeout=600),
        "a model that thinks": chat("thinking", stream=True),
        "a long answer": chat("auto", max_tokens=16_000),
        "the last deployment": chat("tuned", stream=True),
        "another group": chat("plain", stream=True),
    }
    upstream.script(*[slow] * len(bodies))
    with ThreadPoolExecutor(len(bodies)) as callers:
        answers = dict(zip(bodies, callers.map(served.post, bodies.values()), strict=True))
    assert [case for case, answer in answers.items() if "Slow." not in answer.text] == []


def test_a_stream_may_last_longer_than_its_limit(served, upstream):
    upstream.script(Reply(WORDS, chunk_delay=MINUTE_S / 4))
    assert served.ask("auto", SHORT, stream=True).text == WORDS


def test_sigterm_ends_hung_requests_and_stores_their_rows(served, upstream):
    """It stops the proxy, so it comes last."""
    before = len(served.rows(group_name="patient"))
    bodies = [(body_of(dialect, "patient"), dialect) for dialect in DIALECTS]
    with ThreadPoolExecutor() as callers:
        upstream.script(*[HANG] * 3)
        hung = [callers.submit(served.post, *body) for body in bodies]
        wait_for(lambda: len(upstream.calls) == 3)
        upstream.script(Reply(WORDS, chunk_delay=20))
        streaming = callers.submit(served.post, chat("patient", stream=True))
        wait_for(lambda: len(upstream.calls) == 4)
        upstream.script(Reply("In time.", delay=1))
        quick = callers.submit(served.ask, "patient", SHORT)
        wait_for(lambda: len(upstream.calls) == 5)
        served.process.terminate()
    served.process.wait(120)
    assert ([each.result().status for each in hung], quick.result().text) == ([503] * 3, "In time.")
    assert isinstance(streaming.exception(), httpx.HTTPError) or streaming.result().status == 503
    rows = served.rows(group_name="patient")[before:]
    assert [(row.status, row.error_class) for row in rows] == [(503, "GatewayStopped")] * 4 + [
        (200, None)
    ]
    assert rows[-1].cost_usd > 0


def test_an_address_that_litellm_did_not_find_stops_a_teams_own_litellm(
    policy_dir, provider, tmp_path
):
    (tmp_path / ".env").write_text(f"PRIVATE_BASE={provider.url}\n")
    config = {"model_list": pair("auto", "os.environ/PRIVATE_BASE"), "litellm_settings": HOOKED}
    variables = {"LRP_POLICY": str(policy_dir), "LITELLM_MODE": "PRODUCTION"}
    with pytest.raises(LrpError, match="did not start"), Gateway(tmp_path, config, **variables):
        pass
    assert "'auto' has an empty `api_base`" in (tmp_path / "log").read_text()
