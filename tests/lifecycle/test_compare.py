import csv

import pytest
from pytest import approx

import lrp
from lrp import Policy
from lrp.lifecycle.compare import compare
from tests.lifecycle.conftest import CHANCES
from tests.support.workloads import PRICES, easy_and_hard, write_table


def mean_quality(folder, rows):
    """Route the prompts for real, and look each choice's grade up."""
    prompts = list(dict.fromkeys(row["prompt"] for row in rows))
    grades = {(row["prompt"], row["model"]): float(row["quality"]) for row in rows}
    decisions = Policy.load(folder).route_batch(prompts)
    return sum(grades[p, d.model] for p, d in zip(prompts, decisions, strict=True)) / len(prompts)


def test_the_difference_is_that_of_routing_the_requests(good, stingy, graded_table):
    with graded_table.open() as file:
        rows = list(csv.DictReader(file))
    result = compare(good, stingy)
    quality = result["difference"]["quality"]
    assert (result["status"], result["requests"]) == ("trade_off", 2000)
    assert quality["value"] == approx(
        mean_quality(stingy, rows) - mean_quality(good, rows), abs=0.01
    )
    assert quality["low"] < quality["value"] < quality["high"] < 0
    assert compare(stingy, good)["difference"]["quality"]["low"] == approx(-quality["high"])


def test_a_policy_does_not_differ_from_itself(run, good):
    done = run("compare", good, good, "--max-quality-loss", 0)
    assert (done.exit_code, "no clear difference" in done.stdout) == (0, True)


def test_a_limit_on_lost_quality_fails_the_job(run, good, stingy):
    assert run("compare", good, stingy).exit_code == 0
    done = run("compare", good, stingy, "--max-quality-loss", 0.02, "--json")
    assert (done.exit_code, done.lines[0]["passed"]) == (1, False)


def test_a_price_cut_is_not_taken_for_a_better_policy(good, copy_of, tmp_path):
    halved = [PRICES[2] | {"input_usd_per_million": 0.5, "output_usd_per_million": 0.5}]
    cheaper = lrp.tune(copy_of(good), floor=0.8, prices=write_table(tmp_path / "p.csv", halved))
    result = compare(good, cheaper.folder)
    assert result["difference"]["cost_usd"]["value"] == 0
    assert result["a"]["cost_usd"] < compare(good, good)["a"]["cost_usd"]


@pytest.fixture(scope="module")
def wasteful(fit_policy, tmp_path_factory):
    """Has `middle` in place of `cheap`: as good, and four times the price."""
    rows = easy_and_hard(2000, chances={"middle": CHANCES["cheap"], "strong": CHANCES["strong"]})
    return fit_policy(write_table(tmp_path_factory.mktemp("rows") / "o.csv", rows), floor=0.8)


def test_policies_with_different_targets_are_compared_and_the_worse_fails(run, good, wasteful):
    done = run("compare", good, wasteful, "--json")
    assert (done.exit_code, done.lines[0]["status"]) == (1, "worse")
    assert compare(wasteful, good)["status"] == "better"


def test_new_outcomes_count_only_where_neither_trained(good, stingy, tmp_path, prices_file):
    old, new = easy_and_hard(200, chances=CHANCES), easy_and_hard(100, seed=9, chances=CHANCES)
    new = [row | {name: f"new-{row[name]}" for name in ("request_id", "session_id")} for row in new]
    table = write_table(tmp_path / "audit.csv", old + new)
    result = compare(good, stingy, outcomes=table, prices=prices_file)
    assert (result["requests"], result["requests_left_out"]) == (100, 200)


def test_unrelated_tables_with_the_same_ids_are_not_paired(run, good, policy_dir):
    done = run("compare", good, policy_dir)
    assert (done.exit_code, "Only 0 graded requests are new to both" in done.stderr) == (1, True)
