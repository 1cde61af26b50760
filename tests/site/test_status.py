"""`lrp status`, and the figures that the page and the metrics share with it."""

import subprocess
import sys
import time
from contextlib import closing
from itertools import pairwise

import pytest
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from lrp.evaluate.intervals import Measure
from lrp.ledger.report.schema import MeasuredSaving
from lrp.site import measuring, wording
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.measuring import compare_feedback
from lrp.site.messages import TaskFeedback
from lrp.site.metrics import site_metrics
from lrp.site.overview import Balance, SiteStatus
from lrp.site.reporter import record_status
from lrp.site.spending import DAY_S
from lrp.site.timeline import MOST_MOMENTS, TIMELINE, Moment, extended, wait_for_grades
from tests.support.cli import run_cli
from tests.support.entries import rollout, write_ledger
from tests.support.sites import change, progress, report, spend

KEPT = Measure(0.99, 0.98, 1.0)


def status_of(database):
    return run_cli("status", database.site.path, "--json").lines[0]


def said_of(database):
    return " ".join(run_cli("status", database.site.path).stdout.split())


def moment(at, graded=0, usd=0.0, share=0.0):
    nothing = Measure(0, 0, 0)
    return Moment(at=at, graded=graded, share=share, learning_spend_usd=usd, saving_usd=nothing)


def feedback(conversation, outcome, *, routed=True, request_id=None, policy="p1"):
    about = {"conversation": conversation, "request_id": request_id, "outcome": outcome}
    return TaskFeedback(at=1.0, group="auto", key="k", policy=policy, routed=routed, **about)


def test_a_site_that_has_only_just_been_made_has_a_status(database):
    found = status_of(database)
    figures = [found[key] for key in ("stage", "graded", "learning_spend_usd", "saving_usd")]
    assert (figures, found["learner"]) == (["learning", 0, 0, 0], "starting")
    assert said_of(database).startswith("No saving is measured yet. Learning has cost $0.00.")


@pytest.mark.parametrize("name", ["missing", "folder", "file"])
def test_what_is_no_site_is_said_to_be_none_and_is_left_alone(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    result = run_cli("status", tmp_path / name)
    assert (result.exit_code, "is not a site" in result.stderr) == (1, True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "folder"]


def test_a_ledger_that_no_gateway_has_written_yet_is_no_error(tmp_path):
    with closing(SiteDatabase.create(Site(tmp_path / "site"))) as database:
        assert status_of(database)["requests"] == 0
        database.site.ledger.unlink()
        assert status_of(database)["requests"] == 0


def test_before_anything_is_routed_the_saving_is_minus_the_learning_spend(database):
    report(database, progress(graded=40))
    spend(database, 0.5, at=time.time() - 2 * DAY_S)
    spend(database, 0.25)
    found = status_of(database)
    assert (found["saving_usd"], found["spent_today_usd"], found["graded"]) == (-0.75, 0.25, 40)
    assert (found["saving_measured"], found["saving_interval_usd"]) == (False, None)


def test_the_saving_is_measured_and_net_with_no_process_running(database):
    report(database, progress("ramping", share=0.5, tool_share=0.5, quality=KEPT), at=1.0)
    write_ledger(database.site.ledger_location, rollout(100, 30, workload="code"))
    spend(database, 0.25)
    database.add_feedback(feedback("a", 1.0))
    database.add_change(change("promote", "It kept 99%."))
    found, said = status_of(database), said_of(database)
    assert (found["saving_usd"], found["gross_saving_usd"]) == (approx(0.65), approx(0.9))
    assert (found["saving_share"], found["learner"]) == (approx(0.5), "silent")
    assert found["saving_interval_usd"][0] < 0.65 < found["saving_interval_usd"][1]
    assert found["groups"][0]["quality"] == {"value": 0.99, "low": 0.98, "high": 1.0}
    for words in (
        "Routing has saved $0.6500, after what learning cost.",
        "auto: ramping",
        "quality is not being checked",
        "code 130 $0.4000 $0.9000",
        "Routed 1 100.0%",
        "Promoted It kept 99%.",
    ):
        assert words in said


def test_several_groups_give_totals_and_the_least_advanced_stage(database):
    stages = {"a": "live", "b": "confirming", "c": "nothing_to_save"}
    used = (progress(stage, name, graded=10) for name, stage in stages.items())
    report(database, *used, progress("learning", "never called"))
    spend(database, 1.0, group="a")
    spend(database, 2.0, group="no longer configured")
    found = status_of(database)
    assert (found["stage"], found["graded"], found["saving_usd"]) == ("confirming", 30, -3)
    assert [group["saving_usd"] for group in found["groups"]] == [-1, 0, 0, 0]


def test_a_name_cannot_rewrite_the_terminal(database):
    report(database, progress(group="a\x1b[2Jb", quality_by_workload={"c\x1b[2J": KEPT}))
    assert "a?[2Jb" in (said := said_of(database)) and "\x1b" not in said


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (Measure(5, 3, 7), "has saved $4.00, after"),
        (Measure(5, 0.5, 9), "may have saved about $4.00"),
        (Measure(0.5, 0.25, 2), "not yet the $1.00"),
        (Measure(0.5, -1, 2), "no clear saving"),
        (Measure(-3, -4, -2), "has lost $3.00"),
    ],
)
def test_the_headline_claims_no_more_than_the_interval(saved, words):
    assert words in wording.headline(Balance(MeasuredSaving(saving_usd=saved), 1.0))


