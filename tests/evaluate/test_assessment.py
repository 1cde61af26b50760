from dataclasses import replace

import msgspec
import numpy as np
import pytest

from lrp.evaluate.assessment import assess
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.evidence import BundleEvidence, Fold
from lrp.evaluate.intervals import Measure
from lrp.evaluate.report.schema import Report
from lrp.evaluate.report.wording import findings
from lrp.evaluate.tuning import Goal
from lrp.evaluate.workloads import clearly_below
from lrp.policy.config import Config
from tests.support.deciding import MANIFEST

GOOD = {"quality_floor": 0, "quality_value_usd": 0.006}
LOOSE = {
    "quality_vs_anchor": 0.85,
    "cost_vs_anchor": 0.9,
    "worst_slice": 0.7,
    "target_auc_and_coverage": 0.55,
}


def said_by(written):
    report = msgspec.convert(written, Report)
    return findings(report, report.groups["*"])


@pytest.fixture
def judge(make_evidence):
    def judged(test=None, training=None, gates=LOOSE, groups=None, **rules):
        fold = Fold(MANIFEST, training or make_evidence(300), test or make_evidence(900, seed=1))
        config = Config.parse({"groups": groups or {"*": GOOD | rules}, "gates": gates})
        return assess(BundleEvidence(fold), config).as_json()

    return judged


def test_a_sound_policy_passes_and_is_set_beside_seven_baselines(judge):
    report = judge()
    assert (report["failed_gates"], report["promotion_pass"]) == ([], True)
    results = report["groups"]["*"]["baselines"]
    costs = {name: result["cost_total_usd"] for name, result in results.items()}
    assert len(costs) == 7
    assert costs["always_cheapest"] < costs["oracle"] < costs["lrp"] < costs["always_anchor"]
    assert results["oracle"]["quality_mean"] == max(r["quality_mean"] for r in results.values())
    assert results["lrp"]["regret_vs_oracle"] == pytest.approx(costs["lrp"] - costs["oracle"])


@pytest.mark.parametrize(
    ("changes", "gate"),
    [
        ({"gates": LOOSE | {"quality_vs_anchor": 0.999}}, "quality_vs_anchor"),
        ({"gates": LOOSE | {"cost_vs_anchor": 0.1}}, "cost_vs_anchor"),
        ({"gates": LOOSE | {"target_auc_and_coverage": 0.95}}, "target_auc_and_coverage"),
        ({"quality_value_usd": 0, "gates": {"floor_violations": 0.1}}, "floor_violations"),
        ({"always_anchor": True, "gates": LOOSE | {"dominates_bt": True}}, "dominates_bt"),
        ({"floors_by_project": {"unseen": 0.9}}, "evaluation_applicability"),
        ({"latency_p95_ms_max": 900}, "evaluation_applicability"),
        ({"pin_ttl_s": 60}, "evaluation_applicability"),
        ({"uncertainty_abstention": True}, "evaluation_applicability"),
    ],
)
def test_each_gate_can_fail_and_then_says_what_to_do(judge, changes, gate):
    report = judge(**changes)
    assert gate in report["failed_gates"]
    assert report["groups"]["*"]["gates"][gate]["advice"]


def test_a_gate_is_inconclusive_when_its_interval_spans_the_threshold(judge):
    gate = judge()["groups"]["*"]["gates"]["quality_vs_anchor"]
    assert not gate["inconclusive"]
    close = judge(gates={"quality_vs_anchor": gate["value"] - 0.003})["groups"]["*"]
    assert close["gates"]["quality_vs_anchor"]["passed"]
    assert close["gates"]["quality_vs_anchor"]["inconclusive"]
    assert close["summary"]["more_held_out_requests"] > 900


def test_one_bad_workload_fails_although_the_average_passes(judge, make_evidence):
    test = make_evidence(900, seed=1)
    test.grades.workload[:60] = "contracts"
    test.grades.quality[:60, :2] = 0
    report = judge(test)
    assert "worst_slice" in report["failed_gates"]
    assert "quality_vs_anchor" not in report["failed_gates"]
    assert report["groups"]["*"]["summary"]["worst_slice"]["name"] == "contracts"


