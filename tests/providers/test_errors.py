"""What each kind of error costs, whether it is tried again, and what the user is told."""

import json
import logging

import pytest

from lrp.core.prices import Price, PriceTier
from lrp.demo.upstream import Billing, MockUpstream, Reply
from lrp.dialects.to_chat import CHAT, MESSAGES, RESPONSES
from lrp.errors import InputError, LrpError
from tests.support.paid import request, target

DIALECTS = (CHAT, RESPONSES, MESSAGES)
ASK = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "plain"])
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("code", "attempts"), [(502, 3), ("context_length_exceeded", 1)])
def test_an_error_inside_a_200_is_free_and_retried_like_its_status(
    desk, upstream, dialect, stream, code, attempts
):
    desk.aim(target("cheap", dialect=dialect, stream=stream))
    upstream.answer = lambda call: Reply(code=code)
    [row] = desk.fanout(preflight=False)
    assert (row.error_class, len(row.attempts)) == ("reported_error", attempts)
    assert (desk.summary.spent_usd, desk.summary.unconfirmed_usd) == (0, 0)


def sse(*events):
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return Reply(raw=text.encode(), headers={"content-type": "text/event-stream"})


def test_an_error_after_the_model_began_is_not_free(desk, upstream):
    counted = {"error": {"code": 400}, "usage": {"prompt_tokens": 1000, "completion_tokens": 0}}
    begun = sse({"choices": [{"delta": {"content": "Well"}}]}, {"error": {"code": 400}})
    desk.ask(request("r1"), request("r2"))
    upstream.script(Reply(raw=json.dumps(counted).encode()), begun)
    rows = desk.fanout(preflight=False, concurrency=1)
    assert [row.attempts[0].cost_usd for row in rows] == [0.001, None]
    assert desk.summary.unconfirmed_usd > 0


@pytest.mark.parametrize(
    "fault",
    [
        Reply(status=429, code="insufficient_quota"),
        Reply(code="insufficient_quota"),
        Reply(code=402),
        Reply(status=422, code="budget_exceeded"),
        Reply("Your credit balance is too low to access the API.", status=400),
    ],
    ids=["openai", "in-a-stream", "openrouter", "litellm", "anthropic"],
)
@pytest.mark.parametrize("preflight", [True, False])
def test_a_lack_of_credit_ends_the_run_at_once(desk, upstream, fault, preflight):
    desk.ask(request("r1"), request("r2"))
    upstream.answer = lambda call: fault
    with pytest.raises(LrpError, match="Add credit"):
        desk.fanout(preflight=preflight, concurrency=1)
    assert len(upstream.calls) == 1


def test_a_402_that_says_when_to_come_back_is_waited_out(desk, upstream):
    upstream.script(*[Reply(status=402, headers={"Retry-After": "0"})] * 4)
    desk.ask(request("r1"), request("r2"))
    rows = desk.fanout(preflight=False, concurrency=1)
    assert [row.error_class for row in rows] == ["http_402", None]


@pytest.mark.parametrize(
    ("fault", "shown"),
    [
        (
            Reply("Secret text", status=400, code="bad_value", param="seed"),
            "code bad_value, param seed",
        ),
        (Reply("`seed` is bad in Secret text", status=400), "param seed"),
    ],
    ids=["openai", "anthropic"],
)
def test_a_rejection_names_its_field_and_removing_that_keeps_earlier_answers(
    desk, upstream, fault, shown
):
    upstream.answer = lambda call: fault if "seed" in call.body else "OK"
    desk.ask(request("r1"), request("r2", raw={"messages": ASK, "seed": 1}))
    desk.fanout()
    assert shown in desk.said
    assert "Run again" not in desk.said and "Secret" not in desk.said
    upstream.reset()
    desk.aim(target("cheap", extra_body={"seed": None}))
    assert ([row.status for row in desk.fanout()], len(desk.calls)) == (["ok", "ok"], 1)
    desk.aim(target("cheap", extra_body={"seed": None, "reasoning_effort": "high"}))
    with pytest.raises(InputError, match="has changed"):
        desk.fanout()


def called(name, arguments, **fields):
    call = {"function": {"name": name, "arguments": arguments}, **fields}
    return {"choices": [{"delta": {"tool_calls": [call]}}]}


END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
TWO = [("a", '{"n": 1}'), ("a", '{"n": 2}')]


def output(kind, **fields):
    item = {"type": kind, "id": "i", "call_id": "c", **fields}
    return Reply(raw=json.dumps({"status": "completed", "output": [item]}).encode())


