import json
import random

import polars as pl
import pytest

from lrp import Policy
from lrp.core.decision import Call
from lrp.core.prices import Usage
from lrp.dialects.request import read_request
from lrp.errors import InputError
from lrp.lifecycle.join import join_traffic
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.rows import RequestRow, write_rows
from tests.support.entries import (
    CHEAP,
    STRONG,
    call,
    entry,
    in_arm,
    write_first_revision,
    write_ledger,
)
from tests.support.workloads import topical_prompt, write_table

BODY = {"instructions": "Be brief.", "input": "A secret, with\r\n'quotes'", "max_output_tokens": 9}


@pytest.fixture
def files(tmp_path):
    """Write the three inputs, and return them with an output, in `join_traffic`'s order."""

    def write(
        entries,
        grades,
        bodies=None,
        out="live.parquet",
        source="content_capture",
        store=write_ledger,
    ):
        bodies = bodies or {each.request_id: BODY for each in entries}
        rows = [RequestRow(request_id=name, source=source, raw=raw) for name, raw in bodies.items()]
        write_rows(tmp_path / "capture.jsonl", rows)
        ledger = store(tmp_path / "ledger.db", entries)
        table = write_table(tmp_path / "grades.csv", grades)
        return tmp_path / "capture.jsonl", ledger, table, tmp_path / out

    return write


def grade(number, quality=1, **more):
    return {"request_id": f"r{number}", "quality": quality, **more}


def as_options(paths):
    return [
        x
        for pair in zip(("--capture", "--ledger", "--grades", "--out"), paths, strict=True)
        for x in pair
    ]


@pytest.mark.parametrize("out", ["live.parquet", "live.jsonl", "live.csv"])
def test_fit_reads_the_request_as_the_gateway_did(files, out, prices_file):
    paths = files([entry(0, probability=0.25)], [grade(0, "pass"), grade(0, 0.5)], out=out)
    join_traffic(*paths)
    outcomes = load_outcomes(paths[-1], prices=prices_file)
    grades = outcomes.grades
    assert (outcomes.requests, grades.targets) == ([read_request(BODY)], (CHEAP,))
    assert (grades.quality[0, 0], grades.propensity[0, 0], grades.synthetic) == (0.75, 0.25, False)
    assert paths[-1].stat().st_mode & 0o077 == 0


FAILED_FIRST = [
    call(CHEAP, 500),
    call(STRONG, 200),
]


@pytest.mark.parametrize(
    ("changes", "propensity"),
    [
        pytest.param({"recommended": STRONG}, 0.1, id="explored"),
        pytest.param({"mode": "shadow"}, 1.0, id="shadow-serves-the-first-for-certain"),
        pytest.param({"mode": "shadow", "recommended": STRONG}, 1.0, id="shadow-that-agrees"),
        pytest.param({"attempts": FAILED_FIRST}, None, id="fallback"),
        pytest.param({"recommended": STRONG, "label": "lrp:tool-loop"}, None, id="tool-loop"),
    ],
)
def test_the_grade_and_the_propensity_belong_to_the_served_target(files, changes, propensity):
    served = entry(0, served=STRONG, **{"recommended": CHEAP, "probability": 0.1} | changes)
    join_traffic(*(paths := files([served], [grade(0)])))
    assert pl.read_parquet(paths[-1]).select("model", "propensity").row(0) == ("strong", propensity)


@pytest.mark.parametrize(
    ("arm", "changes", "propensity"),
    [
        pytest.param("routed", {}, 0.75, id="moved"),
        pytest.param("control", {}, 0.25, id="would-have-moved"),
        pytest.param("routed", {"served": STRONG}, 1.0, id="anchor-in-both-arms"),
        pytest.param("control", {"recommended": STRONG}, 1.0, id="would-have-stayed"),
        pytest.param("control", {"label": "lrp:tool-loop"}, None, id="tool-loop"),
    ],
)
def test_under_a_rollout_the_propensity_counts_the_draw_of_the_arm(files, arm, changes, propensity):
    join_traffic(*(paths := files([in_arm(0, arm, chance=0.75, **changes)], [grade(0)])))
    assert pl.read_parquet(paths[-1])["propensity"].to_list() == [propensity]


