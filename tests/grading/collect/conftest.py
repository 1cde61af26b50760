import json
from dataclasses import dataclass

import pytest

from lrp.outcomes.rows import RequestRow, read_rows


@dataclass
class Result:
    exit_code: int
    stderr: str
    summary: dict
    rows: list

    @property
    def bodies(self):
        return [row.body() for row in self.rows]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "work" / "requests.ndjson"


@pytest.fixture
def collect(run, tmp_path, out):
    """Write text, or records as JSON Lines, to a file and collect it."""

    def collect(content, *flags, name="in.jsonl", approved=True):
        lines = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(lines, encoding="utf-8")
        approval = ["--approved-content"] if approved else []
        done = run("collect", tmp_path / name, "--out", out, *approval, "--json", *flags)
        rows = read_rows(out, RequestRow) if out.exists() else []
        return Result(done.exit_code, done.stderr, (done.lines or [{}])[-1], rows)

    return collect
