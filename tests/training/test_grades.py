"""What the report says of the grades themselves: those that teach nothing, and their cost."""

import polars as pl
import pytest

import lrp
from lrp.evaluate.report.text import summary_lines
from tests.support.workloads import easy_and_hard, row


@pytest.fixture
def fit(tmp_path, prices_file):
    def fitting(rows, **options):
        options = {"prices": prices_file, "synthetic": True, "anchor": "strong", **options}
        result = lrp.fit(pl.DataFrame(rows, infer_schema_length=None), tmp_path / "p", **options)
        return result.evaluation, "\n".join(summary_lines(result.evaluation))

    return fitting


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"floor": 0.7}])
def test_a_workload_that_every_model_fails_stays_on_the_anchor_and_saves_nothing(
    fit, tmp_path, options
):
    sound = [one | {"workload": "chat"} for one in easy_and_hard(400)]
    models = {one["model"] for one in sound}
    broken = [
        row(5000 + n, f"Translate invoice {n} into Welsh.", model, 0, 900, workload="invoices")
        for n in range(100)
        for model in sorted(models)
    ]
    before = fit(sound, **options)[0].groups["*"].summary.saving.value
    report, said = fit(sound + broken, **options)
    assert 0 < report.groups["*"].summary.saving.value < before
    assert "Every model scores 0 on the workload 'invoices'" in said
    assert (tmp_path / "p/report.html").read_text().count("scores 0 on the workload") == 1
    policy = lrp.Policy.load(tmp_path / "p")
    assert policy.route("Translate invoice 777 into Welsh.").model == "strong"
    assert policy.route("Hello", lrp.Call(workload="invoices")).model == "strong"


def test_the_report_bounds_a_model_whose_answers_are_partly_ungraded(fit):
    rows = easy_and_hard(200, chances={"cheap": (0, 0), "strong": (1, 1)})
    for one in [one for one in rows if one["model"] == "cheap"][:50]:
        one["quality"] = None
    said = fit(rows)[1]
    assert "may bias the comparison" in said
    assert "cheap lacks 50 of 200, so its mean quality is between 0.0% and 25.0%" in said
    assert "strong lacks" not in said


def test_the_report_says_when_the_saving_repays_the_grades(fit):
    rows = easy_and_hard(200, chances={"cheap": (1, 1), "strong": (1, 1)})
    rows = [one | {"cost_usd": 0.01 if one["model"] == "cheap" else 0.08} for one in rows]
    report, said = fit(rows, prices=None)
    assert report.data.grading_cost.total_usd == pytest.approx(18)
    assert report.groups["*"].summary.requests_to_repay == 258  # at $0.07 each
    assert "cost $18.00, without any judging. The saving repays that after about 258" in said
