"""Real processes, really killed. benchmarks/resume.py does the same at length."""

import json
import subprocess
import sys

import pytest

from benchmarks.resume import Trial

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("harm", "most_cut_off"),
    [
        pytest.param(lambda trial: trial.kill(3), 24, id="kill-9"),
        pytest.param(Trial.interrupt, 0, id="ctrl-c"),
        pytest.param(
            lambda trial: trial.fill_disk(None),
            0,
            id="full-disk",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's"),
        ),
    ],
)
def test_a_broken_run_resumes_with_nothing_lost_or_paid_twice(
    tmp_path, upstream, harm, most_cut_off
):
    trial = Trial(tmp_path, upstream, 200)
    harm(trial)
    assert 0 < len(trial.rows()) < 200
    tally = trial.finish()
    assert (tally.lost, tally.duplicated, tally.torn, tally.paid_twice) == (0, 0, 0, 0)
    assert tally.cut_off <= most_cut_off


def test_calls_cut_off_by_a_kill_still_count_against_the_limit(tmp_path, upstream):
    trial = Trial(tmp_path, upstream, 8)
    upstream.delay = 60
    process = trial.start("--no-preflight")
    trial.wait_for_calls(process, 8)
    process.kill()
    process.communicate()
    upstream.delay = 0
    command = [*trial.command, "--max-total-cost-usd", "0.005", "--json"]
    summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (summary["statuses"], upstream.count) == ({"ineligible": 8}, 8)
    assert summary["unconfirmed_usd"] > 0.005
