"""Size and structure of a request, as named numbers."""

import string

import numpy as np

from lrp.dialects.request import Request
from lrp.features.types import Singles

_KINDS = {
    ("digit_count", "digits"): string.digits.encode(),
    ("capital_count", "capital letters"): string.ascii_uppercase.encode(),
    ("space_count", "spaces"): b" \t",
    ("newline_count", "lines"): b"\n",
    ("comma_count", "commas"): b",",
    ("period_count", "full stops"): b".",
    ("colon_count", "colons"): b":",
    ("question_mark_count", "question marks"): b"?",
    ("quote_count", "quotation marks"): b"\"'",
    ("parenthesis_count", "parentheses"): b"(",
    ("bracket_count", "square brackets"): b"[",
    ("underscore_count", "underscores"): b"_",
    ("operator_count", "arithmetic signs"): b"+-*/=^<>",
    ("latex_count", "backslashes and dollar signs"): b"\\$",
    ("non_ascii_count", "non-ASCII characters"): bytes(range(0xC0, 0x100)),
}
# The first UTF-8 bytes of each script. `lang_id` is the place of the commonest, from 1.
_SCRIPTS = {
    "latin": string.ascii_letters.encode() + bytes(range(0xC3, 0xC9)),
    "greek": b"\xce\xcf",
    "cyrillic": bytes(range(0xD0, 0xD5)),
    "hebrew": b"\xd7",
    "arabic": bytes(range(0xD8, 0xDC)),
    "indic and thai": b"\xe0",
    "chinese and japanese": bytes(range(0xE3, 0xEA)),
    "korean": bytes(range(0xEA, 0xEE)),
}
SCRIPT_NAMES = ("unknown", *_SCRIPTS)
_GROUPS = (*_KINDS.values(), b"{}", b"`", b"/", *_SCRIPTS.values())
_MEMBERSHIP = np.array([[byte in group for group in _GROUPS] for byte in range(256)], np.float64)

# Each scalar's column name, and what an explanation calls it.
_SCALARS = (
    ("estimatedTokens", "input tokens"),
    ("textChars", "size of the text"),
    ("systemChars", "size of the system prompt"),
    ("messageCount", "number of messages"),
    ("toolCount", "number of tools"),
    ("hasTools", "tools offered"),
    ("hasStructuredOutput", "structured output"),
    ("maxTokens", "output cap"),
    ("temperatureSet", "temperature set"),
    ("stream", "streaming"),
    ("reasoning_requested", "reasoning requested"),
    ("reasoning_effort", "reasoning effort"),
    ("stopCount", "stop sequences"),
    ("turn_index", "earlier user turns"),
    ("lang_id", "script"),
    ("code_fence_count", "code fences"),
    ("url_count", "links"),
    ("json_brace_ratio", "braces"),
    ("task_chars", "size of the task"),
    ("task_tokens", "tokens in the task"),
    ("history_chars", "size of the history"),
    ("tool_chars", "size of the tools"),
    ("first_line_chars", "length of the first line"),
    ("last_line_chars", "length of the last line"),
    *_KINDS,
)
SCALAR_NAMES = tuple(name for name, _ in _SCALARS)
SCALAR_WORDS = tuple(words for _, words in _SCALARS)
TASK_BYTES = SCALAR_NAMES.index("task_chars")
# The totals are learned through their parts, so that a system prompt that training never had does
# not make every task look long. A script's number is a name, not an amount.
LEARNED_SCALARS = ~np.isin(SCALAR_NAMES, ("estimatedTokens", "textChars", "lang_id"))


def scalars_of(request: Request, task_tokens: int) -> Singles:
    """Return the values named by `SCALAR_NAMES`. Counts are of the task as the view clips it."""
    task = request.task
    counts = np.bincount(np.frombuffer(task.encode(), np.uint8), minlength=256).dot(_MEMBERSHIP)
    found = counts.tolist()
    braces, ticks, slashes, *scripts = found[len(_KINDS) :]
    letters = max(scripts)
    values = (
        request.turn_tokens,
        request.text_bytes,
        request.system_bytes,
        request.message_count,
        request.tool_count,
        request.tool_count > 0,
        request.structured_output,
        request.max_tokens,
        request.temperature_set,
        request.stream,
        request.reasoning_requested,
        request.reasoning_effort,
        request.stop_count,
        max(request.user_turns - 1, 0),
        letters and scripts.index(letters) + 1,
        ticks and task.count("```"),
        slashes and task.count("://"),
        braces and braces / len(task),
        request.task_bytes,
        task_tokens,
        max(request.text_bytes - request.task_bytes - request.system_bytes, 0),
        request.tool_bytes,
        task.find("\n") % (len(task) + 1),
        len(task) - 1 - task.rfind("\n"),
        *found[: len(_KINDS)],
    )
    return np.array(values, np.float32)
