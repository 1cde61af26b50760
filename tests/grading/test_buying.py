"""Fanout buys only what teaches: deciding turns, no served answer, and no useless candidate."""

import asyncio

import pytest

import lrp
from lrp.core.prices import Usage
from lrp.core.targets import Target
from lrp.demo.upstream import Billing, MockUpstream, Reply
from lrp.grading.candidates import Graded, of_no_use
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.rows import ResponseRow, TargetRef, write_rows
from tests.support.paid import request, target

MARK = {"cache_control": {"type": "ephemeral"}}


def session(name, turns, steps):
    """Return the Messages calls of an agent, each with the cache mark on its last block."""
    history, rows = [], []

    def call(label, block):
        last = {"role": "user", "content": [block | MARK]}
        body = {"system": "Rules.", "messages": [*history, last]}
        rows.append(request(f"{name}-{label}", dialect="anthropic", raw=body, session_key=name))
        history.append({"role": "user", "content": [block]})

    for turn in range(turns):
        call(f"{turn}.0", {"type": "text", "text": f"Task {turn} of {name}. " * 400})
        for step in range(1, steps + 1):
            use = {"type": "tool_use", "id": f"t{turn}_{step}", "name": "read", "input": {}}
            history.append({"role": "assistant", "content": [use]})
            call(
                f"{turn}.{step}",
                {"type": "tool_result", "tool_use_id": use["id"], "content": "x" * 900},
            )
        history.append({"role": "assistant", "content": "Done."})
    return rows


def ids(rows):
    return sorted(row.request_id for row in rows)


def test_only_the_first_step_of_each_tool_loop_is_bought(desk):
    checked = {"verifier": {"kind": "exact", "spec": {"expected": "4"}}}
    late, verified = session("b", 1, 3)[2:], session("c", 1, 1)
    desk.ask(*session("a", 2, 3), *late, verified[0], verified[1] | checked)
    assert desk.stage().estimate()[0].calls == 5
    assert ids(desk.fanout()) == ["a-0.0", "a-1.0", "b-0.2", "c-0.0", "c-0.1"]
    assert (desk.summary.steps_left_out, "--every-step" in desk.said) == (7, True)
    assert len(desk.fanout(every_step=True)) == len(desk.calls) == 12


@pytest.mark.parametrize("steps", [1, 15], ids=["short-loops", "past-the-lookback"])
def test_each_turn_reads_the_cache_that_the_turn_before_it_wrote(desk, steps):
    desk.ask(*reversed(session("a", 3, steps) + session("b", 3, steps)))
    with MockUpstream(billing=Billing(), delay=0.05) as desk.upstream:
        usage = {row.request_id: row.usage for row in desk.fanout(concurrency=8)}
    for name, turn in [("a", 1), ("a", 2), ("b", 1), ("b", 2)]:
        before = usage[f"{name}-{turn - 1}.0"].input_tokens
        assert usage[f"{name}-{turn}.0"].cached_input_tokens == before - 1
    assert desk.upstream.most_at_once == 2


def test_prompts_that_only_share_their_first_turn_are_sent_together(desk, upstream):
    shots = [{"role": "user", "content": "1+1?"}, {"role": "assistant", "content": "2"}]
    asked = ([*shots, {"role": "user", "content": f"{n}+1?"}] for n in range(4))
    desk.ask(*(request(f"r{n}", messages=messages) for n, messages in enumerate(asked)))
    upstream.delay = 1
    desk.fanout(preflight=False)
    assert upstream.most_at_once > 1


def served(folder, usages, model="strong"):
    rows = [
        ResponseRow(
            request_id=name,
            source="content_capture",
            target=TargetRef("", model),
            status="ok",
            content="Served",
            usage=usage,
            cost_usd=9.0,
        )
        for name, usage in usages.items()
    ]
    write_rows(folder / "served.jsonl", rows)
    return folder / "served.jsonl"


def test_a_served_answer_is_reused_and_counts_toward_no_limit(desk):
    desk.ask(request("r1"), request("r2"), request("r3"))
    desk.aim(target("cheap"), target("strong"))
    answers = served(desk.folder, {"r1": Usage(10**6, 0), "r2": None, "other": Usage(1, 1)})
    assert [bill.calls for bill in desk.stage(served=answers).estimate()] == [3, 2]
    for _ in range(2):
        rows = desk.fanout(served=answers, max_total_cost_usd=0.5)
    [reused] = [row for row in rows if row.content == "Served"]
    assert (reused.request_id, str(reused.target.identity), reused.cost_usd) == (
        "r1",
        "mock/strong",
        1,
    )
    assert (len(desk.calls), desk.summary.spent_usd < 0.01) == (5, True)


