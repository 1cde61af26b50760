"""`POST /lrp/feedback`."""

import threading
import time

import pytest

from lrp.gateway.rollout import Rollout
from lrp.gateway.site_router import SiteRouter
from lrp.policy.memory import MemoryState
from tests.gateway.auto.conftest import PROVIDER_KEY
from tests.gateway.samples import SHORT, TOOLS, turns
from tests.support.entries import entry, write_ledger

FORM = "application/x-www-form-urlencoded"  # what `curl -d` calls any body


def tell(gateway, key=PROVIDER_KEY, **body):
    return gateway.http.post("/lrp/feedback", json=body, headers={"Authorization": f"Bearer {key}"})


def ask(gateway, session, prompt=SHORT, key=PROVIDER_KEY, **fields):
    headers = {"x-litellm-session-id": session}
    return gateway.ask("auto", prompt, key=key, extra_headers=headers, **fields).lrp("request-id")


@pytest.fixture
def heard(live_site):
    began = time.time()
    return lambda: live_site.database.feedback(since=began)


def test_feedback_straight_after_an_answer_is_kept_and_a_repeat_replaces_it(live_site, heard):
    live_site.steer(policy="p1", share=1)
    name = ask(live_site, "one")
    for spelling, outcome in [
        ({"outcome": True}, 1),
        ({"success": False}, 0),
        ({"score": 0.5}, 0.5),
    ]:
        assert tell(live_site, request_id=name, **spelling).status_code == 200
        (said,) = heard()
        assert (said.request_id, said.outcome, said.group) == (name, outcome, "auto")
        assert (said.policy, said.routed, said.tool_loop) == ("p1", True, False)


def test_a_conversation_counts_once_in_the_arm_that_it_began_in(live_site, heard):
    live_site.steer(policy="p1")
    ask(live_site, "task", key="sk-support", tools=TOOLS["chat"], user="ann")
    live_site.steer(policy="p1", share=1, tool_share=1)
    last = ask(
        live_site, "task", turns(SHORT, SHORT), "sk-support", tools=TOOLS["chat"], user="ann"
    )
    assert tell(live_site, "sk-support", session_id="task", outcome=0).status_code == 200
    tell(live_site, "sk-support", request_id=last, scope="conversation", outcome=1)
    (said,) = heard()
    assert (said.request_id, said.outcome, said.routed, said.tool_loop) == (None, 1, False, True)


def test_another_keys_request_looks_like_none_at_all(live_site, heard):
    name = ask(live_site, "mine")
    about = [{"request_id": name}, {"request_id": "lrp_0"}, {"session_id": "mine"}, {"session": 7}]
    replies = [tell(live_site, "sk-support", outcome=1, **each) for each in about]
    assert {(reply.status_code, reply.text) for reply in replies} == {(404, replies[0].text)}
    assert tell(live_site, "sk-unknown", request_id=name, outcome=1).status_code == 401
    assert heard() == []


def test_a_request_of_another_gateway_is_awaited_in_the_ledger(live_site, heard):
    tell(live_site, request_id=ask(live_site, "any"), outcome=1)
    other = SiteRouter(live_site.database.site, {}, MemoryState(1))
    other.poll()
    name = Rollout(other)._new_id(heard()[0].key)
    row = entry(0, request_id=name, arm="routed", policy_name="p1")
    late = threading.Timer(0.3, write_ledger, [live_site.ledger, [row]])
    late.start()
    assert tell(live_site, request_id=name, outcome=0).status_code == 200
    late.join()
    assert (heard()[-1].request_id, heard()[-1].routed) == (name, True)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ('{"outcome": 1}', 400, "request_id"),
        ('{"request_id": ["a"], "outcome": 1}', 400, "request_id"),
        ('{"request_id": "a"}', 400, "outcome"),
        ('{"request_id": "a", "outcome": 5}', 400, "outcome"),
        ('{"request_id": "a", "outcome": NaN}', 400, "JSON"),
        ('{"request_id": "a", "outcome": 1, "scope": []}', 400, "scope"),
        ('{"request_id": "é", "outcome": 1}', 404, "no such"),
        ("[1]", 400, "JSON"),
        ("outcome=1", 400, "JSON"),
        ('{"note": "%s"}' % ("x" * 20_000), 413, "16 KiB"),
    ],
    ids=range(10),
)
def test_bad_feedback_gets_a_clear_error(live_site, heard, body, status, words):
    headers = {"Authorization": f"Bearer {PROVIDER_KEY}", "Content-Type": FORM}
    reply = live_site.http.post("/lrp/feedback", content=body, headers=headers)
    assert (reply.status_code, words in reply.text, heard()) == (status, True, [])
