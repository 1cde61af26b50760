import csv
import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp.dialects.request import read_request
from lrp.errors import InputError
from lrp.grading.collect.routable import load_requests
from lrp.outcomes.formats import frames, grids, records
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.tables import read_table
from tests.support.outcomes import assert_same, refusal

PROMPTS = ['Say "café", then stop; ok?', "Two\nlines", "NA", "x" * 20_000]
TABLE = pl.DataFrame(
    {
        "request_id": row + 7,
        "prompt": prompt,
        "model": model,
        "quality": [1.0, 0.853, 0.0][(row + column) % 3],
        "input_tokens": 900 + 117 * row,
        "output_tokens": 40 + 1200 * column + row**2,
        "cost_usd": float(f"{row + 1}.2345678e-7"),
    }
    for row, prompt in enumerate(PROMPTS)
    for column, model in enumerate(["large", "small"])
)
CSV = TABLE.write_csv()
EUROPEAN = TABLE.write_csv(separator=";", decimal_comma=True)


@pytest.fixture(scope="module")
def expected():
    return load_outcomes(TABLE)


@pytest.mark.parametrize("form", ["csv", "ndjson", "json", "parquet", "excel"])
def test_every_format_gives_the_same_outcomes_whatever_its_name(form, tmp_path, expected):
    with (tmp_path / "export [1].dat").open("wb") as file:
        getattr(TABLE, f"write_{form}")(file)
    assert_same(load_outcomes(tmp_path / "export [1].dat"), expected)


@pytest.mark.parametrize(
    "frame",
    [
        pytest.param(pd.DataFrame(TABLE.to_dicts()), id="pandas"),
        pytest.param(pd.DataFrame(TABLE.to_dicts()).convert_dtypes(), id="pandas-nullable"),
        pytest.param(pd.DataFrame(TABLE.to_dicts()).set_index("request_id"), id="pandas-index"),
        pytest.param(TABLE.lazy(), id="lazy"),
        pytest.param(TABLE.reverse(), id="reversed"),
        pytest.param(TABLE.cast({"request_id": pl.Float64}), id="float-ids"),
        pytest.param(TABLE.cast({"model": pl.Categorical, "quality": pl.Float32}), id="narrow"),
    ],
)
def test_data_frames_give_the_same_outcomes(frame, expected):
    assert_same(load_outcomes(frame), expected)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        pytest.param(CSV.replace("\n", "\r\n"), "utf-8-sig", id="windows"),
        pytest.param(CSV.replace("\n", "\r"), "utf-8", id="old-mac"),
        pytest.param(TABLE.write_csv(separator="\t"), "utf-16", id="unicode-text"),
        pytest.param("sep=;\n" + EUROPEAN + ";;;;;;\n", "cp1252", id="european"),
        pytest.param("Results, by model\n\n" + CSV + "\n  \n", "utf-8", id="title"),
        pytest.param(CSV.replace("input_tokens", " Input Tokens"), "utf-8", id="heading"),
        pytest.param(CSV.replace("cost_usd", "Cost (USD)"), "utf-8", id="heading-unit"),
        pytest.param(CSV.replace("0.853", "85.3%"), "utf-8", id="percent"),
        pytest.param(CSV.replace("1017", '"1,017"'), "utf-8", id="thousands"),
        pytest.param(EUROPEAN.replace("1017", "1.017"), "utf-8", id="european-thousands"),
        pytest.param(CSV.replace(",small,", ", Small ,", 1), "utf-8", id="name"),
        pytest.param(TABLE[:3].write_csv() + TABLE[3:].write_csv(), "utf-8", id="two-joined"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content, encoding, write, expected):
    assert_same(load_outcomes(write(content, encoding=encoding)), expected)


@pytest.mark.parametrize("form", ["csv", "ndjson", "parquet"])
def test_reading_in_batches_changes_neither_result_nor_row(form, tmp_path, monkeypatch, expected):
    for module in (frames, grids, records):
        monkeypatch.setattr(module, "BATCH_ROWS", 1)
    path = tmp_path / "outcomes"
    getattr(TABLE, f"write_{form}")(path)
    assert_same(load_outcomes(path), expected)
    getattr(TABLE.with_columns(quality=pl.Series([1] * 6 + [7, 1])), f"write_{form}")(path)
    assert {"csv": "row 8 (line 10)", "ndjson": "line 7", "parquet": "row 7"}[form] in refusal(path)


@pytest.mark.parametrize(
    ("prompt", "encoding", "named"),
    [
        ("Wie groß ist die Fläche Österreichs?", "cp1252", "1252|8859-1"),
        ("Сколько будет два плюс два?", "cp1251", "Windows-1251"),
        ("世界上最高的山是哪一座山峰", "gb18030", "GB18030"),
        ("日本で一番高い山はどこですか", "cp932", "(?i)932|shift_jis"),
        ("Ποια είναι η πρωτεύουσα της Ελλάδας", "utf-16", "UTF-16"),
        ('Fix <meta charset="windows-1251"> in café.html', "utf-8", ""),
        ("What is +AGEAYgBj- in \x1b[31mred\x1b[0m?", "utf-8-sig", ""),
        ("\x1b[31mred\x1b[0m", "ascii", ""),
    ],
)
def test_text_is_decoded_and_any_encoding_but_utf8_is_named(prompt, encoding, named, write, caplog):
    path = write(f"prompt\n{prompt}\n", encoding=encoding)
    assert read_table(path, known=["prompt"]).text("prompt").to_list() == [prompt]
    assert [bool(re.search(named, said)) for said in caplog.messages] == [True] * bool(named)


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number + 2, 1, row)
    return path


