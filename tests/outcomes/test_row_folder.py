import msgspec
import numpy as np
import pytest

from lrp.core.prices import Price
from lrp.grading.collect.routable import load_requests
from lrp.outcomes.from_rows import grades_from_rows
from lrp.outcomes.grades import Status
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.rows import (
    Attempt,
    JudgmentRow,
    Pricing,
    RequestRow,
    ResponseRow,
    TargetRef,
    Usage,
    write_rows,
)
from tests.support.outcomes import refusal

SMALL = TargetRef("local", "small")
ANSWER = {"status": "ok", "usage": Usage(100, 10), "pricing": Pricing(1, 10), "cost_usd": 0.0002}


def response(name, **fields):
    return ResponseRow(request_id=name, source="dataset:x", target=SMALL, **fields)


def judgment(name, quality, method="verifier:exact:v1"):
    return JudgmentRow(
        request_id=name, source="dataset:x", target=SMALL, method=method, quality=quality
    )


@pytest.fixture
def folder(tmp_path):
    requests = [RequestRow(request_id=n, source="dataset:x", input=f"secret {n}") for n in "cba"]
    write_rows(tmp_path / "in.ndjson", requests)
    write_rows(tmp_path / "out.ndjson", [response("a", **ANSWER), response("b", status="timeout")])
    judged = [judgment("a", 1), judgment("b", 0, "upstream_status:v1")]
    write_rows(tmp_path / "grades.ndjson", judged)
    (tmp_path / "targets.yaml").write_text("- model: small")
    return tmp_path


def test_a_folder_of_row_files_is_read_whatever_their_names(folder):
    outcomes = load_outcomes(folder)
    grades = outcomes.grades
    assert [request.task for request in outcomes.requests] == ["secret a", "secret b"]
    assert grades.status.tolist() == [[Status.OK], [Status.FAILED]]
    np.testing.assert_equal(grades.quality, [[1], [np.nan]])
    np.testing.assert_equal(grades.cost_usd, [[0.0002], [np.nan]])
    assert (grades.prices, grades.synthetic) == ((Price(1, 10),), False)
    assert "no model was asked, left out: 1." in outcomes.notes[-1].text
    assert [record.request_id for record in load_requests(folder / "in.ndjson")] == list("cba")


def test_a_price_file_overrides_the_stored_prices(folder, write):
    prices = write("model,input_usd_per_million,output_usd_per_million\nsmall,2,20", "p.csv")
    assert load_outcomes(folder, prices=prices).grades.cost_usd[0, 0] == pytest.approx(0.0004)


def test_an_incomplete_or_contradictory_folder_is_refused(folder):
    assert "Give the folder" in refusal(folder / "in.ndjson")
    write_rows(folder / "old.ndjson", [judgment("a", 0)])
    assert "different rows for the same request" in refusal(folder)
    (folder / "grades.ndjson").unlink()
    write_rows(folder / "old.ndjson", [judgment("other", 0)])
    assert "no request has both" in refusal(folder)
    (folder / "old.ndjson").unlink()
    assert "`lrp judge`" in refusal(folder)


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        pytest.param({"status": "upstream_error", "http_status": 429}, 0.0003, id="turned-away"),
        pytest.param({"status": "upstream_error", "cost_usd": 0.0001}, 0.0004, id="paid-twice"),
        pytest.param({"status": "timeout"}, np.nan, id="lost"),
    ],
)
def test_the_cost_is_the_bill_for_every_attempt(first, expected):
    attempts = [Attempt(sequence=1, **first), Attempt(sequence=2, status="ok")]
    answer = response("a", **ANSWER, billed_cost_usd=0.0003, attempts=attempts)
    grades = grades_from_rows(["a"], ["s"], responses=[answer], judgments=[judgment("a", 1)])
    assert grades.cost_usd[0, 0] == pytest.approx(expected, nan_ok=True)
    assert grades.billed[0, 0] == (not np.isnan(expected))


def test_grades_follow_the_given_requests_and_keep_the_synthetic_mark():
    made_up = msgspec.structs.replace(response("a", **ANSWER), source="synthetic")
    responses = [made_up, response("dropped", **ANSWER)]
    grades = grades_from_rows(["z", "a"], "st", responses=responses, judgments=[judgment("a", 1)])
    assert grades.status.tolist() == [[Status.MISSING], [Status.OK]]
    assert grades.synthetic


def test_a_cascade_gets_the_stored_answers_and_verdicts(folder):
    answered = response("a", content="It is 4.\n4", check_passed=False, **ANSWER)
    write_rows(folder / "out.ndjson", [answered, response("b", status="timeout")])
    (seen,), (failed,) = load_outcomes(folder, answers=True).answers
    assert (seen.reading.final, seen.reading.check_passed, seen.output_tokens) == (
        ("4",),
        False,
        10,
    )
    assert failed is None
