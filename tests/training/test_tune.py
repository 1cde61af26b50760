import json
import random

import pytest

import lrp
from lrp.errors import BundleError, InputError
from tests.support.workloads import PRICES, easy_and_hard, topical_prompt, write_table


def saving(report):
    return report["groups"]["*"]["summary"]["saving"]["value"]


def price_file(path, **rates):
    rows = [
        {"model": model, "input_usd_per_million": rate, "output_usd_per_million": rate}
        for model, rate in rates.items()
    ]
    return write_table(path / "rates.csv", rows)


def edit(folder, text):
    with (folder / "lrp.yaml").open("a") as file:
        file.write(text)


DEARER_ANCHOR = "prices:\n  strong: {input_usd_per_million: 2, output_usd_per_million: 2}\n"


def test_tuning_with_nothing_new_changes_nothing(fitted, folder):
    assert lrp.tune(folder).report == fitted.report


def test_a_lower_target_saves_more_and_keeps_the_bundle_and_other_settings(fitted, folder):
    edit(folder, "deadline_ms: 50  # the router waits 80\n")
    result = lrp.tune(folder, retain=0.8)
    assert saving(result.report) > saving(fitted.report) + 0.05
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


def test_a_model_is_taken_as_free_only_while_its_price_is_zero(folder, tmp_path):
    def free_and_cost(rate):
        policy = lrp.tune(folder, prices=price_file(tmp_path, cheap=rate)).load()
        cheap = next(e for e in policy.route("Hello").estimates if e.model == "cheap")
        return len(policy.config.groups["*"].zero_price_targets), cheap.est_cost > 0

    assert [free_and_cost(0), free_and_cost(5)] == [(1, False), (0, True)]


@pytest.mark.parametrize(
    ("rates", "message"),
    [({"cheap": 0.2, "middle": -1}, "no usable price for synthetic/middle"), ({"x": 1}, "none of")],
)
def test_a_price_that_cannot_be_applied_is_refused(folder, tmp_path, rates, message):
    with pytest.raises(InputError, match=message):
        lrp.tune(folder, prices=price_file(tmp_path, **rates))


def test_the_report_follows_prices_that_were_edited_by_hand(run, fitted, folder, tmp_path):
    def anchors_cost(report):
        return report["groups"]["*"]["baselines"]["always_anchor"]["cost_total_usd"]

    plain, before = (folder / "lrp.yaml").read_text(), anchors_cost(fitted.report)
    edit(folder, DEARER_ANCHOR)
    assert anchors_cost(run("eval", folder, "--json").lines[0]) == pytest.approx(2 * before)
    tuned = lrp.tune(folder, prices=price_file(tmp_path, cheap=0.05))
    assert set(tuned.load().config.prices) == {"strong", "synthetic/cheap"}
    (folder / "lrp.yaml").write_text(plain)
    assert anchors_cost(run("eval", folder, "--json").lines[0]) == pytest.approx(before)


def test_a_price_that_arrives_later_clears_the_warnings(tmp_path):
    table = write_table(tmp_path / "t.csv", easy_and_hard(260))
    known = price_file(tmp_path, middle=0.4, strong=1)
    assert lrp.fit(table, tmp_path / "p", prices=known, synthetic=True).report["data"]["notes"]
    data = lrp.tune(tmp_path / "p", prices=price_file(tmp_path, cheap=0.1)).report["data"]
    assert [model["unknown_cost"] for model in data["models"]] == [0, 0, 0]
    assert ["prices in lrp.yaml" in note for note in data["notes"]] == [True]


def test_an_audit_without_costs_uses_the_prices_that_the_policy_decides_by(run, folder, tmp_path):
    edit(folder, DEARER_ANCHOR)
    table = write_table(tmp_path / "a.csv", easy_and_hard(40, seed=9))
    report = run("eval", folder, "--outcomes", table, "--json").lines[0]
    assert [price["input"] for price in report["prices"].values()] == [0.1, 0.4, 2]
    assert not any("No price" in note for note in report["data"]["notes"])


def test_the_headline_counts_the_bundles_anchor_against_another_one(run, folder):
    (folder / "lrp.yaml").write_text(
        "anchor: synthetic/middle\ngroups: {'*': {always_anchor: true}}"
    )
    assert "\nCosts 150.0% more" in run("eval", folder).stdout


def test_route_names_the_request_that_fits_no_model(run, folder, tmp_path):
    edit(folder, "context_windows: {cheap: 50, middle: 50, strong: 50}\n")
    table = write_table(tmp_path / "r.csv", [{"prompt": "Hi"}, {"prompt": "word " * 99}])
    done = run("route", folder, "--requests", table)
    assert (done.exit_code, done.stdout) == (1, "")
    assert (
        "r.csv, request 2: No target can take the request: synthetic/strong has a window"
        in done.stderr
    )


def test_an_explanation_tells_providers_apart(run, folder):
    assert "  synthetic/middle " in run("route", folder, "--prompt", "Hi", "--explain").stdout


def test_new_prices_are_not_applied_to_token_counts_that_were_made_up(tmp_path):
    rows = [r | {"output_tokens": "", "cost_usd": 0.01} for r in easy_and_hard(260)]
    lrp.fit(write_table(tmp_path / "t.csv", rows), tmp_path / "p", synthetic=True)
    with pytest.raises(InputError, match="no output_tokens for synthetic/cheap"):
        lrp.tune(tmp_path / "p", prices=price_file(tmp_path, cheap=0.1))
