"""Who speaks in the user's role, when a tool loop ends, and what an unknown item weighs."""

import msgspec
import pytest

from benchmarks.traffic.conversations import DIALECTS, Assistant, Conversation, ToolUse, user
from lrp.dialects.request import read_request

TASK = "The queue loses jobs under load. Find the race."
READ = ToolUse("read_file", {"path": "queue.py"}, "def pop(self): ...")
DONE = Assistant("The lock is released too early.")
CODE = Assistant("Try this:\n```sh\npytest -x\n```")
BIG = "x" * 200_000
each_dialect = pytest.mark.parametrize("write", DIALECTS.values(), ids=DIALECTS)


def read(write, *steps):
    return read_request(write(Conversation((user(TASK), *steps))))


@each_dialect
@pytest.mark.parametrize(
    "steps",
    [
        [READ, user("<system-reminder>Keep the to-do list current.</system-reminder>")],
        [READ, user("<nudge>Be brief.</nudge>"), user("<clock_tick>12:00</clock_tick>")],
        [READ, user("Reminder: three steps are left.")],
        [READ, user("[The file was cut at 2,000 lines]")],
        [READ, user("# Notes\n\n<INSTRUCTIONS>Run the linter.</INSTRUCTIONS>")],
        [READ, user(TASK)],
        [READ, user("<instructions>Run the linter.</instructions>")],
        [READ, DONE, user("<hook_feedback>The tests still fail.</hook_feedback>")],
        [Assistant("Action: read\nAction Input: queue.py"), user("Observation: def pop")],
        [Assistant("Action: read\nAction Input: faq.md"), user("Observation: Why a queue?")],
        [Assistant("<read_file>a.py</read_file>"), user("[read_file a.py] Result:", "def pop")],
        [Assistant("I will look."), user("<tool_response>def pop</tool_response>")],
        [Assistant("I will look."), user("Tool result (read_file):\ndef pop")],
        [Assistant('{"tool": "stock", "arguments": {}}'), user('{"left": 3}')],
        [CODE, user("Exit code: 1\n2 failed")],
        [CODE, user("<returncode>1</returncode>\n<output>2 failed</output>")],
    ],
)
def test_a_loop_goes_on_while_no_person_says_anything_new(write, steps):
    first, later = read(write), read(write, *steps)
    assert later.in_tool_loop
    same = {"in_tool_loop": False, "input_tokens": first.input_tokens, "literal": None}
    assert msgspec.structs.replace(later, **same) == first


@each_dialect
@pytest.mark.parametrize(
    ("before", "said"),
    [
        ([READ], "Stop, and explain the design first."),
        ([READ], "Note: use the other branch."),
        ([READ], "<user_message>Use the other branch.</user_message>"),
        ([READ, user("<system-reminder>Be brief.</system-reminder>")], "Use the other branch."),
        ([READ], "[urgent] stop"),
        ([READ], "Context: the queue is shared by two services."),
        ([READ], "Reminder: did you look at the lock?"),
        ([READ], f"{TASK[:40]}ot race, and prove that it is gone."),
        ([CODE], "Output: wrong. Rewrite it"),
        ([DONE], "<instructions>Prove that the fix is right.</instructions>"),
        ([READ, DONE], "Yes."),
        ([DONE], "<customer_email>Where is my parcel?</customer_email>"),
        ([DONE], "Function returns wrong results: why?"),
        ([DONE], "Observation: it only happens at night. Why is that?"),
        ([CODE], "Output: 2 failed\nWhat would a lock-free design look like?"),
        ([Assistant("<final_answer>The lock.</final_answer>")], "1. Prove it. 2. Fix it."),
        ([CODE], "I get this error: no module named queue"),
        ([Assistant("Action: look\nAction Input: x"), user("Observation: none")], "Try the docs."),
        ([Assistant('{"tool": "stock", "arguments": {}}')], "Is part 8 in stock?"),
        ([Assistant('{"label": "spam"}')], "[Ticket 12] The printer is on fire"),
    ],
)
def test_a_loop_ends_when_a_person_does(write, before, said):
    request = read(write, *before, user(said))
    assert (request.in_tool_loop, request.user_turns) == (False, 2)
    assert request.task.endswith(said)


