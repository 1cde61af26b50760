"""Two workers, a team's limits, a PostgreSQL ledger, and a shutdown that loses nothing."""

import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from lrp.demo.upstream import Reply
from tests.gateway.configs import OPERATOR
from tests.gateway.samples import SHORT, called, chat
from tests.support.gateway import Gateway, pair
from tests.support.postgres import Postgres
from tests.support.redis_server import RedisServer
from tests.support.sidecar import wait_for


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def workers(provider, policy_dir, postgres, tmp_path_factory):
    with RedisServer("redis-password") as redis:
        config = OPERATOR | {
            "model_list": pair("auto", provider.url) + pair("other", provider.url),
            "router_settings": {"redis_url": redis.url},
        }
        config["litellm_settings"] = config["litellm_settings"] | {
            "cache": True,
            "cache_params": {"type": "redis", "url": redis.url, "mode": "default_off"},
        }
        arguments = "--policy", policy_dir, "--mode", "enforce", "--workers", 2
        folder, ledger = tmp_path_factory.mktemp("workers"), postgres.create_database()
        with Gateway(folder, config, *arguments, ledger=ledger) as gateway:
            wait_for(lambda: gateway.log.count("Application startup complete") == 2, 240)
            yield gateway


def on_each_worker(gateway, body, key):
    """Send the body once to each worker, by suspending the other."""
    family = psutil.Process(gateway.process.pid).children()
    processes = [child for child in family if "spawn_main" in " ".join(child.cmdline())]
    assert len(processes) == 2
    answers = []
    gateway.post(chat("none"), headers={"Connection": "close"})  # drops a kept connection
    for other in processes:
        other.suspend()
        try:
            answers.append(gateway.post(body, key=key, headers={"Connection": "close"}))
        finally:
            other.resume()
    return answers


def test_a_teams_model_list_holds_on_both_workers(workers, upstream):
    for model in ("other", "openai/strong"):
        statuses = {answer.status for answer in on_each_worker(workers, chat(model), "sk-team")}
        assert statuses <= {401, 403}
    assert called(upstream) == []
    for answer in on_each_worker(workers, chat("auto"), "sk-team"):
        assert (workers.row(answer).project, workers.row(answer).served_model) == (
            "search",
            "cheap",
        )


def test_a_teams_budget_holds_on_both_workers(workers, upstream):
    upstream.script(Reply("Dear.", input_tokens=10_000_000, output_tokens=0))
    assert workers.row(workers.ask("auto", SHORT, key="sk-budget")).cost_usd == pytest.approx(1.0)
    wait_for(lambda: workers.ask("auto", SHORT, key="sk-budget").status != 200, 20)
    upstream.reset()
    for answer in on_each_worker(workers, chat("auto"), "sk-budget"):
        assert "budget" in answer.text.lower()
    assert called(upstream) == []


def test_each_worker_has_metrics_of_its_own(workers):
    page = workers.http.get("/lrp/metrics", headers=workers.openai.auth_headers).text
    (pid,) = set(re.findall(r'worker="(\d+)"', page))
    assert psutil.Process(int(pid)).ppid() == workers.process.pid


def test_an_answer_from_litellms_cache_counts_no_tokens(workers, upstream):
    body = chat("auto", cache={"use-cache": True})
    assert workers.row(workers.post(body)).output_tokens > 0
    wait_for(lambda: "x-litellm-cache-key" in workers.post(body).headers)
    row = workers.row(workers.post(body))
    assert (row.cost_usd, row.input_tokens, row.output_tokens) == (0, 0, 0)


def test_requests_go_on_through_a_database_outage_and_no_row_is_lost(workers, postgres, upstream):
    postgres.stop()
    try:
        answers = on_each_worker(workers, chat("auto"), "sk-team")
        wait_for(lambda: "Cannot use the ledger" in workers.log)
    finally:
        postgres.start()
    assert [workers.row(answer).status for answer in answers] == [200, 200]


def test_a_shutdown_finishes_the_streams_and_stores_every_row(workers, upstream):
    upstream.script(*[Reply("one two three four five six", chunk_delay=0.2)] * 8)
    with ThreadPoolExecutor(8) as callers:
        streams = [callers.submit(workers.ask, "auto", SHORT, stream=True) for _ in range(8)]
        wait_for(lambda: len(upstream.calls) == 8)
        workers.process.terminate()
    workers.process.wait(120)
    for answer in (stream.result() for stream in streams):
        (row,) = workers.rows(request_id=answer.lrp("request-id"))
        assert (answer.text, row.status) == ("one two three four five six", 200)
        assert row.cost_usd > 0
