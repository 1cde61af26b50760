"""`lrp gateway --rollout`: the split by hand."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from lrp.core.decision import ANY_GROUP, Call, Signals
from lrp.demo.upstream import Reply
from lrp.dialects.request import read_request
from lrp.errors import ConfigError
from lrp.gateway.rollout import Rollout
from lrp.gateway.settings import GatewaySettings
from lrp.runtime.loading import PolicySource
from lrp.runtime.router import Router
from tests.gateway.samples import SHORT, TOOLS, called, tool_step, turns, user
from tests.support.entries import entry, write_ledger
from tests.support.gateway import MASTER_KEY, Gateway, pair

CALLER = SimpleNamespace(api_key="hash", team_id=None, end_user_id=None)


@pytest.fixture
def router(policy_dir):
    router = Router({ANY_GROUP: PolicySource(policy_dir)})
    router.start(following=False)
    return router


def routed(rollout, session, messages=None, **fields):
    request = read_request({"messages": messages or [user(SHORT)], **fields})
    metadata = {"user_api_key_auth": CALLER, "session_id": session}
    assigning = rollout.assign(request, Call(conversation_key=session), metadata, "enforce")
    return asyncio.run(assigning).mode == "enforce"


def test_the_split_is_fair_grows_with_the_share_and_needs_the_secret(router):
    def arm(share, secret="one"):
        rollout = Rollout(router, share, secret)
        return {number for number in range(1000) if routed(rollout, f"s{number}")}

    fifth = arm(0.2)
    assert 160 < len(fifth) < 240
    assert fifth < arm(0.5)
    assert len(fifth & arm(0.2, "another")) < 70
    assert (len(arm(0)), len(arm(1))) == (0, 1000)


@pytest.mark.parametrize("before", [{"arm_chance": 0.0}, {"mode": "shadow"}])
def test_a_restart_with_a_higher_share_moves_no_tool_loop(router, tmp_path, before):
    earlier = entry(0, started_at=time.time(), conversation_key="agent", **before)
    earlier.decision.signals = Signals(10, 1, 1, 0.5, 0.5, 0)
    write_ledger(tmp_path / "ledger.db", [earlier])
    rollout = Rollout(router, 1, "secret")
    rollout.recall(str(tmp_path / "ledger.db"))
    assert not routed(rollout, "agent", tool_step(SHORT), tools=TOOLS["chat"])
    assert routed(rollout, "agent", turns(SHORT, SHORT), tools=TOOLS["chat"])


@pytest.mark.parametrize("share", ["50", "-1", "nan", "half"])
def test_a_share_must_be_from_0_to_1(share):
    with pytest.raises(ConfigError, match="from 0 to 1"):
        GatewaySettings.read({"LRP_POLICY": "policy", "LRP_ROLLOUT": share})


@pytest.mark.slow
def test_the_control_stays_on_the_policys_anchor(upstream, policy_dir, tmp_path):
    config = {
        "model_list": pair("auto", upstream.url) + pair("held", upstream.url, lrp_mode="shadow")
    }
    keys = {"LRP_CALLER_KEY_VARIABLES": "ANCHOR_KEY", "ANCHOR_KEY": "a-providers-key"}
    with Gateway(tmp_path, config, "--policy", policy_dir, "--rollout", 0.5, **keys) as gateway:

        def ask(number, key=MASTER_KEY):
            return gateway.ask("auto", f"What is {number} plus 26? Give only the number.", key=key)

        rows = [gateway.row(answer) for answer in [ask(number) for number in range(20)]]
        assert {(row.arm, row.served_model, row.arm_chance) for row in rows} == {
            ("routed", "cheap", 0.5),
            ("control", "strong", 0.5),
        }
        upstream.reset()
        upstream.script(Reply(status=500), model="strong")
        assert ask([row.arm for row in rows].index("control")).status == 500
        assert called(upstream) == ["strong"]
        assert gateway.row(gateway.ask("held", SHORT)).arm is None
        assert (ask(0, "a-providers-key").status, ask(0, "another-key").status) == (200, 401)
