import csv
from pathlib import Path

import pytest

from lrp.grading.verifiers import Job
from lrp.grading.verifiers.checks import check

SHARED = Path(__file__).resolve().parents[4] / "shared" / "cases" / "answers.csv"


def verdict(expected, reply):
    return check(Job("answer", {"expected": expected}, reply)).passed


@pytest.mark.parametrize(
    ("expected", "right", "wrong", "uncertain"),
    [
        (
            "43",
            ["17 + 26 = 43", "The sum is 43.", "Answer: 43 (17 + 26)", "**Answer:** 43 apples"],
            ["430", "The sum is 44.", "It is 42 or 43.", "I do not know.", r"\boxed{43x}", ""],
            ["Answer: 43 million", "It is not 43.", "over 43", "forty-three", "43 - 1 = 42"],
        ),
        ("6", ["6 millimetres"], ["7"], ["6 milioni", "Answer: 6 billones", "6 quadrillion"]),
        ("1st", ["1st"], ["I do not know.", ""], ["first"]),
        (
            "12",
            ["3 * 4 = 12. So she pays $12 in all.", "Answer: 12\n\nEach of 3 boxes holds 4."],
            ["12.1", "There were 12, and one is lost.\nAnswer: 11", "Answer: -12"],
            [
                "Answer: 12\nWait, it is 13.",
                r"\boxed{11} or \boxed{12}",
                "If it were even, the answer is 12.",
                "Answer:\n12. Add the rest, which gives 30.",
                "Answer: 0.2 hours",
            ],
        ),
        ("8 km", ["8 km", "8"], ["9 km"], ["8 miles", "8000 m", "5 miles"]),
        ("30%", ["30 percent", r"\boxed{30\%}"], ["0.3%"], ["0.3"]),
        ("2/3", ["4/6", r"\frac{2}{3}"], ["3/2", "0.5"], ["0.667"]),
        ("0.0000001", ["0.00000010"], ["0.0000002"], []),
        (r"1 - \frac{2}{\mathrm{e}}", ["1 - 2/e"], [r"1 + \frac{2}{\mathrm{e}}"], ["0.264"]),
        ("(0, 1]", [r"\boxed{(0,1]}"], ["[0, 1]"], []),
        ("(1, 0.5)", [r"\boxed{(1,\frac12)}"], ["(0.5, 1)"], []),
        ('{"a": [1]}', ['```json\n{"a":[1]}\n```'], ['{"a": [2]}'], ["a holds 1"]),
        (
            "Paris",
            ["paris.", "The capital is **Paris**.", "Paris is the capital.", '{"city": "Paris"}'],
            ["Lyon", "The capital is Lyon."],
            ["Lyon, near Paris", "Paris is not the capital.", "Parigi", "Париж", "B"],
        ),
        (
            "Ada Lovelace",
            [],
            ["Grace Hopper"],
            ["Grace Hopper wrote the first one.", "A. Lovelace"],
        ),
        ("St. Louis", ["Answer: St. Louis"], ["Denver"], ["Saint Louis"]),
        ("European Union", ["the european union"], ["European Council"], ["EU"]),
        ("valid", ["Label: Valid"], ["invalid", "not valid"], ["It is valid or not."]),
        ("yes", ["Yes, because of it.", "True"], ["No.", "maybe"], ["Yes, but no.", "It is."]),
        (
            "A",
            ["(A)", "A) a whale", "The answer is (A).", r"\boxed{\text{A}}"],
            ["B", "A whale is big. Answer: B"],
            ["A, B or C", "A) no\nB) yes\nSo B.", "a whale"],
        ),
        ("007", ["007"], [], ["7"]),
        ("2024-01-02", ["It was 2024-01-02."], ["2024-01-03"], ["2 January 2024"]),
        ("C++", ["c++"], ["Rust"], ["C"]),
        (["Oslo", "Kristiania"], ["Kristiania"], ["Bergen"], ["Oslo or Bergen"]),
    ],
)
def test_a_verdict_is_given_only_where_it_is_certain(expected, right, wrong, uncertain):
    wanted = dict.fromkeys(right, True) | dict.fromkeys(wrong, False) | dict.fromkeys(uncertain)
    assert {reply: verdict(expected, reply) for reply in wanted} == wanted


@pytest.mark.parametrize(
    ("expected", "reply", "presumed"),
    [
        ("Netherlands", "Holland", True),
        ("kidney failure", "Answer: renal failure", True),
        ("flammable", "inflammable", True),
        ("5", "cinco", True),
        ("valid", "not valid", False),
        ("Paris", "I do not know.", False),
        ("2024-01-02", "2024-01-03", False),
        ("5", "6", False),
    ],
)
def test_other_words_are_only_presumed_to_be_wrong(expected, reply, presumed):
    found = check(Job("answer", {"expected": expected}, reply))
    assert (found.passed, found.error_class == "other_words") == (False, presumed)


@pytest.mark.parametrize(
    "reply", ["It is neither hot nor cold.", "Answer: somewhere between hot and cold, I feel"]
)
def test_a_description_is_not_even_presumed_to_be_wrong(reply):
    assert verdict("lukewarm", reply) is None


@pytest.mark.skipif(not SHARED.exists(), reason="the shared cases are not here")
def test_no_shared_case_gets_a_wrong_verdict():
    with SHARED.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    wrong = [r for r in rows if verdict(r["expected"], r["reply"]) is (r["right"] != "pass")]
    assert (len(rows) > 30, wrong) == (True, [])
