"""The endpoints in this process, over a real socket, with an embedding that can be held up."""

import asyncio
import logging
import threading
from contextlib import asynccontextmanager

import httpx

from lrp.policy.config import Config
from lrp.runtime.loading import PolicySource
from lrp.runtime.queues import LoopQueue
from lrp.runtime.router import Router
from lrp.serve.listener import Listener, bind
from lrp.serve.routing import Endpoints
from lrp.serve.settings import ServeSettings, start_logging
from tests.support.sidecar import SHORT, TOKEN, offer, route_body

LEARNED = (0, "lrp:cheapest-above-floor")
LATE = (1, "lrp:latency-fallback")


@asynccontextmanager
async def serving(folder, config, before_embedding=None, **changes):
    sources = {"*": PolicySource(folder, Config.parse(config | changes))}
    router = Router(sources, loop_queue=LoopQueue())
    router.start(following=False)
    if before_embedding:
        featurizer = router.policy_of("*").bundle.featurizer
        featurizer.fast, embed = False, featurizer.one
        featurizer.one = lambda request: (before_embedding(request), embed(request))[1]
    endpoints = Endpoints(ServeSettings(sources=sources, token=TOKEN.encode()), router)
    with bind("127.0.0.1", 0, "") as sock:
        url = f"http://127.0.0.1:{sock.getsockname()[1]}"
        listener = Listener(endpoints.app(), sock)
        headers = {"X-LRP-Auth": TOKEN}
        async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False) as client:

            async def route(body=None, **options):
                reply = (await client.post(f"{url}/route", json=body, **options)).json()
                return reply["targetIndex"], reply["classLabel"]

            yield router, route
        await listener.stop(linger=False)


def test_a_stuck_embedding_gives_the_strongest_target_and_blocks_nobody(policy_dir, config):
    gate, calls = threading.Event(), []

    async def main():
        def stuck(request):
            calls.append(request)
            gate.wait(60)

        async with serving(policy_dir, config, stuck, deadline_ms=300) as (router, route):
            assert await asyncio.gather(*(route(route_body()) for _ in range(8))) == [LATE] * 8
            assert await route(route_body(request=None, text=None)) == (0, "lrp:no-request-content")
            assert len(calls) <= router.policy_of("*").config.inference_workers
            assert router.counts.totals["lrp_route_degraded_total", "latency"] == 8
            gate.set()
            while await route(route_body()) != LEARNED:
                pass

    asyncio.run(main())


def test_requests_queue_within_the_deadline_and_overflow_falls_back_at_once(policy_dir, config):
    gate = threading.Event()

    async def main():
        limits = {"inference_workers": 1, "max_queue": 3}
        async with serving(policy_dir, config, lambda _: gate.wait(60), **limits) as (_, route):
            answers = asyncio.as_completed([route(route_body()) for _ in range(6)])
            assert [await next(answers), await next(answers)] == [LATE] * 2
            gate.set()
            assert [await answer for answer in answers] == [LEARNED] * 4

    asyncio.run(main())


def test_the_deadline_counts_the_time_that_the_body_took(policy_dir, config):
    async def slowly(body):
        await asyncio.sleep(0.3)
        yield httpx.Request("POST", "/", json=body).content

    async def main():
        async with serving(policy_dir, config, deadline_ms=1) as (_, route):
            assert await route(content=slowly(route_body())) == LATE
            # Too late to read a large body, so its size is the router's word.
            targets = [offer("cheap", 0.1), offer("strong", 1, contextWindow=8000)]
            large = route_body(SHORT * 10_000, targets=targets)
            assert await route(content=slowly(large)) == (0, "lrp:latency-fallback")

    asyncio.run(main())


def test_a_failing_embedding_falls_back_and_its_message_is_not_logged(
    policy_dir, config, capsys, monkeypatch
):
    monkeypatch.setattr(logging.root, "handlers", [])
    start_logging()

    def fail(request):
        raise ValueError(request.task)

    async def main():
        async with serving(policy_dir, config, fail) as (_, route):
            for _ in range(3):
                assert await route(route_body()) == (1, "lrp:embedding-fallback")

    asyncio.run(main())
    log = capsys.readouterr().err
    assert log.count("Prediction failed") == 1
    assert SHORT not in log
