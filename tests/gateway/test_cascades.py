"""Cascades through the real proxy, and the same replies through evaluation, `run` and `arun`."""

import asyncio
import json

import openai
import pytest

import lrp
from lrp.core.targets import Target
from lrp.demo.upstream import MockUpstream, Reply
from lrp.errors import LrpError
from lrp.gateway.settings import GatewaySettings
from lrp.gateway.startup import open_tracker
from lrp.grading.served import read_served
from lrp.ledger.report.summary import summarise_ledger
from lrp.ledger.report.text import sections
from tests.support.cascades import ANCHOR, MODELS, answered_table, follow, plan_of
from tests.support.gateway import DIALECTS, MASTER_KEY, Gateway, deployment
from tests.support.sidecar import wait_for

pytestmark = pytest.mark.slow

CHECK = """
import time

def check(request, response):
    assert "Work out" in request["messages"][-1]["content"] and response["role"] == "assistant"
    if "HANG" in response["content"]:
        time.sleep(600)
    return 1 / 0 if "RAISE" in response["content"] else "WRONG" not in response["content"]
"""
OPERATOR = """
import json
from litellm.integrations.custom_logger import CustomLogger

class Spend(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        logged = kwargs["standard_logging_object"]
        wanted = ("litellm_call_id", "response_cost", "response", "model")
        with open("logged.ndjson", "a") as file:
            print(json.dumps({name: logged.get(name) for name in wanted}), file=file)

spend = Spend()
"""
PROMPT = "Work out the ledger invoice parcel tariff refund of case 9."
AGREEING = dict.fromkeys(MODELS, "The answer is 4711.")
DIFFERING = {name: f"The answer is {4711 + place}." for place, name in enumerate(MODELS)}
# A model with no reply fails.
REPLIES = {
    "agreeing": AGREEING,
    "differing": DIFFERING,
    "anchor-fails": DIFFERING | {ANCHOR: None},
    "tiny-fails": AGREEING | {"tiny": None},
    "small-fails": AGREEING | {"small": None},
    "only-the-anchor": {ANCHOR: "The answer is 1."},
    "rejected": {m: text + " WRONG" * (m != ANCHOR) for m, text in AGREEING.items()},
    "all-rejected": {m: f"{text} WRONG" for m, text in DIFFERING.items()},
    "check-raises": {m: f"RAISE {text}" for m, text in DIFFERING.items()},
}
TOKENS = dict.fromkeys(MODELS, 100)
USD = {name: 120 * price / 1e6 for name, (*_, price) in MODELS.items()}
_checks = {}
exec(CHECK, _checks)
check = _checks["check"]


def group(name, url):
    """The anchor speaks Messages and `small` only Chat, so that every translation takes part."""
    for model in (ANCHOR, "tiny", "small"):
        usd = MODELS[model][-1] / 1e6
        params = {"input_cost_per_token": usd, "output_cost_per_token": usd}
        if model == ANCHOR:
            params |= {"model": f"anthropic/{model}", "api_base": url.removesuffix("/v1")}
        if model == "small":
            params["model"] = f"hosted_vllm/{model}"
        yield deployment(name, model, url, params=params)


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    options = {"anchor": ANCHOR, "synthetic": True, "ensemble_size": 1, "test_split": True}
    tables = {"auto": ["check_passed"], "checked": ["response"]}
    return {
        name: lrp.fit(
            answered_table().drop(unused), tmp_path_factory.mktemp(name), cascade=True, **options
        )
        for name, unused in tables.items()
    }


