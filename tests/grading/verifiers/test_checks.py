import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lrp.grading.verifiers import Job
from lrp.grading.verifiers.checks import check
from lrp.grading.verifiers.extract import extract

PERSON = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}


def plugin(name, **params):
    return "plugin", {"plugin_id": name, "params": params}


@pytest.mark.parametrize(
    ("reply", "how", "expected"),
    [
        ("a\n```py\nx = 1\n```\nb", "code", "x = 1"),
        ("1. Do:\r\n   ```\r\n   if x:\r\n       y\r\n   ```", "code", "if x:\n    y"),
        ("````\n```\ninner\n```\n````", "code", "```\ninner\n```"),
        ("```python\ncut = off", "code", "cut = off"),
        ("no fence", "code", "no fence"),
        (r"\boxed{1} or rather \boxed{\frac{1}{\{2}}", "boxed", r"\frac{1}{\{2}"),
        (r"\boxed{unclosed", "boxed", None),
        ('{"answer": "7", "check": {"answer": "8"}}', "json_field", "7"),
        ('So:\n```json\n{"answer": [1, null]}\n```', "json_field", "[1, null]"),
        ('{"why": "a "quote", \\sqrt 2\nmore", "answer": "7"}', "json_field", "7"),
        ('{"answer": "\\sqrt{2}", "why": "x"}', "json_field", r"\sqrt{2}"),
        ('{"answer": {1: (2, 3)}}', "json_field", "{1: (2, 3)}"),
        ('{"result": 7}', "json_field", None),
        ("First 3.\n**Answer:** 4", "final", "4"),
        ("The answer is **4.5**. Ask me more!", "final", "4.5"),
        ("2 + 2 = 4\n#### 4", "final", "4"),
        (r"<think>\boxed{3}</think>4", "final", "4"),
        (r"<think>perhaps \boxed{3}, but", "final", ""),
    ],
)
def test_extract_finds_the_answer(reply, how, expected):
    assert extract(reply, how) == expected


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(), st.text())
def test_a_json_field_is_read_back_whatever_the_reasoning_says(reasoning, answer):
    reply = json.dumps({"reasoning": reasoning, "answer": answer})
    assert extract(reply, "json_field") == answer
    assert extract(f"Here:\n```json\n{reply}\n```", "json_field") == answer


@pytest.mark.parametrize(
    ("verifier", "right", "wrong"),
    [
        (("exact", {"expected": "43"}), ["43", "43\n"], ["43.", "It is 43", "```\n43\n```", ""]),
        (("exact", {"expected": "a", "trim": False}), ["a"], ["a\n", "A"]),
        (("exact", {"expected": ["Köln", 7], "normalize": ["case"]}), ["KÖLN", "7"], ["Koln"]),
        (("exact", {"expected": "7", "extract": "json_field", "field": "n"}), ['{"n":7}'], ["7"]),
        (("exact", {"expected": "-1.5", "normalize": ["punctuation"]}), ["-1.5."], ["1.5", "-15"]),
        (("regex", {"pattern": r"\d+"}), ["12", "12\n"], ["a12", "12 apples"]),
        (
            ("json_schema", {"schema": PERSON}),
            ['{"age": 3}', 'Sure:\n```json\n{"age": 3}\n```\nRun:\n```sh\nls\n```'],
            ['{"age": "3"}', "{'age': 3}", '{"age": 3, "x": NaN}', "[" * 10_000, ""],
        ),
        (("json_schema", {"schema": {}, "extract": "whole"}), ["1"], ["```\n1\n```"]),
        (plugin("contains_v1", needle="Oslo"), ["In Oslo."], ["in oslo"]),
        (
            plugin("json_equals_v1", expected={"a": 1, "b": [True]}),
            ['{"b": [true], "a": 1.0}'],
            ['{"a": true, "b": [true]}', '{"a": 1, "b": [1]}', '{"a": 1}'],
        ),
        (plugin("json_equals_v1", expected=None), ["null"], ["nothing"]),
        (
            plugin("numeric_equals_v1", expected=1200.3, abs_tol=0.1),
            ["1200.4", "$1,200.30", "600.15 * 2 = 1200.3", "1.2003e3", r"\boxed{1200.2}"],
            ["1200.41", "-1200.3", "5 or 1200.3", "nan", ""],
        ),
        (plugin("numeric_equals_v1", expected=0.5), ["1/2", ".5"], ["1/0", "1/3"]),
        (
            ("math", {"expected": r"\frac{1}{2}"}),
            ["0.5", r"So $\boxed{\frac{2}{4}}$.", '{"answer": "\\frac{1}{2}"}', "It is 1/2."],
            ["2", "1/3", "half of it", ""],
        ),
        (("math", {"expected": "2x + 2"}), ["2(x+1)", "Answer: 2 + 2*x"], ["2", "2x"]),
        (("math", {"expected": r"2\sqrt{3}"}), ["sqrt(12)", "2√3"], ["2", "3", "3.46"]),
        (("math", {"expected": 1200}), ["1,200", "That is $1200.", "1200.0"], ["1200, 5"]),
        (("literal", {"expected": "[1, 'a']"}), ['[1,"a"]'], ["(1, 'a')", "[True, 'a']"]),
        (("literal", {"expected": "'Ab '"}), ['"Ab "', '{"answer": "Ab "}'], ["'ab '", "Ab"]),
        (plugin("numeric_equals_v1", expected=2**64 + 1), [str(2**64 + 1)], [str(2**64)]),
    ],
)
def test_text_verifiers_tell_right_from_wrong(verifier, right, wrong):
    assert [reply for reply in right + wrong if check(Job(*verifier, reply)).passed] == right


