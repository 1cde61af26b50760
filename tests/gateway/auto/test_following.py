"""A gateway follows its site, and serves the anchor whenever it may not or cannot route."""

import pytest

from lrp.demo.upstream import Reply
from lrp.site import schema
from lrp.site.policies import publish_policy
from lrp.site.status import Change
from tests.gateway.auto.conftest import PROVIDER_KEY
from tests.gateway.samples import LONG, SHORT, TOOLS, body_of, called, tool_step, turns
from tests.support.gateway import DIALECTS
from tests.support.sidecar import wait_for

EVERY_WAY = [(dialect, stream) for dialect in DIALECTS for stream in (False, True)]
ALL = {"policy": "p1", "share": 1, "tool_share": 1}


@pytest.mark.parametrize(
    ("control", "served", "arm", "recommended"),
    [
        pytest.param({}, "strong", None, None, id="learning"),
        pytest.param({"policy": "p1"}, "strong", "control", "cheap", id="control"),
        pytest.param(ALL, "cheap", "routed", "cheap", id="routed"),
        pytest.param({"share": 1}, "strong", None, None, id="rolled-back"),
    ],
)
def test_each_arm_is_served_and_recorded(live_site, control, served, arm, recommended):
    live_site.steer(**control)
    answers = [live_site.ask("auto", SHORT, d, stream=stream) for d, stream in EVERY_WAY]
    for answer in answers:
        row = live_site.row(answer)
        assert answer.text == f"Answer from {served}."
        assert (row.arm, row.recommended_model, row.anchor_model) == (arm, recommended, "strong")
        assert (row.policy_name, row.opening) == (control.get("policy"), True)
        assert row.cost_usd > 0


@pytest.mark.parametrize("control", [{}, {"policy": "p1"}], ids=["learning", "control"])
def test_no_candidate_answers_when_the_anchor_fails(live_site, upstream, control):
    for group in ("auto", "backed"):
        live_site.steer(group, **control)
    for dialect, stream in EVERY_WAY:
        upstream.reset()
        upstream.script(Reply(status=500), Reply(status=500), model="strong")
        assert live_site.ask("auto", SHORT, dialect, stream=stream).status == 500
        assert live_site.ask("backed", SHORT, dialect, stream=stream).text == "Answer from spare."
        assert called(upstream) == ["strong", "strong", "spare"]


def test_the_anchor_gets_what_it_would_with_no_candidates(live_site, upstream):
    upstream.script(Reply(status=429), model="strong")
    assert live_site.ask("cooling", SHORT).status == 429
    assert live_site.served("cooling") == "strong"
    live_site.steer("small", policy="p1")
    assert live_site.served("small", LONG, max_tokens=32_000) == "strong"
    assert upstream.calls[-1].body["max_tokens"] == 32_000


def test_a_key_that_may_not_use_the_anchor_is_in_neither_arm(live_site):
    live_site.steer("access", policy="p1")
    answer = live_site.ask("access", LONG, key="sk-cheap-only")
    assert (answer.lrp("served"), live_site.row(answer).arm) == ("cheap", None)


def test_conversations_are_split_and_keep_their_arms(live_site):
    live_site.steer(policy="p1", share=0.5)
    first = {f"split-{n}": live_site.served(session=f"split-{n}") for n in range(30)}
    assert set(first.values()) == {"cheap", "strong"}
    for session, served in list(first.items())[:10]:
        assert live_site.served(prompt=turns(SHORT, SHORT), session=session) == served


def test_tool_traffic_stops_at_its_own_share_with_its_side_calls(live_site):
    live_site.steer(policy="p1", share=1, tool_share=0)
    assert live_site.served(session="agent", tools=TOOLS["chat"]) == "strong"
    assert live_site.served(session="agent") == "strong"
    assert live_site.served(session="chat") == "cheap"


@pytest.mark.parametrize("before", [{}, {"policy": "p1"}], ids=["promotion", "rise"])
def test_a_loop_finishes_in_its_arm_but_a_rollback_ends_it(live_site, before):
    agent = {"session": f"loop-{len(before)}", "tools": TOOLS["chat"]}
    live_site.steer(**before)
    assert live_site.served(**agent) == "strong"
    live_site.steer(**ALL)
    assert live_site.served(prompt="What is 2 plus 2?", **agent) == "strong"  # a subtask
    assert live_site.served(prompt=tool_step(SHORT), **agent) == "strong"
    later = turns(SHORT, SHORT)
    assert live_site.served(prompt=later, **agent) == "cheap"
    live_site.steer()
    assert live_site.served(prompt=later + tool_step(SHORT)[1:], **agent) == "strong"


def test_going_back_to_an_earlier_policy_frees_a_loop(live_site, upstream, policy_dir):
    agent, database = {"session": "stuck", "tools": TOOLS["chat"]}, live_site.database
    publish_policy(database, "p2", policy_dir)
    live_site.steer(**ALL | {"policy": "p2"})
    upstream.script(Reply(status=500), model="strong")
    assert live_site.served(prompt=LONG, **agent) == "cheap"
    assert live_site.served(prompt=tool_step(LONG), **agent) == "cheap"
    why = {"action": "rollback", "reason": "Quality fell."}
    database.add_change(Change(at=1, group="auto", policy="p1", share=1, **why))
    live_site.steer(**ALL)
    assert live_site.served(prompt=tool_step(LONG), **agent) == "strong"