def test_a_served_answer_is_priced_with_no_warmer_a_cache_than_a_bought_one(desk):
    calls = session("a", 2, 8)
    desk.ask(*calls)
    desk.aim(target("cheap"), target("strong"))
    with MockUpstream(billing=Billing()) as desk.upstream:
        live = {row.request_id: row.usage for row in desk.fanout(every_step=True)}
        desk.upstream.billing.advance(3600)
        desk.responses = desk.folder / "again.jsonl"
        rows = desk.fanout(served=served(desk.folder, live))
    cached = {r.target.model: r.usage.cached_input_tokens for r in rows if r.request_id == "a-1.0"}
    assert live["a-1.0"].cached_input_tokens > 2 * cached["cheap"]
    assert cached["strong"] == pytest.approx(cached["cheap"], rel=0.1)


def test_a_larger_sample_adds_whole_conversations_to_a_smaller(desk):
    desk.ask(*(row for n in range(20) for row in session(f"s{n}", 2, 0)))
    first, second = ids(desk.fanout(sample=5)), ids(desk.fanout(sample=12))
    assert (len(first), len(second), len(desk.calls)) == (6, 12, 12)
    assert first != [f"s{n}-{turn}.0" for n in range(3) for turn in range(2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "anchors", "stopped"),
    [(90, ("strong",), {"hopeless", "twin"}), (90, ("mock/twin",), {"hopeless"}), (90, (), set())],
)
def test_a_candidate_of_no_use_is_stopped_and_left_out_of_the_outcomes(
    desk, upstream, sample, anchors, stopped
):
    rates = {"hopeless": 1, "niche": 2, "fair": 3, "twin": 4, "strong": 9}
    solves = {
        "hopeless": (),
        "niche": (9,),
        "fair": range(6),
        "twin": range(6),
        "strong": range(10),
    }
    upstream.answer = lambda c: Reply(
        "yes" if int(c.prompt[-1]) in solves[c.model] else "no", output_tokens=9
    )
    exact = {"kind": "exact", "spec": {"expected": "yes"}}
    desk.ask(*(request(f"r{n}", verifier=exact) for n in range(100)))
    desk.aim(*(target(name, output_usd_per_million=rate) for name, rate in rates.items()))
    desk.fanout(sample=sample, preflight=False)
    desk.judge()
    rows = desk.fanout(anchors=anchors, preflight=False)
    desk.judge()
    assert {row.target.model for row in rows if row.error_class == "candidate_stopped"} == stopped
    assert len(upstream.calls) == 500 - len(stopped) * (100 - sample)
    grades = load_outcomes(desk.folder).grades
    assert {each.model for each in grades.targets} == rates.keys() - stopped
    assert grades.status.all()
    assert desk.said.count("Name your anchor in --anchor") == (0 if anchors else 2)


@pytest.mark.parametrize(
    ("conversations", "turns", "anchor", "useless"),
    [
        pytest.param(73, 1, "good", ["dear", "poor"], id="just-enough"),
        pytest.param(72, 1, "good", [], id="too-few"),
        pytest.param(20, 10, "good", [], id="turns-are-not-independent"),
        pytest.param(73, 1, "dear", ["poor"], id="the-anchor-and-the-best-stay"),
        pytest.param(73, 1, "poor", ["dear"], id="even-a-hopeless-anchor-stays"),
    ],
)
def test_a_target_is_of_no_use_only_on_enough_evidence(conversations, turns, anchor, useless):
    answers = {"poor": Graded(0, 1), "good": Graded(1, 2), "dear": Graded(1, 3)}
    graded = {Target("", name): answer for name, answer in answers.items()}
    found = of_no_use([[graded] * turns] * conversations, [Target("", anchor)])
    assert [each.model for each in found] == useless


def test_an_anchor_that_is_no_target_is_refused_before_any_call(desk, upstream):
    with pytest.raises(lrp.LrpError, match="not exactly one of the targets: mock/cheap"):
        lrp.fanout(desk.requests, desk.targets, desk.responses, base_url=upstream.url, anchor="big")
    assert upstream.calls == []


def test_two_fanouts_share_the_callers_loop_and_a_cancelled_one_resumes(desk, upstream):
    desk.ask(*(request(f"r{n}") for n in range(8)))
    options = {"base_url": upstream.url, "preflight": False, "concurrency": 1}

    def start(out):
        return asyncio.create_task(
            lrp.afanout(str(desk.requests), desk.targets, desk.folder / out, **options)
        )

    async def main():
        upstream.script(Reply("OK"), Reply(delay=60))
        first = start("a.jsonl")
        while upstream.count < 2:
            await asyncio.sleep(0.01)
        first.cancel()
        with pytest.raises(asyncio.CancelledError):
            await first
        return await asyncio.gather(start("a.jsonl"), start("b.jsonl"))

    resumed, fresh = asyncio.run(main())
    assert (resumed.skipped, resumed.statuses, fresh.statuses) == (1, {"ok": 8}, {"ok": 8})
    assert resumed.unconfirmed_usd > fresh.unconfirmed_usd == 0
    assert (
        lrp.fanout(desk.requests, desk.targets, desk.folder / "a.jsonl", dry_run=True, **options)[
            0
        ].calls
        == 0
    )
