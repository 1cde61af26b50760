"""The policy in the gateway's process, where it is slow, fails, or keeps its state in Redis."""

import asyncio
import shutil
import threading
from unittest import mock

import pytest

from lrp.core.decision import CacheHit, Call, Offer
from lrp.core.targets import Target
from lrp.dialects.request import read_request
from lrp.gateway.advice import Question
from lrp.gateway.conversations import CACHE_TTL_S, Conversations
from lrp.gateway.local import LocalPolicy
from lrp.gateway.settings import Settings
from lrp.policy.state import MemoryState
from tests.gateway.samples import LONG, SHORT, tool_step, turns
from tests.support.gateway import write_config
from tests.support.redis_server import RedisServer

CHEAP, STRONG = Target("", "cheap"), Target("", "strong")


@pytest.fixture
def load(policy_dir, tmp_path):
    folder = shutil.copytree(policy_dir, tmp_path / "policy")

    def load(rules=None, **config):
        write_config(folder / "lrp.yaml", {"groups": {"*": rules or {}}, **config})
        return LocalPolicy(Settings(policy=str(folder)), {})

    return load


def advise(adviser, body):
    call = Call(group="auto", offers=[Offer(CHEAP), Offer(STRONG)], conversation_key="ck_1")
    question = Question(read_request(body), call, "openai-chat", {}, False, "turn0_hash")
    advice = asyncio.run(adviser.advise(question))
    return advice.label, call.offers[advice.order[0]].target


def test_a_slow_embedding_gives_way_to_the_strongest_target_at_the_deadline(load, monkeypatch):
    adviser, released = load(deadline_ms=20), threading.Event()
    monkeypatch.setattr(adviser.policy, "bundle", mock.Mock(**{"featurizer.fast": False}))
    monkeypatch.setattr(adviser.policy, "predict", lambda *_: released.wait(60))
    try:
        assert advise(adviser, SHORT) == ("lrp:latency-fallback", STRONG)
    finally:
        released.set()


def test_a_failed_prediction_is_logged_by_its_kind_alone(load, monkeypatch, caplog):
    adviser = load()
    monkeypatch.setattr(adviser.policy, "predict", mock.Mock(side_effect=ValueError(SHORT)))
    assert advise(adviser, SHORT) == ("lrp:embedding-fallback", STRONG)
    assert "ValueError" in caplog.text
    assert SHORT not in caplog.text


@pytest.mark.slow
def test_workers_share_pins_through_redis(load):
    with RedisServer("redis-password") as redis:
        first, second = (load({"pin_ttl_s": 60}, state_url=redis.url) for _ in range(2))
        advise(first, SHORT)
        assert advise(second, turns(SHORT, LONG)) == ("lrp:pinned", CHEAP)


@pytest.mark.parametrize(
    ("later", "seconds", "expected"),
    [
        pytest.param(turns(SHORT, LONG), 1, (STRONG, CacheHit(STRONG, 9)), id="next-call"),
        pytest.param(turns(SHORT, LONG), CACHE_TTL_S + 1, (STRONG, None), id="cache-expired"),
        pytest.param(SHORT, 1, (None, None), id="a-new-conversation-that-opens-alike"),
        pytest.param(
            [*turns(SHORT, LONG)[:2], *tool_step(LONG)], 1, (None, None), id="another-turns-loop"
        ),
    ],
)
def test_only_the_next_call_of_a_conversation_finds_its_cache(later, seconds, expected):
    conversations = Conversations(MemoryState(10))
    with mock.patch("time.time", return_value=0):
        conversations.record("ck_1", read_request(turns(SHORT, "Go on.")), STRONG, 9)
    with mock.patch("time.time", return_value=seconds):
        assert conversations.recall("ck_1", read_request(later)) == expected