def chat(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


BROKEN = {"function": {"name": "book", "arguments": '{"city": '}}
BOOKING = [{"name": "book", "arguments": {"city": ["Oslo", "OSL"], "nights": [1, ""]}}]


@pytest.mark.parametrize(
    ("verifier", "right", "wrong"),
    [
        pytest.param(
            ("tool_calls", {"expected": BOOKING}),
            [
                [chat("book", city="OSL", nights=1.0)],
                [{"type": "tool_use", "name": "book", "input": {"city": "Oslo"}}],
                [{"type": "function_call", "name": "book", "arguments": '{"city": "Oslo"}'}],
            ],
            [
                [],
                [BROKEN],
                [chat("book", nights=1)],
                [chat("book", city="oslo")],
                [chat("book", city="Oslo", nights=True)],
                [chat("book", city="Oslo", pets=2)],
                [chat("book", city="Oslo")] * 2,
                [chat("cancel", city="Oslo")],
            ],
            id="accepted-values",
        ),
        pytest.param(
            (
                "tool_calls",
                {"expected": [{"name": "f", "arguments": {"x": x}} for x in ([1, 2], [1])]},
            ),
            [[chat("f", x=1), chat("f", x=2)], [chat("f", x=2), chat("f", x=1)]],
            [[chat("f", x=2), chat("f", x=2)]],
            id="first-fit-is-not-enough",
        ),
        pytest.param(
            (
                "tool_calls",
                {
                    "expected": [{"name": "f", "arguments": {"by": [[{"key": ["a b", "c"]}]]}}],
                    "normalize": ["case", "spaces"],
                },
            ),
            [[chat("f", by=[{"key": "AB"}])]],
            [[chat("f", by=[{"key": "d"}])], [chat("f", by={"key": "c"})]],
            id="nested",
        ),
        pytest.param(("tool_calls", {"expected": []}), [[]], [[chat("f")]], id="no-call-is-right"),
        (plugin("tool_call_presence_v1", reference=[chat("f")]), [[chat("g")]], [[]]),
        (plugin("tool_call_presence_v1", reference={"tool_calls": []}), [[]], [[chat("g")]]),
        (
            plugin("tool_name_match_v1", reference=["f", "g"]),
            [[chat("g", x=1), chat("f")]],
            [[chat("f"), chat("f")], [chat("f")]],
        ),
        (
            plugin("tool_name_match_v1", reference=["f", "g"], ordered=True),
            [[chat("f"), chat("g")]],
            [[chat("g"), chat("f")]],
        ),
        (
            plugin("tool_normalized_arg_match_v1", reference=chat("f", a=1, b=[2])),
            [[chat("f", b=[2], a=1)]],
            [[chat("f", a=1, b=2)], [chat("f", a=1)]],
        ),
        (
            plugin("tool_args_schema_v1", schemas={"f": PERSON, "book": {}}),
            [[chat("f", age=3)]],
            [[], [chat("f", age="3")], [chat("g", age=3)], [BROKEN]],
        ),
        (
            plugin("tool_args_schema_v1", schemas=[{"name": "f", "input_schema": PERSON}]),
            [[chat("f", age=3)]],
            [[chat("f")]],
        ),
    ],
)
def test_tool_verifiers_tell_right_from_wrong(verifier, right, wrong):
    assert [calls for calls in right + wrong if check(Job(*verifier, "", calls)).passed] == right
