"""Sessions of requests that name none."""

import json
from collections import Counter

import polars as pl
import pytest

from benchmarks.traffic.conversations import Assistant, Conversation, chat, user
from benchmarks.traffic.wrappers import WRAPPERS, few_shot
from benchmarks.traffic.writer import Writer
from lrp.grading.collect import collect
from lrp.outcomes.from_rows import request_records
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.rows import RequestRow, read_rows


def sessions_of(conversations):
    rows = [
        {"request_id": f"{n:03d}", "messages": json.dumps(chat(each)), "model": "m", "quality": 1}
        for n, each in enumerate(conversations)
    ]
    return load_outcomes(pl.DataFrame(rows)).grades.session_id.tolist()


def write_log(path, count):
    """Three workloads, each with worked examples of its own."""
    lines = []
    for number in range(count):
        steps = user(f"Example {number % 3}."), Assistant("Yes."), user(f"Case {number}?")
        lines.append(json.dumps(chat(Conversation(steps))))
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("wrapper", WRAPPERS.values())
def test_each_wrapped_question_is_a_session(wrapper):
    assert len(set(sessions_of(wrapper(f"Is {n} prime?", Writer(0)) for n in range(20)))) == 20


def test_a_conversation_after_worked_examples_stays_whole():
    first = [few_shot(f"Is {n} prime?", Writer(0)) for n in range(20)]
    later, alone = first[0].then(Assistant("No."), user("Why?")), (user("Is 0 prime?"),)
    sessions = sessions_of([*first, later, Conversation(alone)])
    assert sessions[0] == sessions[-1] == sessions[-2]
    assert len(set(sessions)) == 20


def test_a_sample_of_few_shot_workloads_has_them_all(tmp_path):
    out = tmp_path / "requests.jsonl"
    collect([write_log(tmp_path / "log.jsonl", 300)], out, sample=60, approved_content=True)
    rows = read_rows(out, RequestRow)
    examples = Counter(row.body()["messages"][0]["content"] for row in rows)
    assert len({row.session_key for row in rows}) == 60
    assert len(examples) == 3
    assert min(examples.values()) >= 10


def test_rows_collected_before_the_examples_stood_out_are_parted_later(tmp_path):
    out = tmp_path / "requests.jsonl"
    for count in (12, 60):
        collect([write_log(tmp_path / "log.jsonl", count)], out, approved_content=True)
    assert len({record.session_id for record in request_records(read_rows(out, RequestRow))}) == 60
