"""The saving that is measured against a control."""

import random

import numpy as np
import pytest
from pytest import approx

from lrp.core.prices import Usage
from lrp.evaluate.intervals import Measure
from lrp.ledger import reader
from lrp.ledger.report.arms import measure_ledger
from lrp.ledger.report.control import CONVERSATION, saving_of
from lrp.ledger.report.page import write_page
from lrp.ledger.report.schema import MeasuredSaving
from lrp.ledger.report.summary import summarise_ledger
from lrp.ledger.report.text import sections
from tests.support.entries import CHEAP, STRONG, call, entry, in_arm, rollout, write_ledger


@pytest.fixture
def measure(tmp_path):
    def measured(entries):
        return measure_ledger(write_ledger(tmp_path / "ledger.db", entries))["auto"]

    return measured


def draw(rng, costs, shares, count):
    """Return conversations whose costs drift upwards, and what the routed ones really saved."""
    size = rng.lognormal(0, 1.2, count)
    on_anchor = costs(rng, size) * np.linspace(1, 2, count)
    longer = on_anchor * rng.lognormal(0.2, 0.4, count)
    made = np.zeros(count, CONVERSATION)
    made["chance"] = np.repeat(shares, count // len(shares))
    made["routed"] = routed = rng.random(count) < made["chance"]
    made["cluster"], made["starts"], made["predicted"] = np.arange(count), 1, size
    made["paid"] = np.where(routed, 0.3 * longer, on_anchor)
    made["repriced"] = np.where(routed, longer, on_anchor)
    return made, (on_anchor - made["paid"]).sum()


@pytest.mark.parametrize("shares", [[0.95], [0.1, 0.5, 0.95, 0.95]], ids=["live", "ramp"])
@pytest.mark.parametrize(
    "costs",
    [
        pytest.param(lambda rng, x: (x + 0.5) * rng.lognormal(0, 0.6, len(x)), id="single-turns"),
        pytest.param(lambda rng, x: x**0.5 * rng.geometric(0.15, len(x)) ** 1.5, id="agents"),
        pytest.param(lambda rng, x: 1 + rng.pareto(1.8, len(x)), id="useless-covariate"),
    ],
)
def test_the_interval_covers_the_real_saving_and_the_estimate_does_not_flatter(costs, shares):
    rng = np.random.default_rng(0)
    draws = [draw(rng, costs, shares, 1200) for _ in range(200)]
    found = [(saving_of(conversations), real) for conversations, real in draws]
    assert np.mean([saved.low <= real <= saved.high for saved, real in found]) >= 0.94
    assert sum(saved.value for saved, _ in found) == approx(sum(r for _, r in found), rel=0.06)


def test_the_first_requests_size_narrows_the_interval():
    rng = np.random.default_rng(0)
    made, _ = draw(rng, lambda rng, size: size * rng.lognormal(0, 0.1, len(size)), [0.95], 4000)
    informed = saving_of(made)
    made["predicted"] = 0
    blind = saving_of(made)
    assert informed.value - informed.low < (blind.value - blind.low) / 2


def test_equal_costs_give_the_bills_difference_and_still_an_interval(measure):
    total = measure(rollout(100, 30)).total
    assert total.saving_usd.value == approx(0.9)
    assert 0.8 < total.saving_usd.low < 0.89 and 0.91 < total.saving_usd.high < 1
    assert total.saving_share.value == approx(0.9 / 1.3)
    assert total.net_usd(0.25).value == approx(0.65)
    assert total.net_share(0.25).value == approx(0.5)
    assert (total.routed_conversations, total.control_conversations) == (100, 30)


def test_a_cheap_model_that_needs_more_turns_can_lose_money(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 50)  # so that conversations span batches
    more = [in_arm(100 + n, "routed", session=f"s{n % 30}", opening=False) for n in range(330)]
    report = summarise_ledger(write_ledger(tmp_path / "ledger.db", [*rollout(30, 30), *more]))
    assert report.saving.saving_usd > 3  # what repricing each request makes of it
    assert report.measured_saving.saving_usd.value == approx(30 * (0.01 - 0.012))


def test_a_lost_cache_and_a_failed_attempt_are_paid_for(measure):
    cached = [in_arm(n, "control", usage=Usage(900, 100, 900)) for n in range(30)]
    routed = [in_arm(100 + n, "routed") for n in range(10)]
    routed[0].attempts.insert(0, call(CHEAP, 500, cost_usd=0.004))
    assert measure(cached + routed).total.saving_usd.value == approx(10 * 0.0009 - 0.004)


def test_what_the_anchor_served_before_the_policy_moved_anything_adds_no_noise(measure):
    dice = random.Random(0)
    kept = [
        in_arm(n, arm, recommended=STRONG, served=STRONG, cost_usd=dice.random(), opening=False)
        for n, arm in enumerate(["routed"] * 100 + ["control"] * 60)
    ]
    for trace in kept:
        trace.request_id, trace.started_at = f"early-{trace.request_id}", trace.started_at - 1000
    assert measure([*kept, *rollout(100, 30)]).total.saving_usd.value == approx(0.9)


def test_equal_prompts_that_share_a_conversation_each_count(measure):
    repeats = [in_arm(1000 + n, "routed", session="s0") for n in range(200)]
    assert measure([*rollout(10, 30), *repeats]).total.saving_usd.value == approx(210 * 0.009)


def test_controls_from_an_early_share_do_not_outvote_later_ones(measure):
    early = rollout(20, 180, chance=0.1, usage=Usage(90, 10))
    late = rollout(380, 20, chance=0.95, first=1000)
    assert measure(early + late).total.saving_usd.value == approx(20 * 0.0009 + 380 * 0.009)


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        pytest.param(lambda: rollout(200, 4), "it has 4, and needs 5", id="few-controls"),
        pytest.param(lambda: rollout(0, 50), "No conversation has been routed", id="none-routed"),
        pytest.param(lambda: [entry(0)], "No conversation has been routed", id="no-split"),
        pytest.param(lambda: rollout(50, 50, cost_usd=None), "costs are unknown", id="no-prices"),
        pytest.param(
            lambda: rollout(2, 25, chance=0.05) + rollout(50, 1, chance=0.95, first=100),
            "more at the latest share",
            id="one-control-stands-for-nearly-all",
        ),
    ],
)
def test_without_enough_evidence_nothing_is_claimed(measure, entries, reason):
    total = measure(entries()).total
    assert (total.saving_usd, total.saving_share) == (None, None)
    assert reason in total.unmeasured