def test_a_small_ledger_is_always_fresh_and_a_large_one_is_left_to_the_learner(
    database, monkeypatch
):
    write_ledger(database.site.ledger_location, rollout(100, 30))
    monkeypatch.setattr(measuring, "REST", 1e9)
    record_status(database)
    write_ledger(database.site.ledger_location, rollout(100, 0, first=1000))
    assert status_of(database)["saving_usd"] == approx(1.8)
    monkeypatch.setattr(measuring, "_QUICK_REQUESTS", 100)
    assert status_of(database)["saving_usd"] == approx(0.9)
    monkeypatch.setattr(measuring, "REST", 0)  # the learner is overdue
    assert status_of(database)["saving_usd"] == approx(1.8)


@pytest.mark.slow
def test_polling_an_unchanged_site_imports_nothing_slow(tmp_path):
    with closing(SiteDatabase.create(Site(tmp_path / "site"))) as database:
        write_ledger(database.site.ledger_location, rollout(30, 30))
        report(database, progress())
        record_status(database)
    command = [sys.executable, "-X", "importtime", "-m", "lrp", "status", tmp_path / "site"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "Routing has saved" in run.stdout and "sqlalchemy" in imported
    assert not imported & {"polars", "scipy", "matplotlib", "litellm"}


@pytest.mark.parametrize(
    ("left_usd", "expected"),
    [
        pytest.param(5.0, (200, False), id="the-traffic"),
        pytest.param(1.0, (DAY_S - 1100, True), id="tomorrows-budget"),
    ],
)
def test_the_wait_follows_the_latest_grades_and_the_budget(left_usd, expected):
    timeline = [moment(0), moment(1000, 10, 0.1), moment(1090, 100, 1.0)]
    now = moment(1100, 110, 1.1)
    assert wait_for_grades(200, timeline, now, budget_usd=5, left_usd=left_usd) == expected
    assert wait_for_grades(1200, timeline, now, budget_usd=5, left_usd=0)[0] == 3 * DAY_S - 1100
    assert wait_for_grades(200, [moment(0)], moment(9), budget_usd=5, left_usd=5) is None


def test_the_wait_is_told_only_while_the_learner_runs(database):
    database.put(TIMELINE + "auto", [moment(time.time() - 600)])
    report(database, waiting := progress(graded=50, grades_needed=100))
    assert "grades. At the recent rate, that takes about 20 minutes." in said_of(database)
    report(database, waiting, stopped=True)
    assert status_of(database)["groups"][0]["wait_s"] is None


def test_the_timeline_grows_only_with_news(database):
    for graded in (0, 0, 5, 5):
        report(database, progress(graded=graded))
        record_status(database)
    assert [each.graded for each in SiteStatus.read(database).groups[0].timeline] == [0, 5]


def test_a_long_timeline_stays_small_and_keeps_its_start_and_its_steps():
    timeline = []
    for at in range(2000):
        timeline = extended(timeline, moment(at, share=0.5 * (at >= 777)))
    times = [each.at for each in timeline]
    assert (len(times), times[0], times[-1]) == (MOST_MOMENTS, 0, 1999)
    assert {776, 777} <= set(times)
    assert max(b - a for a, b in pairwise(times)) < 30


def test_feedback_counts_each_conversation_once_under_the_latest_policy():
    arms = compare_feedback(
        [
            feedback("old", 0.0, policy="p0"),
            *(feedback("parts", n % 2, request_id=str(n)) for n in range(10)),
            feedback("whole", 0.0, request_id="r"),
            feedback("whole", 1.0),
            feedback("control", 1.0, routed=False),
            feedback("no policy", 0.0, routed=False, policy=None),
        ]
    )["auto"]
    assert (arms["routed"].conversations, arms["routed"].outcome.value) == (2, 0.75)
    assert (arms["control"].outcome.value, arms["control"].outcome.low) == (1, approx(0.21, 0.05))


def test_the_metrics_say_what_the_status_does(database):
    name = 'a"\n}'
    report(database, progress("live", name, share=0.95, graded=7, quality=KEPT), at=1.0)
    spend(database, 0.5, group=name)
    for action in ("promote", "rollback", "promote"):
        database.add_change(change(action, group=name))
    text = site_metrics(database).decode()
    found = {
        (sample.name.removeprefix("lrp_auto_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert found.items() >= {
        (("stage", name, "live"), 1),
        (("stage", name, "learning"), 0),
        (("share", name), 0.95),
        (("graded_total", name), 7),
        (("saving_usd", name, "value"), -0.5),
        (("quality", name, "low"), 0.98),
        (("promotions_total", name), 2),
        (("rollbacks_total", name), 1),
        (("learner_up",), 0),
        (("learner_heartbeat_timestamp_seconds",), 1),
    }
    database.put("learner", "not a report")
    assert b"lrp_auto_up 0" in site_metrics(database)
