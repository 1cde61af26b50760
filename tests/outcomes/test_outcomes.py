import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp.core.targets import Target
from lrp.dialects.request import read_request
from lrp.outcomes import bodies
from lrp.outcomes.grades import Status
from lrp.outcomes.load import load_outcomes
from tests.support.outcomes import assert_same, refusal


def load(*rows):
    base = {"prompt": "secret", "model": "a", "quality": 1.0}
    return load_outcomes(pl.DataFrame([base | row for row in rows], infer_schema_length=None))


def test_repeats_are_averaged_and_a_failed_try_is_not_among_them():
    outcomes = load({}, {"quality": 0.0}, {"quality": None}, {"quality": 0.0, "status": "429"})
    assert outcomes.grades.quality.tolist() == [[0.5]]
    assert outcomes.grades.status.tolist() == [[Status.OK]]
    assert "averaged: 3." in outcomes.notes[0].text


def test_a_failure_is_no_evidence_and_a_refusal_is_a_zero():
    grades = load(
        {"model": "a", "quality": 0.0, "status": "503"},
        {"model": "b", "quality": None, "status": "refused"},
        {"model": "c", "quality": None},
        {"model": "d", "quality": 0.0, "status": "ineligible"},
    ).grades
    assert grades.status.tolist() == [[Status.FAILED, Status.REFUSED, Status.OK, Status.MISSING]]
    np.testing.assert_equal(grades.quality, [[np.nan, 0, np.nan, np.nan]])


def test_a_request_need_not_have_every_model():
    grades = load({"request_id": 1}, {"request_id": 2, "model": "b"}).grades
    assert grades.status.tolist() == [[Status.OK, Status.MISSING], [Status.MISSING, Status.OK]]


def test_turns_of_a_conversation_and_equal_prompts_share_a_session():
    turns = [("user", "Plan a trip"), ("assistant", "Where?"), ("user", "Oslo")]
    later = json.dumps([{"role": role, "content": said} for role, said in turns])
    sessions = load(
        {"request_id": 1, "prompt": "Plan a trip"},
        {"request_id": 2, "prompt": None, "messages": later},
        {"request_id": 3, "prompt": "Plan a trip ", "system": "Be brief."},
        {"request_id": 4, "prompt": "Oslo"},
    ).grades.session_id
    assert sessions[0] == sessions[1] == sessions[2] != sessions[3]


def test_a_row_without_a_session_joins_that_of_an_equal_prompt():
    grades = load({"request_id": 1, "session_id": "s"}, {"request_id": 2}).grades
    assert grades.session_id.tolist() == ["s", "s"]


def test_what_one_row_of_a_request_leaves_empty_comes_from_another():
    full = {"request_id": "r", "workload": "chat"}
    grades = load(full, {"request_id": "r", "prompt": None, "model": "b"}, {"model": "c"}).grades
    assert (grades.request_id.tolist(), grades.workload.tolist()) == (["r"], ["chat"])
    assert grades.quality.tolist() == [[1, 1, 1]]


def test_one_model_at_two_providers_is_two_targets():
    grades = load(
        {"provider": "x"}, {"provider": "y"}, {"model": "b", "provider": "x"}, {"model": "b"}
    ).grades
    assert grades.targets == (Target("x", "a"), Target("x", "b"), Target("y", "a"))


def test_a_request_is_read_once_as_serving_reads_it(monkeypatch):
    seen = []
    monkeypatch.setattr(
        bodies, "read_request", lambda body: seen.append(body) or read_request(body)
    )
    tools = [{"type": "function", "function": {"name": "stock"}}]
    rows = [{"model": model, "system": "Be brief.", "tools": json.dumps(tools)} for model in "abc"]
    live = {"instructions": "Be brief.", "input": "secret", "tools": tools}
    assert load(*rows).requests == [read_request(live)]
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("row", "expected"),
    [({"source": "Synthetic"}, True), ({"synthetic": True}, True), ({"source": "logs"}, False)],
)
def test_generated_rows_mark_the_whole_table(row, expected):
    assert load({}, row).grades.synthetic is expected


def test_optional_columns_reach_the_grades():
    row = {"ttfb_ms": 80, "propensity": 0.25, "method": "judge", "serving_provider": "x"}
    grades = load(row | {"group": "g"}).grades
    assert {name: getattr(grades, name)[0, 0] for name in row} == row
    assert grades.group.tolist() == ["g"]


@pytest.mark.parametrize(
    ("header", "rows", "said"),
    [
        ("request_id", "secret,a,1,r\nother secret,b,1,r", "row 3, column 'request_id': row 2"),
        ("request_id,session_id", "secret,a,1,r,s\nsecret,b,1,r,t", "another session_id"),
        ("", "secret,a,7", "row 2, column 'quality': 7 is not between 0 and 1"),
        ("", ",a,1", "row 2, column 'prompt': the cell is empty"),
        ("", "secret,a,1\n,a,1", "row 3, column 'prompt': the cell is empty"),
        ("", "secret,,1", "row 2, column 'model': the cell is empty"),
        ("", 'a,"my\nsecret",1', "column 'model': this does not look like a name"),
        ("", "x,a,1\n" * 30 + "a,my secret,1", "row 32, column 'model'"),
        ("", "\n".join(f"a,secret{n},1" for n in range(300)), "names 300 models"),
        ("status", "x,a,1,secret", "column 'status': expected ok"),
        ("messages", ",a,1,[{'content': 'secret'}]", "column 'messages': expected a JSON list"),
        ("tools", "x,a,1,secret", "column 'tools'"),
        ("propensity", "x,a,1,0", "column 'propensity'"),
    ],
    ids=range(13),
)
def test_a_bad_row_is_named_and_never_quoted(header, rows, said, write):
    assert said in refusal(write(f"prompt,model,quality,{header}\n{rows}"))


row = st.fixed_dictionaries(
    {
        "prompt": st.sampled_from(["one", "two", "three"]),
        "model": st.sampled_from(["a", "A", "b"]),
        "quality": st.sampled_from([0.1, 0.2, 0.7, None]),
        "status": st.sampled_from(["ok", "refused", "500", "skipped"]),
        "session_id": st.sampled_from([None, "s", "t"]),
        "cost_usd": st.sampled_from([None, 0.0, 0.1, 0.3]),
        "output_tokens": st.sampled_from([None, 0, 30]),
        "method": st.sampled_from([None, "x", "y"]),
    }
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(row, min_size=1, max_size=12), st.randoms())
def test_the_order_of_rows_does_not_matter(rows, random):
    assert_same(load(*rows), load(*random.sample(rows, len(rows))))


def test_real_outcomes_add_up_to_what_the_file_says(shared):
    folder = shared / "data" / "bfcl"
    grades = load_outcomes(folder / "outcomes.parquet", prices=folder / "prices.csv").grades
    rows = pl.read_parquet(folder / "outcomes.parquet").join(
        pl.read_csv(folder / "prices.csv"), on="model"
    )
    spent = sum(rows[f"{p}_tokens"].dot(rows[f"{p}_usd_per_million"]) for p in ("input", "output"))
    assert grades.cost_usd.sum() == pytest.approx(spent / 1e6)
    assert grades.quality.sum() == rows["quality"].sum()
    assert len(set(grades.session_id)) == rows["session_id"].n_unique()
