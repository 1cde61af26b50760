"""Verifiers as graders."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from threading import Event
from typing import Any

from lrp.graders import Grade
from lrp.grading.verifiers.batch import verify_all
from lrp.grading.verifiers.types import Job, Verdict


class Verifiers:
    """Makes graders from rules. The answers that wait at one time are verified in one batch.

    The arguments are those of `verify_all`.
    """

    def __init__(self, sandbox_rootfs: Path | None = None, ray_address: str | None = None) -> None:
        self._where = sandbox_rootfs, ray_address
        self._open: tuple[list[Job], asyncio.Task[list[Verdict]]] | None = None

    def grader(
        self, kind: str, spec: Mapping[str, Any]
    ) -> Callable[[dict[str, Any], dict[str, Any]], Awaitable[Grade]]:
        """Return the `Grader` for one rule."""

        async def grade(request: dict[str, Any], response: dict[str, Any], /) -> Grade:
            job = Job(kind, spec, response["content"] or "", response.get("tool_calls") or ())
            verdict = await self._verify(job)
            flags = {"timeout": verdict.timeout or None, "unsupported": verdict.unsupported or None}
            detail = {"passed": verdict.passed, **flags}
            return Grade(verdict.quality, verdict.error_class, detail=detail)

        return grade

    async def _verify(self, job: Job) -> Verdict:
        if self._open is None:
            waiting: list[Job] = []
            self._open = waiting, asyncio.create_task(self._run(waiting))
        jobs, batch = self._open
        position = len(jobs)
        jobs.append(job)
        return (await asyncio.shield(batch))[position]

    async def _run(self, jobs: list[Job]) -> list[Verdict]:
        self._open, stop = None, Event()
        try:
            return await asyncio.to_thread(verify_all, jobs, *self._where, stop)
        finally:
            stop.set()
