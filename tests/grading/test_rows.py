import json
import os
import stat
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp.errors import InputError
from lrp.outcomes import rowfile
from lrp.outcomes.journal import Journal
from lrp.outcomes.rowfile import decode_row, encode_row
from lrp.outcomes.rows import RequestRow, ResponseRow, TargetRef, read_rows, write_rows
from tests.support.paid import request

SECRET = "the merger closes on Friday"


def response(name, status="ok", content="Grüße"):
    target = TargetRef("mock", "cheap")
    return ResponseRow(
        request_id=name, source="synthetic", target=target, status=status, content=content
    )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"source": SECRET}, "field source"),
        ({"schema_version": SECRET}, "field schema_version"),
        ({"captured_at": SECRET}, "field captured_at"),
        ({"max_tokens": SECRET}, "field max_tokens"),
        ({"max_tokens": -1}, "field max_tokens"),
        ({"prompt": SECRET}, "Unknown field `prompt`"),
        ({"messages": [{"role": 1, "content": SECRET}]}, r"field messages\[0\].role"),
        ({"messages": [{"role": "user", "text": SECRET}]}, r"messages\[0\]: Unknown field `text`"),
        ({"messages": []}, "needs `messages` or `input`"),
        ({"request_id": "a"}, "repeats line 1"),
    ],
)
def test_a_bad_row_is_named_by_line_and_field_without_its_content(tmp_path, change, named):
    path = tmp_path / "requests.jsonl"
    path.write_text(f"{json.dumps(request('a'))}\n\n{json.dumps(request('b', SECRET) | change)}\n")
    with pytest.raises(InputError, match=rf"requests.jsonl, line 3.*{named}") as caught:
        read_rows(path, RequestRow)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rows_read_the_same_however_an_editor_saved_them(tmp_path, encoding):
    exported = {"max_tokens": 64.0, "captured_at": "2026-01-31 09:00:00+01:00"}
    text = json.dumps(request("a", "Grüße\u2028zurück", **exported), ensure_ascii=False)
    (tmp_path / "rows").write_bytes(f"\r\n{text}\r\n \r\n".encode(encoding))
    [row] = read_rows(tmp_path / "rows", RequestRow)
    assert row.messages[0]["content"] == "Grüße\u2028zurück"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"raw":{"a":' + b"[" * 100_000, "nested too deeply"),
        (b'{"request_id":"\xfc"}', "not UTF-8"),
        (b'{"request_id":"a', "not a whole JSON object"),
        (b'{"request_id":"' + b"a" * 300_000 + b'"}', "over 32 MiB"),
    ],
    ids=["deep", "latin-1", "cut", "long"],
)
def test_a_line_that_cannot_be_read_says_why(tmp_path, monkeypatch, line, cause):
    monkeypatch.setattr(rowfile, "MAX_ROW_BYTES", 200_000)
    (tmp_path / "rows").write_bytes(line)
    with pytest.raises(InputError, match=cause):
        read_rows(tmp_path / "rows", RequestRow)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text())
def test_any_answer_is_one_line_that_reads_back(content):
    line = encode_row(response("a", content=content))
    assert line.count(b"\n") == 1
    assert decode_row(line, ResponseRow, "").content == content


def test_our_nulls_are_left_out_and_the_callers_are_kept():
    raw = {"messages": [{"role": "assistant", "content": None}]}
    written = json.loads(encode_row(RequestRow(request_id="a", source="synthetic", raw=raw)))
    assert written["raw"] == raw
    assert None not in written.values()


def test_a_journal_cut_at_any_byte_keeps_its_whole_rows(tmp_path):
    path, rows = tmp_path / "out.jsonl", [response("a"), response("b")]
    first, both = encode_row(rows[0]), b"".join(map(encode_row, rows))
    for size in range(len(both) + 1):
        path.write_bytes(both[:size])
        with Journal(path, ResponseRow) as journal:
            kept = (size >= len(first) - 1) + (size >= len(both) - 1)
            assert list(journal.rows.values()) == rows[:kept]
            for row in rows[kept:]:
                journal.append(row)
        assert path.read_bytes() == both


@pytest.mark.parametrize("text", ["notes of mine", "notes\nof mine\n", json.dumps(request("a"))])
def test_a_file_that_is_not_the_journals_is_left_alone(tmp_path, text):
    (tmp_path / "out").write_text(text)
    with pytest.raises(InputError), Journal(tmp_path / "out", ResponseRow):
        pass
    assert (tmp_path / "out").read_text() == text


def test_nothing_is_written_beside_a_file_named_by_mistake(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Notes of mine\n")
    with pytest.raises(InputError, match="name another"), Journal(notes, ResponseRow):
        pass
    assert list(tmp_path.iterdir()) == [notes]


def test_a_null_field_is_an_absent_one():
    line = json.dumps(request("a", group=None, caller=None, turn_index=None))
    assert decode_row(line, RequestRow, "") == decode_row(json.dumps(request("a")), RequestRow, "")
    with pytest.raises(InputError, match="Missing required field `request_id`"):
        decode_row(json.dumps(request(None)), RequestRow, "")


def test_a_retried_row_replaces_the_failed_one(tmp_path):
    path = tmp_path / "out.jsonl"
    with Journal(path, ResponseRow) as journal:
        journal.append(response("a", "timeout"))
        journal.append(response("a"))
        assert read_rows(path, ResponseRow) == [response("a")]  # as after a kill
    assert path.read_bytes() == encode_row(response("a"))


def test_two_runs_cannot_write_one_file(tmp_path):
    first, second = (Journal(tmp_path / "out", ResponseRow) for _ in range(2))
    with first, pytest.raises(InputError, match="Another run"), second:
        pass


def test_a_link_is_not_written_through(tmp_path):
    (tmp_path / "out").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="not a plain file"):
        write_rows(tmp_path / "out", [response("a")])


@pytest.mark.parametrize(
    ("place", "rules", "kept"),
    [
        ("my [rows].jsonl", "*.pyc", True),
        ("new/rows.jsonl", "*.pyc", True),
        ("old [1]/rows.jsonl", "*.pyc", True),
        ("rows.jsonl", "!*.jsonl", False),
    ],
)
def test_content_is_owner_only_and_ignored_by_git(tmp_path, place, rules, kept):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True, env=env)
    (tmp_path / ".gitignore").write_text(rules)
    (tmp_path / "old [1]").mkdir()
    (tmp_path / "code.py").touch()
    for name in "ab":
        with Journal(tmp_path / place, ResponseRow) as journal:
            journal.append(response(name))
    status = subprocess.check_output(["git", "status", "-suall"], cwd=tmp_path, text=True, env=env)
    assert status.split() == ["??", ".gitignore", "??", "code.py"]
    assert ((tmp_path / ".gitignore").read_text() == rules) == kept
    assert stat.S_IMODE((tmp_path / place).stat().st_mode) == 0o600