def test_a_workbook_error_names_the_sheet_and_the_row_on_screen(tmp_path):
    rows = [
        ["Run 1"],
        ["Prompt", "Model", "Quality"],
        ["secret", "a", True],
        [],
        ["secret", "b", 7],
    ]
    path = workbook(tmp_path / "a.xlsx", Notes=[["Ask", "Model"]], Blank=[], Data=rows)
    assert "sheet 'Data', row 7, column 'quality': 7 is not" in refusal(path)


def test_two_sheets_of_outcomes_are_not_chosen_between(tmp_path):
    rows = [["prompt", "model", "quality"], ["secret", "a", 1]]
    assert "'May' and 'June'" in refusal(workbook(tmp_path / "a.xlsx", May=rows, June=rows))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(b"prompt,model,quality\n", "no rows", id="header-only"),
        pytest.param(b"secret,a,1\n", "no header", id="no-header"),
        pytest.param(b"prompt,model,qualty\nsecret,a,1", "Rename 'qualty'", id="typo"),
        pytest.param(b"model,quality\na,1", "'prompt' or 'messages'", id="no-prompt"),
        pytest.param(b"prompt,model,quality\nmy, secret,a,1", "row 2 has 4 cells", id="comma"),
        pytest.param(b'prompt,model,quality\nx,a,1\n"secret,a,1\nx,b,1', "line 3", id="quote"),
        pytest.param(b"prompt,model,quality\nx,a,secret", "column 'quality'", id="shifted"),
        pytest.param(b"prompt,model,quality,Quality\nsecret,a,1,0", "two columns", id="twice"),
        pytest.param(b'{"prompt": "x"}\n\n{"prompt": "secret', "line 3", id="torn-json"),
        pytest.param(b'{"prompt": "x"}\n"secret"', "line 2 is not a JSON object", id="no-object"),
        pytest.param(b'{"prompt": ' + b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b"PAR1secret", "damaged Parquet", id="parquet"),
        pytest.param(b"PK\x03\x04secret", "not a workbook", id="zip"),
        pytest.param(b"\x1f\x8b\x08\x81\x8d\x90\xd8", "not a text file", id="binary"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(content, said, tmp_path):
    (tmp_path / "outcomes").write_bytes(content)
    assert said in refusal(tmp_path / "outcomes")


def test_what_is_no_table_is_refused(tmp_path):
    assert "Cannot read" in refusal(tmp_path / "absent.csv")
    assert "give the file rather than its folder" in refusal(tmp_path)
    assert "not int" in refusal(7)


def test_messages_are_the_same_request_as_json_text_or_as_nested_values(tmp_path):
    messages = [{"role": "user", "content": "Is part 7 in stock?"}]
    tools = [{"type": "function", "function": {"name": "stock"}}]
    other = [{"type": "function", "function": {"name": "price", "description": "Look it up"}}]
    rows = [
        {"request_id": name, "messages": messages, "tools": offer, "model": "a", "quality": 1}
        for name, offer in (("a", tools), ("b", other))
    ]
    pl.DataFrame(rows).write_parquet(tmp_path / "nested")
    (tmp_path / "lines").write_text("\n".join(map(json.dumps, rows)))
    arrays = pd.DataFrame([row | {"messages": np.array(messages)} for row in rows])
    expected = [read_request({"messages": messages, "tools": offer}) for offer in (tools, other)]
    for source in (tmp_path / "nested", tmp_path / "lines", arrays):
        assert load_outcomes(source).requests == expected


def test_half_a_surrogate_pair_does_not_stop_a_load(write):
    path = write('{"prompt": "cut \\ud83d", "model": "a", "quality": true}', "a.jsonl")
    assert load_outcomes(path).requests[0].task == "cut ?"


def test_requests_keep_their_order_and_their_exact_text(write):
    path = write('prompt,system,project\n"  def f():\n",Be brief.,web\nHi,,\nHi,,\n')
    first, *rest = load_requests(path)
    assert first.body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "  def f():\n"},
    ]
    assert (first.request_id, first.project, first.request) == (
        "1",
        "web",
        read_request(first.body),
    )
    assert [record.request_id for record in rest] == ["2", "3"]
    assert rest[0].session_id == rest[1].session_id != first.session_id


def test_an_outcome_table_gives_each_of_its_requests_once(write):
    assert [record.request_id for record in load_requests(write(CSV))] == ["7", "8", "9", "10"]
    with pytest.raises(InputError, match="row 2 has the same id"):
        load_requests(write("request_id,prompt\n1,a\n1,b"))


def test_a_lone_column_of_prompts_may_hold_commas(write):
    assert load_requests(write("prompt\nSort 9, 2, 5\n"))[0].request.task == "Sort 9, 2, 5"


cells = st.text(st.characters(codec="utf-8", exclude_characters="\r"), max_size=30)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(cells.filter(str.strip), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_text_survives_any_separator(tmp_path_factory, prompts, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("n", "prompt"), *enumerate(prompts)])
    assert read_table(path, known=["prompt", "n"]).text("prompt").to_list() == prompts
