"""The columns that a cascade learns from."""

import json

import polars as pl
import pytest

from lrp.errors import InputError
from lrp.outcomes.load import load_outcomes

CALL = {"name": "pay", "arguments": {"sum": 5}}
CHAT_CALL = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": '{"sum":5}'}}
BLOCKS = {"type": "message", "content": [{"type": "tool_use", "name": "pay", "input": {"sum": 5}}]}


def table(**columns):
    rows = range(len(next(iter(columns.values()))))
    fixed = {"prompt": "Why?", "model": "small", "quality": 1, "cost_usd": 0.1}
    return pl.DataFrame([{"request_id": f"r{n}", **fixed} for n in rows]).with_columns(
        pl.Series(name, values) for name, values in columns.items()
    )


def readings(source):
    return [seen and seen.reading for seen in load_outcomes(source, answers=True).answers.ravel()]


def test_a_verdict_has_any_ordinary_spelling(tmp_path):
    cells = ["TRUE", "no", " Pass", "failed", "1", "0.0", "✓", "", "n/a"]
    table(**{"Check passed": cells}).write_csv(path := tmp_path / "t.csv", separator=";")
    found = [reading.check_passed for reading in readings(path)]
    assert found == [True, False, True, False, True, False, True, None, None]


@pytest.mark.parametrize("cell", ["secretly", "0.5"])
def test_any_other_verdict_is_refused_only_where_it_is_needed(cell):
    source = table(check_passed=["yes", cell])
    with pytest.raises(InputError, match="row 1, column 'check_passed': expected true or") as error:
        readings(source)
    assert cell not in str(error.value)
    assert load_outcomes(source).answers is None


def test_tool_calls_are_read_in_each_shape():
    message = {"role": "assistant", "content": None, "tool_calls": [CHAT_CALL]}
    shapes = [[CALL], CALL, [CHAT_CALL], message, {"choices": [{"message": message}]}, BLOCKS]
    found = readings(table(response=list(map(json.dumps, shapes))))
    found += readings(table(response=["Paying."], tool_calls=[json.dumps([CALL])]))
    assert {(each.calls_tools, each.final) for each in found} == {(True, ("pay", "sum", "5"))}


def test_other_json_is_text():
    found = readings(table(completion=['[{"name": "Bo"}]', "[]", '{"choices": ["a"]}']))
    assert [(each.calls_tools, each.length) for each in found] == [(False, n) for n in (16, 2, 18)]


def test_a_call_that_gave_no_answer_has_no_reading():
    found = readings(table(response=["4", "x", "No."], status=["ok", "timeout", "refused"]))
    assert [each is not None for each in found] == [True, False, False]


def test_a_table_with_a_column_for_each_model_has_answers_too():
    row = {"prompt": "Why?", "a-1 score": 1, "a-1 response": "7", "a-1 check_passed": "yes"}
    row |= {"b-2 score": 0, "b-2 response": "8", "b-2 check_passed": "no"}
    found = readings(pl.DataFrame([row]))
    assert [(each.final, each.check_passed) for each in found] == [(("7",), True), (("8",), False)]


@pytest.mark.parametrize(
    ("column", "repeats"),
    [("check_passed", ["no", "yes", "yes", "yes"]), ("response", ["", "7", "7", "7"])],
)
def test_each_repeat_has_the_same_chance_of_being_read_in_any_order(column, repeats):
    """If a failed repeat were preferred, a pass would stand for several, as it never does live."""
    source = table(**{column: repeats * 400}).with_columns(
        request_id=(pl.int_range(pl.len()) // 4).cast(pl.String)
    )

    def good(rows):
        return [bool(each.check_passed or each.length) for each in readings(rows)]

    assert sum(good(source)) == pytest.approx(300, abs=30)
    assert good(source) == good(source.sort("request_id", column, descending=[False, True]))
