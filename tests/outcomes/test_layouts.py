"""Outcomes that are not laid out as a row per request and model, under our own headings."""

import json

import polars as pl
import pytest

import lrp
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.prices import read_prices
from lrp.outcomes.rows import RequestRow, read_rows
from tests.support.outcomes import assert_same, refusal

LONG = "prompt,model,quality\nOne?,R,1\nOne?,R+,1\nTwo?,R,0\nTwo?,R+,0.5\nThree?,R+,1\n"
ROWS = pl.read_csv(LONG.encode()).to_dicts()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("prompt,R,R+\nOne?,1,1\nTwo?,0,0.5\nThree?,,1\n", id="wide"),
        pytest.param(
            "Run 7\n\n"
            "ID;Question;Topic;is_hard;R;R+\n0;One?;a;no;PASS;pass\n1;Two?;b;yes;fail;50%\n"
            ";;;;;\n2;Three?;c;no;n/a;✓\n;Average;;;0,5;0,83\n",
            id="wide-spreadsheet",
        ),
        pytest.param(
            "text,R_correct,R_response,score (R+)\nOne?,1,1,1\nTwo?,0,1,0.5\nThree?,,,1\n",
            id="wide-with-suffixes",
        ),
        pytest.param(LONG.replace("prompt,model,quality", "Query,Model name,Score"), id="names"),
        pytest.param(LONG + "Total,,3.5\n", id="total"),
        pytest.param(json.dumps({"run": 7, "rows": ROWS}, indent=2), id="json-wrapped"),
        pytest.param(
            json.dumps({n: {i: r[n] for i, r in enumerate(ROWS)} for n in ROWS[0]}), id="pandas"
        ),
    ],
)
def test_other_layouts_give_the_same_outcomes(content, write):
    assert_same(load_outcomes(write(content, "other")), load_outcomes(write(LONG)))


def test_a_wide_tables_costs_go_with_their_models(write):
    grades = load_outcomes(write("prompt,a,b,a|total_cost,b|total_cost\nHi,0,1,0.01,0.2\n")).grades
    assert (grades.quality.tolist(), grades.cost_usd.tolist()) == ([[0, 1]], [[0.01, 0.2]])


@pytest.mark.parametrize(
    ("columns", "models"),
    [
        pytest.param("gpt-4o,tuned-v2,urgent", ["gpt-4o", "tuned-v2"], id="named-like-models"),
        pytest.param("small,large,urgent", ["large", "small"], id="in-the-price-file"),
        pytest.param("a_score,b_score,urgent", ["a", "b"], id="headed-as-grades"),
    ],
)
def test_a_flag_on_the_request_is_not_a_model(columns, models, write):
    listed = "model,input_usd_per_million,output_usd_per_million\nsmall,1,2\nlarge,3,4\n"
    table = write(f"prompt,{columns}\nx,0,1,1\ny,1,1,0\n")
    outcomes = load_outcomes(table, prices=write(listed, "prices.csv"))
    assert [target.model for target in outcomes.grades.targets] == models
    assert "Not read as models, since they have no price: urgent." in str(outcomes.notes)


def test_a_wide_table_on_another_scale_is_told_so(write):
    said = refusal(write("prompt,a_score,b_score\nx,7,9\ny,3,10\n"))
    assert "column 'a_score': 7 is not between 0 and 1" in said


def test_a_bad_cell_does_not_drop_a_models_column_silently(write):
    assert "row 4, column 'b'" in refusal(write("prompt,a,b\nx,1,1\ny,0,1\nz,1,secret\n"))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        pytest.param("100,10,610,500,", (100, 510), id="only-in-total"),
        pytest.param("100,510,610,500,", (100, 510), id="included"),
        pytest.param("100,10,,500,", (100, 510), id="no-total"),
        pytest.param("100,10,610,500,80", (100, 510), id="cache-included"),
        pytest.param("100,10,1010,,900", (1000, 10), id="cache-apart"),
    ],
)
def test_thinking_is_output_wherever_it_was_counted(counts, expected, write):
    columns = "input_tokens,output_tokens,total_tokens,reasoning_tokens,cached_input_tokens"
    grades = load_outcomes(write(f"prompt,model,quality,{columns}\nHi,a,1,{counts}\n")).grades
    assert (grades.input_tokens.item(), grades.output_tokens.item()) == expected


def test_token_counts_may_have_the_names_that_providers_give_them(write):
    table = "prompt,model,quality,prompt_tokens,completion_tokens,total_tokens\nHi,a,1,9,10,519\n"
    grades = load_outcomes(write(table)).grades
    assert (grades.input_tokens.item(), grades.output_tokens.item()) == (9, 510)


def test_each_effort_is_a_target_at_its_models_price(write):
    table = "prompt,model,reasoning_effort,quality\nHi,a,low,0\nHi,a,High,1\nHi,b,low,1\n"
    prices = write("model,input_usd_per_million,output_usd_per_million\na,1,2\nb,3,4\n", "p.csv")
    grades = load_outcomes(write(table), prices=prices).grades
    assert [target.model for target in grades.targets] == ["a (High)", "a (low)", "b"]
    assert [price.input for price in grades.prices] == [1, 1, 3]


