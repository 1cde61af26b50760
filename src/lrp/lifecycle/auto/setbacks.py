"""Wait longer after each failure, so that what is broken does not burn the budget."""

import logging
import time

from lrp.errors import LrpError

_LONGEST_FREE_S, _LONGEST_PAID_S = 60.0, 3600.0

log = logging.getLogger("lrp.auto")


class Setback:
    """The failures in a row of one thing.

    Attributes:
        problem: A sentence on the last of them, without content; None after a success.
    """

    def __init__(self) -> None:
        self.problem: str | None = None
        self._wait_s = self._until = 0.0

    @property
    def waiting(self) -> bool:
        """Whether it is too soon to try again."""
        return time.monotonic() < self._until

    def note(self, problem: str | None, *, paid: bool = False, took_s: float = 0.0) -> None:
        """Take the result of a try: what went wrong, if anything, and what that cost."""
        if problem and not self.problem:
            log.warning("%s", problem)
        longest = _LONGEST_PAID_S if paid else _LONGEST_FREE_S
        self._wait_s = max(min(2 * self._wait_s, longest), took_s, 1.0) if problem else 0.0
        self.problem, self._until = problem, time.monotonic() + self._wait_s


def described(error: BaseException) -> str:
    """Return a sentence on an error. Only our own are quoted, since others may hold content."""
    if isinstance(error, LrpError):
        return str(error)
    if isinstance(error, OSError):
        return f"The learner cannot use its files: {error.strerror or type(error).__name__}."
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    place = f" in {step.tb_frame.f_code.co_name}(), line {step.tb_lineno}" if step else ""
    return f"The learner met an unexpected {type(error).__name__}{place}."


def log_to_terminal() -> None:
    """Show our own messages on standard error, and those of no other library."""
    terminal, ours = logging.StreamHandler(), logging.getLogger("lrp")
    terminal.setFormatter(logging.Formatter("%(asctime)s lrp %(levelname)s: %(message)s"))
    ours.addHandler(terminal)
    ours.setLevel(logging.INFO)
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
