"""What a fanout records, and what it refuses before it spends."""

import json
import socket

import pytest
from typer.testing import CliRunner

from lrp.cli import app
from lrp.demo.upstream import MockUpstream, Reply
from lrp.errors import ConfigError, InputError
from lrp.grading.targets_file import Access
from lrp.outcomes.rows import Usage
from tests.support.paid import request, target

KEY = "sk-test-0123456789"
UNPRICED = {"input_usd_per_million": None, "output_usd_per_million": None}


def cli(desk, *flags):
    files = {"--requests": desk.requests, "--targets": desk.targets, "--out": desk.responses}
    words = [str(word) for pair in files.items() for word in pair]
    return CliRunner().invoke(app, ["fanout", *words, "--base-url", desk.upstream.url, *flags])


@pytest.mark.parametrize("streams", [True, False])
def test_a_row_holds_the_answer_and_what_it_cost(desk, upstream, streams):
    counts = {"input_tokens": 1000, "output_tokens": 50, "cached_tokens": 400}
    upstream.answer = lambda call: Reply("Forty-three, é.", cost=0.002, provider="Acme", **counts)
    upstream.streams = streams
    desk.aim(target("cheap", model_ref="acme/cheap-1", cached_input_usd_per_million=0.5))
    [row] = desk.fanout()
    assert (row.status, row.content, row.finish_reason) == ("ok", "Forty-three, é.", "stop")
    assert row.usage == Usage(1000, 50, 400)
    assert row.cost_usd == pytest.approx((600 * 1 + 400 * 0.5 + 50 * 2) / 1e6)
    assert (row.billed_cost_usd, row.serving_provider) == (0.002, "Acme")
    assert (row.pricing.source, row.router_request_id) == ("targets", "req_2")
    assert [(a.sequence, a.http_status) for a in row.attempts] == [(1, 200)]
    assert [call.model for call in desk.calls] == ["acme/cheap-1"]
    assert desk.summary.spent_usd == 0.004  # as billed, with the preflight


def test_the_first_byte_is_the_first_output_not_the_headers_or_the_end(desk, upstream):
    upstream.script(Reply("x" * 128, chunk_delay=0.04))
    [row] = desk.fanout(preflight=False)
    assert 40 <= row.ttfb_ms < row.duration_ms


def test_a_rerun_pays_only_for_what_is_new(desk, upstream):
    desk.fanout()
    before = desk.responses.read_bytes()
    upstream.reset()
    desk.fanout()
    assert (upstream.calls, desk.responses.read_bytes()) == ([], before)
    exact = {"kind": "exact", "spec": {"expected": "4"}}
    desk.ask(request("r1", verifier=exact), request("r2"))
    desk.aim(target("cheap", input_usd_per_million=9), target("strong"))
    assert len(desk.fanout()) == 4
    assert (len(desk.calls), desk.summary.skipped) == (3, 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda desk: desk.ask(request("r0"), request("r1", "Another question")),
        lambda desk: desk.ask(request("r1", max_tokens=5)),
        lambda desk: desk.aim(target("cheap", model_ref="other")),
    ],
    ids=["prompt", "cap", "model"],
)
def test_changed_inputs_are_refused(desk, upstream, change):
    desk.fanout()
    upstream.reset()
    change(desk)
    with pytest.raises(InputError, match="has changed"):
        desk.fanout()
    assert upstream.calls == []


def test_real_content_is_sent_only_with_approval(desk, upstream):
    desk.ask(request("r1"), request("r2", source="dataset:support"))
    with pytest.raises(InputError, match=r"sent to 127\.0\.0\.1.*--approved-content"):
        desk.fanout()
    assert (upstream.calls, desk.responses.exists()) == ([], False)
    assert len(desk.fanout(approved_content=True)) == 2


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"verifier": {"kind": "regex", "spec": {"pattern": "("}}}, "verifier.spec.pattern"),
        ({"messages": [{"role": "user", "content": ""}]}, "messages"),
    ],
)
def test_a_bad_last_row_is_found_before_any_call(desk, upstream, fields, named):
    desk.ask(request("r1"), request("r2", **fields))
    with pytest.raises(InputError, match=f"line 2, field {named}"):
        desk.fanout()
    assert upstream.calls == []


def test_a_dry_run_bounds_the_bill_and_needs_no_key_or_approval(desk, upstream):
    desk.ask(*(request(f"r{n}", source="dataset:x") for n in range(5)))
    upstream.answer = lambda call: Reply("x", output_tokens=100)
    bill = json.loads(cli(desk, "--dry-run", "--via", "openrouter").stdout)
    assert (bill["calls"], upstream.calls) == (5, [])
    assert sorted(path.name for path in desk.folder.iterdir()) == ["requests.jsonl", "targets.yaml"]
    result = cli(desk, "--approved-content", "--no-preflight", "--json")
    assert json.loads(result.stdout)["spent_usd"] == bill["estimated_usd"] < bill["most_usd"]
    assert "5 of 5 rows, $0.0010 spent" in result.stderr
    assert json.loads(cli(desk, "--dry-run").stdout)["calls"] == 0


