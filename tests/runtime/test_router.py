"""What the router owns beyond the decision: degrading, reloading, memory and live prices."""

import os
import random
import shutil
import threading
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lrp
from lrp.core.files import read_yaml
from lrp.dialects.request import read_request
from lrp.errors import ConfigError
from lrp.policy.config import Config
from lrp.policy.memory import CACHE_TTL_S, Memory, MemoryState
from lrp.runtime.loading import paths_by_group
from tests.gateway.samples import TOOLS, tool_step, turns, user
from tests.support.deciding import LARGE, MANIFEST, decider, predicted, route
from tests.support.gateway import write_config
from tests.support.redis_server import RedisServer
from tests.support.sidecar import wait_for
from tests.support.workloads import (
    PRICES,
    easy_and_hard,
    long_prompt,
    short_prompt,
    topical_prompt,
    write_table,
)

SHORT, LONG = short_prompt(), long_prompt()


def loaded(folder, rules=None, **keys):
    return lrp.Policy.load(folder, config=Config.parse({"groups": {"*": rules or {}}, **keys}))


def test_one_request_that_fails_in_a_batch_degrades_alone(policy_dir, monkeypatch):
    policy = loaded(policy_dir)
    featurizer, one = policy.bundle.featurizer, policy.bundle.featurizer.one
    monkeypatch.setattr(featurizer, "batch", mock.Mock(side_effect=ValueError))
    monkeypatch.setattr(featurizer, "one", lambda r: one(r) if r.task == SHORT else 1 / 0)
    decisions = policy.route_batch([SHORT, "Hello.", SHORT])
    assert [decision.model for decision in decisions] == ["cheap", "strong", "cheap"]
    assert decisions[1].label == "lrp:embedding-fallback"
    assert 'lrp_route_degraded_total{reason="embedding"} 1.0' in policy.metrics()


def test_the_library_exports_drift(policy_dir):
    policy, dice = loaded(policy_dir), random.Random(1)
    assert 'lrp_drifted{group="*"} 0.0' in policy.metrics()
    policy.route_batch(topical_prompt(True, dice) for _ in range(400))
    assert 'lrp_drifted{group="*"} 1.0' in policy.metrics()


def test_a_policy_that_failed_its_gates_says_so(policy_dir, caplog):
    lrp.Policy.load(policy_dir)
    assert "real_data_and_embedding" in caplog.text


def test_a_refused_reload_keeps_the_policy_and_a_good_one_keeps_the_pins(policy_dir, tmp_path):
    folder = shutil.copytree(policy_dir, tmp_path / "policy")
    write_config(folder / "lrp.yaml", {"groups": {"*": {"pin_ttl_s": 60}}})
    policy = lrp.Policy.load(folder)
    policy.route(SHORT)
    (folder / "lrp.yaml").write_text("groups: 7")
    with pytest.raises(ConfigError):
        policy.reload()
    assert policy.route(short_prompt(random.Random(5))).model == "cheap"
    write_config(folder / "lrp.yaml", {"groups": {"*": {"pin_ttl_s": 60, "always_anchor": True}}})
    policy.reload()
    assert policy.route(LONG).label == "lrp:always-anchor"
    assert policy.route(turns(SHORT, LONG)).label == "lrp:pinned"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_follows_the_store_until_the_policy_is_dropped(policy_dir, tmp_path):
    for name in ("first", "second"):
        shutil.copytree(policy_dir, tmp_path / name)
    write_config(tmp_path / "second" / "lrp.yaml", {"groups": {"*": {"always_anchor": True}}})
    (tmp_path / "current").write_text("first")
    before = set(threading.enumerate())
    policies = [lrp.Policy.load(tmp_path)]
    (follower,) = set(threading.enumerate()) - before
    if not (child := os.fork()):
        try:
            wait_for(lambda: policies[0].route(SHORT).model == "strong")
            os._exit(0)
        finally:
            os._exit(1)
    (tmp_path / "current").write_text("second")
    assert os.waitpid(child, 0)[1] == 0
    policies.clear()
    wait_for(lambda: not follower.is_alive())


@pytest.mark.slow
def test_processes_share_pins_through_redis(policy_dir):
    with RedisServer("redis-password") as redis:
        first, second = (loaded(policy_dir, {"pin_ttl_s": 60}, state_url=redis.url) for _ in "12")
        first.route(SHORT)
        assert second.route(turns(SHORT, LONG)).label == "lrp:pinned"


def test_each_policy_flag_names_one_group(tmp_path):
    (odd := tmp_path / "a=b").mkdir()
    assert paths_by_group(["chat=x=y", str(odd)]) == {"*": odd, "chat": Path("x=y")}
    for wrong in (["x", "y"], ["chat=x", "chat=y"], ["chat="], ["=x"]):
        with pytest.raises(ConfigError):
            paths_by_group(wrong)


NEXT_CALL = [*turns(SHORT, "Go on."), *turns(SHORT, LONG)[1:]]


