import json

import pytest

from lrp.grading.verifiers import Job, verify_all

SECRET = "hunter2"


def user(text):
    return {"role": "user", "content": text}


def tool(**properties):
    return {"type": "function", "function": {"name": "f", "parameters": {"properties": properties}}}


def test_a_spreadsheet_gives_requests_with_their_verifiers(collect):
    done = collect(
        "Our test set\n\n"
        "Question;Expected Answer;System;Workload;Project;Session ID;Max tokens;Note\n"
        "2 + 2?;4;Be brief.;sums;school;s1;1000;x\n;;;;;;;\nWrite a poem.;;;;;;;\n",
        name="prompts.csv",
    )
    sums, poem = done.rows
    system = {"role": "system", "content": "Be brief."}
    assert sums.body() == {"messages": [system, user("2 + 2?")], "max_tokens": 1000}
    assert (sums.workload, sums.caller.project, sums.session_key) == ("sums", "school", "s1")
    assert (sums.source, sums.verifier.version) == ("dataset:prompts", "answer.v1")
    assert not poem.verified and poem.session_key.startswith("sha256:")
    assert "Columns not used: Note" in done.stderr
    assert done.summary == {
        "command": "collect",
        "status": "ok",
        "requests": 2,
        "added": 2,
        "sessions": 2,
        "verified": 1,
        "skipped": 0,
    }


def test_each_kind_of_expected_answer_grades_what_it_should(collect):
    def call(**arguments):
        return [{"name": "f", "arguments": arguments}]

    numbers = tool(x={"type": "array", "items": {"type": "integer"}})
    cases = [
        ({"expected": 18}, "It costs $18.", "It costs $80."),
        ({"expected": "She sells 9 eggs.\nThat makes 18 dollars.\n#### 18"}, "18", "9"),
        ({"expected": {"a": 1}}, '{"a":1}', '{"a":2}'),
        ({"expected": "a+", "verifier": "Regex"}, "aa", "a+"),
        ({"expected": "ell", "verifier": "contains"}, "hello", "help"),
        ({"verifier": {"kind": "exact", "spec": {"expected": "A"}}}, "A", "a"),
        ({"expected": call(x=[1, 2]), "tools": [tool(x={"type": "integer"})]}, call(x=2), []),
        ({"expected": call(x=[1, 2]), "tools": [numbers]}, call(x=[1, 2]), call(x=2)),
        ({"expected": call(x=[[1], [2]]), "tools": [numbers]}, call(x=[2]), call(x=[[1], [2]])),
        ({"expected": [], "tools": [numbers]}, "I cannot.", call()),
    ]
    rows = collect([{"prompt": f"Task {n}"} | case[0] for n, case in enumerate(cases)]).rows
    jobs = [
        Job(row.verifier.kind, row.verifier.spec, *((a, []) if isinstance(a, str) else ("", a)))
        for row, (_, *answers) in zip(rows, cases, strict=True)
        for a in answers
    ]
    assert [verdict.passed for verdict in verify_all(jobs)] == [True, False] * len(cases)


def test_prose_is_left_to_a_judge(collect):
    prose = "The treaty ended the war and redrew most of the borders in Europe."
    assert not collect([{"prompt": "Explain.", "expected": prose}]).rows[0].verified


def test_a_models_own_answer_is_not_the_expected_one(collect):
    table = [{"id": 7, "prompt": "Hi", "model": model, "answer": model} for model in "ab"]
    (row,) = collect(table).rows
    assert (row.request_id, row.verified) == ("7", False)


def test_a_verifier_and_its_options_apply_to_every_row(collect):
    flags = ["--verifier", "exact", "--verifier-options", '{"normalize": ["case"]}']
    (row,) = collect("prompt,answer\nHi,Hello\n", *flags, name="p.csv").rows
    assert row.verifier.kind == "exact"
    assert row.verifier.spec == {"expected": "Hello", "normalize": ["case"]}


def test_a_chat_file_loses_its_last_reply_and_keeps_its_settings(collect):
    reply = {"role": "assistant", "content": "One.", "weight": 1}
    settings = {"temperature": 0.5, "response_format": {"type": "json_object"}, "stop": "END"}
    done = collect(
        [
            {"messages": [user("Count."), reply], "api_key": SECRET, "user": SECRET, **settings},
            {"messages": [user("Count."), reply, user("More."), {**reply, "content": SECRET}]},
        ]
    )
    first, second = done.rows
    assert first.raw == {"messages": [user("Count.")], **settings}
    assert second.messages[1:] == [{"role": "assistant", "content": "One."}, user("More.")]
    assert (first.session_key, second.turn_index) == (second.session_key, 1)


def test_other_names_for_roles_are_understood(collect):
    messages = [{"role": " Human", "content": "Hi"}, {"role": "AI", "content": "Hello"}]
    assert collect([{"messages": messages}]).bodies == [{"messages": [user("Hi")]}]


def test_bodies_keep_their_dialect(collect):
    responses = {"model": "m", "instructions": "In SQL.", "input": "Count.", "max_output_tokens": 9}
    blocks = [{"type": "text", "text": "In SQL."}]
    anthropic = {"model": "m", "system": blocks, "messages": [user("Sum.")], "max_tokens": 9}
    done = collect([responses, anthropic])
    assert done.bodies == [responses, anthropic]
    assert [row.dialect for row in done.rows] == ["openai-responses", "anthropic"]


@pytest.mark.parametrize(
    ("content", "flags", "says"),
    [
        ("", [], "is empty"),
        (f"prompt,expected\n{SECRET},1\n,2\n", [], "row 3, column 'prompt': the cell is empty"),
        (f"prompt,expected\nHi,({SECRET}\n", ["--verifier", "regex"], "row 2, column 'expected'"),
        (f"prompt,expected\n{SECRET},1\n{SECRET},2\n", [], "with another expected answer"),
        (f"id,prompt\n1,{SECRET}\n1,b\n", [], "row 3, field request_id"),
        (f"prompt\n{SECRET}\n", ["--verifier", "math"], "has no column 'expected'"),
        (f"prompt,tools\nHi,{SECRET}\n", [], "column 'tools': expected a JSON list"),
        (f"prompt,temperature\nHi,{SECRET}\n", [], "column 'temperature': expected a number"),
        (f"instruction,input\n{SECRET},b\n", [], "'instruction' seems to hold a part"),
        ("request_id,model,tokens\nr1,m,5\n", [], "only metadata gives no prompts"),
        (json.dumps({"messages": [{"from": "human", "value": SECRET}]}), [], "cannot be sent"),
        (json.dumps({"messages": [{"role": SECRET, "content": "Hi"}]}), [], "cannot be sent"),
        (f'{{"prompt": "a"}}\n{{"prompt": {SECRET}}}', [], "line 2: not valid JSON"),
        ('{"messages": ' + "[" * 100_000, [], "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_table_is_named_and_nothing_is_written(collect, out, content, flags, says):
    done = collect(content, *flags, name="prompts.txt")
    assert done.exit_code == 1
    assert says in done.stderr and "prompts.txt" in done.stderr
    assert SECRET not in done.stderr
    assert not out.parent.exists()
