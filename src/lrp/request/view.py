"""The text view: the bounded part of a conversation that decides how hard its task is.

A change here changes the features, so it needs a new feature version.
"""

from collections.abc import Sequence

from lrp.request.turns import Turn

TASK_CHARS = 4000
SYSTEM_CHARS = 400
TOOLS_CHARS = 800
# Earlier turns get what the task leaves of this. "Yes, do that" is as hard as what it refers
# to, while a long request speaks for itself.
HISTORY_CHARS = 2000
_HISTORY_TURNS = 3
_ANSWER_CHARS = 400
_HISTORY_MARK = "\f"


def clip(text: str, limit: int) -> str:
    """Keep both ends of a long text: instructions stand before or after pasted material."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}\n{text[len(text) - limit // 2 :]}"
    text = text.strip()
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    # A lone surrogate is legal in JSON, and no tokenizer accepts one.
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def context_of(task: str, earlier: Sequence[Turn], system: str, tools: str) -> str:
    """Return the text that goes before the task.

    Tool results are left out: they are bulky, and say what was found rather than what is asked.
    The system prompt is cut short, because an agent's is long and the same for every task.
    """
    setup = "\n\n".join(filter(None, (clip(system, SYSTEM_CHARS), clip(tools, TOOLS_CHARS))))
    setup = setup.replace(_HISTORY_MARK, "\n")
    room = HISTORY_CHARS - len(task)
    if earlier and room > 0:
        asked = [turn.text for turn in earlier if turn.role == "user" and turn.text]
        if len(asked) > _HISTORY_TURNS:  # the opening states the job; the latest ones refine it
            asked = [asked[0], *asked[1 - _HISTORY_TURNS :]]
        answer = next((t.text for t in reversed(earlier) if t.role == "assistant" and t.text), "")
        answer = clip(answer, min(_ANSWER_CHARS, room // 4))
        pieces = [clip(text, (room - len(answer)) // len(asked)) for text in asked]
        if history := "\n\n".join(filter(None, (*pieces, answer))):
            return f"{setup}{_HISTORY_MARK}{history}"
    return setup


def split_context(context: str) -> tuple[str, str]:
    """Return the setup (system prompt and tools) and the history that `context_of` joined."""
    setup, _, history = context.partition(_HISTORY_MARK)
    return setup, history