@pytest.mark.parametrize(
    ("later", "seconds", "expected"),
    [
        pytest.param(NEXT_CALL, 1, lrp.CacheHit(LARGE, 9), id="next-call"),
        pytest.param(NEXT_CALL, CACHE_TTL_S + 1, None, id="cache-expired"),
        pytest.param(SHORT, 1, None, id="a-new-conversation-that-opens-alike"),
        pytest.param(turns("A subtask.", LONG), 1, None, id="another-thread"),
        pytest.param([*turns(SHORT, LONG)[:2], *tool_step(LONG)], 1, None, id="another-turns-loop"),
    ],
)
def test_only_the_next_call_of_a_conversation_finds_its_cache(later, seconds, expected):
    memory = Memory(MemoryState(10))
    with mock.patch("time.time", return_value=0):
        memory.note_call("c", read_request(turns(SHORT, "Go on.")), LARGE, cached_tokens=9)
    with mock.patch("time.time", return_value=seconds):
        assert memory.recall("c", read_request(later), lrp.Call()).cache == expected


def loop_after(policy, key, *served):
    """Route a first turn, report who was called, and return the decision for the next step."""
    call, tools = lrp.Call(conversation_key=key), {"tools": TOOLS["chat"]}
    policy.route({"messages": [user(SHORT)], **tools}, call)
    for model, status in served:
        policy.observe(target=("synthetic", model), status=status, conversation_key=key)
    return policy.route({"messages": tool_step(SHORT), **tools}, call)


def test_a_router_in_shadow_is_still_told_our_own_choice_in_tool_loops(policy_dir):
    policy = loaded(policy_dir, {"unfamiliar": "route"})
    ignored = [loop_after(policy, f"k{n}", ("strong", 200)).model for n in range(4)]
    assert ignored == ["strong", "cheap", "cheap", "cheap"]  # the first may have been a fallback
    assert loop_after(policy, "tried", ("cheap", 503), ("strong", 200)).model == "strong"
    assert loop_after(policy, "obeyed", ("cheap", 200)).model == "cheap"
    assert loop_after(policy, "fallback", ("strong", 200)).model == "strong"


def test_a_group_in_shadow_recommends_its_own_choice_in_tool_loops(policy_dir):
    policy = loaded(policy_dir, {"mode": "shadow", "unfamiliar": "route"})
    decision = loop_after(policy, "k", ("strong", 200))
    assert (decision.model, decision.estimates[decision.recommended_index].model) == (
        "strong",
        "cheap",
    )


@given(
    st.tuples(*[st.floats(0, 1)] * 3),
    st.floats(1e-5, 0.01),
    st.sampled_from([2**-10, 0.5, 2, 1024]),
    st.sampled_from([1, 100_000]),
)
def test_the_level_of_prices_changes_no_choice(qualities, value, level, words):
    deciding, prediction = decider(quality_floor=0, quality_value_usd=value), predicted(*qualities)
    offers = [
        lrp.Offer(card.target, lrp.Price(card.price.input * level, card.price.output * level))
        for card in MANIFEST.trained
    ]
    live = route(deciding, prediction, "w " * words, offers=offers)
    assert live.target == route(deciding, prediction, "w " * words).target


def test_a_policy_with_no_value_of_quality_also_tells_of_a_new_price(policy_dir, caplog):
    policy = lrp.Policy.load(policy_dir, config=Config.parse({"groups": {"*": {}}}))
    price = next(c.price for c in policy.bundle.manifest.targets if c.target.model == "cheap")
    offer = lrp.Offer("cheap", lrp.Price(37 * price.input, 37 * price.output))
    policy.route(short_prompt(), lrp.Call(offers=[offer]))
    assert "cheap costs 37 times" in caplog.text


@pytest.mark.slow
def test_new_prices_keep_the_choices_wherever_they_come_from(tmp_path, prices_file, caplog):
    table = write_table(tmp_path / "outcomes.csv", easy_and_hard(2000))
    lrp.fit(table, folder := tmp_path / "policy", prices=prices_file, anchor="strong", retain=0.9)
    dice = random.Random(7)
    prompts = [topical_prompt(number % 2, dice) for number in range(300)]

    def choices(call=None):
        return [each.model for each in lrp.Policy.load(folder).route_batch(prompts, call)]

    def times(factor):
        return [{k: v if k == "model" else v * factor for k, v in row.items()} for row in PRICES]

    assert len(set(tuned := choices())) > 1
    lrp.tune(folder, prices=write_table(tmp_path / "half.csv", times(0.5)))
    assert (choices(), "times what it did" in caplog.text) == (tuned, False)
    old = [lrp.Offer(model, lrp.Price(*rates)) for model, *rates in map(dict.values, PRICES)]
    assert (choices(lrp.Call(offers=old)), "costs 2 times" in caplog.text) == (tuned, True)
    edited = {row.pop("model"): row for row in times(8)}
    write_config(folder / "lrp.yaml", read_yaml(folder / "lrp.yaml") | {"prices": edited})
    assert (choices(), "costs 16 times" in caplog.text) == (tuned, True)
