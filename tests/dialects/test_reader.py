import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lrp.dialects.request import read_request, read_routed
from lrp.errors import InputError
from tests.support import transcripts
from tests.support.transcripts import DIALECTS, FOLLOW_UP, LOOP, OPENING

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 100_000}}


def user(content):
    return {"role": "user", "content": content}


@pytest.mark.parametrize(
    "body",
    [
        pytest.param([user("Sort 9,\n2, 5.")], id="messages"),
        pytest.param({"messages": [user("Sort 9,\n2, 5.")]}, id="chat"),
        pytest.param({"input": "Sort 9,\n2, 5."}, id="responses"),
        pytest.param(
            [user([{"type": "text", "text": "Sort 9,"}, {"type": "text", "text": "2, 5."}])],
            id="parts-in-order",
        ),
        pytest.param(
            [user([{"type": "hologram"}, None, {"type": "text", "text": "Sort 9,\n2, 5."}])],
            id="unknown-parts",
        ),
        pytest.param(
            {"group": "g", "targets": [], "text": "user: Sort 9,\n2, 5."}, id="route-text"
        ),
    ],
)
def test_every_form_of_a_prompt_reads_like_the_plain_string(body):
    assert replace(read_request(body), needs=frozenset()) == read_request("Sort 9,\n2, 5.")


@pytest.mark.parametrize("steps", [OPENING, LOOP, FOLLOW_UP], ids=["opening", "loop", "follow-up"])
def test_a_conversation_reads_alike_in_every_dialect(steps):
    first, *others = (msgspec.structs.asdict(read_request(write(steps))) for write in DIALECTS)
    assert others == [first, first]


@pytest.mark.parametrize("write", DIALECTS)
def test_a_tool_loop_is_frozen_at_the_last_user_turn_except_for_its_size(write):
    first, later = read_request(write(OPENING)), read_request(write(LOOP))
    assert later.in_tool_loop
    assert later.input_tokens > first.input_tokens + 1800
    assert (
        msgspec.structs.replace(later, in_tool_loop=False, input_tokens=first.input_tokens) == first
    )


def test_a_reminder_beside_a_tool_result_does_not_end_the_loop():
    body = transcripts.anthropic(LOOP)
    body["messages"][-1]["content"].append(
        {"type": "text", "text": "<reminder>Be brief.</reminder>"}
    )
    request = read_request(body)
    assert request.in_tool_loop
    assert request.task == OPENING[0][1]


def test_a_short_follow_up_is_read_with_what_it_refers_to():
    request = read_request(transcripts.chat(FOLLOW_UP))
    assert (request.task, request.in_tool_loop, request.user_turns) == ("Yes.", False, 2)
    assert "Find the race" in request.view
    assert "def pop" not in request.view
    assert request.opening == OPENING[0][1]


@pytest.mark.parametrize(
    "body",
    [
        "",
        " \n",
        {"model": "auto", "messages": []},
        {"messages": [user(None)]},
        {"previous_response_id": "r", "input": [{"type": "function_call_output", "output": "3"}]},
    ],
)
def test_a_body_with_no_text_is_empty(body):
    assert read_request(body).empty


def test_a_huge_conversation_has_a_bounded_view_and_its_full_size():
    turns = [{"role": role, "content": "ünïcode " * 200} for role in ("user", "assistant")] * 1000
    request = read_request([*turns, user("List the open risks.")])
    assert request.view.endswith("List the open risks.")
    assert len(request.view) < 6000
    assert request.input_tokens == pytest.approx(1_000_000, rel=0.01)


def test_a_huge_prompt_keeps_both_ends():
    request = read_request("Summarise this. " + "data " * 300_000 + "Answer in French.")
    assert request.view.startswith("Summarise this.")
    assert request.view.endswith("Answer in French.")
    assert len(request.view) < 6000


def test_an_earlier_image_is_counted_and_its_bytes_are_not_text():
    request = read_request(
        [user([IMAGE]), {"role": "assistant", "content": "A chart."}, user("Hm")]
    )
    assert (request.image_count, request.input_tokens < 300) == (1, True)


def test_tool_schemas_count_towards_the_size():
    plain = {"messages": [user("Hi")]}
    tools = [{"name": "t", "input_schema": {"description": "x" * 8000}}]
    assert (
        read_request(plain | {"tools": tools}).input_tokens
        > read_request(plain).input_tokens + 2000
    )


def test_messages_that_an_sdk_returned_read_like_dicts():
    from anthropic.types import ToolUseBlock
    from openai.types.chat import ChatCompletionMessage

    chat, messages = transcripts.chat(FOLLOW_UP), transcripts.anthropic(FOLLOW_UP)
    expected = read_request(chat)
    chat["messages"][2] = ChatCompletionMessage(**chat["messages"][2])
    messages["messages"][1]["content"] = [ToolUseBlock(**messages["messages"][1]["content"][0])]
    assert read_request(chat) == read_request(messages) == expected


def test_a_request_never_prints_its_text():
    assert "secret" not in repr(read_request("my secret"))


def test_a_body_of_another_type_is_refused():
    with pytest.raises(InputError, match="not int"):
        read_request(7)


def test_the_sample_payloads_read_alike_with_and_without_the_raw_body(shared):
    for name in ("01-short-chat", "02-long-code-review", "03-multi-turn", "05-responses"):
        sent = json.loads((shared / "contract" / "payloads" / f"{name}.json").read_text())[
            "request"
        ]
        raw = sent.pop("raw")
        assert read_routed(sent) == read_request(raw)


KEYS = st.sampled_from(
    "messages input system instructions tools role content type text function name tool_calls "  # noqa: SIM905
    "arguments output parts stop max_tokens reasoning effort thinking source data raw".split()
)
WORDS = st.sampled_from(
    ["user", "tool", "assistant", "tool_result", "tool_use", "function_call", "\ud800"]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=25,
)


@given(st.dictionaries(KEYS, ANYTHING, max_size=5), ANYTHING)
def test_any_json_gives_a_request_whose_view_can_be_tokenised(body, message):
    for request in (read_request(body), read_request([message]), read_routed(body, message)):
        assert request.view.encode().decode() == request.view
        assert request.input_tokens >= request.turn_tokens >= 0
