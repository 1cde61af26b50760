import random

import pytest

from lrp import Policy
from tests.support.entries import entry, write_first_revision, write_ledger
from tests.support.workloads import long_prompt, topical_prompt, write_table


def prompts(count, foreign=0.0):
    dice = random.Random(5)
    return [
        long_prompt(dice)[:900]
        if n < count * foreign
        else topical_prompt(dice.random() < 0.35, dice)
        for n in range(count)
    ]


def logged(folder, texts, start=0, **changes):
    policy = Policy.load(folder)
    return [
        entry(number, signals=decision.signals, bundle_version=policy.version, **changes)
        for number, decision in enumerate(policy.route_batch(texts), start)
    ]


@pytest.mark.parametrize(("foreign", "exit_code"), [(0.0, 0), (0.3, 1)])
def test_a_file_and_its_ledger_give_the_same_verdict(run, good, tmp_path, foreign, exit_code):
    texts = prompts(1000, foreign)
    table = write_table(tmp_path / "requests.csv", [{"prompt": text} for text in texts])
    ledger = write_ledger(tmp_path / "ledger.db", logged(good, texts))
    by_file = run("drift", good, "--requests", table, "--json")
    by_ledger = run("drift", good, "--ledger", ledger, "--json")
    assert by_file.exit_code == by_ledger.exit_code == exit_code
    assert by_file.lines == by_ledger.lines
    assert ("DRIFT" in run("drift", good, "--ledger", ledger).stdout) == bool(exit_code)


@pytest.mark.parametrize("write", [write_ledger, write_first_revision])
def test_tool_steps_and_other_bundles_rows_are_left_out(
    run, good, other, tmp_path, write, monkeypatch
):
    monkeypatch.setattr("lrp.ledger.reader.BATCH_ROWS", 300)
    odd = prompts(100, 1.0)
    entries = logged(good, prompts(1000)) + logged(other, odd, 1000)
    entries += logged(good, odd, 1100, label="lrp:tool-loop")
    ledger = write(tmp_path / "ledger.db", entries)
    (result,) = run("drift", good, "--ledger", ledger, "--json").lines
    assert (result["status"], result["requests"], result["requests_left_out"]) == ("ok", 1000, 200)


def test_each_group_is_judged_by_its_own_thresholds(run, good, copy_of, tmp_path):
    folder = copy_of(good)
    lax = "{psi_threshold: 99, embedding_drift_threshold: 99}"
    (folder / "lrp.yaml").write_text(f"groups: {{tight: {{}}, lax: {lax}}}")
    rows = [{"prompt": t, "group": g} for t in prompts(120, 0.5) for g in ("tight", "lax")]
    table = write_table(tmp_path / "requests.csv", rows)
    groups = run("drift", folder, "--requests", table, "--json").lines[0]["groups"]
    assert {name: group["drifted"] for name, group in groups.items()} == {
        "tight": True,
        "lax": False,
    }
    assert run("drift", folder, "--requests", table, "--group", "lax").exit_code == 0

    write_table(table, [row | {"group": "search"} for row in rows])
    assert "does not belong to this policy" in run("drift", folder, "--requests", table).stderr


def test_too_few_requests_or_a_foreign_ledger_give_no_verdict(run, good, other, tmp_path):
    ledger = write_ledger(tmp_path / "ledger.db", logged(good, prompts(20)))
    assert "a group needs 100" in run("drift", good, "--ledger", ledger).stderr
    assert "does not belong to this policy" in run("drift", other, "--ledger", ledger).stderr
    assert run("drift", good).exit_code == 2