def test_cache_writes_reach_the_outcome_table(files):
    join_traffic(*(paths := files([entry(0, usage=Usage(900, 100, 0, 600, 200))], [grade(0)])))
    written = pl.read_parquet(paths[-1]).select("cache_write_tokens", "cache_write_1h_tokens")
    assert written.rows() == [(600, 200)]


@pytest.mark.parametrize("store", [write_ledger, write_first_revision])
def test_every_request_that_is_left_out_is_counted(run, files, store, monkeypatch):
    monkeypatch.setattr("lrp.ledger.reader.BATCH_ROWS", 2)
    entries = [entry(0), entry(1), entry(2, served=None), entry(3), entry(4)]
    grades = [grade(0, model="Synthetic/Cheap"), grade(1), grade(2), grade(3, model="x"), grade(9)]
    paths = files(entries, grades, dict.fromkeys(("r0", "r2", "r3", "r4"), BODY), store=store)
    done = run("join", *as_options(paths), "--json")
    assert (done.lines[0]["rows"], set(done.lines[0]["left_out"].values())) == (1, {1})
    assert "No choice in this log was random" in done.stderr


def test_an_answer_that_was_selected_on_its_merits_teaches_nothing(files):
    entries = [entry(0), entry(1, label="lrp:cascade", added_ms=0.0), entry(2, added_ms=3.0)]
    capture, ledger, grades, out = files(entries, [grade(0), grade(1), grade(2)])
    assert join_traffic(capture, ledger, grades, out)["left_out"]["selected_by_a_cascade"] == 2
    assert pl.read_parquet(out)["request_id"].to_list() == ["r0"]
    with pytest.raises(InputError, match="lrp fanout"):
        join_traffic(capture, ledger, write_table(grades, [grade(1)]), out)


def test_synthetic_traffic_stays_synthetic(files, prices_file):
    join_traffic(*(paths := files([entry(0)], [grade(0)], source="synthetic")))
    assert load_outcomes(paths[-1], prices=prices_file).grades.synthetic


@pytest.mark.parametrize(
    ("grades", "bodies", "cause"),
    [
        ([grade(0)], {"elsewhere": BODY}, "does not belong to this ledger"),
        ([grade(5)], None, "No grade in"),
        ([grade(0, 7)], None, "row 2, column 'quality'"),
        ([{"request_id": "r0", "remark": 1}], None, "no column 'quality'"),
    ],
)
def test_files_that_do_not_fit_are_refused_and_nothing_is_written(
    run, files, grades, bodies, cause
):
    done = run("join", *as_options(paths := files([entry(0)], grades, bodies)))
    assert (done.exit_code, paths[-1].exists()) == (1, False)
    assert cause in done.stderr and "secret" not in done.stderr


def test_another_policys_ledger_is_named_as_such(run, files, good):
    done = run("join", *as_options(files([entry(0)], [grade(0)])), "--policy", good)
    assert "does not belong to this policy" in done.stderr


@pytest.mark.parametrize("explore_rate", [0.6, 0.0])
def test_a_fit_on_the_log_finds_the_true_quality_or_says_it_cannot(
    files, good, fit_policy, explore_rate, monkeypatch
):
    dice, live = random.Random(1), Policy.load(good)
    monkeypatch.setattr(random, "random", random.Random(2).random)
    rules = {"explore_rate": explore_rate, "exploration_projects": ["web"]}
    live = Policy.load(good, config=live.config.with_rules("*", **rules))
    entries, grades, bodies = [], [], {}
    for number in range(2100):
        hard = dice.random() < 0.35
        bodies[f"r{number}"] = body = {"input": topical_prompt(hard, dice)}
        chosen = live.route(body, Call(project="web"))
        logged = {"served": chosen.target, "probability": chosen.probability}
        entries.append(entry(number, usage=Usage(25, 40), **logged))
        grades.append(grade(number, int(not hard or chosen.target == STRONG)))
    join_traffic(*(paths := files(entries, grades, bodies)))
    report = json.loads((fit_policy(paths[-1], floor=0.8) / "report.json").read_text())
    summary = report["groups"]["*"]["summary"]
    if explore_rate:
        assert summary["method"] == "doubly_robust" and summary["effective_sample_size"] > 30
        assert summary["quality_vs_anchor"]["value"] == pytest.approx(1, abs=0.02)
        assert summary["saving"]["value"] == pytest.approx(0.65 * 0.9, abs=0.08)
    else:
        assert summary["no_estimate"] and summary["saving"] is None