@pytest.fixture(scope="module")
def mock():
    with MockUpstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def proxy(policies, mock, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cascades")
    (folder / "checks.py").write_text(CHECK)
    (folder / "spend.py").write_text(OPERATOR)
    mask = {"guardrail": "operator_code.MaskAnswers", "mode": "post_call"}
    config = {
        "model_list": [each for name in policies for each in group(name, mock.url)],
        "guardrails": [{"guardrail_name": "mask", "litellm_params": mask}],
        "general_settings": {
            "master_key": "os.environ/LITELLM_MASTER_KEY",
            "custom_auth": "operator_code.auth",
        },
        "litellm_settings": {
            "callbacks": ["spend.spend"],
            "cache": True,
            "cache_params": {"type": "local", "mode": "default_off"},
        },
    }
    arguments = [part for n, fit in policies.items() for part in ("--policy", f"{n}={fit.folder}")]
    arguments += ["--mode", "enforce", "--check", "checks.py:check", "--check-timeout", "8"]
    arguments += ["--capture", "asked.ndjson", "--capture-answers", "answers.ndjson"]
    with Gateway(folder, config, *arguments, "--capture-project", "default") as gateway:
        yield gateway


def reply_with(mock, replies, **slow):
    def answer(call):
        if (text := replies.get(call.model)) is None:
            return Reply(status=500)
        return Reply(text, input_tokens=20, output_tokens=100, delay=slow.get(call.model, 0))

    mock.reset()
    mock.answer = answer


def asked(mock):
    return [call.model for call in mock.calls]


def logged(proxy, answer):
    """Wait for what LiteLLM's own loggers, which keep the key's spend, are told of a request."""

    def find():
        path = proxy.folder / "logged.ndjson"
        rows = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
        return [r for r in rows if r["litellm_call_id"] == answer.headers["x-litellm-call-id"]]

    return wait_for(find, 30)


def evaluated(policy, text, replies):
    verdicts = {
        m: "WRONG" not in said for m, said in replies.items() if said and "RAISE" not in said
    }
    plan = plan_of(policy, text, checks=True)
    return follow(plan, replies, checks=verdicts, tokens=TOKENS)


@pytest.mark.parametrize("case", REPLIES)
@pytest.mark.parametrize("name", ["auto", "checked"])
def test_every_way_of_serving_accepts_the_same_answer(proxy, mock, policies, name, case):
    text, replies, policy = PROMPT, REPLIES[case], policies[name].load()
    accepted, calls = evaluated(policy, text, replies)
    paid = sum(USD[model] for model in calls if replies.get(model))

    def ask(target, body):
        message = {"role": "assistant", "content": replies[target.model] + ""}
        usage = {"prompt_tokens": 20, "completion_tokens": 100}
        return {"choices": [{"message": message}], "usage": usage}

    for trace in (
        policy.run(text, ask, check=check),
        asyncio.run(policy.arun(text, ask, check=check)),
    ):
        assert (trace.model, [a.target.model for a in trace.attempts]) == (accepted, calls)
        assert trace.cost_usd == pytest.approx(paid, rel=0.02)

    for dialect in DIALECTS:
        reply_with(mock, replies)
        answer = proxy.ask(name, text, dialect)
        assert (answer.text, asked(mock)) == (replies[accepted], calls), dialect
        assert answer.lrp("served").endswith(accepted)
        row = proxy.row(answer)
        assert (row.served_model, row.cost_usd) == (accepted, pytest.approx(USD[accepted]))
        attempts = proxy.rows("attempts", request_id=row.request_id)
        assert sum(each.cost_usd or 0 for each in attempts) == pytest.approx(paid)
        others = [model for model in calls if model != accepted and replies.get(model)]
        assert [each.model for each in attempts if each.discarded] == others
        [log] = logged(proxy, answer)
        assert log["response_cost"] == pytest.approx(paid), dialect
        assert log["model"].endswith(accepted)
        if others:
            assert float(answer.headers["x-litellm-response-cost"]) == pytest.approx(paid), dialect


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("case", ["differing", "anchor-fails"])
def test_only_the_accepted_answer_is_named_guarded_logged_and_captured(proxy, mock, case, dialect):
    replies = {m: t and f"From {m}@example.com, mark-{m}. {t}" for m, t in REPLIES[case].items()}
    reply_with(mock, replies)
    said = [{"role": "user", "content": PROMPT}]
    body = {"input": said} if dialect == "responses" else {"messages": said, "max_tokens": 256}
    answer = proxy.post({"model": "auto", "guardrails": ["mask"], **body}, dialect)
    served = proxy.row(answer).served_model
    assert len(mock.calls) == 3
    assert json.loads(answer.text)["model"].endswith(served)
    assert "<EMAIL>" in answer.text
    captured = wait_for(
        lambda: [
            line
            for line in (proxy.folder / "answers.ndjson").read_text().splitlines()
            if answer.lrp("request-id") in line
        ]
    )
    assert json.loads(captured[0])["cost_usd"] == pytest.approx(USD[served])
    assert not read_served(proxy.folder / "answers.ndjson", [Target("", served)]).get(
        (answer.lrp("request-id"), Target("", served))
    )
    for text in (f"{answer.text} {answer.headers}", str(logged(proxy, answer)), captured[0]):
        assert [model for model in MODELS if f"mark-{model}" in text] == [served]
    assert "mark-" not in proxy.log


def test_a_blocked_answer_is_not_replaced_by_a_discarded_one(proxy, mock):
    reply_with(mock, DIFFERING | {ANCHOR: "FORBIDDEN"})
    answer = proxy.ask("auto", PROMPT, extra_body={"guardrails": ["mask"]})
    assert answer.status == 400
    assert "The answer is" not in answer.text


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("case", ["differing", "anchor-fails"])
def test_the_response_cache_holds_the_accepted_answer_alone(proxy, mock, case, dialect):
    cache = {"extra_body": {"cache": {"use-cache": True, "namespace": f"{case}-{dialect}"}}}
    reply_with(mock, REPLIES[case])
    first = proxy.ask("auto", PROMPT, dialect, **cache)
    assert len(mock.calls) == 3
    proxy.row(first)
    again = proxy.ask("auto", PROMPT, dialect, **cache)
    assert (again.text, again.lrp("served")) == (first.text, first.lrp("served"))
    assert len(mock.calls) == 3


def test_a_conversation_goes_on_from_the_accepted_answer(proxy, mock):
    reply_with(mock, DIFFERING)
    first = proxy.openai.responses.create(model="auto", input=PROMPT)
    reply_with(mock, AGREEING)
    proxy.openai.responses.create(model="auto", input="Why?", previous_response_id=first.id)
    [call] = mock.calls
    assert [model for model in MODELS if DIFFERING[model] in json.dumps(call.body)] == [ANCHOR]


@pytest.mark.parametrize("fields", [{"stream": True}, {"n": 2}])
def test_some_requests_take_one_call(proxy, mock, fields):
    reply_with(mock, REPLIES["all-rejected"])
    answer = proxy.ask("auto", PROMPT, **fields)
    assert (answer.status, len(mock.calls)) == (200, 1)
    assert answer.lrp("label") != "lrp:cascade"


def test_the_best_answer_so_far_comes_before_the_caller_hangs_up(proxy, mock):
    reply_with(mock, DIFFERING, large=600)
    client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=MASTER_KEY, max_retries=0)
    with client:
        raw = client.chat.completions.with_raw_response.create(
            model="auto",
            messages=[{"role": "user", "content": PROMPT}],
            extra_headers={"x-stainless-read-timeout": "4"},
        )
    assert raw.parse().choices[0].message.content in (DIFFERING["tiny"], DIFFERING["small"])
    name = raw.headers["x-lrp-request-id"]
    attempts = wait_for(lambda: proxy.rows("attempts", request_id=name), 30)
    cut = [(a.error_class, a.cost_unknown) for a in attempts if a.model == ANCHOR]
    assert cut == [("CascadeTimeout", True)] * (ANCHOR in asked(mock))


