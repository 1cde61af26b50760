"""`Policy.run` and `arun` make the call, with the providers' own SDKs or any other function."""

import asyncio
import threading

import anthropic
import openai
import pytest

import lrp
from lrp.demo.upstream import MockUpstream, Reply
from lrp.errors import InputError, NoAnswer
from tests.gateway.samples import TOOLS, tool_step, turns, user
from tests.support.workloads import long_prompt, short_prompt

SHORT = short_prompt()
BODY = {"messages": [user(SHORT)], "max_tokens": 100}


@pytest.fixture
def policy(policy_dir):
    return lrp.Policy.load(policy_dir)


@pytest.fixture(scope="module")
def provider():
    with MockUpstream() as upstream:
        yield upstream


@pytest.fixture(params=["chat", "responses", "messages", "dict"])
def ask(request, provider):
    provider.reset()
    options = {"api_key": "mock", "max_retries": 0}
    with (
        openai.OpenAI(base_url=provider.url, **options) as gpt,
        anthropic.Anthropic(base_url=provider.root, **options) as claude,
    ):
        yield {
            "chat": lambda t, body: gpt.chat.completions.create(model=t.model, **body),
            "responses": lambda t, body: gpt.responses.create(
                model=t.model, input=body["messages"]
            ),
            "messages": lambda t, body: claude.messages.create(model=t.model, **body),
            "dict": lambda t, body: claude.messages.create(model=t.model, **body).to_dict(),
        }[request.param]


def test_a_failure_moves_on_and_the_answer_is_billed(policy, provider, ask):
    provider.script(Reply(status=503), Reply("Secret.", input_tokens=700, output_tokens=300))
    trace = policy.run(BODY, ask)
    assert [(a.target.model, a.status, a.http_status) for a in trace.attempts] == [
        ("cheap", "upstream_error", 503),
        ("strong", "ok", None),
    ]
    assert (trace.model, trace.decision.model) == ("strong", "cheap")
    assert (trace.usage.input_tokens, trace.cost_usd) == (700, pytest.approx(0.001))
    assert "Secret." in str(trace.response)
    assert "Secret" not in repr(trace) + repr(trace.attempts)


@pytest.mark.parametrize("body", [SHORT, [user(SHORT)], BODY], ids=["prompt", "messages", "dict"])
def test_text_is_an_answer_of_unknown_cost(policy, body):
    async def answer(target, given):
        return f"{target.model} {given is body}"

    for trace in (
        policy.run(body, lambda target, given: f"{target.model} {given is body}"),
        asyncio.run(policy.arun(body, answer)),
    ):
        assert (trace.response, trace.model, trace.cost_usd) == ("cheap True", "cheap", None)


def test_an_error_in_a_response_is_a_failure(policy):
    replies = {"cheap": {"error": {"message": "Overloaded."}}, "strong": "43"}
    assert policy.run(SHORT, lambda target, _: replies[target.model]).response == "43"


def test_when_all_fail_the_error_has_the_trace_and_quotes_nothing(policy):
    def fail(target, body):
        raise TimeoutError(body)

    with pytest.raises(NoAnswer) as raised:
        policy.run(SHORT, fail)
    assert [attempt.status for attempt in raised.value.trace.attempts] == ["timeout"] * 2
    assert isinstance(raised.value.__cause__, TimeoutError)
    assert SHORT not in str(raised.value)


def test_cancelling_asks_no_further_target(policy):
    asked = []

    async def hang(target, _):
        asked.append(target.model)
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(policy.arun(SHORT, hang), 0.05))
    assert asked == ["cheap"]


async def answer_later(target, body):
    return "43"


@pytest.mark.parametrize(
    ("ask", "message"),
    [(answer_later, "arun"), (lambda target, body: None, "returned None"), ("gpt", "function")],
)
def test_a_wrong_ask_is_named(policy, ask, message):
    with pytest.raises(InputError, match=message):
        policy.run(SHORT, ask)


