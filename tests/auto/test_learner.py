"""The learner with the real stages, embedding and fit. The tests put the turns in its queue."""

import asyncio
import fcntl
import os
import signal
import stat
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager

import pytest
from msgspec.structs import replace

import lrp
from lrp.demo.upstream import Reply
from lrp.lifecycle.auto import batches, lease
from lrp.lifecycle.auto.learner import learn
from lrp.lifecycle.auto.retention import KEPT_S, delete_expired
from lrp.lifecycle.auto.state import steerings
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.graded import read_graded
from lrp.site.samples import add_samples, count_samples
from lrp.site.spending import spent_by_group, used_today
from tests.auto.world import (
    CHEAP_USD,
    GRADER,
    PATIENCE_S,
    report,
    setup_of,
    start_learner,
    turn,
    until,
)
from tests.support.sidecar import wait_for

pytestmark = pytest.mark.slow
THREE = ("strong", "cheap", "other")


@contextmanager
def learning(setup):
    """Run a learner on a thread of this process."""
    loop, stop = asyncio.new_event_loop(), asyncio.Event()
    thread = threading.Thread(target=loop.run_until_complete, args=[learn(setup, stop, int)])
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        loop.close()


def work_off(database, turns):
    add_samples(database, turns)
    until(lambda: not count_samples(database))


def state(database):
    return steerings(database)["chat"]


def stored(database):
    return list(read_graded(database, "chat", state(database).settings.method))


def waiting_for(database):
    found = report(database.site)
    return found.groups[0].waiting_for if found and found.groups else ""


def holds(site, text):
    return any(
        text.encode() in file.read_bytes() for file in site.path.rglob("*") if file.is_file()
    )


def text_of(sampled):
    return sampled.request.raw["messages"][0]["content"]


def test_it_buys_only_what_is_allowed_harmless_and_not_served_already(database, folder, provider):
    hosted = {"tools": [{"type": "web_search"}]}
    turns = [turn(), turn(allowed=("strong", "other")), turn(served="cheap")]
    turns += [turn(allowed=("strong",)), turn(allowed=("cheap", "other")), turn(body=hosted)]

    with learning(setup_of(folder, provider.url, THREE)):
        work_off(database, turns)

    asked = [{c.model for c in provider.calls if c.prompt == text_of(each)} for each in turns]
    assert asked == [{"cheap", "other"}, {"other"}, {"strong", "other"}, set(), set(), set()]
    assert state(database).graded == len(stored(database)) == 3
    assert spent_by_group(database)["chat"] == pytest.approx(provider.billing.total_usd)
    assert not list(folder.scratch.glob("*/"))
    assert report(folder).stopped


def test_a_judges_calls_are_part_of_the_spend(database, folder, provider):
    with learning(setup_of(folder, provider.url, judge=True)):
        work_off(database, [turn() for _ in range(5)])

    assert Counter(call.model for call in provider.calls) == {"cheap": 5, "wise": 10, "strong": 5}
    assert {row.method for rows in stored(database) for row in rows.judgments} == {
        "pairwise_vs_anchor:v1"
    }
    assert spent_by_group(database)["chat"] == pytest.approx(provider.billing.total_usd)


def test_a_policy_waits_for_a_person_and_leaves_when_the_grader_changes(
    database, folder, provider, run, tmp_path
):
    with learning(setup_of(folder, provider.url, approve=True)):
        work_off(database, [turn() for _ in range(600)])
    assert state(database).progress().stage == "awaiting_approval"
    assert provider.count < 500  # the rest of the backlog is not needed
    assert database.controls()["chat"].policy is None

    assert "approved" in run("approve", folder.path).stdout
    policy = lrp.Policy.load(folder.policy(database.controls()["chat"].policy))
    assert policy.route(text_of(turn())).model == "cheap"
    assert run("export", folder.path, "--out", tmp_path / "rows").exit_code == 0
    assert lrp.fit(tmp_path / "rows", tmp_path / "own", synthetic=True).report["data"]["requests"]

    with learning(setup_of(folder, provider.url, grader=GRADER.replace("Right", "Right,"))):
        until(lambda: not database.controls()["chat"].policy)
    assert database.changes()[-1].action == "rollback"
    assert not stored(database)
    delete_expired(database, time.time())
    assert not list(folder.path.glob("policies/*"))


def test_a_busy_key_leaves_part_of_the_budget_to_one_that_comes_later(database, folder, provider):
    budget = 60 * CHEAP_USD
    with learning(setup_of(folder, provider.url, daily_budget_usd=budget)):
        work_off(database, [turn("quiet"), *(turn("busy") for _ in range(300))])
        until(lambda: report(folder).budget_exhausted or time.time() % 86_400 > 70_000)
        add_samples(database, [late := turn("quiet")])
        if time.time() % 86_400 < 70_000:  # what is kept is freed towards midnight
            until(lambda: any(call.prompt == text_of(late) for call in provider.calls))

    assert budget / 2 <= provider.billing.total_usd <= budget


@pytest.mark.parametrize(
    ("fault", "grader", "said"),
    [
        pytest.param(Reply(status=404), GRADER, "Calls to cheap end in http_404", id="no-model"),
        pytest.param(Reply(status=401), GRADER, "Check the key", id="wrong-key"),
        pytest.param(None, "def grade(a, b):\n    1 / 0\n", "ZeroDivisionError at", id="grader"),
    ],
)
def test_what_fails_is_named_and_stops_the_buying(database, folder, provider, fault, grader, said):
    provider.answer.faults["cheap"] = fault
    with learning(setup_of(folder, provider.url, grader=grader)):
        add_samples(database, [turn() for _ in range(300)])
        until(lambda: said in waiting_for(database))
        assert said in report(folder).trouble
        assert provider.count < 30
        if fault:
            provider.answer.faults.clear()
            until(lambda: state(database).graded and not report(folder).trouble)