def test_a_check_that_hangs_is_no_verdict_and_is_counted(proxy, mock, policies):
    text, replies = PROMPT, {m: f"HANG {said}" for m, said in DIFFERING.items()}
    reply_with(mock, replies)
    accepted, _ = follow(plan_of(policies["checked"].load(), text, checks=True), replies)
    assert proxy.ask("checked", text).text == replies[accepted]
    page = proxy.http.get("/lrp/metrics", headers={"Authorization": f"Bearer {MASTER_KEY}"}).text
    assert 'lrp_check_total{result="timeout"} 1.0' in page


def test_the_report_counts_discarded_calls_against_the_saving(proxy, mock):
    for case in ("agreeing", "differing"):
        reply_with(mock, REPLIES[case])
        proxy.row(proxy.ask("auto", PROMPT, key="sk-billing"))
    report = summarise_ledger(proxy.ledger, project="billing")
    spent = 2 * (USD["tiny"] + USD["small"]) + USD[ANCHOR]
    assert (report.spend_usd, report.saving.spend_usd) == pytest.approx((spent, spent))
    assert (report.cascades.calls_per_request, report.cascades.discarded_calls) == (2.5, 3)
    assert report.cascades.added_mean_ms > 0
    assert report.failed_attempt_usd == pytest.approx(0)
    assert [rate.requests for rate in report.rates.values()] == [0] * 4
    assert "2.50 calls per request" in str(list(sections(report)))


def start(policies, mock, tmp_path, **flags):
    given = {"policy": (str(policies["checked"].folder),), "ledger": f"sqlite:///{tmp_path}/l.db"}
    settings = GatewaySettings.read({}, **given | flags)
    config = {"model_list": list(group("auto", mock.url))}
    asyncio.run(open_tracker(settings, config, workers=1).close())


def test_the_start_warns_of_a_missing_check_and_stops_at_a_broken_one(
    policies, mock, tmp_path, caplog
):
    start(policies, mock, tmp_path)
    assert "Add --check" in caplog.text
    (tmp_path / "checks.py").write_text(CHECK)
    with pytest.raises(LrpError, match="no function other"):
        start(policies, mock, tmp_path, check=f"{tmp_path}/checks.py:other")
    with pytest.raises(LrpError, match="cannot use --check"):
        GatewaySettings.read({}, policy_url="http://127.0.0.1:1/route", check="checks.py:check")