@pytest.mark.parametrize(
    ("setting", "cure"),
    [({"key": "another"}, "Check the key in MY_KEY"), ({"models": ["cheap"]}, "name 'strong'")],
    ids=["key", "model"],
)
def test_the_preflight_finds_a_mistake_before_any_request_is_sent(
    desk, upstream, monkeypatch, setting, cure
):
    monkeypatch.setenv("MY_KEY", KEY)
    vars(upstream).update(setting)
    desk.aim(*(target(name, api_key_env="MY_KEY") for name in ("cheap", "strong")))
    with pytest.raises(ConfigError, match=cure):
        desk.fanout()
    assert desk.calls == []


def test_the_preflight_finds_a_server_that_is_down(desk):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        desk.aim(target("cheap", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1"))
        with pytest.raises(ConfigError, match="that the server is running"):
            desk.fanout()


@pytest.mark.parametrize(
    ("via", "variable"), [("router", "LRP_ROUTER_TOKEN"), ("openrouter", "OPENROUTER_API_KEY")]
)
def test_a_key_is_asked_for_by_name_and_written_nowhere(desk, upstream, monkeypatch, via, variable):
    alone = [{"provider": "mock", "model": "cheap"}]
    desk.aim(target("cheap", router_group="only-cheap", router_targets=alone))
    access = Access(via, upstream.url)
    with pytest.raises(ConfigError, match=f"Set {variable}"):
        desk.fanout(access=access)
    monkeypatch.setenv(variable, f"{KEY}\n")
    upstream.key = KEY
    upstream.script(Reply(f"Bad header {KEY}", status=404))
    with pytest.raises(ConfigError, match="Bad header") as caught:
        desk.fanout(access=access)
    upstream.script(Reply("OK"), Reply(f"Bad header {KEY}", status=400))
    desk.fanout(access=access)
    assert desk.calls[0].model == ("only-cheap" if via == "router" else "cheap")
    written = [path.read_text() for path in desk.folder.rglob("*") if path.is_file()]
    assert KEY not in "".join([*written, desk.said, str(caught.value)])


def test_a_key_goes_to_no_url_but_its_own(desk, upstream, monkeypatch):
    for name in ("LRP_ROUTER_TOKEN", "OPENROUTER_API_KEY", "OPENAI_API_KEY", "MY_KEY"):
        monkeypatch.setenv(name, name.lower())
    desk.aim(target("own", base_url=upstream.url), target("shared"))
    desk.fanout(access=Access("direct", upstream.url, "MY_KEY"))
    sent = {call.model: call.headers.get("authorization") for call in upstream.calls}
    assert sent == {"own": None, "shared": "Bearer my_key"}


def test_a_loopback_call_goes_round_a_proxy(desk, upstream, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with MockUpstream() as proxy:
        monkeypatch.setenv("http_proxy", proxy.root)
        desk.fanout()
    assert (proxy.calls, len(desk.calls)) == ([], 1)


def test_a_redirect_is_not_followed(desk, upstream):
    upstream.script(Reply(status=307, headers={"location": f"{upstream.url}/chat/completions"}))
    [row] = desk.fanout(preflight=False)
    assert (row.error_class, len(upstream.calls)) == ("http_307", 1)


@pytest.mark.parametrize(
    ("asked", "aimed", "reason"),
    [
        ({"max_tokens": None}, {}, "uncapped_not_authorized"),
        ({}, {"honors_max_tokens": False}, "output_cap_not_honored"),
        ({}, UNPRICED, "pricing_unavailable"),
        ({"dialect": "gemini"}, {}, "dialect_not_supported"),
        ({"raw": {"input": "Go on", "previous_response_id": "r"}}, {}, "dialect_not_supported"),
        ({"raw": {"input": "Book it", "tools": [{"type": "mcp"}]}}, {}, "dialect_not_supported"),
    ],
)
def test_what_cannot_be_bounded_or_replayed_is_not_sent(desk, asked, aimed, reason):
    desk.ask(request("r1", **asked))
    desk.aim(target("cheap", **aimed))
    assert desk.stage().estimate()[0].ineligible == {reason: 1}
    [row] = desk.fanout()
    assert (row.status, row.error_class, desk.upstream.calls) == ("ineligible", reason, [])
    assert "mock/cheap: 1 not sent" in desk.said


def test_a_default_cap_lets_an_ineligible_row_be_filled(desk):
    desk.ask(request("r1", max_tokens=None))
    desk.aim(target("cheap", output_token_field="max_completion_tokens"))
    desk.fanout()
    assert [row.status for row in desk.fanout(max_tokens=64)] == ["ok"]
    assert desk.calls[0].body["max_completion_tokens"] == 64
    assert "max_tokens" not in desk.calls[0].body


def test_prices_come_from_the_entry_a_file_openrouter_or_the_catalogue(desk, upstream, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    upstream.models = {"own": (7, 7), "filed": (7, 7), "live": (0.15, 0.6), "gpt-4o": (7, 7)}
    (desk.folder / "prices.csv").write_text(
        "model,input_usd_per_million,output_usd_per_million\nfiled,3,4\n"
    )
    direct = {"provider": "openai", "model": "gpt-4o", "base_url": upstream.url}
    desk.aim(target("own"), target("filed", **UNPRICED), target("live", **UNPRICED), direct)
    rows = desk.fanout(access=Access("openrouter", upstream.url), prices=desk.folder / "prices.csv")
    assert {r.target.model: (r.pricing.source, r.pricing.input_per_m_usd) for r in rows} == {
        "own": ("targets", 1),
        "filed": ("file", 3),
        "live": ("openrouter", 0.15),
        "gpt-4o": ("genai-prices", 2.5),
    }


@pytest.mark.parametrize(("own", "expected"), [(None, 12), (2, 2)])
def test_concurrency_is_reached_and_not_passed(desk, upstream, own, expected):
    desk.ask(*(request(f"r{n}") for n in range(expected + 2)))
    desk.aim(target("cheap", concurrency=own))

    def hold_until_all_have_come(call):
        upstream.delay = 30 if upstream.count < expected else 0.2
        return "OK"

    upstream.answer = hold_until_all_have_come
    desk.fanout(concurrency=12, preflight=False)
    assert upstream.most_at_once == expected


def test_the_last_line_is_the_status_alone_and_the_spend_is_a_notice(desk, upstream):
    upstream.answer = lambda call: Reply("x", usage=False)
    result = cli(desk)
    assert result.stdout == '{"command":"fanout","status":"ok"}\n'
    assert "1 rows: 1 ok. $0.0000 spent on it in all, and up to $0.0" in result.stderr


@pytest.mark.parametrize(("via", "sent"), [("openrouter", "acme/cheap"), ("router", "group")])
def test_a_routers_alias_is_neither_sent_nor_priced(desk, upstream, monkeypatch, via, sent):
    for variable in ("OPENROUTER_API_KEY", "LRP_ROUTER_TOKEN"):
        monkeypatch.setenv(variable, KEY)
    upstream.models = {"group": (2, 3), "acme/cheap": (2, 3)}
    alone = {"provider": "mock", "model": "acme/cheap", "model_ref": "alias"}
    desk.aim(alone | {"router_group": "group", "router_targets": [alone | {"weight": 1}]})
    [row] = desk.fanout(access=Access(via, upstream.url))
    assert [call.model for call in desk.calls] == [sent]
    assert (row.pricing.source, row.pricing.output_per_m_usd) == (via, 3)


def test_a_server_that_ignores_streaming_is_not_asked_for_it_again(desk, upstream):
    upstream.streams = False
    upstream.answer = lambda call: Reply("x", usage=False)
    desk.fanout()
    assert [call.body["stream"] for call in upstream.calls] == [True, False]


@pytest.mark.parametrize("preflight", [True, False], ids=["busy-at-preflight", "no-preflight"])
def test_a_server_that_rejects_streams_gets_plain_calls(desk, upstream, preflight):
    upstream.answer = lambda call: Reply(status=400) if call.body["stream"] else "OK"
    upstream.script(*[Reply(status=429, headers={"retry-after": "0"})] * 3 * preflight)
    desk.ask(request("r1"), request("r2"))
    assert [row.status for row in desk.fanout(preflight=preflight, concurrency=1)] == ["ok"] * 2
    assert [call.body["stream"] for call in desk.calls] == [True, False, False]


def test_a_server_that_breaks_off_every_stream_gets_plain_calls(desk, upstream):
    upstream.answer = lambda call: Reply("OK", cut_after=0)
    assert [row.status for row in desk.fanout()] == ["ok"]
    assert [call.body["stream"] for call in desk.calls] == [False]


def test_a_cap_in_the_routers_summary_counts(desk):
    desk.ask(request("r1", max_tokens=None, context={"maxTokens": 20}))
    desk.fanout()
    assert desk.calls[0].body["max_tokens"] == 20


def test_a_default_cap_cures_a_run_whose_uncapped_call_had_no_cost(desk, upstream):
    upstream.answer = lambda call: Reply("x", usage=False)
    desk.ask(*(request(name, max_tokens=None) for name in ("r1", "r2")))
    rows = desk.fanout(allow_uncapped=True, concurrency=1, max_total_cost_usd=1)
    assert [row.error_class for row in rows] == [None, "spend_evidence_unavailable"]
    assert [row.status for row in desk.fanout(max_tokens=64)] == ["ok", "ok"]
    assert len(desk.calls) == 2


def test_a_table_given_as_the_requests_is_sent_to_collect(desk):
    desk.requests = desk.requests.rename(desk.folder / "prompts.csv")
    with pytest.raises(InputError, match="`lrp collect` first"):
        desk.fanout()