def test_a_stored_response_goes_on_with_its_holder_after_a_rollback(live_site):
    live_site.steer(**ALL)
    first = live_site.openai.responses.create(model="auto", input=SHORT)
    live_site.steer(policy="p1")
    answer = live_site.post(
        body_of("responses", "auto", previous_response_id=first.id), "responses"
    )
    assert (answer.lrp("served"), live_site.row(answer).arm) == ("cheap", None)


def test_the_anchor_serves_in_place_of_a_damaged_policy(live_site, policy_dir):
    live_site.steer(**ALL)
    publish_policy(live_site.database, "damaged", policy_dir / "bundle" / "model")
    for name in ("damaged", "absent"):
        live_site.steer(**ALL | {"policy": name, "learn_rate": 1})
        assert live_site.sample_of(live_site.ask("auto", SHORT)).served.target.model == "strong"
        assert f"in place of the policy {name}" in live_site.log


@pytest.mark.parametrize("trouble", ["gone", "corrupt", "damaged-row"])
def test_the_anchor_serves_while_the_site_cannot_be_read(live_site, trouble):
    database, file = live_site.database, live_site.database.site.database
    live_site.steer(**ALL)
    database.close()
    if trouble == "damaged-row":
        database.upsert(schema.documents, {"name": "control/auto", "body": b"{"})
    else:
        kept = file.parent.rename(file.parent.with_name("kept"))
    if trouble == "corrupt":
        file.parent.mkdir()
        file.write_bytes(b"This is no database." * 500)
    wait_for(lambda: live_site.served() == "strong")
    assert live_site.ask("auto", SHORT, stream=True).text == "Answer from strong."
    if trouble == "corrupt":
        file.parent.rename(file.parent.with_name("corrupt"))
    if trouble != "damaged-row":
        kept.rename(file.parent)
    live_site.steer(**ALL)
    assert live_site.served() == "cheap"


def test_requests_go_on_while_a_learner_holds_the_lock(live_site):
    live_site.steer(**ALL, learn_rate=1)
    with live_site.database.transaction():
        for _ in range(3):
            assert live_site.row(live_site.ask("auto", SHORT)).served_model == "cheap"


@pytest.mark.parametrize(
    ("group", "model"),
    [("gpt-4o", "gpt-4o"), ("openai/gpt-4.1", "gpt-4.1"), ("support", "gpt-4-turbo")],
)
def test_the_anchors_own_name_is_routed(live_site, group, model):
    live_site.steer(group, **ALL)
    answers = [
        live_site.ask(name, SHORT, dialect, key=PROVIDER_KEY)
        for name in (model, f"openai/{model}")
        for dialect in DIALECTS
    ]
    assert {answer.text for answer in answers} == {"Answer from cheap."}
    assert {live_site.row(answer).group_name for answer in answers} == {group}
    assert live_site.post(body_of("chat", model)).text.count(f'"model":"{model}"') == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("later", [{"policy": "p1"}, {}], ids=["control", "rolled-back"])
def test_litellms_cache_keeps_a_policys_answers_to_that_policy(live_site, upstream, stream, later):
    fields = {"stream": stream, "seed": len(later) + 2 * stream}

    def ask():
        before = len(called(upstream))
        cached = {"cache": {"use-cache": True}}
        answer = live_site.ask("auto", SHORT, extra_body=cached, **fields)
        return answer.text, len(called(upstream)) == before

    live_site.steer(**ALL)
    wait_for(lambda: ask() == ("Answer from cheap.", True), 30)
    live_site.steer(**later)
    assert ask() == ("Answer from strong.", False)
    wait_for(lambda: ask() == ("Answer from strong.", True), 30)


def test_another_models_name_is_served_as_asked(live_site):
    for name in ("cheap", "unheard-of"):
        answer = live_site.ask(name, LONG, key=PROVIDER_KEY)
        assert (answer.text, answer.lrp("request-id")) == (f"Answer from {name}.", None)


def test_the_providers_key_is_not_the_admins(live_site):
    headers = {"Authorization": f"Bearer {PROVIDER_KEY}"}
    assert live_site.http.get("/v1/models", headers=headers).status_code == 200
    ours = "/lrp/", "/lrp/status", "/lrp/metrics"
    for path in (*ours, "/model/info", "/key/list", "/get/config/callbacks", "/health"):
        assert live_site.http.get(path, headers=headers).status_code in (401, 403)
    assert live_site.ask("auto", SHORT, key=PROVIDER_KEY[:-1]).status == 401
    assert PROVIDER_KEY not in live_site.log
    assert '"GET /key/list' in live_site.log and '"GET /v1/models' not in live_site.log
