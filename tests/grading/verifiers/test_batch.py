import pytest

from lrp.errors import InputError
from lrp.grading.verifiers import Job, verify_all, worker

FINE = Job("exact", {"expected": "a"}, "a")


def test_verdicts_come_in_order():
    jobs = [Job("exact", {"expected": "0"}, str(number % 3)) for number in range(1100)]
    assert [verdict.quality for verdict in verify_all(jobs)] == [n % 3 == 0 for n in range(1100)]


@pytest.mark.slow
def test_a_runaway_check_is_a_timeout_and_the_next_one_runs(monkeypatch):
    monkeypatch.setattr(worker, "CPU_SECONDS", 0.5)
    endless = "a" * 60 + "!"
    runaways = [
        Job("regex", {"pattern": "(a+)+"}, endless),
        Job("json_schema", {"schema": {"pattern": "^(a+)+$"}}, f'"{endless}"'),
        Job("math", {"expected": "1"}, r"\boxed{9^{9^{9^{9}}}}"),
    ]
    *stopped, last = verify_all([*runaways, FINE])
    assert [(verdict.quality, verdict.timeout) for verdict in stopped] == [(0, True)] * 3
    assert last.passed


def test_a_schema_that_refers_to_itself_for_ever_gives_no_evidence():
    looping, fine = verify_all([Job("json_schema", {"schema": {"$ref": "#"}}, "1"), FINE])
    assert (looping.quality, looping.error_class, fine.passed) == (None, "verifier_error", True)


def test_odd_text_is_graded_and_never_printed(capfd):
    replies = ["\ud800", "\x00", "'\\d secret'", "9" * 5000]
    verdicts = verify_all([Job("literal", {"expected": "1"}, reply) for reply in replies])
    assert [verdict.passed for verdict in verdicts] == [False] * 4
    assert capfd.readouterr() == ("", "")


def test_a_bad_spec_stops_the_batch():
    with pytest.raises(InputError, match="pattern"):
        verify_all([FINE, Job("regex", {})])


def test_no_verifier_is_no_evidence():
    assert verify_all([Job("none", {})])[0].quality is None
    assert verify_all([]) == []
