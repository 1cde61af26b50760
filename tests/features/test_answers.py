"""What is read of an answer."""

import pytest

from lrp.dialects.to_chat import chat_call
from lrp.features.answers import agreement, read_reply


@pytest.mark.parametrize(
    "text",
    [
        pytest.param('```json\n{"why": "3 + 4", "total": "1250"}\n```', id="json"),
        pytest.param('{"total": 1250}', id="json-number"),
        pytest.param("First <out>7</out>, but no:\n<out> 1,250 </out>\nDone.", id="tag"),
        pytest.param(r"So we get $\boxed{\text{1250.0}}$, as 5 shows.", id="boxed"),
        pytest.param("The answer is 1250. Check step 2.", id="phrase"),
        pytest.param("Add 1000 and 250.\r\n\r\n**1250**\r\n", id="last-line"),
    ],
)
def test_a_final_answer_is_found_however_it_is_set_apart(text):
    assert agreement(read_reply(text), read_reply("1250"))[0]
    assert not agreement(read_reply(text), read_reply("-1250"))[0]


def test_two_empty_answers_do_not_agree():
    assert not any(agreement(read_reply(""), read_reply(" \n")))


def test_tool_calls_agree_in_any_order_and_whatever_is_said_beside_them():
    one = [chat_call("a", "pay", '{"sum": 5, "to": "Bo"}'), chat_call("b", "log", "{}")]
    other = [chat_call("c", "log", ""), chat_call("d", "pay", '{"to":"Bo","sum":5}')]
    assert agreement(read_reply("On it.", one), read_reply("", other))[0]
    assert not agreement(read_reply("", one), read_reply("", other[1:]))[0]


def test_only_the_end_of_a_long_answer_is_read():
    end = "Count again. " * 200 + "\ud83d The answer is 9."
    short, long = read_reply(end), read_reply("Other words. " * 100_000 + end)
    assert (long.final, long.ends, long.grams.tolist()) == (
        ("9",),
        short.ends,
        short.grams.tolist(),
    )
    assert long.length > 1_000_000
    assert "answer" not in repr(long)
