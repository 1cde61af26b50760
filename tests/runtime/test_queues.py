import asyncio
import threading
import time

import pytest

from lrp.runtime.queues import LoopQueue, ThreadQueue


def after(seconds):
    return time.monotonic() + seconds


def occupied(scenario, max_queue):
    """Run `scenario(queue, release)` while its one slot holds a job that is already late."""

    async def main():
        queue, gate = ThreadQueue("test"), threading.Event()
        queue.max_queue = max_queue
        try:
            with pytest.raises(TimeoutError):
                await queue.arun(gate.wait, after(0.05))
            await scenario(queue, gate.set)
        finally:
            gate.set()

    asyncio.run(main())


def test_a_late_job_keeps_its_slot_and_a_job_that_waited_too_long_never_starts():
    started = []

    async def scenario(queue, release):
        with pytest.raises(TimeoutError):
            await queue.arun(lambda: started.append("expired"), after(0.02))
        release()
        await queue.arun(lambda: started.append("next"), after(60))

    occupied(scenario, max_queue=5)
    assert started == ["next"]


def test_the_queue_is_bounded_and_the_newest_job_goes_first():
    started = []

    async def scenario(queue, release):
        jobs = [queue.arun(lambda n=n: started.append(n), after(60)) for n in range(4)]
        tasks = [asyncio.create_task(job) for job in jobs]
        with pytest.raises(TimeoutError):
            await tasks.pop()
        assert queue.waiting == 3
        release()
        await asyncio.gather(*tasks)

    occupied(scenario, max_queue=3)
    assert started == [2, 1, 0]


def test_a_failed_job_raises_and_frees_its_slot():
    async def scenario(queue, release):
        release()
        with pytest.raises(ZeroDivisionError):
            await queue.arun(lambda: 1 / 0, after(60))
        assert await queue.arun(lambda: 7, after(60)) == 7

    occupied(scenario, max_queue=1)


def test_quick_jobs_let_the_loop_turn_and_those_past_the_deadline_or_the_bound_are_skipped():
    events = []

    def job():
        time.sleep(0.003)
        events.append("job")
        asyncio.get_running_loop().call_soon(events.append, "turn")

    async def main():
        queue = LoopQueue()
        queue.max_queue = 3
        runs = [queue.arun(job, after(seconds)) for seconds in (60, -1, 60, 60, 60)]
        return await asyncio.gather(*runs, return_exceptions=True)

    late = [isinstance(result, TimeoutError) for result in asyncio.run(main())]
    assert late == [False, True, False, False, True]
    assert events == ["job", "turn"] * 3
