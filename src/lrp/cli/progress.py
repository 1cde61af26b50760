"""Show how a paid stage is getting on: a bar on a terminal, and a line now and then in a log."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from lrp.providers.run import Observer

_LOG_SECONDS = 10


class Display(Observer):
    """Writes to standard error for the length of a `with` block."""

    def __init__(self, stage: str) -> None:
        self._stage, self._logged = stage, time.monotonic()
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        spend = TextColumn("{task.description}")
        columns = (
            TextColumn(stage),
            BarColumn(),
            MofNCompleteColumn(),
            spend,
            TimeRemainingColumn(),
        )
        quiet = not self._console.is_terminal
        self._bar = Progress(*columns, console=self._console, transient=True, disable=quiet)
        self._task = self._bar.add_task("", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def notice(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def progress(self, done: int, total: int, spent_usd: float) -> None:
        spent = f"${spent_usd:,.4f} spent"
        self._bar.update(self._task, completed=done, total=total, description=spent)
        if self._bar.disable and (done == total or time.monotonic() - self._logged > _LOG_SECONDS):
            self._logged = time.monotonic()
            self.notice(f"{self._stage}: {done:,} of {total:,} rows, {spent}")
