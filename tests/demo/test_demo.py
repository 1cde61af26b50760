import json
import socket

import pytest

from lrp.demo import assistant
from lrp.demo.pipeline import WORK_FOLDER, _clear
from lrp.demo.upstream import ReceivedCall
from lrp.dialects.request import read_request


@pytest.fixture
def loopback_only(monkeypatch):
    connect = socket.socket.connect

    def guarded(self, address):
        assert self.family == socket.AF_UNIX or address[0] == "127.0.0.1"
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", guarded)


@pytest.mark.slow
def test_the_demo_saves_with_no_key_and_says_that_it_is_synthetic(
    run, tmp_path, monkeypatch, loopback_only
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # so there is no bubblewrap
    result = run("demo")
    assert result.exit_code == 0
    assert "synthetic" in result.stdout.splitlines()[0]
    assert "lrp-demo/report.html" in result.stdout
    assert (tmp_path / "lrp-demo/report.html").exists()
    routed = [line.split()[0] for line in result.stdout.splitlines()[3:8]]
    assert (routed[0], routed[-1], set(routed)) == ("small", "large", {"small", "medium", "large"})
    summary = json.loads((tmp_path / "lrp-demo/report.json").read_text())["groups"]["*"]["summary"]
    assert summary["saving"]["low"] > 0.4
    assert summary["quality_vs_anchor"]["value"] > 0.97


@pytest.mark.slow
def test_the_case_study_matches_the_oracle_fails_two_gates_and_repeats(run, tmp_path):
    reports = []
    for _ in range(2):  # each run makes every call anew
        assert run("demo", "--scenario", "case-study", "--out", tmp_path).exit_code == 0
        reports.append(json.loads((tmp_path / "report.json").read_text()))
    assert reports[0]["bundle_version"] == reports[1]["bundle_version"]
    group = reports[0]["groups"]["*"]
    learned, oracle = group["baselines"]["lrp"], group["baselines"]["oracle"]
    assert learned["quality_mean"] == oracle["quality_mean"] == 1
    assert learned["cost_total_usd"] == pytest.approx(oracle["cost_total_usd"])
    assert learned["cost_vs_anchor"]["value"] == pytest.approx(0.993, abs=0.002)
    failed = {name for name, gate in group["gates"].items() if not gate["passed"]}
    assert failed == {"cost_vs_anchor", "real_data_and_embedding"}


@pytest.mark.parametrize(
    "name", ["lrp.yaml", "ledger.db", f"{WORK_FOLDER}/notes.txt", f"{WORK_FOLDER}/README.txt"]
)
def test_the_demo_leaves_a_users_files_alone(run, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("Mine")
    result = run("demo", "--out", tmp_path)
    assert (result.exit_code, "did not make" in result.stderr) == (1, True)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["Mine"]


def test_the_demo_leaves_a_file_that_was_added_to_its_folder(run, tmp_path):
    (mine := _clear(tmp_path) / "notes.txt").write_text("Mine")
    assert "did not make" in run("demo", "--out", tmp_path).stderr
    assert mine.read_text() == "Mine"


def test_the_demo_leaves_a_policy_that_was_fitted_over_it(run, tmp_path):
    _clear(tmp_path)
    rows = (f"Question {n},{model},{n % 2},0.1" for n in range(400) for model in ("a", "b"))
    (table := tmp_path / "mine.csv").write_text("\n".join(["prompt,model,quality,cost_usd", *rows]))
    assert run("fit", table, "--out", tmp_path, "--synthetic").exit_code == 0
    assert "did not make" in run("demo", "--out", tmp_path).stderr


def test_the_examples_are_new_and_the_mock_answers_any_prompt():
    scenario = assistant.scenario()
    assert not {task.prompt for task in scenario.examples} & {t.prompt for t in scenario.tasks}
    call = ReceivedCall("openai-chat", "", "small", {}, {}, read_request("Something else"))
    assert "mock model small" in scenario.answer(call).text