def test_an_unknown_cost_saves_nothing_and_widens_the_interval(measure):
    unknown = [in_arm(1000 + n, "routed", cost_usd=None) for n in range(5)]
    total = measure([*rollout(100, 30), *unknown]).total
    assert total.saving_usd.value == approx(0.9)
    assert total.saving_usd.high > 105 * 0.009
    assert total.unknown_cost_requests == 5


def test_a_workload_is_its_label_or_else_its_project(measure):
    group = measure(
        rollout(100, 30, workload="code", project="web")
        + rollout(10, 30, first=1000, project="web")
        + rollout(5, 4, first=2000)
    )
    saved = {name: each.saving_usd for name, each in group.by_workload.items()}
    assert (saved["code"].value, saved["web"].value, saved[""]) == (approx(0.9), approx(0.09), None)


def test_groups_add_up_and_one_that_is_not_measured_is_named_as_left_out():
    parts = [
        MeasuredSaving(saving_usd=Measure(10, 7, 13), routed_conversations=9),
        MeasuredSaving(saving_usd=Measure(20, 16, 24), routed_conversations=9),
        MeasuredSaving(unmeasured="Nothing is routed."),
        MeasuredSaving(unmeasured="Too few.", routed_conversations=1),
    ]
    total = MeasuredSaving.sum(parts)
    assert (total.saving_usd, total.unmeasured) == (Measure(30, 25, 35), "Too few.")


def test_the_report_gives_the_measured_saving_and_calls_no_control_a_shadow(url, tmp_path):
    report = summarise_ledger(write_ledger(url, rollout(100, 30)))
    assert report.shadow is None
    assert report.as_json()["measured_saving"]["saving_usd"]["value"] == approx(0.9)
    assert {row.name: row.requests for row in report.by_mode} == {"enforce": 100, "control": 30}
    said = {section.title: " ".join(section.paragraphs) for section in sections(report)}
    assert "Routing saved $0.9000" in said["Measured saving"] and "Estimated saving" not in said
    write_page(report, tmp_path / "spend.html")
    assert "Measured saving<b>$0.9000" in (tmp_path / "spend.html").read_text()


def test_a_ledger_with_no_split_has_no_measured_saving(tmp_path):
    assert summarise_ledger(write_ledger(tmp_path / "l.db", [entry(0)])).measured_saving is None
