import json
import random

import pytest

import lrp
from lrp.errors import BundleError
from tests.support.workloads import PRICES, easy_and_hard, topical_prompt, write_table


def saving(report):
    return report["groups"]["*"]["summary"]["saving"]["value"]


def test_tuning_with_nothing_new_changes_nothing(fitted, folder):
    assert lrp.tune(folder).report == fitted.report


def test_a_lower_target_saves_more_and_keeps_the_bundle_and_other_settings(fitted, folder):
    with (folder / "lrp.yaml").open("a") as file:
        file.write("deadline_ms: 50  # the router waits 80\n")
    result = lrp.tune(folder, retain=0.8)
    assert saving(result.report) > saving(fitted.report) + 0.1
    assert result.load().version == fitted.report["bundle_version"]
    assert "deadline_ms: 50  # the router waits 80" in (folder / "lrp.yaml").read_text()
    assert lrp.tune(folder).report["groups"]["*"]["settings"]["retain"] == 0.8


def test_a_floor_alone_is_the_plain_rule_and_later_tuning_keeps_it(folder):
    plain = lrp.tune(folder, floor=0.5).load().config.groups["*"]
    assert (plain.quality_floor, plain.quality_value_usd) == (0.5, 0)
    assert lrp.tune(folder, retain=0.97).load().config.groups["*"].quality_floor == 0.5


def test_new_prices_move_traffic_without_training(fitted, folder, tmp_path):
    cut = [PRICES[1] | {"input_usd_per_million": 0.01, "output_usd_per_million": 0.01}]
    result = lrp.tune(folder, prices=write_table(tmp_path / "new.csv", cut))
    assert result.load().route(topical_prompt(False, random.Random(1))).model == "middle"
    assert result.report["prices"]["synthetic/middle"]["input"] == 0.01
    assert saving(result.report) > saving(fitted.report)


def test_damaged_or_foreign_evidence_is_named(folder, policy_dir):
    evidence = folder / "evidence.safetensors"
    evidence.write_bytes(evidence.read_bytes()[:500])
    with pytest.raises(BundleError, match="damaged"):
        lrp.tune(folder)
    evidence.write_bytes((policy_dir / evidence.name).read_bytes())
    with pytest.raises(BundleError, match="another bundle"):
        lrp.tune(folder)


def test_eval_renews_the_report_after_an_edit(run, fitted, folder):
    (folder / "lrp.yaml").write_text("groups: {'*': {always_anchor: true}}")
    done = run("eval", folder)
    report = json.loads((folder / "report.json").read_text())
    assert (done.exit_code, saving(report)) == (1, 0)
    assert report["config_sha256"] != fitted.report["config_sha256"]


def test_an_audit_scores_only_requests_that_the_policy_never_saw(run, folder, rows, tmp_path):
    before = (folder / "report.json").read_bytes()
    # The cheap models got worse, and the new requests happen to reuse the old ids.
    worse = easy_and_hard(
        300, seed=9, chances={"cheap": (0.3, 0), "middle": (0.3, 0), "strong": (1, 1)}
    )
    repeats = [r | {"request_id": "old" + r["request_id"], "session_id": "old"} for r in rows[:3]]
    done = run(
        "eval", folder, "--outcomes", write_table(tmp_path / "a.csv", worse + repeats), "--json"
    )
    report = done.lines[0]
    assert (report["data"]["requests"], "quality_vs_anchor" in report["failed_gates"]) == (
        300,
        True,
    )
    assert saving(report) > 0.2
    assert (folder / "report.json").read_bytes() == before