def test_missing_costs_are_counted_and_not_summed(judge, make_evidence):
    test = make_evidence(900, seed=1)
    test.grades.cost_usd[:90, 0] = np.nan
    report = judge(test)
    cheapest = report["groups"]["*"]["baselines"]["always_cheapest"]
    assert (report["failed_gates"], report["advisory_gates"]) == ([], ["complete_holdout"])
    assert cheapest["unknown_cost_requests"] == pytest.approx(90, abs=10)
    assert cheapest["regret_vs_oracle"] is None


def test_replay_knows_the_latency_of_training_rows_only(judge, make_evidence):
    training, test = make_evidence(300), make_evidence(900, seed=1)
    training.grades.latency_ms[:], test.grades.latency_ms[:] = [100, 2000, 100], [2000, 100, 100]
    group = judge(test, training, latency_p95_ms_max=500)["groups"]["*"]
    assert [model["requests"] > 0 for model in group["models"]] == [True, False, True]
    assert group["gates"]["evaluation_applicability"]["passed"]


def test_serving_providers_are_compared(judge, make_evidence):
    test = make_evidence(900, seed=1)
    test.grades.serving_provider[:600, 0] = ["good", "bad"] * 300
    test.grades.quality[:600, 0] = [1, 0] * 300
    found = judge(test)["groups"]["*"]["serving_provider_variance"]["p/small"]
    assert {name: bucket["n"] for name, bucket in found["buckets"].items()} == dict.fromkeys(
        ("good", "bad", "missing"), 300
    )
    assert found["variance"]["quality_mean"] == 0.25


def test_each_group_is_judged_on_its_own_requests(judge, make_evidence):
    test = make_evidence(900, seed=1)
    test.grades.group[:] = ["a", "b", "b"] * 300
    report = judge(test, groups={"a": GOOD, "b": GOOD, "c": GOOD})
    assert {name: group["n"] for name, group in report["groups"].items()} == {"a": 300, "b": 600}
    assert "evaluation_applicability" in report["failed_gates"]


def test_the_verdict_names_the_group_that_failed(judge, make_evidence):
    test = make_evidence(900, seed=1)
    test.grades.group[:] = ["a", "b", "b"] * 300
    groups = {"a": {"always_anchor": True}, "b": GOOD | {"quality_value_usd": 0}}
    assert (
        "live traffic in the group 'b'. Quality" in judge(test, gates={}, groups=groups)["verdict"]
    )


def test_the_report_says_when_a_fixed_mix_does_as_well(judge, make_evidence):
    def flat(seed):
        evidence = make_evidence(900, seed)
        evidence.grades.quality[:, 0] = evidence.grades.quality[:, 2]
        same = np.full((900, 3), 0.9)
        return replace(evidence, predictions=replace(evidence.predictions, quality=same))

    assert judge(flat(1), flat(2))["groups"]["*"]["summary"]["fixed_mix"]["does_as_well"]
    assert not judge()["groups"]["*"]["summary"]["fixed_mix"]["does_as_well"]


def test_the_mix_that_the_policy_is_set_beside_is_chosen_without_the_fold(make_evidence):
    held_out, training = make_evidence(600), make_evidence(600, seed=1)
    held_out.grades.quality[:], training.grades.quality[:] = [0, 1, 1], [1, 0, 0.5]
    shipped = Fold(MANIFEST, held_out, held_out.take(np.arange(0)))
    measured = BundleEvidence(shipped, [Fold(MANIFEST, training, held_out)])
    report = assess(measured, Config.parse({"groups": {"*": GOOD}}))
    assert report.groups["*"].summary.fixed_mix.shares == pytest.approx({"p/small": 1})


