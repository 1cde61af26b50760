"""Providers that fail, and the spending limit."""

import json
import time
from email.utils import formatdate

import httpx2
import pytest

from lrp.demo.upstream import Reply
from lrp.errors import InputError, LrpError
from lrp.outcomes.rows import ResponseRow, read_rows
from lrp.providers.failures import retry_after
from tests.support.paid import request, target

# The preflight has a cap of 16, and every request one of 100.
FULL = lambda call: Reply("x", output_tokens=call.request.max_tokens)  # noqa: E731
PER_CALL = 100 * 1000 / 1e6


def dear(desk, count, **fields):
    desk.ask(*(request(f"r{n}", **fields) for n in range(count)))
    desk.aim(target("cheap", input_usd_per_million=0, output_usd_per_million=1000))


@pytest.mark.parametrize(
    ("fault", "status", "error_class", "attempts", "cost"),
    [
        (Reply(status=429), "upstream_error", "http_429", 3, 0),
        (Reply(status=503), "upstream_error", "http_503", 3, 0),
        (Reply(status=504), "upstream_error", "http_504", 3, None),
        (Reply("Too long", status=400), "upstream_error", "http_400", 1, 0),
        (Reply(delay=30), "timeout", "timeout", 3, None),
        (Reply("x" * 99, cut_after=3), "upstream_error", "transport_error", 3, None),
        (Reply(raw=b'{"error": {"code": 502}}'), "upstream_error", "reported_error", 3, 0),
        (Reply(raw=b""), "upstream_error", "invalid_reply", 1, None),
        (Reply(raw=b"<html>"), "upstream_error", "invalid_reply", 1, None),
        (Reply(raw=b'{"choices": [null]}'), "upstream_error", "invalid_reply", 1, None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_call_is_recorded_and_retried_on_resume(
    desk, upstream, fault, status, error_class, attempts, cost
):
    upstream.script(*[fault] * (attempts + (fault.status == 400)))  # it is also asked unstreamed
    [row] = desk.fanout(preflight=False, timeout=0.4 if fault.delay else 60)
    assert (row.status, row.error_class, row.content, row.cost_usd) == (
        status,
        error_class,
        "",
        None,
    )
    assert [attempt.cost_usd for attempt in row.attempts] == [cost] * attempts
    assert (desk.summary.unconfirmed_usd > 0) == (cost is None)
    assert [row.status for row in desk.fanout(preflight=False)] == ["ok"]
    assert len(desk.responses.read_text().splitlines()) == 1


FILTERED = json.dumps({"error": {"code": "content_filter"}}).encode()
NO_CHOICE = json.dumps({"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 0}})
HALF_EMOJI = rb'{"choices": [{"message": {"content": "cut \ud83d"}}]}'


@pytest.mark.parametrize(
    ("reply", "status", "priced"),
    [
        pytest.param(Reply(""), "ok", True, id="empty"),
        pytest.param(Reply(raw=NO_CHOICE.encode()), "ok", True, id="no-choice"),
        pytest.param(Reply("4", usage=False), "ok", False, id="no-usage"),
        pytest.param(Reply("4", input_tokens=0, output_tokens=0), "ok", False, id="zero-usage"),
        pytest.param(Reply(raw=HALF_EMOJI), "ok", False, id="half-an-emoji"),
        pytest.param(Reply("No.", refused=True), "refused", True, id="refusal"),
        pytest.param(Reply(status=400, raw=FILTERED), "refused", False, id="filtered"),
    ],
)
def test_a_poor_answer_is_still_paid_for_only_once(desk, upstream, reply, status, priced):
    upstream.script(reply)
    for _ in range(2):
        [row] = desk.fanout(preflight=False)
    assert (row.status, row.cost_usd is not None, len(upstream.calls)) == (status, priced, 1)


def test_retry_after_holds_back_every_call_to_that_target(desk, upstream):
    desk.ask(request("r1"), request("r2"))
    upstream.script(*[Reply(status=429, headers={"Retry-After": "0.2"})] * 3)
    rows = desk.fanout(preflight=False, concurrency=1)
    assert [row.status for row in rows] == ["upstream_error", "ok"]
    times = [call.received_at for call in upstream.calls]
    assert all(times[n + 1] - times[n] >= 0.2 for n in range(3))


@pytest.mark.parametrize(
    ("headers", "low", "high"),
    [
        ({"retry-after": "7"}, 7, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25, 0.25),
        ({"retry-after": formatdate(time.time() + 7200, usegmt=True)}, 3600, 7200),
        ({"retry-after": "-3"}, 0, 0),
    ],
    ids=["seconds", "milliseconds", "date", "past"],
)
def test_retry_after_is_read_in_each_spelling(headers, low, high):
    assert low <= retry_after(httpx2.Headers(headers)) <= high


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Reply(status=402), "Add credit"),
        (Reply(status=429, headers={"Retry-After": "7200"}), "wait of 120 minutes"),
    ],
)
def test_a_run_that_cannot_go_on_stops_and_keeps_the_calls_in_flight(
    desk, upstream, fault, message
):
    dear(desk, 30)
    upstream.script(Reply("slow", delay=1), fault)
    with pytest.raises(LrpError, match=message):
        desk.fanout(preflight=False, concurrency=2)
    rows = read_rows(desk.responses, ResponseRow)
    assert "slow" in [row.content for row in rows]
    assert len(rows) == len(upstream.calls) < 30


def test_the_limit_counts_calls_in_flight_and_earlier_runs(desk, upstream):
    dear(desk, 40)
    upstream.answer, upstream.delay = FULL, 0.05
    for limit, calls in [(5.5, 5), (5.5, 5), (9.5, 9)]:
        rows = desk.fanout(max_total_cost_usd=limit * PER_CALL, concurrency=32)
        assert len(desk.calls) == sum(row.status == "ok" for row in rows) == calls
        assert sum(call.reply.output_tokens for call in upstream.calls) <= limit * 100
    assert [row.error_class for row in rows].count("spend_limit_reached") == 31


def test_the_limit_adapts_to_a_target_that_ignores_its_cap(desk, upstream):
    dear(desk, 40)
    upstream.answer, upstream.delay = lambda call: Reply("x", output_tokens=1000), 0.05
    desk.fanout(max_total_cost_usd=45 * PER_CALL, concurrency=32)
    assert len(upstream.calls) == 3


def test_short_answers_leave_their_unspent_share_to_later_calls(desk, upstream):
    dear(desk, 40)
    upstream.answer = lambda call: Reply("x", output_tokens=5)
    rows = desk.fanout(max_total_cost_usd=3.1 * PER_CALL, concurrency=32)
    assert {row.status for row in rows} == {"ok"}


@pytest.mark.parametrize("reply", [Reply("x", usage=False), Reply(status=504)], ids=["ok", "lost"])
def test_a_call_of_unknown_cost_counts_at_its_worst(desk, upstream, reply):
    dear(desk, 10)
    upstream.answer = lambda call: reply
    for _ in range(2):
        desk.fanout(max_total_cost_usd=4.5 * PER_CALL, preflight=False)
    assert len(upstream.calls) == 4
    assert (desk.summary.spent_usd, desk.summary.unconfirmed_usd) == (0, 4 * PER_CALL)


def test_the_limit_holds_for_a_file_moved_without_its_ledger(desk, upstream):
    dear(desk, 10)
    upstream.answer = FULL
    desk.fanout(max_total_cost_usd=3.5 * PER_CALL, preflight=False)
    desk.responses = desk.responses.rename(desk.folder / "moved.jsonl")
    desk.fanout(max_total_cost_usd=3.5 * PER_CALL, preflight=False)
    assert len(upstream.calls) == 3


def test_a_limit_leaves_whole_requests_rather_than_one_fast_target(desk, upstream):
    desk.ask(*(request(f"r{n}") for n in range(60)))
    price = {"input_usd_per_million": 0, "output_usd_per_million": 1000}
    desk.aim(target("fast", **price), target("slow", **price))
    upstream.answer = lambda call: Reply(
        "x", output_tokens=100, delay=0.03 * (call.model == "slow")
    )
    desk.fanout(max_total_cost_usd=30 * PER_CALL, concurrency=1, preflight=False)
    assert sum(call.model == "slow" for call in desk.calls) >= 12


def test_uncapped_calls_need_a_limit_fly_alone_and_must_show_their_cost(desk, upstream):
    desk.ask(*(request(f"r{n}", max_tokens=None) for n in range(3)))
    desk.aim(target("cheap"), target("strong"))
    with pytest.raises(InputError, match="needs --concurrency 1"):
        desk.fanout(allow_uncapped=True, max_total_cost_usd=1)
    upstream.delay = 0.05
    upstream.script(Reply("a"), Reply("b"), Reply("c", usage=False))
    rows = desk.fanout(allow_uncapped=True, max_total_cost_usd=1, concurrency=1, preflight=False)
    assert (len(upstream.calls), upstream.most_at_once) == (3, 1)
    assert [row.error_class for row in rows].count("spend_evidence_unavailable") == 3