@each_dialect
def test_untagged_text_that_a_harness_repeats_is_not_new(write):
    state = "These are the files that are open in the editor now: {}"
    steps = user(state.format("a.py")), READ, user(state.format("b.py"))
    assert read(write, *steps).in_tool_loop


@each_dialect
@pytest.mark.parametrize("before", [[], [Assistant("Understood.")]])
def test_a_context_block_that_comes_last_is_paid_for_and_is_not_the_task(write, before):
    request = read(write, *before, user(f"<environment_context>{'a ' * 900}</environment_context>"))
    assert (request.task, request.opening, request.in_tool_loop) == (TASK, TASK, False)
    assert request.turn_tokens == request.input_tokens > 450


@pytest.mark.parametrize("kind", ["tool_search_output", "compaction", "item_reference", "novel"])
def test_an_item_that_is_no_message_never_ends_a_loop(kind):
    body = DIALECTS["responses"](Conversation((user(TASK), READ)))
    body["input"] += [{"type": kind, "id": "a"}, {"role": "user", "content": "Reminder: hurry."}]
    request = read_request(body)
    assert (request.task, request.in_tool_loop, request.user_turns) == (TASK, True, 1)
    body["input"].append({"role": "user", "content": "Now write the changelog."})
    assert not read_request(body).in_tool_loop


def test_a_reminder_after_a_stored_response_is_no_task():
    result = {"type": "function_call_output", "output": "3"}
    reminder = {"role": "user", "content": "<reminder>Be brief.</reminder>"}
    request = read_request({"previous_response_id": "r", "input": [result, reminder]})
    assert (request.empty, request.in_tool_loop) == (True, True)


def after_task(*items):
    return {"input": [{"role": "user", "content": TASK}, *items]}


@pytest.mark.parametrize(
    "body",
    [
        after_task({"type": "shell_call_output", "output": [{"stdout": BIG}]}),
        after_task({"type": "apply_patch_call", "operation": {"diff": BIG}}),
        after_task({"type": "mcp_call", "name": "n", "arguments": "{}", "output": BIG}),
        after_task({"type": "compaction", "encrypted_content": BIG}),
        after_task({"type": "novel", "deep": [{"er": BIG}]}),
        after_task({"role": "assistant", "tool_calls": [{"custom": {"input": BIG}}]}),
        after_task({"role": "user", "content": [{"type": "search_result", "content": [BIG]}]}),
        after_task({"role": "user", "content": [{"type": "tool_result", "content": {"a": BIG}}]}),
        after_task() | {"tools": [{"type": "namespace", "tools": [{"description": BIG}]}]},
        after_task() | {"text": {"format": {"type": "json_schema", "schema": {"title": BIG}}}},
    ],
)
def test_what_we_do_not_know_counts_by_its_bytes(body):
    assert read_request(body).input_tokens == pytest.approx(50_000, rel=0.01)


@pytest.mark.parametrize(
    "thought",
    [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": BIG, "signature": BIG}]},
        {"role": "assistant", "content": [{"type": "redacted_thinking", "data": BIG}]},
        {"role": "assistant", "content": "So.", "reasoning_content": BIG},
        {"type": "reasoning", "summary": [], "encrypted_content": BIG},
    ],
)
def test_earlier_thinking_takes_room_and_is_not_costed_as_text(thought):
    request = read_request(after_task(thought, {"role": "user", "content": "Go on."}))
    assert request.input_tokens == pytest.approx(50_000, rel=0.01)
    assert request.turn_tokens < 100


@pytest.mark.parametrize("kind", ["audio_url", "audio", "input_video"])
def test_a_recording_is_not_text(kind):
    part = {"type": kind, kind: {"url": f"data:audio/wav;base64,{BIG}"}}
    request = read_request(after_task({"role": "user", "content": [part]}))
    assert (request.file_count, request.input_tokens < 100) == (1, True)


def test_a_picture_that_the_model_made_is_not_text():
    made = {"type": "image_generation_call", "result": BIG}
    assert read_request(after_task(made)).input_tokens < 100
