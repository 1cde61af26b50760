"""The one shape of a verifier, a judge and a team's own function."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, SupportsFloat

RAISED, TIMED_OUT, EXITED = "grader_raised", "grader_timeout", "grader_exited"
BAD_RESULT, ABSTAINED = "grader_bad_result", "grader_abstained"


@dataclass(frozen=True)
class Grade:
    """What a grader made of one answer. It holds no content.

    Attributes:
        quality: From 0 to 1, or None for no evidence, which is not a 0.
        error_class: Why there is no evidence, or why the answer failed unread.
        cause: For a grader that failed, what a person needs in order to mend it.
        cost_usd: What its calls cost, or None if it makes none or that is unknown.
        detail: Further fields of a judgment's `detail`.
    """

    quality: float | None
    error_class: str | None = None
    cause: str = ""
    cost_usd: float | None = None
    detail: Mapping[str, Any] = field(default_factory=dict)


class Grader(Protocol):
    """A plain or async function that grades one answer.

    `request` is a Chat body with `messages`, whatever dialect the caller used. `response` is the
    assistant's message, with the text as `content` and a list, perhaps empty, of `tool_calls`.
    The result is a number from 0 to 1, a bool, or None for no evidence. LRP's own graders are all
    async and return a `Grade`, which also says why.
    """

    def __call__(
        self, request: dict[str, Any], response: dict[str, Any], /
    ) -> Grade | float | Awaitable[Grade | float | None] | None: ...


def grade_of(result: object) -> Grade:
    """Return the grade that a grader's result stands for."""
    if result is None:
        return Grade(None, ABSTAINED)
    if isinstance(result, Grade):
        return result
    if isinstance(result, str) or not isinstance(result, SupportsFloat):
        return Grade(None, BAD_RESULT, f"a {type(result).__name__}")
    quality = float(result)
    return Grade(quality) if 0 <= quality <= 1 else Grade(None, BAD_RESULT, "not within 0 to 1")


def verdict_of(grade: Grade) -> bool | None:
    """Say whether an answer passed a check, which it does from 0.5 up. None is no verdict."""
    return None if grade.quality is None else grade.quality >= 0.5


def grade_of_error(error: BaseException, file: str | None) -> Grade:
    """Name an exception and its last line in `file`. Its text is left out: it may quote content."""
    cause, step = type(error).__name__, error.__traceback__
    while step:
        if step.tb_frame.f_code.co_filename == file:
            cause = f"{type(error).__name__} at line {step.tb_lineno}"
        step = step.tb_next
    return Grade(None, RAISED, cause)
