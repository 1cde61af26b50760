"""The ways in which applications wrap a task.

The reader was developed on `TUNED`. `HELD_OUT` is only measured: to keep that so, move a wrapper
to `TUNED` before changing the reader for its sake.
"""

import json
from collections.abc import Callable

from benchmarks.traffic.conversations import Assistant, Conversation, user
from benchmarks.traffic.writer import Writer

Wrapper = Callable[[str, Writer], Conversation]

TOOLS = tuple(
    {
        "name": name,
        "description": f"{purpose} {Writer.rules(name, 300, between=' ')}",
        "parameters": {"type": "object", "properties": {argument: {"type": "string"}}},
    }
    for name, argument, purpose in (
        ("read_file", "path", "Return the text of a file."),
        ("run_command", "command", "Run a shell command."),
        ("apply_edit", "patch", "Change a file."),
    )
)


def bare(task: str, write: Writer) -> Conversation:
    return Conversation((user(task),))


def system_prompt(task: str, write: Writer) -> Conversation:
    return Conversation((user(task),), write.rules("support", 6000))


def few_shot(task: str, write: Writer) -> Conversation:
    examples = (
        user("A crate holds 12 jars. How many jars are in 7 crates?"),
        Assistant("7 times 12 is 84."),
        user("Which gas do plants take in for photosynthesis?"),
        Assistant("Carbon dioxide."),
    )
    return Conversation((*examples, user(task)), write.rules("tutor", 300))


def fixed_template(task: str, write: Writer) -> Conversation:
    before, after = write.rules("before", 2200), write.rules("after", 2200)
    return Conversation((user(f"{before}\n\n{task}\n\n{after}"),))


def retrieval(task: str, write: Writer) -> Conversation:
    """Passages between rules of dashes, then the query, as in LlamaIndex."""
    text = (
        f"Some passages from the knowledge base follow.\n----------\n{write.prose(3000)}\n"
        f"----------\nUse them where they help, and reply to the query.\nQuery: {task}\nReply:"
    )
    return Conversation((user(text),))


def context_last(task: str, write: Writer) -> Conversation:
    """Project notes and the environment as user messages of their own, as in Codex."""
    folder = f"/home/dev/{write.name()}"
    notes = f"# Project notes for {folder}\n\n<INSTRUCTIONS>\n{write.rules(folder, 1500)}\n"
    environment = (
        f"<environment_context>\n  <cwd>{folder}</cwd>\n  <shell>bash</shell>\n"
        f"  <current_date>{write.date()}</current_date>\n</environment_context>"
    )
    steps = user(f"{notes}</INSTRUCTIONS>"), user(task), user(environment)
    return Conversation(steps, write.rules("terminal agent", 8000), TOOLS)


def reminders(task: str, write: Writer) -> Conversation:
    """Tagged parts round the task in one message, as in Claude Code."""
    notes = f"{write.rules('memory', 1800)}\nToday is {write.date()}."
    before, after = (
        f"<system-reminder>\n{text}\n</system-reminder>"
        for text in (notes, f"These files were changed:\n{write.listing(12)}")
    )
    return Conversation((user(before, task, after),), write.rules("coder", 12_000), TOOLS, 32_000)


def tagged_task(task: str, write: Writer) -> Conversation:
    """The task in tags too, and tools that are called in text, as in Cline."""
    details = f"# Time\n{write.date()}\n\n# Files\n{write.listing(60)}"
    parts = f"<task>\n{task}\n</task>", f"<environment_details>\n{details}\n</environment_details>"
    return Conversation((user(*parts),), write.rules("editor agent", 10_000))


def untagged_notes(task: str, write: Writer) -> Conversation:
    text = (
        f"Project notes\n{write.rules('notes', 1200)}\n\nFiles in the workspace:\n"
        f"{write.listing(70)}\n\n{task}\n\n{write.rules('closing', 300)}"
    )
    return Conversation((user(text),))


def after_document(task: str, write: Writer) -> Conversation:
    return Conversation((user(f"{write.prose(12_000)}\n\n{task}"),))


def before_document(task: str, write: Writer) -> Conversation:
    return Conversation((user(f"{task}\n\n{write.prose(12_000)}"),))


def inside_document(task: str, write: Writer) -> Conversation:
    paragraphs = write.document(12_000)
    paragraphs.insert(write.dice.randrange(len(paragraphs)), task)
    return Conversation((user("\n\n".join(paragraphs)),))


def one_line_template(task: str, write: Writer) -> Conversation:
    """A template with no line breaks, and with fields that change."""
    before, after = (write.rules(name, 2500, between=" ") for name in ("desk", "sign-off"))
    ticket = f"This is ticket {write.dice.randrange(10**5)} of {write.date()}."
    return Conversation((user(f"{ticket} {before} The customer writes: {task} {after}"),))


def files_first(task: str, write: Writer) -> Conversation:
    """Files in turns that the harness answers itself, and rules after the task, as in Aider."""
    steps = (
        user(f"This is a map of the repository, for reference.\n{write.listing(50)}"),
        Assistant("Noted."),
        user(f"You may edit this file.\n\n{write.path()}\n```\n{write.code(2500)}\n```"),
        Assistant("I will edit only that file."),
        user(f"{task}\n\n{write.rules('edit format', 1400)}"),
    )
    return Conversation(steps, write.rules("pair programmer", 3000))


def tagged_sources(task: str, write: Writer) -> Conversation:
    sources = "\n".join(f'<source id="{n}">{write.prose(900)}</source>' for n in range(4))
    text = f"### Guidelines\n{write.rules('citing', 900)}\n\n<sources>\n{sources}\n</sources>\n\n"
    return Conversation((user(f"{text}<user_query>\n{task}\n</user_query>"),))


def state_message(task: str, write: Writer) -> Conversation:
    """The application's state as JSON with no tags, in a message after the task."""
    state = {"date": write.date(), "open": [write.path() for _ in range(50)]}
    steps = user(task), user(f"Current editor state:\n{json.dumps(state, indent=1)}")
    return Conversation(steps, write.rules("assistant", 1500), TOOLS)


def inside_code(task: str, write: Writer) -> Conversation:
    return Conversation((user(f"{write.code(9000)}\n\n{task}\n\n{write.code(9000)}"),))


def _named(*wrappers: Wrapper) -> dict[str, Wrapper]:
    return {wrapper.__name__: wrapper for wrapper in wrappers}


TUNED = _named(
    system_prompt,
    few_shot,
    fixed_template,
    retrieval,
    context_last,
    reminders,
    tagged_task,
    untagged_notes,
    after_document,
    before_document,
    inside_document,
)
HELD_OUT = _named(one_line_template, files_first, tagged_sources, state_message, inside_code)
WRAPPERS = _named(bare) | TUNED | HELD_OUT