CUSTOM = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (sse(*(called(*call, index=0, id=f"c{call}") for call in TWO), END), TWO),
        (sse(*(called(*call, index=0, id="") for call in TWO), END), TWO),
        (sse(*(called(*call) for call in TWO), END), TWO),
        (
            sse(called("a", '{"n":', index=0, id="c"), called("a", " 1}", index=0, id="c"), END),
            TWO[:1],
        ),
        (sse({"choices": [{"delta": {"tool_calls": [CUSTOM]}}]}, END), [("sql", "SELECT 1")]),
        (
            Reply(raw=json.dumps({"choices": [{"message": {"tool_calls": [CUSTOM]}}]}).encode()),
            [("sql", "SELECT 1")],
        ),
        (
            output("shell_call", action={"commands": ["ls"]}),
            [("shell", '{"action": {"commands": ["ls"]}}')],
        ),
        (
            output("apply_patch_call", operation={"path": "a"}),
            [("apply_patch", '{"operation": {"path": "a"}}')],
        ),
        (
            output("computer_call", actions=[{"type": "wait"}]),
            [("computer", '{"actions": [{"type": "wait"}]}')],
        ),
    ],
    ids=[
        "one-index",
        "no-id",
        "no-index",
        "name-repeated",
        "custom-streamed",
        "custom",
        "shell",
        "patch",
        "computer",
    ],
)
def test_every_kind_of_tool_call_is_stored_as_it_was_made(desk, upstream, reply, expected):
    upstream.script(reply)
    [row] = desk.fanout(preflight=False)
    assert (row.status, row.error_class) == ("ok", None)
    assert [tuple(call["function"].values()) for call in row.tool_calls] == expected


@pytest.mark.parametrize("dialect", [CHAT, MESSAGES])
def test_the_sdks_take_nothing_from_the_environment_and_log_no_content(
    desk, upstream, monkeypatch, caplog, dialect
):
    names = "API_KEY ADMIN_KEY AUTH_TOKEN ORG_ID PROJECT_ID WORKSPACE_ID PROFILE"
    caplog.set_level(logging.DEBUG)
    with MockUpstream() as elsewhere:
        for maker in ("OPENAI", "ANTHROPIC"):
            for name in names.split():
                monkeypatch.setenv(f"{maker}_{name}", "ambient")
            monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: ambient")
            monkeypatch.setenv(f"{maker}_BASE_URL", elsewhere.url)
        desk.ask(request("r1", "A private question"))
        desk.aim(target("cheap", dialect=dialect))
        assert [row.status for row in desk.fanout()] == ["ok"]
    assert elsewhere.calls == []
    assert "ambient" not in str([call.headers for call in upstream.calls])
    assert "private question" not in caplog.text


def marked(number, ttl):
    mark = {"type": "ephemeral", "ttl": ttl}
    block = {"type": "text", "text": f"{number} " + "x" * 40_000, "cache_control": mark}
    return {"messages": [{"role": "user", "content": [block]}]}


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_the_limit_holds_when_the_price_omits_its_cache_write_rates(desk, ttl):
    billing = Billing({"cheap": Price(1, 2, cache_write=1.25, cache_write_1h=2)})
    with MockUpstream(billing=billing) as desk.upstream:
        desk.ask(*(request(f"r{n}", dialect=MESSAGES, raw=marked(n, ttl)) for n in range(70)))
        for _ in range(2):
            desk.fanout(max_total_cost_usd=0.6, concurrency=16)
    assert 0.5 < billing.total_usd <= 0.6
    assert desk.summary.spent_usd + desk.summary.unconfirmed_usd == pytest.approx(billing.total_usd)


def test_the_limit_holds_with_tiers_hidden_thinking_and_errors_together(desk):
    billing = Billing({"cheap": Price(1, 2, tiers=(PriceTier(5000, Price(4, 20)),))})
    tier = {"above_tokens": 5000, "input_usd_per_million": 4, "output_usd_per_million": 20}
    faults = [Reply(code=502), Reply(status=429), Reply("x" * 99, cut_after=3)]

    def answer(call):
        turn = desk.upstream.count % 7
        return (
            faults[turn]
            if desk.upstream.count - 7 > 0 and turn < 3
            else Reply("x", thinking_tokens=9000, hides_thinking=True)
        )

    with MockUpstream(answer, billing=billing) as desk.upstream:
        desk.ask(*(request(f"r{n}", f"{n}" * 24_000, max_tokens=8000) for n in range(10, 50)))
        desk.aim(target("cheap", tiers=[tier]))
        desk.fanout(max_total_cost_usd=3, concurrency=16)
    assert 1.5 < billing.total_usd <= 3


@pytest.mark.parametrize("easy", [0, 60], ids=["from-the-start", "after-easy-requests"])
def test_the_limit_holds_over_several_runs_for_a_model_that_thinks_past_its_cap(
    desk, upstream, easy
):
    thoughts = iter([0] * easy + [3000] * 100)
    upstream.answer = lambda call: Reply("x", output_tokens=90 + next(thoughts))
    upstream.delay = 0.02
    desk.ask(*(request(f"r{n}") for n in range(easy + 30)))
    for _ in range(3):
        desk.fanout(max_total_cost_usd=0.04, concurrency=16, preflight=False)
    assert 0.02 < desk.summary.spent_usd <= 0.04


def test_the_limit_holds_for_a_model_that_thinks_past_its_cap_only_on_real_requests(desk, upstream):
    desk.ask(*(request(f"r{n}") for n in range(40)))
    desk.aim(target("cheap", input_usd_per_million=0, output_usd_per_million=1000))
    upstream.script(Reply("OK", output_tokens=1))
    upstream.answer, upstream.delay = lambda call: Reply("x", output_tokens=1000), 0.05
    desk.fanout(max_total_cost_usd=4.5, concurrency=32)
    assert len(desk.calls) == 3
