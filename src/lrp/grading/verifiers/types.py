"""What a verifier is given, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Job:
    """One answer to check. Its `repr` shows no content.

    Attributes:
        tool_calls: The calls that the model made, in Chat, Responses or Messages shape.
    """

    kind: str
    spec: Mapping[str, Any] = field(repr=False)
    content: str = field(default="", repr=False)
    tool_calls: Sequence[Mapping[str, Any]] = field(default=(), repr=False)


@dataclass(frozen=True)
class Verdict:
    """The result of one check.

    Attributes:
        passed: None when the check says nothing about the answer.
        timeout: The answer used up the time limit, which is a failure.
        unsupported: The check could not be made on this machine.
        error_class: Why there is no evidence, which limit the answer broke, or that it is only
            presumed to be wrong.
    """

    passed: bool | None
    timeout: bool = False
    unsupported: bool = False
    error_class: str | None = None

    @property
    def quality(self) -> float | None:
        """1 for a pass, 0 for a failure, None for no evidence."""
        return None if self.passed is None else float(self.passed)


TIMED_OUT = Verdict(False, timeout=True, error_class="timeout")
OUT_OF_MEMORY = Verdict(False, error_class="memory_limit")
NO_ISOLATION = Verdict(None, unsupported=True, error_class="isolation_unavailable")
UNDECIDED = Verdict(None, error_class="undecided")
OTHER_WORDS = Verdict(False, error_class="other_words")  # presumed wrong, unless a judge is there
UNCERTAIN = (UNDECIDED.error_class, OTHER_WORDS.error_class)  # what a judge can settle
SEVERAL_SOLUTIONS = Verdict(None, error_class="several_solutions")
VERIFIER_FAILED = Verdict(None, error_class="verifier_error")