def test_a_tool_loop_stays_on_the_fallback_with_no_key(policy):
    def only_strong(target, _):
        return {"strong": "Calling."}[target.model]

    policy.run({**BODY, "tools": TOOLS["chat"]}, only_strong)
    later = policy.route({"messages": tool_step(SHORT), "tools": TOOLS["chat"]})
    assert (later.model, later.label) == ("strong", "lrp:tool-loop")


def test_a_cache_that_the_answer_reports_is_warm_at_the_next_turn(policy):
    offers = [lrp.Offer("cheap"), lrp.Offer("strong", lrp.Price(1, 1, 0.01))]
    call, prompt = lrp.Call(offers=offers), long_prompt()
    usage = {"input_tokens": 3000, "output_tokens": 1, "cache_creation_input_tokens": 2000}
    cold = policy.route(turns(prompt, "Go on."), call).estimates[1].est_cost
    policy.run(prompt, lambda *_: {"content": [], "usage": usage}, call)
    warm = policy.route(turns(prompt, "Go on."), call).estimates[1].est_cost
    assert cold - warm == pytest.approx(2000 * 0.99e-6)


def test_in_shadow_the_first_offer_serves(policy):
    trace = policy.run(SHORT, lambda *_: "43", lrp.Call(shadow=True))
    assert (trace.model, trace.recommended.model, trace.mode) == ("strong", "cheap", "shadow")


def test_an_answer_that_the_sdk_did_not_expect_reaches_no_warning(policy, recwarn):
    message = {"role": "assistant", "content": [{"type": "text", "text": "Secret."}]}
    response = openai.types.chat.ChatCompletion.construct(
        choices=[{"message": message}], usage={"prompt_tokens": 7, "completion_tokens": 3}
    )
    assert policy.run(SHORT, lambda *_: response).usage == lrp.Usage(7, 3)
    policy.route([user(SHORT), response.choices[0].message, user("Go on.")])
    assert not [warning for warning in recwarn if "Secret" in str(warning.message)]


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        pytest.param({"input_tokens": 600, "output_tokens": 200}, 0.001, id="priced"),
        pytest.param({"input_tokens": 600, "output_tokens": 200, "cost": 0.5}, 0.5, id="billed"),
        pytest.param(
            {"input_tokens": 600, "output_tokens": 200, "cost": 1e6}, 0.001, id="odd-bill"
        ),
        pytest.param({"input_tokens": 10**9, "output_tokens": 200}, None, id="absurd-input"),
        pytest.param({"input_tokens": 6, "output_tokens": 10**8, "cost": 9}, None, id="absurd-out"),
    ],
)
def test_a_call_costs_what_the_ledger_would_book(policy, usage, cost):
    call = lrp.Call(offers=[lrp.Offer("cheap", lrp.Price(1, 2))])
    trace = policy.run(SHORT, lambda *_: {"content": [], "usage": usage}, call)
    assert trace.cost_usd == pytest.approx(cost)


def test_a_failure_after_tokens_were_written_is_paid_for(policy):
    usage = {"input_tokens": 600, "output_tokens": 200}
    replies = iter({"status": s, "output": [], "usage": usage} for s in ("failed", "completed"))
    call = lrp.Call(offers=[lrp.Offer(name, lrp.Price(1, 2)) for name in ("cheap", "strong")])
    trace = policy.run(SHORT, lambda *_: next(replies), call)
    assert (len(trace.attempts), trace.cost_usd) == (2, pytest.approx(0.002))


def chat_reply(text, finish="stop"):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


def either_run(policy, how, *arguments, **options):
    ran = getattr(policy, how)(*arguments, **options)
    return asyncio.run(ran) if how == "arun" else ran


@pytest.mark.parametrize("usage", [{}, {"usage": {"prompt_tokens": 10, "completion_tokens": 0}}])
def test_a_response_with_no_choices_is_a_failure(policy, usage):
    trace = policy.run(BODY, lambda t, _: {"choices": []} | usage if t.model == "cheap" else "Hi.")
    first = trace.attempts[0]
    assert (trace.model, first.error_class, bool(first.cost_usd)) == (
        "strong",
        "NoChoices",
        bool(usage),
    )


async def _passes_later(request, response):
    await asyncio.sleep(0)
    return 0.4 if response["content"] == "cheap" else 1


