import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lrp import Policy
from lrp.lifecycle.promote import promote, rollback
from lrp.lifecycle.store import Store
from tests.support.entries import CHEAP, START, STRONG, entry, write_ledger
from tests.support.sidecar import Sidecar, route_body, version_in, wait_for


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def live_version(store):
    return Policy.load(store).version


def waivers(folder):
    failed = json.loads((folder / "report.json").read_text())["failed_gates"]
    return [word for gate in failed for word in ("--waive", gate)]


def test_a_policy_that_passes_goes_live_as_a_copy_of_its_own_files(run, good, copy_of, store):
    source = copy_of(good)
    (source / "prompts.csv").write_text("private")
    done = run("promote", source, "--to", store)
    shutil.rmtree(source)
    assert (done.exit_code, live_version(store)) == (0, version_in(good))
    assert "24 hours in shadow" in done.stdout
    assert not list(store.rglob("prompts.csv"))


def test_promoting_the_live_policy_again_changes_nothing(good, store):
    promote(good, store)
    assert promote(good, store).status == "unchanged"
    assert len(Store(store).history()) == 1


def test_promoting_again_mends_a_damaged_live_release(good, store):
    (store / promote(good, store).release / "bundle" / "manifest.json").write_text("{}")
    assert (promote(good, store).status, live_version(store)) == ("promoted", version_in(good))


def test_a_dry_run_and_a_refusal_leave_no_store(run, good, stingy, store):
    assert run("promote", good, "--to", store, "--dry-run", "--json").lines[0]["status"] == "ready"
    done = run("promote", stingy, "--to", store, "--json")
    assert (done.exit_code, done.lines[0]["status"]) == (1, "refused")
    assert "quality_vs_anchor failed" in done.stderr
    assert not store.exists()


def test_a_waiver_covers_one_gate_and_goes_on_the_record(run, stingy, store):
    command = "promote", stingy, "--to", store
    assert run(*command, *waivers(stingy)).exit_code == 2
    assert "no gate 'quality'" in run(*command, "--waive", "quality", "--reason", "x").stderr
    assert run(*command, *waivers(stingy)[:2], "--reason", "drafts only").exit_code == 1
    assert run(*command, *waivers(stingy), "--reason", "drafts only").exit_code == 0
    (event,) = run("history", store, "--json").lines[0]["events"]
    assert (set(event["waived"]), event["reason"]) == (set(waivers(stingy)[1::2]), "drafts only")
    assert "drafts only" in run("history", store).stdout


def test_synthetic_data_cannot_be_waived_or_edited_away(run, policy_dir, copy_of, store):
    folder = copy_of(policy_dir)
    done = run("promote", folder, "--to", store, *waivers(folder), "--reason", "a trial")
    assert (done.exit_code, "synthetic" in done.stderr) == (1, True)
    report = (folder / "report.json").read_text().replace('"passed": false', '"passed": true')
    edited = json.loads(report) | {"synthetic": False, "promotion_pass": True}
    (folder / "report.json").write_text(json.dumps(edited))
    assert "synthetic" in promote(folder, store).refusals[0]


def test_an_edited_config_needs_a_new_report(run, good, copy_of, store):
    folder = copy_of(good)
    with (folder / "lrp.yaml").open("a") as file:
        file.write("context_windows: {cheap: 100000}\n")
    assert "not of this config" in run("promote", folder, "--to", store).stderr
    run("eval", folder)
    assert run("promote", folder, "--to", store).exit_code == 0


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("report.json", None, "report is of bundle"),
        ("report.json", "[]", "is not a report"),
        ("bundle/manifest.json", None, "has changed"),
        ("lrp.yaml", "groups: {'*': {qualty_floor: 1}}", "qualty_floor"),
    ],
)
def test_mismatched_parts_are_refused(run, good, other, copy_of, store, file, text, cause):
    promote(other, store)
    folder = copy_of(good)
    (folder / file).write_text(text or (other / file).read_text())
    done = run("promote", folder, "--to", store)
    assert (done.exit_code, live_version(store)) == (1, version_in(other))
    assert cause in done.stderr


def test_a_policy_folder_is_not_made_a_store(run, good, copy_of):
    assert "is a policy, not a store" in run("promote", good, "--to", copy_of(good)).stderr


@pytest.mark.parametrize("names", [["history.jsonl"], ["current"], ["current", "history.jsonl"]])
def test_a_folder_of_someone_elses_files_is_left_alone(run, good, tmp_path, names):
    for name in names:
        (tmp_path / name).write_text("mine")
    assert "not a store's" in run("promote", good, "--to", tmp_path).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"] * len(names)


def test_a_store_is_not_made_inside_a_bundle(run, good, copy_of):
    folder = copy_of(good)
    assert "is in a bundle" in run("promote", folder, "--to", folder / "bundle" / "store").stderr


def test_a_signature_is_checked_and_carried_along(run, good, copy_of, store, tmp_path):
    folder, key, trust = copy_of(good), tmp_path / "key", tmp_path / "trust.json"
    promote(folder, store)
    run("keygen", "--key", key, "--key-id", "one", "--trust", trust)
    command = "promote", folder, "--to", store, "--trust", trust, "--require-signed"
    assert "is not signed" in run(*command).stderr
    run("sign-bundle", "--bundle", folder / "bundle", "--key", key, "--key-id", "one")
    assert run(*command).exit_code == 0
    assert Policy.load(store, trust=trust).bundle.signed_by == "one"
    assert "is not signed" in run("rollback", store, "--trust", trust, "--require-signed").stderr


