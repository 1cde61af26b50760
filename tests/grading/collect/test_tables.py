import json

import pytest
import xlsxwriter

import lrp
from lrp.grading.verifiers import Job, verify_all
from lrp.outcomes.rows import RequestRow, read_rows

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
        ({"expected": 18}, "Answer: 18", "Answer: 80"),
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


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Explain.", "The treaty ended the war and redrew most of the borders in Europe."),
        ("为什么天空是蓝色的", "因为空气分子对蓝光的散射比红光更强"),
        ("ทำไมท้องฟ้าเป็นสีฟ้า", "เพราะแสงสีฟ้ากระเจิงมากกว่าแสงสีอื่น"),
        ("Translate into German: good morning", "Guten Morgen"),
        ("How do you say 'thanks' in Polish?", "Dziękuję"),
        ("In Spanish: I am hungry", "Tengo mucha hambre."),
        ("Here is a story. Write a title for it.", "Storm Hits Coast"),
        ("Give an example of a mammal.", "Whale"),
        ("All the orders, please", "SELECT * FROM orders"),
        ("How do I list hidden files?", "ls -a"),
        ("Reverse the list xs", "xs.reverse()"),
        ("Put this in Italian: good night", "Buona notte"),
        ("What is the French for 'the station'?", "La gare"),
        ("Subject line for this email: we now meet at noon", "Meeting moved"),
        ("Reply to the customer: my order is late", "Sorry for the delay"),
        ("Add up column A in Excel", "=SUM(A:A)"),
        ("What should I call my dog?", "Buddy"),
        ("Recommend a novel.", "Dune"),
        ("What is a word that rhymes with cat?", "hat"),
        ("Make this more polite: go away", "Please leave"),
        ("My order is late", "We are sorry"),
        ("Draft a reply", '{"text": "Thank you"}'),
    ],
)
def test_an_open_answer_is_left_to_a_judge(collect, prompt, expected):
    assert not collect([{"prompt": prompt, "expected": expected}]).rows[0].verified


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Who painted the Mona Lisa?", "Leonardo da Vinci"),
        ("中国的首都是哪里", "北京"),
        ("Who are you?", "Answer from large."),
        ("Plants need it. Which gas is that?", "carbon dioxide."),
        ("Write 0.5 as a fraction.", "1/2"),
        ("Translate the clue, then pick an option.", "B"),
        ("How far is it? Write only the answer.", "5 km"),
        ("Solve for x.", r"\frac{\sqrt{3}}{2} + \sin x"),
        ("What does f return?", "['one', 'two', 'three', 'four', 'five']"),
        ("Painter of the Mona Lisa", "Leonardo da Vinci"),
        ("What is a group of crows called?", "murder"),
        ("Ticket: what should I do about a double charge?", "refund request"),
        ("Pick a label, spam or ham: win a prize", "spam"),
        ("Which team takes this ticket: I was charged twice!", "billing"),
    ],
)
def test_a_closed_answer_gets_a_rule(collect, prompt, expected):
    (row,) = collect([{"prompt": prompt, "expected": expected}]).rows
    assert row.verifier.spec == {"expected": expected}


def test_a_workbooks_expected_values_are_those_shown(tmp_path, out):
    cells = {"12.5%": (0.125, "0.0%"), "00501": (501, "00000"), "5 Jan 2024": (45296, "d mmm yyyy")}
    with xlsxwriter.Workbook(path := tmp_path / "quiz.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Question", "Answer"])
        for row, (value, form) in enumerate(cells.values(), 1):
            sheet.write(row, 0, f"Question {row}")
            sheet.write(row, 1, value, book.add_format({"num_format": form}))
    lrp.collect(path, out, approved_content=True)
    assert [row.verifier.spec["expected"] for row in read_rows(out, RequestRow)] == list(cells)


def test_totals_and_rows_with_no_prompt_are_counted_and_named(collect):
    table = (
        "id,prompt,expected,note\n1,Total of 2 and 3?,5,\n2,,7,\n,,,to do\n,Total:,12,\nSum,2,,\n"
    )
    done = collect(table, name="quiz.csv")
    assert (len(done.rows), done.summary["skipped"]) == (1, 4)
    assert "2 that have no prompt" in done.stderr and "2 that hold totals" in done.stderr
    assert "row 3, row 4, row 5, row 6" in done.stderr


@pytest.mark.parametrize("heading", ["Query", "problem", "Instruction", "User message", "text"])
def test_the_prompt_may_be_under_another_usual_name(collect, heading):
    assert collect(f"{heading}\nHi\n", name="p.csv").bodies == [{"messages": [user("Hi")]}]


def test_words_in_a_title_or_a_prompt_are_not_taken_for_the_header(collect):
    done = collect("Question\n\nprompt\nSort these: b, text, query\n", name="p.csv")
    assert done.bodies == [{"messages": [user("Sort these: b, text, query")]}]


def test_an_instruction_is_joined_to_its_input(collect):
    table = [{"instruction": "Sort.", "input": "b a"}, {"instruction": "Sing.", "input": ""}]
    assert [body["messages"] for body in collect(table).bodies] == [
        [user("Sort.\n\nb a")],
        [user("Sing.")],
    ]


def test_a_sharegpt_conversation_gives_its_last_request(collect):
    said = [
        ("system", "Be kind."),
        ("human", "Hi"),
        ("gpt", "Hello"),
        ("human", "Bye"),
        ("gpt", ""),
    ]
    (row,) = collect([{"conversations": [{"from": who, "value": text} for who, text in said]}]).rows
    assert [message["role"] for message in row.messages] == ["system", "user", "assistant", "user"]


@pytest.mark.parametrize(
    "elsewhere",
    [
        {"conversation": "conv_1"},
        {"conversation": {"id": "conv_1"}},
        {"prompt": {"id": "pmpt_1", "variables": {"city": "Graz"}}},
        {"input": [{"type": "item_reference", "id": "msg_1"}, user("And?")]},
        {"input": [{"type": "function_call_output", "call_id": "c1", "output": "7"}]},
    ],
)
@pytest.mark.parametrize("wrap", [dict, lambda body: {"custom_id": body["model"], "body": body}])
def test_a_request_that_is_partly_at_the_provider_is_left_out(collect, elsewhere, wrap):
    bodies = [{"model": "a", "input": "Hi"}, {"model": "b", "input": "And?"} | elsewhere]
    done = collect(list(map(wrap, bodies)))
    assert done.bodies == bodies[:1]
    assert done.summary["skipped"] == 1 and "stored at the provider" in done.stderr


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
        (f"prompt,expected\nHi,({SECRET}\n", ["--verifier", "regex"], "row 2, column 'expected'"),
        (f"prompt,expected\n{SECRET},1\n{SECRET},2\n", [], "with another expected answer"),
        (f"id,prompt\n1,{SECRET}\n1,b\n", [], "row 3, field request_id"),
        (f"prompt\n{SECRET}\n", ["--verifier", "math"], "has no column 'expected'"),
        (f"prompt,tools\nHi,{SECRET}\n", [], "column 'tools': expected a JSON list"),
        (f"prompt,temperature\nHi,{SECRET}\n", [], "column 'temperature': expected a number"),
        ('{"level": "info", "message": "served"}', [], "has no column 'prompt'"),
        ("id,input,output\nm,0.1,0.4\n", [], "has no column 'prompt'"),
        (f"question,context\n{SECRET},b\n", [], "'context' seems to hold a part"),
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
