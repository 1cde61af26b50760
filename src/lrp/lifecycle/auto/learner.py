"""The learner's process. It reads its setup from standard input, and beats on standard output."""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import msgspec

from lrp.errors import LrpError
from lrp.lifecycle.auto.budget import close_scratch
from lrp.lifecycle.auto.context import LearnerContext
from lrp.lifecycle.auto.group_learner import GroupLearner
from lrp.lifecycle.auto.lease import Lease, LeaseLost
from lrp.lifecycle.auto.retention import PURGED, delete_expired
from lrp.lifecycle.auto.setbacks import Setback, described, log_to_terminal
from lrp.lifecycle.auto.setup import WEBHOOK_VARIABLE, LearnerSetup
from lrp.lifecycle.auto.state import configure_groups, grading_of, steerings, write_report
from lrp.lifecycle.auto.steering import Steering
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.messages import TaskFeedback
from lrp.site.reporter import Reporter
from lrp.site.samples import count_samples
from lrp.site.status import Change

_TICK_S, _REPORT_S, _SWEEP_S = 0.5, 2.0, 60.0
_FINISH_S = 3.0  # for the calls in flight, which would otherwise count at their worst case

log = logging.getLogger("lrp.auto")


class ActiveLearner:
    """Hands each group its work, and does what concerns the whole site."""

    def __init__(self, setup: LearnerSetup, context: LearnerContext) -> None:
        self._context, self._database = context, context.database
        self._groups = {group.name: GroupLearner(group, context) for group in setup.groups}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._upkeep = Setback()
        self._purged: float | None = None
        self._report_at = self._sweep_at = 0.0

    def tick(self) -> None:
        """Look at the site once. A failure is noted, and the next tick tries again."""
        try:
            with self._context.lease.held(renew=(due := time.monotonic() >= self._report_at)):
                self._dispatch()
                if due:
                    self._report()
            if due:
                self._report_at = time.monotonic() + _REPORT_S
                self._context.tidy()
            if time.monotonic() >= self._sweep_at:
                self._sweep_at = time.monotonic() + _SWEEP_S
                delete_expired(self._database, time.time())
            self._upkeep.note(None)
        except (LrpError, OSError) as error:
            self._upkeep.note(described(error))

    async def stop(self) -> None:
        """Let the batches in flight end, if they are quick."""
        self._context.closing = True
        if tasks := self._tasks.values():
            await asyncio.wait(tasks, timeout=_FINISH_S)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _dispatch(self) -> None:
        waiting, before = count_samples(self._database), self._purged
        self._purged = self._database.get(PURGED, float)
        for name, steering in steerings(self._database).items():
            if said := self._database.take_new_feedback(name):
                self._context.steer(name, partial(_hear, said))
            task = self._tasks.get(name)
            if task and not task.done():
                if steering.paused or self._purged != before:
                    task.cancel()
            elif name in self._groups and (waiting.get(name) or steering.fit_order()):
                self._tasks[name] = asyncio.create_task(self._groups[name].work())

    def _report(self) -> None:
        shared = self._upkeep.problem or self._context.embedding_setback.problem
        groups = self._groups.items()
        problems = {name: text for name, group in groups if (text := shared or group.problem)}
        troubles = (group.problem for _, group in groups if not group.out_of_money)
        write_report(
            self._database,
            at=time.time(),
            problems=problems,
            daily_budget_usd=self._context.budget.usd,
            trouble=shared or next(filter(None, troubles), None),
            budget_exhausted=any(group.out_of_money for _, group in groups),
            stopped=False,
        )


def _hear(said: list[TaskFeedback], steering: Steering, at: float) -> list[Change]:
    return steering.feedback(said, at)


async def learn(setup: LearnerSetup, stop: asyncio.Event, beat: Callable[[], None]) -> None:
    """Stand by until the site has no other learner, and then learn until `stop` is set."""

    async def goes_on(*, healthy: bool = True) -> bool:
        if healthy:
            beat()
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _TICK_S)
        return not stop.is_set()

    database = SiteDatabase(Site(Path(setup.site)), writable=True)
    lease, told = Lease(database, setup.name), False
    while not _became_active(lease):
        if not told:
            log.info("Another learner works for this site. This one takes over if that one goes.")
        told = True
        if not await goes_on():
            return
    async with AsyncExitStack() as stack:
        try:
            grading = await stack.enter_async_context(setup.grading())
            check = await stack.enter_async_context(setup.checking())
        except LrpError as error:
            write_report(database, trouble=str(error))
            lease.release()
            raise
        with lease.held():
            configure_groups(database, setup, grading_of(grading, check))
        context = LearnerContext(setup, lease, grading, check)
        learner = ActiveLearner(setup, context)
        stack.enter_context(Reporter(database.site, webhook=os.environ.get(WEBHOOK_VARIABLE)))
        stack.callback(asyncio.create_task(context.prepare_embedding()).cancel)
        stack.push_async_callback(learner.stop)
        learner.tick()
        while await goes_on(healthy=not context.stuck):
            learner.tick()
    with lease.held():
        write_report(database, at=time.time(), stopped=True)
        lease.release()


def _became_active(lease: Lease) -> bool:
    if not lease.lock_folder():
        return False
    close_scratch(lease.database)  # even a learner that stands by must settle its last life's calls
    return lease.take()


async def _run(setup: LearnerSetup, beats: int) -> int:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    def beat() -> None:
        try:
            os.write(beats, b".")
        except BlockingIOError:
            pass
        except OSError:  # the supervisor has gone
            stop.set()

    try:
        await learn(setup, stop, beat)
    except LeaseLost:
        log.warning("Another learner has taken over.")
    except Exception as error:  # a traceback could quote a prompt
        log.error("%s", described(error))
        return 1
    return 0


def main() -> None:
    os.umask(0o077)
    os.set_blocking(beats := os.dup(1), False)
    os.dup2(2, 1)
    log_to_terminal()
    setup = msgspec.json.decode(sys.stdin.buffer.read(), type=LearnerSetup)
    status = asyncio.new_event_loop().run_until_complete(_run(setup, beats))
    os._exit(status)  # without waiting for a fit


if __name__ == "__main__":
    main()