def traffic(good, hours, step=1):
    usual = {"bundle_version": version_in(good), "dialect": "openai-chat", "policy_ms": 0.5}
    shadow = {"mode": "shadow", "served": STRONG, "recommended": CHEAP} | usual
    hourly = [entry(n, started_at=START + 3600 * n, **shadow) for n in range(0, hours + 1, step)]
    return [*hourly, entry(999, **usual)]


@pytest.mark.parametrize(
    ("entries", "unmet"),
    [
        pytest.param(lambda good: traffic(good, 24), [], id="a-full-day"),
        pytest.param(lambda good: traffic(good, 23), ["shadow"], id="an-hour-short"),
        pytest.param(lambda good: traffic(good, 100, 100), ["shadow"], id="two-bursts"),
        pytest.param(lambda good: traffic(good, 24)[:-1], ["smoke_test"], id="cheap-never-called"),
    ],
)
def test_the_ledger_settles_the_checklist(good, store, tmp_path, entries, unmet):
    ledger = write_ledger(tmp_path / "ledger.db", entries(good))
    verdict = promote(good, store, ledger=ledger, strict=True)
    assert [item.name for item in verdict.checklist if item.status != "ok"] == unmet
    assert verdict.status == ("refused" if unmet else "promoted")
    assert not promote(good, store, ledger=ledger).refusals


def test_the_ledger_of_another_policy_is_named_as_such(run, good, other, store, tmp_path):
    ledger = write_ledger(tmp_path / "ledger.db", traffic(other, 24))
    done = run("promote", good, "--to", store, "--ledger", ledger)
    assert "does not belong to this policy" in done.stderr and version_in(other) in done.stderr
    assert not store.exists()


def test_rollback_retraces_promotions_and_skips_what_was_rolled_back(run, good, other, store):
    first, second = promote(good, store).release, promote(other, store).release
    assert run("rollback", store, "--json").lines[0]["release"] == first
    promote(other, store)
    assert (rollback(store).release, live_version(store)) == (first, version_in(good))
    assert "none to go back to" in run("rollback", store).stderr
    assert rollback(store, to="2").release == second
    assert "was ever live" in run("rollback", store, "--to", "9").stderr


def test_rollback_goes_past_deleted_releases(run, good, other, store):
    first, second, third, _ = (promote(each, store).release for each in (good, other) * 2)
    for release in (second, third):
        shutil.rmtree(store / release)
    assert "has been deleted" in run("rollback", store, "--to", "3").stderr
    assert rollback(store).release == first
    promote(other, store)
    shutil.rmtree(store / first)
    assert "were deleted" in run("rollback", store).stderr


def test_a_deleted_release_keeps_its_number(good, other, store):
    promote(good, store)
    second = promote(other, store).release
    rollback(store)
    shutil.rmtree(store / second)
    assert promote(other, store).release.startswith("releases/0003-")


def test_rollback_refuses_a_release_that_has_changed(run, good, other, store):
    first = promote(good, store).release
    promote(other, store)
    (store / first / "lrp.yaml").write_text("groups: {'*': {quality_floor: 0}}")
    assert "has changed since it was approved" in run("rollback", store).stderr
    assert live_version(store) == version_in(other)


def test_promotions_at_the_same_time_take_turns(good, other, store):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(promote, (good, other), (store, store)))
    first, second = Store(store).history()
    assert (second.previous, second.release) == (first.release, Store(store).live)


CRASHES = """
import os, shutil, sys
from pathlib import Path
from lrp.lifecycle.promote import promote

policy, store = map(Path, sys.argv[1:])
for step in range(1, 1000):
    copy = shutil.copytree(store, store.with_name(f"crash-{step}"))
    if os.fork() == 0:
        left = [step]

        def crash_before_a_change(event, arguments):
            if event in ("os.rename", "os.mkdir", "shutil.copyfile"):
                left[0] -= 1
                if not left[0]:
                    os._exit(9)

        sys.addaudithook(crash_before_a_change)
        promote(policy, copy)
        os._exit(0)
    if os.wait()[1] == 0:
        break
"""


@pytest.mark.slow
def test_a_crash_at_any_step_leaves_a_whole_policy_live_and_on_the_record(good, other, store):
    promote(good, store)
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", CRASHES, other, store], env=environment, check=True)
    crashed = sorted(store.parent.glob("crash-*"), key=lambda path: int(path.name[6:]))
    versions = [live_version(copy) for copy in crashed]
    assert [v for v, _ in itertools.groupby(versions)] == [version_in(good), version_in(other)]
    assert versions.count(version_in(good)) > 5
    for copy, version in zip(crashed, versions, strict=True):
        assert Store(copy).history()[-1].bundle_version == version
        promote(other, copy)
        assert rollback(copy).bundle_version == version_in(good)


@pytest.mark.slow
def test_the_sidecar_follows_a_promotion_and_a_rollback_with_no_failed_request(good, other, store):
    promote(good, store)
    with Sidecar(store) as sidecar, ThreadPoolExecutor(1) as pool:
        for change, folder in (
            (lambda: promote(other, store), other),
            (lambda: rollback(store), good),
        ):
            changed, wanted = pool.submit(change), version_in(folder)
            wait_for(lambda v=wanted: sidecar.route(route_body(detail=True))["bundleVersion"] == v)
            changed.result()
