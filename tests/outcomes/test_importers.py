"""The fixtures are what the tools wrote; `fixtures/regenerate.py` says what the mock answered."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lrp.core.price_catalogue import catalogue
from lrp.core.targets import Target
from lrp.outcomes.grades import Status
from lrp.outcomes.load import load_outcomes
from tests.support.outcomes import assert_same, refusal

FIXTURES = Path(__file__).parent / "fixtures"
TARGETS = (Target("openai", "gpt-4o"), Target("openai", "gpt-4o-mini"))
SMALL_MODEL = {"2": 1, "417": 0, "7": np.nan, "13": 0}  # its quality, by the first number asked


def edited(name, tmp_path, change):
    document = json.loads((FIXTURES / name).read_text())
    change(document)
    path = tmp_path / "edited.json"
    path.write_text(json.dumps(document))
    return path


def each_result(tmp_path, change):
    return edited("promptfoo.json", tmp_path, lambda d: [*map(change, d["results"]["results"])])


def each_sample(tmp_path, change):
    return edited("inspect/gpt-4o-mini.json", tmp_path, lambda log: [*map(change, log["samples"])])


@pytest.mark.parametrize(
    ("name", "requests"), [("promptfoo.json", 8), ("promptfoo-cached.json", 8), ("inspect", 4)]
)
def test_a_test_case_is_a_session_and_an_outage_is_not_a_wrong_answer(name, requests):
    outcomes = load_outcomes(FIXTURES / name)
    grades = outcomes.grades
    asked = [next(filter(str.isdigit, request.task.split())) for request in outcomes.requests]
    assert (grades.targets, len(grades)) == (TARGETS, requests)
    assert len(set(grades.session_id)) == len(set(zip(asked, grades.session_id, strict=True))) == 4
    np.testing.assert_equal(grades.quality, [[1, SMALL_MODEL[number]] for number in asked])
    assert (grades.status[:, 1] == Status.FAILED).tolist() == [number == "7" for number in asked]
    assert (grades.cost_usd[grades.status != Status.FAILED] > 0).all()
    assert not grades.billed.any()
    assert any(request.context == "Answer with a number." for request in outcomes.requests)


@pytest.mark.parametrize("name", ["promptfoo.json", "inspect", "inspect-cached/gpt-4o.eval"])
def test_tokens_are_those_that_the_provider_reported(name):
    grades = load_outcomes(FIXTURES / name).grades
    counts = np.stack([grades.input_tokens, grades.output_tokens, grades.cached_input_tokens], -1)
    assert (counts[:, 0] == [100, 20, 40]).all()
    assert grades.cost_usd[:, 0] == pytest.approx(grades.prices[0].cost(100, 20, 40), rel=0.01)


def test_promptfoo_lines_equal_its_document():
    assert_same(*(load_outcomes(FIXTURES / f"promptfoo.{end}") for end in ("json", "jsonl")))


def test_a_cached_promptfoo_result_is_priced_by_name_and_said_to_be_estimated():
    outcomes = load_outcomes(FIXTURES / "promptfoo-cached.json")
    grades = outcomes.grades
    assert grades.prices[0] == catalogue(TARGETS[0]).price
    assert (grades.input_tokens[:, 0] + grades.output_tokens[:, 0] == 120).all()
    assert "promptfoo's cache: 14." in outcomes.notes[-1].text


@pytest.mark.parametrize(
    "grading",
    [
        pytest.param({"pass": True, "reason": "No assertions"}, id="no-assertions"),
        pytest.param({"componentResults": [{"metadata": {"graderError": True}}]}, id="no-grader"),
    ],
)
def test_a_result_that_was_not_graded_is_no_evidence(grading, tmp_path):
    def ungrade(result):
        if result["provider"]["id"] == "openai:gpt-4o":
            result["gradingResult"] = grading

    assert np.isnan(load_outcomes(each_result(tmp_path, ungrade)).grades.quality[:, 0]).all()


def test_one_model_under_two_labels_is_two_targets(tmp_path):
    path = each_result(tmp_path, lambda result: result["provider"].update(id="openai:gpt-4o"))
    assert load_outcomes(path).grades.targets == (TARGETS[0], Target("openai", "small"))


def test_the_address_of_a_provider_never_becomes_its_name(tmp_path):
    provider = {"id": "https://host.invalid/v1?key=secret"}
    outcomes = load_outcomes(each_result(tmp_path, lambda result: result.update(provider=provider)))
    assert "secret" not in repr((outcomes.grades.targets, outcomes.notes))


def test_what_an_inspect_grader_spends_is_not_the_cost_of_the_answer(tmp_path):
    def grade_with_the_same_model(sample):
        sample["events"] += [event for event in sample["events"] if event["event"] == "model"]

    grades = load_outcomes(each_sample(tmp_path, grade_with_the_same_model)).grades
    assert np.nanmax(grades.output_tokens) == 20


@pytest.mark.parametrize(("value", "expected"), [("P", 0.5), (True, 1), ({"accuracy": 0.25}, 0.25)])
def test_inspect_scores_become_qualities(value, expected, tmp_path):
    path = each_sample(tmp_path, lambda s: s.update(scores={"includes": {"value": value}}))
    assert np.nanmean(load_outcomes(path).grades.quality) == expected


def test_results_of_another_shape_are_refused_by_place(tmp_path):
    scores = {"includes": {"value": "secret"}}
    assert "sample 1: the score" in refusal(
        each_sample(tmp_path, lambda s: s.update(scores=scores))
    )
    assert "result 1 is not as" in refusal(each_result(tmp_path, lambda r: r.update(cost="secret")))


def test_a_cut_off_log_is_not_silently_left_out_of_a_folder(tmp_path):
    shutil.copytree(FIXTURES / "inspect", tmp_path / "logs")
    log = tmp_path / "logs" / "gpt-4o.eval"
    log.write_bytes(log.read_bytes()[:2000])
    assert "gpt-4o.eval is not a whole Inspect log" in refusal(tmp_path / "logs")
