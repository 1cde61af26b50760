"""Size and structure of a request, as named numbers."""

import string

import numpy as np

from lrp.features.types import Singles
from lrp.request import Request

_KINDS = {
    "digit_count": string.digits.encode(),
    "capital_count": string.ascii_uppercase.encode(),
    "space_count": b" \t",
    "newline_count": b"\n",
    "comma_count": b",",
    "period_count": b".",
    "colon_count": b":",
    "question_mark_count": b"?",
    "quote_count": b"\"'",
    "parenthesis_count": b"(",
    "bracket_count": b"[",
    "underscore_count": b"_",
    "operator_count": b"+-*/=^<>",
    "latex_count": b"\\$",
    "non_ascii_count": bytes(range(0xC0, 0x100)),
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

SCALAR_NAMES = (
    "estimatedTokens",
    "textChars",
    "systemChars",
    "messageCount",
    "toolCount",
    "hasTools",
    "hasStructuredOutput",
    "maxTokens",
    "temperatureSet",
    "stream",
    "reasoning_requested",
    "reasoning_effort",
    "stopCount",
    "turn_index",
    "lang_id",
    "code_fence_count",
    "url_count",
    "json_brace_ratio",
    "task_chars",
    "task_tokens",
    "history_chars",
    "tool_chars",
    "first_line_chars",
    "last_line_chars",
    *_KINDS,
)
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
