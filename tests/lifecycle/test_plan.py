import pytest

from lrp.lifecycle.plan import plan
from lrp.outcomes.rows import RequestRow, read_rows
from lrp.outcomes.split import split_of
from tests.lifecycle.conftest import CHANCES
from tests.support.workloads import easy_and_hard, write_table


@pytest.fixture
def pool(tmp_path):
    """400 requests that the policy was graded on, then 100 that are new."""
    new = [row | {"request_id": f"new-{row['request_id']}"} for row in easy_and_hard(100, seed=3)]
    return write_table(tmp_path / "pool.csv", easy_and_hard(400, chances=CHANCES) + new)


def test_250_requests_are_graded_ones_with_enough_for_training(run, good, pool, tmp_path):
    done = run("plan", good, "--requests", pool, "--out", out := tmp_path / "plan.jsonl")
    rows = read_rows(out, RequestRow)
    assert (done.exit_code, done.stderr, len(rows)) == (0, "", 250)
    assert not any(row.request_id.startswith("new") for row in rows)
    assert (split_of([row.session_key for row in rows], 42) != "test").sum() >= 200
    assert out.stat().st_mode & 0o077 == 0


def test_a_larger_plan_starts_with_the_smaller_and_a_seed_changes_it(good, pool, tmp_path):
    out = tmp_path / "plan.jsonl"
    small, large = plan(good, pool, 50, out), plan(good, pool, 600, out)
    assert large["request_ids"][:50] == small["request_ids"]
    assert plan(good, pool, 50, out, seed=1)["request_ids"] != small["request_ids"]
    assert "needs 200" in small["notes"][0]
    assert "only 500 distinct" in large["notes"][0] and "100 of these are not" in large["notes"][1]


def test_a_plan_replaces_no_other_file(run, good, pool, tmp_path):
    before = pool.read_bytes()
    (notes := tmp_path / "notes.txt").write_text("mine")
    for out in (pool, notes):
        assert run("plan", good, "--requests", pool, "--out", out).exit_code == 1
    assert (pool.read_bytes(), notes.read_text()) == (before, "mine")


def test_the_default_file_is_replaced_only_by_a_plan_that_holds_its_rows(
    run, good, pool, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    codes = [run("plan", good, "--requests", pool, "--count", n).exit_code for n in (20, 40, 30)]
    assert codes == [0, 0, 1]
    assert len((tmp_path / "plan.jsonl").read_text().splitlines()) == 40
