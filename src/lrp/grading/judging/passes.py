"""Take cases through their graders, and store each grade as it comes."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

from lrp.graders import FileGrader, FunctionGrader, Grade
from lrp.graders.protocol import TIMED_OUT
from lrp.grading.judging.cache import Cache, CachedCall
from lrp.grading.judging.cases import Case, second_sample
from lrp.grading.judging.findings import GIVEN_UP
from lrp.grading.judging.judges import JudgeSetup, judge_for
from lrp.grading.judging.questions import SMALLEST_QUESTION
from lrp.grading.verifiers.grader import Verifiers
from lrp.grading.verifiers.types import UNCERTAIN, UNDECIDED
from lrp.outcomes.journal import Journal
from lrp.outcomes.rows import JudgmentRow
from lrp.providers.channel import Channel
from lrp.providers.endpoint import Endpoint
from lrp.providers.preflight import preflight
from lrp.providers.run import Limits, Run

HANGS_IN_A_ROW = 20  # after which a team's grader is given no more answers in this run
_VERIFIER_BATCH = 2000  # a kill loses at most this much unpaid work
_TURNS_TOGETHER = 25


class GradingPasses:
    """The passes of one run over an output file.

    Attributes:
        causes: Counts the failures of a team's grader by `error_class` and cause.
    """

    def __init__(self, out: Journal[JudgmentRow], run: Run, limits: Limits, total: int) -> None:
        self._out, self._run, self._limits = out, run, limits
        self._done, self._total = 0, total
        self.causes = Counter[tuple[str | None, str]]()

    def by_status(self, cases: list[Case]) -> None:
        """Grade the calls that gave no answer. A refusal is one; a failed call is not."""
        for case in cases:
            quality = 0.0 if case.response.status == "refused" else None
            self._store(case, Grade(quality, case.response.error_class or case.response.status))

    async def by_rule(self, cases: list[Case], verifiers: Verifiers, refer: bool) -> list[Case]:
        """Return the cases that the rules leave undecided, if a judge is there to `refer` to."""
        undecided = []
        for start in range(0, len(cases), _VERIFIER_BATCH):
            batch = cases[start : start + _VERIFIER_BATCH]
            for case, grade in zip(batch, await verify(batch, verifiers), strict=True):
                if refer and grade.error_class in UNCERTAIN:
                    # In case the judge is never reached.
                    self._out.append(case.judgment(Grade(None, UNDECIDED.error_class)))
                    undecided.append(case)
                else:
                    self._store(case, grade)
        return undecided

    async def by_function(self, cases: list[Case], grader: FileGrader | FunctionGrader) -> None:
        """Grade with a team's own function. What hung in an earlier run is tried last."""
        earlier = {key: row.detail.error_class for key, row in self._out.rows.items()}
        waiting = iter(sorted(cases, key=lambda case: earlier.get(case.response.key) == TIMED_OUT))
        hangs = 0

        async def work() -> None:
            nonlocal hangs
            for case in waiting:
                grade = Grade(None, GIVEN_UP)
                if hangs < HANGS_IN_A_ROW:
                    grade = await grader(*case.in_chat_form())
                    hangs = hangs + 1 if grade.error_class == TIMED_OUT else 0
                self._store(case, grade)

        workers = [asyncio.create_task(work()) for _ in range(self._limits.concurrency)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()

    async def by_judge(
        self, cases: list[Case], endpoints: list[Endpoint], calls: Path, room: int, advice: str
    ) -> None:
        """Grade with a model.

        Args:
            endpoints: The judge, then the anchor if it gives second answers.
            calls: The file of paid calls.
            advice: What to say if the anchor cannot be reached.
        """
        channels = [Channel(one, self._run, self._limits.concurrency) for one in endpoints]
        judge, anchor = channels[0], channels[1] if len(channels) > 1 else None

        async def check() -> None:
            if self._limits.preflight:
                await preflight(judge, [SMALLEST_QUESTION])
            if self._limits.preflight and anchor:
                again = (second_sample(case) for case in cases if case.is_anchor)
                await preflight(anchor, again, advice=advice)

        async def in_turn(together: list[Case]) -> None:
            for case in together:
                self._store(case, await judge_for(case, setup)(*case.in_chat_form()))

        with Journal(calls, CachedCall) as journal:
            ask = Cache(journal, channels, check).ask
            setup = JudgeSetup(judge.endpoint, anchor.endpoint if anchor else None, ask, room)
            tasks = ((judge, partial(in_turn, some)) for some in _conversations(cases))
            await self._run.work_through(tasks, {judge: judge.concurrency})

    def _store(self, case: Case, grade: Grade) -> None:
        self._out.append(case.judgment(grade))
        if grade.cause:
            self.causes[grade.error_class, grade.cause] += 1
        self._done += 1
        self._run.observer.progress(self._done, self._total, self._run.budget.spent_usd)


async def verify(cases: list[Case], verifiers: Verifiers) -> list[Grade]:
    """Grade each case by its request's rule."""
    graders = [verifiers.grader(r.kind, r.spec) for case in cases if (r := case.request.verifier)]
    pairs = zip(graders, cases, strict=True)
    return await asyncio.gather(*(grader(*case.in_chat_form()) for grader, case in pairs))


def _conversations(cases: list[Case]) -> Iterator[list[Case]]:
    """Yield the cases that are graded one after another, so that each warms the next one's cache.

    Those are the answers to one request, and the turns of one conversation.
    """
    sessions: dict[str, list[Case]] = {}
    for case in cases:
        sessions.setdefault(case.request.session_key or case.request.request_id, []).append(case)
    for session in sessions.values():
        ordered = sorted(session, key=lambda case: case.request.turn_index)
        turns = [list(some) for _, some in groupby(ordered, lambda case: case.request.request_id)]
        for start in range(0, len(turns), _TURNS_TOGETHER):
            yield [case for turn in turns[start : start + _TURNS_TOGETHER] for case in turn]
