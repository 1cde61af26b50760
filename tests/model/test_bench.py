import shutil

from lrp.runtime import timing
from tests.support.workloads import write_table


def test_bench_times_every_stage_at_every_size(run, policy_dir):
    (report,) = run("bench", policy_dir, "--count", 3, "--json").lines
    assert report["limit_ms"] == {"embedding": 15, "features": 40, "total": 200}
    assert [each["requests"] > 0 for each in report["runs"]] == [True] * len(timing.SAMPLE_SIZES)
    for each in report["runs"]:
        medians = each["p50_ms"]
        assert 0 < medians["embedding"] <= medians["features"] <= medians["total"]


def test_bench_takes_ones_own_requests_and_deadline_and_shows_no_content(run, policy_dir, tmp_path):
    folder = shutil.copytree(policy_dir, tmp_path / "policy")
    with (folder / "lrp.yaml").open("a") as config:
        config.write("deadline_ms: 4321\n")
    table = write_table(tmp_path / "prompts.csv", [{"prompt": f"secret {n}"} for n in range(4)])
    done = run("bench", folder, "--requests", table)
    assert done.exit_code == 0
    assert "your requests" in done.stdout
    assert "4321" in done.stdout
    assert "secret" not in done.stdout + done.stderr


def test_a_stage_over_its_budget_is_named(run, policy_dir, monkeypatch):
    monkeypatch.setattr(timing, "EMBEDDING_BUDGET_MS", 0.0)
    assert "Over the 0 ms budget: embedding" in run("bench", policy_dir, "--count", 1).stdout