def test_being_cheaper_at_a_lower_quality_is_not_put_down_to_learning(judge):
    group = judge(quality_value_usd=0)["groups"]["*"]  # everything goes to the cheapest
    results = group["baselines"]
    assert results["lrp"]["cost_total_usd"] < results["best_fixed_mix"]["cost_total_usd"] / 2
    assert group["summary"]["fixed_mix"]["does_as_well"]


def test_only_harm_blocks_unless_the_operator_sets_a_gate(judge):
    idle = judge(gates={}, always_anchor=True)
    assert (idle["promotion_pass"], idle["verdict"]) == (
        True,
        "Safe to go live, but it saves nothing.",
    )
    assert {"cost_vs_anchor", "dominates_bt"} <= set(idle["advisory_gates"])
    assert judge(gates={"cost_vs_anchor": 0.6}, always_anchor=True)["failed_gates"] == [
        "cost_vs_anchor"
    ]
    assert judge(gates={}, anchor="medium", mix={"large": 1})["failed_gates"] == ["cost_vs_anchor"]
    stingy = judge(gates={}, quality_value_usd=0)
    assert stingy["failed_gates"] == ["quality_vs_anchor"]
    assert stingy["verdict"].startswith("Not ready") and "--retain 0.99" in stingy["next_step"]


@pytest.mark.parametrize(
    ("rules", "status", "step"),
    [
        ({}, "below", "--retain-workload contracts=0.93"),
        ({"workload_values_usd": {"contracts": "anchor"}}, "needs_naming", "x-lrp-workload"),
        ({"retain_workloads": {"contracts": 0.1}}, "met", "lrp promote"),
    ],
)
def test_a_workload_clearly_under_its_target_blocks(judge, make_evidence, rules, status, step):
    test = make_evidence(3000, seed=1)
    test.grades.workload[:90] = "contracts"
    test.grades.quality[:60, :2] = 0
    report = judge(
        test, gates={"quality_vs_anchor": 0.9}, **{"retain_workloads": {"*": 0.93}} | rules
    )
    assert report["groups"]["*"]["workloads"][0]["status"] == status
    assert (report["promotion_pass"], step in report["next_step"]) == (status != "below", True)


@pytest.mark.parametrize(("own", "passed"), [({}, False), ({"contracts": 0.1}, True)])
def test_the_operators_gate_holds_a_workload_even_if_naming_it_would_help(
    judge, make_evidence, own, passed
):
    test = make_evidence(3000, seed=1)
    test.grades.workload[:90] = "contracts"
    test.grades.quality[:60, :2] = 0
    rules = {"workload_values_usd": {"contracts": "anchor"}, "retain_workloads": own}
    report = judge(test, gates={"quality_vs_anchor": 0.9, "worst_slice": 0.8}, **rules)
    assert report["failed_gates"] == ([] if passed else ["worst_slice"])


@pytest.mark.parametrize(
    ("retain", "kept", "step"),
    [(0.97, 0.8, "--retain 0.99`"), (0.99, 0.8, "--retain 1`"), (0.97, 0.965, "Run `lrp fit`")],
)
def test_the_cure_for_lost_quality_is_not_what_was_just_done(make_evidence, retain, kept, step):
    test = make_evidence(400, seed=1)
    test.grades.quality[:] = 1
    test.grades.quality[: round(400 * (1 - kept)), 0] = 0
    manifest = msgspec.structs.replace(MANIFEST, split_counts={"test": 400})
    measured = BundleEvidence(Fold(manifest, make_evidence(300), test), retain=retain)
    config = Config.parse({"groups": {"*": {"quality_floor": 0, "mix": {"p/small": 1}}}})
    assert step in assess(measured, config).next_step


def test_one_of_many_workloads_may_look_short_by_chance():
    quality = Measure(0.88, 0.84, 0.92)
    assert [clearly_below(quality, 0.93, among) for among in (1, 14)] == [True, False]


