"""Files that users brought. They are read in place, and the tests skip without them."""

from pathlib import Path

import pytest

import lrp
from lrp.core.files import read_yaml
from lrp.grading.collect.routable import load_requests
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.prices import read_prices
from lrp.outcomes.rows import RequestRow, read_rows

CASES = Path(__file__).resolve().parents[2] / "shared" / "cases"
pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason=f"{CASES} is absent")


def collected(name, tmp_path):
    lrp.collect(CASES / name, out := tmp_path / "rows.jsonl", approved_content=True)
    return read_rows(out, RequestRow)


@pytest.mark.parametrize(
    "name",
    [
        "batch.jsonl",
        "claude-code-transcript.jsonl",
        "langfuse-gemini.jsonl",
        "lm-eval-samples.jsonl",
        "sharegpt.json",
    ],
)
def test_each_log_gives_one_question_to_collect_and_to_route(name, tmp_path):
    (row,), (record,) = collected(name, tmp_path), load_requests(CASES / name)
    assert row.messages[-1] == {"role": "user", "content": record.request.task}
    assert record.request.task.endswith("?")


def test_open_answers_get_no_rule(tmp_path):
    assert [row.verified for row in collected("prose.csv", tmp_path)] == [False] * 4


def test_typed_cells_are_expected_as_shown(tmp_path):
    expected = [row.verifier.spec["expected"] for row in collected("typed.xlsx", tmp_path)]
    assert expected == ["1989-11-09", "14:30", "25%", "3.33", "07030"]


def test_cyrillic_text_is_decoded_and_its_encoding_named(tmp_path, caplog):
    (copy := tmp_path / "prompts.csv").write_bytes(data := (CASES / "cp1251.csv").read_bytes())
    assert load_requests(copy)[0].request.task in data.decode("cp1251")
    assert "Windows-1251" in caplog.text


@pytest.mark.parametrize(
    ("name", "measure", "values"),
    [
        ("wide.csv", "quality", [0, 1, 1, 1]),
        ("far_cell.xlsx", "quality", [0, 1]),
        ("lm-eval-samples.jsonl", "quality", [1]),
        ("promptfoo-thinking.json", "output_tokens", [2100, 2100]),
        ("promptfoo-two-efforts.json", "quality", [0, 1]),
    ],
)
def test_outcomes_are_read(name, measure, values):
    assert sorted(getattr(load_outcomes(CASES / name).grades, measure).flat) == values


@pytest.mark.parametrize(
    ("read", "name", "cause"),
    [(read_yaml, "aliases.yaml", "aliases \\("), (read_prices, "prices.json", "names its unit")],
)
def test_a_refusal_names_its_cause(read, name, cause):
    with pytest.raises(lrp.LrpError, match=cause):
        read(CASES / name)