def promptfoo(configs):
    """Results of one provider that is listed with each of `configs`, on two prompts."""
    results = [
        {
            "provider": {"id": "anthropic:messages:m"},
            "prompt": {"raw": prompt, "label": prompt},
            "promptIdx": 2 * listed + at,
            "success": bool(listed),
            "response": {"tokenUsage": {"prompt": 5, "completion": 10, "total": 15 + listed * 90}},
            "gradingResult": {"assertion": {"type": "equals"}},
        }
        for listed in range(len(configs))
        for at, prompt in enumerate(["One?", "Two?"])
    ]
    providers = [{"id": "anthropic:messages:m", "config": config} for config in configs]
    return {"results": {"results": results}, "config": {"providers": providers}}


@pytest.mark.parametrize(
    ("configs", "names"),
    [
        ([{}, {"thinking": {"type": "enabled", "budget_tokens": 2048}}], ["m", "m (2048)"]),
        ([{"apiKey": "secret"}, {"temperature": 1}], ["m (setting 1)", "m (setting 2)"]),
    ],
)
def test_promptfoo_keeps_a_models_settings_apart(configs, names, write):
    grades = load_outcomes(write(json.dumps(promptfoo(configs)), "results.json")).grades
    assert [target.model for target in grades.targets] == names
    assert grades.quality.tolist() == [[0, 1]] * 2
    assert grades.output_tokens.tolist() == [[10, 100]] * 2


def test_promptfoos_lines_keep_settings_apart_without_naming_them(write):
    lines = "\n".join(map(json.dumps, promptfoo([{}, {}])["results"]["results"]))
    assert load_outcomes(write(lines, "results.jsonl")).grades.quality.tolist() == [[0, 1]] * 2


def test_inspect_keeps_efforts_apart_and_counts_thinking(write, tmp_path):
    for effort, thought in (("low", 0), ("high", 700)):
        usage = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10 + thought}
        sample = {"id": 1, "input": "Hi", "scores": {"s": {"value": "C"}}}
        log = {
            "eval": {"task": "t", "model": "google/m"},
            "plan": {"config": {"reasoning_effort": effort}},
            "samples": [sample | {"model_usage": {"google/m": usage}}],
        }
        write(json.dumps(log), f"{effort}.json")
    grades = load_outcomes(tmp_path).grades
    assert [target.model for target in grades.targets] == ["m (high)", "m (low)"]
    assert grades.output_tokens.tolist() == [[701, 1]]


def test_lm_evals_folder_gives_outcomes_and_requests(write, tmp_path):
    time = "2026-03-01T09-00-00.5"
    for folder, score in (("org__small", 0.0), ("run2", 1.0)):
        (tmp_path / "out" / folder).mkdir(parents=True)
        asked = {"gen_args_0": {"arg_1": {"until": ["Q:"]}, "arg_0": "Q: 2 + 2?"}}
        sample = {"doc_id": 0, "doc": {"q": 1}, "target": "4", "arguments": asked, "resps": []}
        lines = [
            sample | {"filter": name, "metrics": ["perplexity", "acc"], "perplexity": 9, "acc": acc}
            for name, acc in (("strict", score), ("loose", 1.0))
        ]
        write("\n".join(map(json.dumps, lines)), f"out/{folder}/samples_sums_{time}.jsonl")
    write('{\n"model_name": "large"}', f"out/run2/results_{time}.json")
    grades = load_outcomes(tmp_path / "out").grades
    assert [target.model for target in grades.targets] == ["large", "org/small"]
    assert (grades.quality.tolist(), grades.workload.tolist()) == ([[1, 0]], ["sums"])
    lrp.collect(tmp_path / "out", rows := tmp_path / "rows.jsonl", approved_content=True)
    assert [row.verifier.spec for row in read_rows(rows, RequestRow)] == [{"expected": "4"}]


def test_one_metric_grades_all_of_lm_evals_samples(write):
    metrics = ["bleu", "exact_match", "f1"]
    lines = [
        {"doc_id": n, "arguments": [[f"Q{n}", {}]], "resps": [], "metrics": metrics}
        | dict(zip(metrics, scores, strict=True))
        for n, scores in enumerate(
            [(0.3, None, 0.4), (55, 1, 1), (0, 0, 0.7), (0, float("nan"), 1)]
        )
    ]
    outcomes = load_outcomes(write("\n".join(map(json.dumps, lines)), "samples_quiz.jsonl"))
    graded = zip(outcomes.requests, outcomes.grades.quality[:, 0].astype(str), strict=True)
    expected = {"Q0": "nan", "Q1": "1.0", "Q2": "0.0", "Q3": "nan"}
    assert {request.task: quality for request, quality in graded} == expected


@pytest.mark.parametrize("indent", [None, 2])
def test_a_price_file_without_its_unit_is_shown_the_shape(indent, write):
    path = write(json.dumps({"a": {"in": 1, "out": 2}}, indent=indent), "prices.json")
    with pytest.raises(lrp.LrpError, match=r'per million tokens.*"input_usd_per_million"'):
        read_prices(path)
