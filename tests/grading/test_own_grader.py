import asyncio
import json
import sys
import threading

import pytest
from typer.testing import CliRunner

import lrp
from lrp.cli import app
from lrp.demo.upstream import Reply
from lrp.errors import InputError
from lrp.graders import FileGrader
from lrp.grading.judging import passes
from lrp.outcomes.rows import JudgmentRow, read_rows
from tests.support.paid import request, target

SECRET = "the merger closes on Friday"


@pytest.fixture
def graded(desk, upstream):
    """Fan out to models that answer with their names, and return a way to grade them by a file."""

    def graded(source, *models, **options):
        if models:
            desk.aim(*map(target, models))
            upstream.answer = lambda call: call.model
            desk.fanout(preflight=False)
            upstream.reset()
        (desk.folder / "mine.py").write_text(source)
        rows = desk.judge(grader=f"{desk.folder / 'mine.py'}:grade", **options)
        return {name: (row.quality, row.detail.error_class) for name, row in rows.items()}

    return graded


@pytest.mark.parametrize("keyword", ["def", "async def"])
def test_a_number_a_bool_and_none_are_results_and_nothing_else_is(graded, upstream, keyword):
    source = f"{keyword} grade(request, response):\n    return eval(response['content'])"
    assert graded(source, "0.25", "True", "False", "None", "7", "'1'", "float('nan')") == {
        "0.25": (0.25, None),
        "True": (1, None),
        "False": (0, None),
        "None": (None, "grader_abstained"),
        "7": (None, "grader_bad_result"),
        "'1'": (None, "grader_bad_result"),
        "float('nan')": (None, "grader_bad_result"),
    }
    assert upstream.calls == []


@pytest.mark.slow
@pytest.mark.parametrize("keyword", ["def", "async def"])
def test_a_grader_that_fails_is_counted_and_leaks_nothing(desk, graded, capfd, keyword):
    desk.ask(request("r1", SECRET))
    source = f"""import os, re, sys, time
{keyword} grade(request, response):
    print(request); print(request, file=sys.stderr)
    match response["content"]:
        case "raises": raise KeyError(request)
        case "exits": sys.exit(str(request))
        case "dies": os._exit(0)
        case "sleeps": time.sleep(1000)
        case "spins": re.fullmatch("(a+)+b", "a" * 80)
    return 1
"""
    models = ("raises", "exits", "dies", "sleeps", "spins", "works")
    assert graded(source, *models, grader_timeout=2) == {
        "raises": (None, "grader_raised"),
        "exits": (None, "grader_raised"),
        "dies": (None, "grader_exited"),
        "sleeps": (None, "grader_timeout"),
        "spins": (None, "grader_timeout"),
        "works": (1, None),
    }
    assert desk.summary.reasons == {"grader_raised": 2, "grader_timeout": 2, "grader_exited": 1}
    assert "KeyError at line 5" in desk.said
    assert "merger" not in desk.said + desk.judgments.read_text() + "".join(capfd.readouterr())


@pytest.mark.slow
def test_a_grader_that_keeps_hanging_is_given_up_and_the_next_run_goes_on(graded, monkeypatch):
    monkeypatch.setattr(passes, "HANGS_IN_A_ROW", 1)
    source = "def grade(_, said):\n    while said['content'] == 'a': pass\n    return 1"
    options = {"grader_timeout": 1, "concurrency": 1}
    assert graded(source, "a", "b", **options)["b"] == (None, "grader_not_tried")
    assert graded(source, **options) == {"a": (None, "grader_timeout"), "b": (1, None)}


def test_only_a_changed_grader_grades_again(desk, graded):
    source = "from marks import MARK\ndef grade(request, response):\n    return MARK"
    (desk.folder / "marks.py").write_text("MARK = 0.1")
    assert graded(source, "a") == graded(source) == {"a": (0.1, None)}
    assert desk.summary.skipped == 1
    (desk.folder / "marks.py").write_text("MARK = 0.2")
    assert graded(source) == {"a": (0.2, None)}
    assert graded(source + " + nonsense") == {"a": (None, "grader_raised")}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def mark(a, b): ...", "no function grade; it has mark"),
        ("def grade(response): ...", r"must take two arguments"),
        ("\ndef grade(:", "line 2, is not valid Python"),
        ("import no_such_package", "imports no_such_package"),
        ("{}['sk-secret']", r"raised KeyError at line 1\.$"),
    ],
)
def test_a_grader_that_cannot_be_loaded_is_refused_with_nothing_written(
    desk, graded, source, message
):
    with pytest.raises(InputError, match=message):
        graded(source, "a")
    assert not desk.judgments.exists()


