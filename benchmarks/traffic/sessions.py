"""Whole agent sessions: several tasks, each with a tool loop, and the calls made on the side."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from benchmarks.traffic.conversations import Assistant, Conversation, Step, ToolUse, user
from benchmarks.traffic.wrappers import TOOLS, Wrapper, reminders
from benchmarks.traffic.writer import Writer


class AgentCall(NamedTuple):
    """One call of a session.

    Attributes:
        task: What the person, or the agent that delegated, last asked.
        step: 0 when that is new, then 1 and up in its tool loop.
    """

    conversation: Conversation
    thread: Literal["main", "title", "sub-agent"]
    task: str
    step: int


def agent_session(
    tasks: Sequence[str],
    write: Writer,
    *,
    wrapper: Wrapper = reminders,
    loop_steps: tuple[int, int] = (1, 4),
    title: bool = False,
    delegated: Sequence[str] = (),
) -> Iterator[AgentCall]:
    """Yield the calls in order. Each of a thread extends the one before, so a cache can serve it.

    Args:
        wrapper: Wraps the first task. If it offers no tools, they are called in text.
        loop_steps: The least and the most tool calls for a task.
        title: Begin with a call that asks for the session's title.
        delegated: Tasks for sub-agents, one of which runs during each of the first tasks.
    """
    if title:
        naming = Conversation((user(tasks[0]),), "Give this chat a title of five words.", (), 32)
        yield AgentCall(naming, "title", tasks[0], 0)
    conversation = wrapper(tasks[0], write)
    for number, task in enumerate(tasks):
        if number:
            conversation = conversation.then(Assistant(write.prose(300)), user(task))
        yield AgentCall(conversation, "main", task, 0)
        for job in delegated[number : number + 1]:
            helper = Conversation((user(job),), write.rules("sub-agent", 2000), TOOLS[:2])
            yield AgentCall(helper, "sub-agent", job, 0)
            yield AgentCall(helper.then(*_native_step(write)), "sub-agent", job, 1)
        for step in range(write.dice.randint(*loop_steps)):
            conversation = conversation.then(
                *(_native_step if conversation.tools else _text_step)(write)
            )
            yield AgentCall(conversation, "main", task, step + 1)


def _native_step(write: Writer) -> list[Step]:
    used = ToolUse("read_file", {"path": write.path()}, write.code(write.dice.randint(200, 6000)))
    asides = (
        f"<system-reminder>\n{write.rules('to-do list', 200)}\n</system-reminder>",
        f"<budget>{write.dice.randrange(10**5)} tokens are left.</budget>",
        f"Reminder: {write.dice.randint(2, 40)} steps are left.",
    )
    return [used, user(write.dice.choice(asides))] if write.dice.random() < 0.4 else [used]


def _text_step(write: Writer) -> list[Step]:
    path, found = write.path(), write.code(write.dice.randint(200, 6000))
    call, result = write.dice.choice(
        [
            (f"<read_file>\n<path>{path}</path>\n</read_file>", f"[read_file {path}] Result:\n"),
            (f"Thought: I should look.\nAction: read_file\nAction Input: {path}", "Observation: "),
            (f'<tool_call>\n{{"name": "read_file", "path": "{path}"}}\n</tool_call>', ""),
        ]
    )
    text = f"{result}{found}" if result else f"<tool_response>\n{found}\n</tool_response>"
    return [Assistant(call), user(text)]
