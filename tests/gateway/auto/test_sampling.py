"""What a gateway hands to the learner, and what it never does."""

import pytest

from lrp.demo.upstream import Reply
from lrp.dialects.request import read_request
from tests.gateway.samples import IMAGE, LONG, SHORT, TOOLS, body_of, tool_step, user
from tests.support.gateway import DIALECTS, MASTER_KEY


@pytest.fixture
def learning(live_site):
    live_site.steer(learn_rate=1)
    return live_site


def test_a_turn_is_sampled_masked_with_its_answer(learning, upstream):
    options = {"extra_headers": {"x-lrp-workload": "parts"}, "key": "sk-support"}
    for dialect in DIALECTS:
        for stream in (False, True):
            upstream.script(Reply("Let me look.", tool_calls=[("stock", {"part": 7})]))
            options |= {"stream": stream, "tools": TOOLS[dialect]}
            answer = learning.ask("auto", "Ask ann@example.com.", dialect, **options)
            turn, row = learning.sample_of(answer), learning.row(answer)
            assert read_request(turn.request.body()).task == "Ask <EMAIL>."
            assert (turn.request.workload, row.workload) == ("parts", "parts")
            assert [target.model for target in turn.allowed] == ["strong", "cheap"]
            assert (turn.policy, turn.audit, turn.conversation) == (None, False, row.conversation)
            assert turn.served.content == "Let me look."
            assert turn.served.tool_calls[0]["function"]["name"] == "stock"
            assert turn.served.usage.output_tokens == row.output_tokens > 0
            assert turn.served.cost_usd == row.cost_usd
    assert learning.sample_of(learning.ask("auto", SHORT)).key != turn.key
    assert b"sk-support" not in learning.database.site.database.read_bytes()


def test_a_request_that_asks_not_to_be_logged_is_not_sampled(learning):
    answers = []
    for dialect in DIALECTS:
        body = body_of(dialect, "auto")
        answers.append(learning.post(body | {"no-log": True}, dialect))
        for header in ("x-litellm-enable-message-redaction", "Litellm-Enable-Message-Redaction"):
            answers.append(learning.post(body, dialect, headers={header: "true"}))
        for key in ("sk-private", "sk-private-team"):
            answers.append(learning.post(body, dialect, key=key))
    assert learning.unsampled(*answers)
    for more in ({"store": False}, {"no-log": False}):
        assert learning.sample_of(learning.post(body_of("responses", "auto") | more, "responses"))


def test_only_a_whole_turn_that_the_policy_would_decide_is_sampled(learning):
    first = learning.openai.responses.create(model="auto", input=SHORT)
    answers = [learning.ask("auto", tool_step(SHORT, d), d, tools=TOOLS[d]) for d in DIALECTS]
    answers += [
        learning.ask("auto", SHORT, "responses", previous_response_id=first.id),
        learning.ask("auto", SHORT, "responses", tools=[{"type": "web_search"}]),
        learning.ask("auto", [user([{"type": "text", "text": SHORT}, IMAGE])]),
    ]
    assert learning.unsampled(*answers)


def test_a_turn_is_not_sampled_for_targets_that_it_may_not_reach(learning):
    for group in ("access", "regions", "narrow"):
        learning.steer(group, learn_rate=1)
        assert learning.sample_of(learning.ask(group, SHORT, key=MASTER_KEY))
    assert learning.unsampled(
        learning.ask("access", SHORT, key="sk-cheap-only"),
        learning.ask("regions", SHORT, key="sk-europe"),
        learning.ask("narrow", SHORT, tools=TOOLS["chat"]),
    )


def test_audits_draw_only_what_the_policy_took_from_the_anchor(live_site):
    live_site.steer(policy="p1", share=1, tool_share=0, audit_rate=1)
    turn = live_site.sample_of(live_site.ask("auto", SHORT, user="audited"))
    assert (turn.audit, turn.policy, turn.chosen.model) == (True, "p1", "cheap")
    in_control = live_site.ask("auto", "What is 5 plus 5?", tools=TOOLS["chat"])
    assert live_site.unsampled(live_site.ask("auto", LONG), in_control)
