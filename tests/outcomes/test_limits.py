"""Small files that stand for huge ones. `benchmarks.limits` measures their time and memory."""

import json
import zipfile

import polars as pl
import pytest
import xlsxwriter

from lrp.core.files import read_yaml
from lrp.errors import ConfigError
from lrp.outcomes import table
from lrp.outcomes.formats import archives, text
from lrp.outcomes.load import load_outcomes
from tests.support.outcomes import refusal


@pytest.mark.parametrize("stray", ["XFD1", "XFD2", "XFD400000"])
def test_a_stray_cell_far_from_the_table_changes_nothing(stray, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["prompt", "model", "quality"])
        sheet.write_row(1, 0, ["Hi", "a", 1])
        sheet.write(stray, "oops")
    assert load_outcomes(path).grades.quality.tolist() == [[1]]


@pytest.mark.parametrize("name", ["a.eval", "a.xlsx"])
def test_an_archive_that_expands_is_refused_unread(name, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(4):
            archive.writestr(f"samples/{number}.json", " " * 2**20)
    assert "would unpack to 4 MiB" in refusal(tmp_path / name)


def test_a_log_that_repeats_an_attachment_without_end_is_refused(write):
    message = {"role": "user", "content": "attachment://a"}
    sample = {"id": 1, "input": [message] * 1000, "attachments": {"a": "secret" * 1000}}
    log = {"eval": {"task": "t", "model": "m"}, "plan": {}, "samples": [sample]}
    assert "repeats its attachments" in refusal(write(json.dumps(log), "log.json"))


@pytest.mark.parametrize("form", ["parquet", "csv", "ndjson"])
def test_too_many_rows_are_refused(form, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 2)
    frame = pl.DataFrame({"prompt": ["secret"] * 3, "model": "a", "quality": 1})
    getattr(frame, f"write_{form}")(tmp_path / "a")
    assert "over 2 rows" in refusal(tmp_path / "a")


def test_lines_inside_a_cell_are_not_rows(write, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 1)
    path = write('Title\nprompt,model,quality\n"One\n""two""\nthree",a,1\n')
    assert len(load_outcomes(path).requests) == 1


def test_a_huge_json_document_is_refused_unread(write, monkeypatch):
    monkeypatch.setattr(text, "MAX_DOCUMENT_CHARS", 10)
    assert "Save it as JSON Lines" in refusal(write('[\n{"prompt": "secret"}]', "a.json"))


LISTS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MERGES = "a0: &a0 {k: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)


@pytest.mark.parametrize("content", [LISTS, MERGES, "a: &a [*a]"], ids=["lists", "merges", "loop"])
def test_aliases_that_expand_are_refused(content, write):
    with pytest.raises(ConfigError, match="aliases"):
        read_yaml(write(content, "targets.yaml"))


def test_ordinary_aliases_are_read(write):
    assert read_yaml(write("a: &a {x: 1}\nb: {<<: *a, y: 2}", "a.yaml"))["b"] == {"x": 1, "y": 2}
