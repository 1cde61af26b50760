"""What the groups of one learner share: the database, the budget, the grader and a thread."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from lrp.errors import InputError, LrpError
from lrp.features.spec import EmbeddingSpec
from lrp.graders import FileGrader
from lrp.lifecycle.auto.budget import DailyBudget, close_scratch
from lrp.lifecycle.auto.lease import Lease
from lrp.lifecycle.auto.setbacks import Setback
from lrp.lifecycle.auto.setup import LearnerSetup, MirroredModel
from lrp.lifecycle.auto.state import SteeringStep, steer
from lrp.outcomes.private import private_folder

_T = TypeVar("_T")
_FIT_TRIES, _LONGEST_FIT_S = 3, 3600
_NO_EMBEDDING = (
    "The embedding model that a fit needs cannot be loaded. Let this machine reach huggingface.co, "
    "or give a local folder with --embedding-model."
)

log = logging.getLogger("lrp.auto")


class LearnerContext:
    """For the tasks of one event loop.

    Attributes:
        closing: The learner is about to stop, so no new work should begin.
        embedding_setback: Why the embedding is not ready, if it has failed.
    """

    def __init__(
        self,
        setup: LearnerSetup,
        lease: Lease,
        grading: FileGrader | MirroredModel,
        check: FileGrader | None = None,
    ) -> None:
        self.check, self.max_calls = check, setup.max_calls
        self.database, self.lease, self.grading = lease.database, lease, grading
        self.budget = DailyBudget(self.database, setup.daily_budget_usd)
        self.embedding = EmbeddingSpec(model=setup.embedding_model)
        self.embedding_ready = self.closing = False
        self.embedding_setback = Setback()
        self._in_use: set[Path] = set()
        self._thread = ThreadPoolExecutor(1, "lrp-fit")
        self._fitting, self._fit_began = asyncio.Lock(), math.inf

    @property
    def stuck(self) -> bool:
        """Whether a fit has run for too long. Only the end of the process can stop its thread."""
        return time.monotonic() - self._fit_began > _LONGEST_FIT_S

    def steer(self, group: str, step: SteeringStep) -> None:
        """Change a group's steering, unless another learner has taken over."""
        with self.lease.held():
            changes = steer(self.database, group, step)
        for change in changes:
            log.info("%s, %s: %s", group, change.action, change.reason)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield an empty, private folder, which is deleted afterwards or after a crash."""
        private_folder(scratch := self.database.site.scratch)
        (folder := scratch / secrets.token_hex(8)).mkdir(mode=0o700)
        self._in_use.add(folder)
        try:
            yield folder
        finally:
            self._in_use.remove(folder)
            with suppress(LrpError, OSError):  # the next `tidy` tries again
                self.tidy()

    def tidy(self) -> None:
        """Settle and delete what finished work, or an earlier process, has left."""
        close_scratch(self.database, self._in_use)

    async def fit(self, group: str, work: Callable[[], _T]) -> _T:
        """Run one fit at a time, on a thread.

        Raises:
            InputError: If this fit keeps ending the process, and with it all the audits.
        """
        async with self._fitting:
            tries = self.database.get(name := f"fitting/{group}", int) or 0
            self.database.put(name, tries + 1)
            try:
                if tries >= _FIT_TRIES:
                    raise InputError("Fitting ended the learner's process. Give it more memory.")
                running = asyncio.get_running_loop().run_in_executor(self._thread, work)
                self._fit_began = time.monotonic()
                return await running
            finally:
                self._fit_began = math.inf
                self.database.remove(name)

    async def prepare_embedding(self) -> None:
        """Fetch the embedding model now, so that the first fit need not wait for it."""
        while not self.embedding_ready:
            try:
                await asyncio.get_running_loop().run_in_executor(self._thread, self._load_embedding)
                self.embedding_ready = True
            except Exception:
                self.embedding_setback.note(_NO_EMBEDDING)
                while self.embedding_setback.waiting:
                    await asyncio.sleep(1)
        self.embedding_setback.note(None)

    def _load_embedding(self) -> None:
        from lrp.features.builder import Featurizer

        Featurizer.open(self.embedding)