def test_a_candidate_that_is_down_does_not_hold_up_the_others(database, folder, provider):
    provider.answer.faults["other"] = Reply(status=404)
    with learning(setup_of(folder, provider.url, THREE)):
        work_off(database, [turn() for _ in range(40)])

    assert state(database).graded == 40
    assert {row.target.model for rows in stored(database) for row in rows.responses} == {*THREE[:2]}


def test_a_model_that_hangs_is_named_long_before_its_time_is_up(
    database, folder, provider, monkeypatch
):
    monkeypatch.setattr(batches, "SILENT_S", 0)
    provider.delay = 600
    with learning(setup_of(folder, provider.url)):
        add_samples(database, [turn()])
        until(lambda: "No answer has come from cheap" in waiting_for(database))
        assert "The first fit needs 100" in waiting_for(database)


def test_a_disk_that_takes_no_files_is_named_and_costs_nothing(database, folder, provider):
    folder.scratch.write_text("in the way")
    with learning(setup_of(folder, provider.url)):
        add_samples(database, [turn()])
        until(lambda: "cannot use its files" in waiting_for(database))
        assert not provider.count
        folder.scratch.unlink()
        until(lambda: state(database).graded)


def test_content_is_private_and_goes_after_thirty_days_or_a_purge(database, folder, provider, run):
    with learning(setup_of(folder, provider.url)):
        work_off(database, [old := turn(at=time.time() - 600), new := turn()])
        files = [file for file in folder.path.rglob("*") if file.name != ".gitignore"]
        assert stat.S_IMODE(folder.path.stat().st_mode) == 0o700
        assert not [f for f in files if f.suffix == ".db" and f.stat().st_mode & 0o077]

        delete_expired(database, time.time() + KEPT_S - 300)
        assert (holds(folder, text_of(old)), holds(folder, text_of(new))) == (False, True)

        provider.delay = 600
        add_samples(database, [in_flight := turn()])
        until(lambda: provider.count == 3)
        assert run("purge", folder.path).stdout.startswith("Deleted 2 requests")
        provider.delay = 0
        until(lambda: not list(folder.scratch.glob("*/")))
    assert not any(holds(folder, text_of(each)) for each in (new, in_flight))


def test_a_pause_needs_no_learner_and_outlasts_a_restart(database, folder, provider, run):
    with learning(setup_of(folder, provider.url)):
        work_off(database, [turn()])
    assert "paused" in run("pause", folder.path).stdout
    assert report(folder).groups[0].stage == "paused"
    assert database.controls()["chat"].learn_rate == 0

    add_samples(database, [turn()])
    with learning(setup_of(folder, provider.url)):
        until(lambda: not report(folder).stopped)
        assert provider.count == 1
        assert run("resume", folder.path).exit_code == 0
        until(lambda: state(database).graded == 2)


def test_kills_neither_pass_the_budget_nor_forfeit_it(database, folder, provider):
    setup = setup_of(folder, provider.url, daily_budget_usd=(budget := 90 * CHEAP_USD))
    add_samples(database, [turn(f"key{number % 9}") for number in range(300)])
    for _ in range(2):
        provider.delay, before = 600, provider.count
        with start_learner(setup) as process:
            until(lambda: provider.count > before)  # noqa: B023
            process.kill()
    assert any(holds(folder, call.prompt) for call in provider.calls)

    provider.delay = 0
    with learning(setup):
        until(lambda: report(folder).budget_exhausted)
    assert 0.6 * budget <= provider.billing.total_usd <= spent_by_group(database)["chat"] <= budget
    held = sum(used_today(database, time.time()).values())
    assert held == pytest.approx(spent_by_group(database)["chat"])
    assert not list(folder.scratch.glob("*/"))


def test_a_learner_that_froze_as_it_wrote_does_not_hold_up_a_pause(database, folder, provider, run):
    def freeze_in_a_transaction():
        process.send_signal(signal.SIGCONT)
        time.sleep(0.003)
        process.send_signal(signal.SIGSTOP)
        return is_locked(folder.database.parent)

    with start_learner(setup_of(folder, provider.url)) as process:
        try:
            until(lambda: report(folder))
            add_samples(database, [turn(allowed=()) for _ in range(3000)])
            wait_for(freeze_in_a_transaction, PATIENCE_S)
            assert run("pause", folder.path).exit_code == 0
        finally:
            process.kill()
    assert report(folder).groups[0].stage == "paused"


def is_locked(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def test_on_postgresql_one_learner_works_and_another_takes_over_from_a_frozen_one(
    postgres, tmp_path, provider, monkeypatch
):
    first, second = Site(tmp_path / "first"), Site(tmp_path / "second")
    SiteDatabase.create(second, url := postgres.create_database()).close()
    setup = setup_of(first, provider.url)
    with closing(SiteDatabase.create(first, url)) as database, start_learner(setup) as process:
        try:
            until(lambda: report(first))
            monkeypatch.setattr(lease, "LEASE_S", 1e9)
            with learning(replace(setup, site=str(second.path), name="second")):
                work_off(database, [turn() for _ in range(20)])
                assert not second.scratch.exists()

                process.send_signal(signal.SIGSTOP)
                monkeypatch.setattr(lease, "LEASE_S", 1)
                work_off(database, [turn() for _ in range(20)])
                process.send_signal(signal.SIGCONT)
                assert process.wait(PATIENCE_S) == 0
        finally:
            process.kill()
        assert state(database).graded == provider.count == 40