@pytest.mark.parametrize(
    ("kept", "tuned", "gates", "passed"),
    [
        (0.965, True, {}, True),
        (0.955, True, {}, False),
        (0.965, False, {}, False),
        pytest.param(0.965, True, {"quality_vs_anchor": 0.97}, False, id="the-operators-own-gate"),
    ],
)
def test_only_a_tuned_policy_may_fall_a_little_short(make_evidence, kept, tuned, gates, passed):
    training, held_out = make_evidence(400), make_evidence(400, seed=1)
    training.grades.quality[:] = held_out.grades.quality[:] = 1
    held_out.grades.quality[: round(400 * (1 - kept)), 0] = 0
    shipped = Fold(MANIFEST, training, training.take(np.arange(0)))
    measured = BundleEvidence(
        shipped, [Fold(MANIFEST, training, held_out)], 0.97 if tuned else None
    )
    rules = {"quality_floor": 0, "mix": {"p/small": 1}}
    report = assess(measured, Config.parse({"groups": {"*": rules}, "gates": gates}))
    assert report.promotion_pass == passed
    assert any("is noise" in line for line in findings(report, report.groups["*"])) == passed


def test_each_fold_is_tuned_for_itself_and_the_interval_holds_what_ships(make_evidence):
    training = make_evidence(1500)
    lucky = make_evidence(1500, seed=2)
    lucky.grades.quality[:, 0] = lucky.grades.quality[:, 2]  # this fold trusts the cheapest
    shipped = Fold(MANIFEST, training, training.take(np.arange(0)))
    measured = BundleEvidence(shipped, [Fold(MANIFEST, lucky, training)], retain=0.97)
    config = Config.parse({"groups": {"*": {"quality_floor": 0}}})
    report = assess(measured, GroupFold.of(shipped, config, "*").tuned(Goal(0.97)))
    summary = report.groups["*"].summary
    assert summary.quality_vs_anchor.value < 0.8 < 0.97 < summary.quality_vs_anchor.high
    assert (
        summary.cost_vs_anchor.value
        < 0.1
        < summary.cost_as_shipped.value
        < summary.cost_vs_anchor.high
    )
    assert report.failed_gates == ["quality_vs_anchor"]
    assert any("settings that ship" in line for line in findings(report, report.groups["*"]))


def test_callers_are_not_told_to_name_a_workload_that_only_a_fold_protects(make_evidence):
    def with_contracts(seed, *, hard):
        evidence = make_evidence(3000, seed=seed)
        evidence.grades.quality[:] = 1
        evidence.grades.workload[:40] = "contracts"
        evidence.grades.quality[: 20 * hard, :2] = 0
        return evidence

    training = with_contracts(0, hard=False)
    shipped = Fold(MANIFEST, training, training.take(np.arange(0)))
    fold = Fold(MANIFEST, with_contracts(1, hard=True), with_contracts(2, hard=True))
    config = Config.parse({"groups": {"*": {"quality_floor": 0}}})
    tuned = [GroupFold.of(f, config, "*").tuned(Goal(0.97)) for f in (shipped, fold)]
    assert [list(c.groups["*"].workload_values_usd) for c in tuned] == [[], ["contracts"]]
    report = assess(BundleEvidence(shipped, [fold], retain=0.97), tuned[0])
    assert (report.groups["*"].workloads[0].status, "name" in report.verdict) == ("below", False)


def test_with_no_estimate_spend_is_unknown_and_no_gate_advises_tuning(judge, make_evidence):
    test = make_evidence(900, seed=1)
    hard = test.predictions.quality[:, 0] < 0.6
    test.grades.quality[hard, 0] = test.grades.quality[~hard, 2] = np.nan
    group = judge(test)["groups"]["*"]
    assert [model["spend_share"] for model in group["models"]] == [None] * 3
    assert not any("lrp tune" in (gate["advice"] or "") for gate in group["gates"].values())


def test_the_report_says_that_images_were_not_routed(judge, make_evidence):
    test = make_evidence(900, seed=1)
    test.shapes["image_count"][:300] = 1
    report = judge(test)
    assert any("33% of the requests have an" in f for f in said_by(report))