@pytest.mark.parametrize("how", ["run", "arun"])
@pytest.mark.parametrize(
    ("check", "model", "counted"),
    [
        pytest.param(lambda *_: True, "cheap", "passed", id="passes"),
        pytest.param(lambda *_: False, "strong", "failed", id="fails-both"),
        pytest.param(_passes_later, "strong", "failed", id="async"),
        pytest.param(lambda *_: None, "cheap", "abstained", id="abstains"),
        pytest.param(lambda *_: 1 / 0, "cheap", "raised", id="raises"),
        pytest.param(lambda *_: "yes", "cheap", "bad_result", id="no-number"),
    ],
)
def test_with_no_cascade_an_answer_that_fails_the_check_gives_way_to_the_anchors(
    policy, how, check, model, counted
):
    trace = either_run(policy, how, BODY, lambda t, _: chat_reply(t.model), check=check)
    assert trace.model == trace.response["choices"][0]["message"]["content"] == model
    assert trace.cost_usd == pytest.approx(sum(attempt.cost_usd for attempt in trace.attempts))
    assert len(trace.discarded) == (model == "strong")
    assert f'lrp_check_total{{result="{counted}"}} 0.0' not in policy.metrics()
    assert f'lrp_check_total{{result="{counted}"}}' in policy.metrics()


@pytest.mark.parametrize("how", ["run", "arun"])
def test_a_check_that_hangs_is_no_verdict(policy, how):
    never = threading.Event()
    options = {"check": lambda *_: never.wait(), "check_timeout": 0.05}
    assert either_run(policy, how, BODY, lambda t, _: t.model, **options).model == "cheap"
    assert 'lrp_check_total{result="timeout"} 1.0' in policy.metrics()
    never.set()


@pytest.mark.parametrize(
    "body", [SHORT, [user(SHORT)], {"input": SHORT}, {"prompt": SHORT}, BODY], ids=type
)
def test_a_check_is_shown_chat_whatever_the_body(policy, body):
    seen = []
    policy.run(body, lambda *_: "Hi.", check=lambda *shown: seen.append(shown))
    [(request, response)] = seen
    assert request["messages"] == [user(SHORT)]
    assert response == {"role": "assistant", "content": "Hi.", "tool_calls": []}


def test_the_earlier_answer_is_returned_if_the_next_call_fails_or_is_late(policy):
    async def late(target, _):
        return chat_reply("Early.") if target.model == "cheap" else await asyncio.Event().wait()

    def failing(target, _):
        return chat_reply("Early.") if target.model == "cheap" else 1 / 0

    trace = policy.run(BODY, failing, check=lambda *_: False)
    assert (trace.model, len(trace.attempts)) == ("cheap", 2)
    assert (trace.usage, trace.cost_usd) == (trace.attempts[0].usage, trace.attempts[0].cost_usd)
    trace = asyncio.run(policy.arun(BODY, late, check=lambda *_: False, timeout=0.5))
    assert trace.response == chat_reply("Early.")


@pytest.mark.parametrize("fields", [{"stream": True}, {"n": 2}])
def test_a_stream_or_several_choices_take_one_call(policy, fields):
    trace = policy.run(BODY | fields, lambda t, _: t.model, check=lambda *_: False)
    assert len(trace.attempts) == 1


@pytest.mark.parametrize(("limit", "model"), [(4096, "strong"), (None, "cheap")])
def test_an_answer_that_ends_at_a_cap_of_ours_gives_way_to_the_next(policy, limit, model):
    call = lrp.Call(offers=[lrp.Offer("cheap", max_output_tokens=limit), lrp.Offer("strong")])
    trace = policy.run(BODY | {"max_tokens": 32_000}, lambda *_: chat_reply("So", "length"), call)
    assert (trace.attempts[0].target.model, trace.model) == ("cheap", model)


@pytest.mark.parametrize("options", [{"check": "a.py:b"}, {"check": lambda _: 1}, {"timeout": 0}])
def test_a_wrong_check_or_timeout_is_refused_before_any_call(policy, options):
    with pytest.raises(InputError, match=r"`check`|`timeout`"):
        policy.run(BODY, pytest.fail, **options)
