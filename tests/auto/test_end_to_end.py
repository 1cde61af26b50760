"""`lrp auto` as a user runs it: the supervisor, LiteLLM, the learner and the real embedding."""

import asyncio
import signal
import stat
import sys
from contextlib import closing

import psutil
import pytest

from lrp.gateway.launch import Launch
from lrp.lifecycle.auto import supervisor
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.samples import count_samples
from tests.auto.world import (
    KEY,
    PRICES,
    Auto,
    deployment,
    is_gone,
    report,
    until,
    write_config,
    write_grader,
)
from tests.support.gateway import free_port
from tests.support.redis_server import RedisServer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def send_until(auto, condition):
    """Send traffic whenever the learner has caught up."""
    with closing(SiteDatabase(auto.site)) as database:
        until(lambda: condition() or not (count_samples(database) or auto.send(40)))


def actions(site):
    with closing(SiteDatabase(site)) as database:
        return [change.action for change in database.changes()]


def graded(site):
    return report(site).groups[0].graded


def test_from_the_model_flags_to_a_promotion_and_a_pause(folder, provider, tmp_path, run):
    rows = [f"{model},{price.input},{price.output}" for model, price in PRICES.items()]
    header = "model,input_usd_per_million,output_usd_per_million"
    (tmp_path / "prices.csv").write_text("\n".join([header, *rows]))
    flags = ["--anchor", "openai/strong", "--candidate", "openai/cheap", "--prices", "prices.csv"]
    flags += ["--grader", write_grader(tmp_path), "--daily-budget-usd", 5]
    provider.key = KEY

    with Auto(folder, *flags, OPENAI_BASE_URL=provider.url, OPENAI_API_KEY=KEY) as auto:
        auto.wait_until_ready()
        admin = folder.admin_key.read_text().strip()
        assert stat.S_IMODE(folder.admin_key.stat().st_mode) == 0o600
        assert auto.ask(key=admin) == auto.ask("openai/strong") == "strong"
        assert (auto.ask("cheap"), auto.ask("openai/other")) == ("cheap", "other")

        send_until(auto, lambda: graded(folder))
        (first := auto.learner()).suspend()
        assert auto.send(20) == ["strong"] * 20
        first.kill()
        assert auto.send(20) == ["strong"] * 20

        send_until(auto, lambda: "promote" in actions(folder))
        until(lambda: "cheap" in auto.send(8))
        run("pause", folder.path)
        until(lambda: "cheap" not in auto.send(40))

        family = psutil.Process(auto.process.pid).children(recursive=True)
        auto.learner().suspend()
        auto.process.kill()
        until(lambda: all(map(is_gone, family)))
    assert not any(secret in auto.log for secret in (admin, KEY, "Greet customer", "Traceback"))


def test_two_gateways_share_one_learner_and_the_second_takes_over(postgres, provider, tmp_path):
    (tmp_path / "callbacks.py").write_text(
        "from litellm.integrations.custom_logger import CustomLogger\nmine = CustomLogger()\n"
        "open(__file__ + '.loaded', 'w').close()\n"
    )
    listed = [deployment("strong", model, provider.url) for model in ("strong", "cheap")]
    config = write_config(tmp_path, *listed, litellm_settings={"callbacks": ["callbacks.mine"]})
    flags = ["--config", config, "--grader", write_grader(tmp_path), "--daily-budget-usd", 5]
    sites = Site(tmp_path / "first"), Site(tmp_path / "second")

    with RedisServer("password") as redis:
        flags += ["--ledger", postgres.create_database(), "--state-url", redis.url]
        first, second = (Auto(site, *flags, LITELLM_MASTER_KEY=KEY) for site in sites)
        with first, second:
            first.wait_until_ready()
            second.wait_until_ready()
            first.send(10)
            second.send(10)
            until(lambda: graded(sites[1]) == 20)
            until(lambda: any("Another learner" in auto.log for auto in (first, second)))
            active, standby = sorted((first, second), key=lambda a: "Another learner" in a.log)
            assert not standby.site.scratch.exists()
            assert provider.count == 40

            send_until(active, lambda: "promote" in actions(standby.site))
            until(lambda: "cheap" in standby.send(8))

            family = psutil.Process(active.process.pid).children(recursive=True)
            active.process.send_signal(signal.SIGINT)
            assert active.process.wait(60) == 0
            until(lambda: all(map(is_gone, family)))
            before = graded(standby.site)
            send_until(standby, lambda: graded(standby.site) > before)
    assert not sites[0].admin_key.exists()
    assert (tmp_path / "callbacks.py.loaded").exists()


def test_a_learner_that_falls_silent_is_replaced(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(supervisor, "HUNG_AFTER_S", 0.3)
    lives = tmp_path / "lives"
    learner = Launch(["/bin/sh", "-c", f"echo life >> {lives}; echo beat; exec sleep 600"], {})
    gateway = Launch([sys.executable, "-c", "import time; time.sleep(600)"], {})

    async def watch():
        site = supervisor.SiteSupervisor(gateway, ("127.0.0.1", free_port()), learner, b"", print)
        running = asyncio.create_task(site.run())
        await asyncio.to_thread(until, lambda: lives.exists() and len(lives.read_text()) > 5)
        signal.raise_signal(signal.SIGTERM)
        await running

    asyncio.run(watch())
    assert "The learner hung" in caplog.text