SCREENSHOT = {"type": "image", "source": {"type": "base64", "media_type": "x", "data": "A" * 999}}
CALL = {"type": "tool_use", "id": "c1", "name": "look", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": [SCREENSHOT]}
TURNS = [{"role": "user", "content": "Hi"}]
LOOP = [{"role": "assistant", "content": [CALL]}, {"role": "user", "content": [RESULT]}]


@pytest.mark.parametrize(
    ("dialect", "raw", "later"),
    [
        ("openai-responses", {"instructions": "Be brief.", "input": "Hi"}, []),
        ("anthropic", {"system": [{"type": "text", "text": "Be brief."}], "messages": TURNS}, []),
        ("anthropic", {"system": "Be brief.", "messages": TURNS + LOOP}, ["assistant", "tool"]),
    ],
)
def test_a_grader_gets_chat_form_whatever_the_dialect(desk, upstream, dialect, raw, later):
    desk.ask(request("r1", dialect=dialect, raw=raw))
    upstream.answer = lambda call: Reply("", tool_calls=[("order", {"n": 1})])
    desk.fanout(preflight=False)
    seen = []
    desk.judge(grader=lambda *arguments: seen.extend(arguments))
    asked, said = seen
    assert asked["messages"][:2] == [{"role": "system", "content": "Be brief."}, *TURNS]
    assert [message["role"] for message in asked["messages"][2:]] == later
    assert (said["role"], said["content"]) == ("assistant", "")
    assert said["tool_calls"][0]["function"] == {"name": "order", "arguments": '{"n": 1}'}


def test_the_command_takes_a_grader(desk):
    desk.fanout(preflight=False)
    (desk.folder / "mine.py").write_text("def grade(q, a):\n    return a['tool_calls'] == []")
    files = ["--requests", desk.requests, "--responses", desk.responses, "--out", desk.judgments]
    flags = ["--grader", f"{desk.folder}/mine.py:grade", "--json"]
    result = CliRunner().invoke(app, ["judge", *map(str, files), *flags])
    assert json.loads(result.stdout)["methods"] == {"grader:grade:v1": 1}
    assert read_rows(desk.judgments, JudgmentRow)[0].quality == 1


def test_the_async_api_takes_a_function_that_may_hang_or_exit(desk, upstream):
    desk.aim(*map(target, ("hangs", "exits", "waits", "works")))
    upstream.answer = lambda call: call.model
    desk.fanout(preflight=False)
    release = threading.Event()

    def grade(request, response):
        actions = {"hangs": release.wait, "exits": sys.exit, "waits": lambda: asyncio.sleep(99)}
        return actions.get(response["content"], lambda: asyncio.sleep(0, 0.5))()

    files = str(desk.requests), desk.responses, desk.judgments
    summary = asyncio.run(lrp.ajudge(*files, grader=grade, timeout=0.5))
    release.set()
    assert summary.reasons == {"grader_timeout": 2, "grader_raised": 1}
    assert lrp.judge(*files, grader=lambda *_: 1).no_evidence == 0
    assert {row.quality for row in read_rows(desk.judgments, JudgmentRow)} == {1}


def test_a_file_grader_serves_many_calls_from_one_process(tmp_path):
    source = "n = 0\ndef grade(*_):\n    global n\n    n += 1\n    return n / 10"
    (tmp_path / "mine.py").write_text(source)

    async def main():
        async with FileGrader(f"{tmp_path}/mine.py:grade") as grader:
            return [(await grader({}, {})).quality for _ in range(3)]

    assert asyncio.run(main()) == [0.1, 0.2, 0.3]
