import asyncio
import threading
import time

import pytest

from lrp.serve.lane import Lane


def after(seconds):
    return time.monotonic() + seconds


def occupied(scenario, max_queue):
    """Run `scenario(lane, release)` while the lane's one slot holds a job that is already late."""

    async def main():
        lane, gate = Lane("test"), threading.Event()
        lane.max_queue = max_queue
        try:
            with pytest.raises(TimeoutError):
                await lane.run(gate.wait, after(0.05))
            await scenario(lane, gate.set)
        finally:
            gate.set()

    asyncio.run(main())


def test_a_late_job_keeps_its_slot_and_a_job_that_waited_too_long_never_starts():
    started = []

    async def scenario(lane, release):
        with pytest.raises(TimeoutError):
            await lane.run(lambda: started.append("expired"), after(0.02))
        release()
        await lane.run(lambda: started.append("next"), after(60))

    occupied(scenario, max_queue=5)
    assert started == ["next"]


def test_the_queue_is_bounded_and_the_newest_job_goes_first():
    started = []

    async def scenario(lane, release):
        jobs = [lane.run(lambda n=n: started.append(n), after(60)) for n in range(4)]
        tasks = [asyncio.create_task(job) for job in jobs]
        with pytest.raises(TimeoutError):
            await tasks.pop()
        assert lane.waiting == 3
        release()
        await asyncio.gather(*tasks)

    occupied(scenario, max_queue=3)
    assert started == [2, 1, 0]


def test_a_failed_job_raises_and_frees_its_slot():
    async def scenario(lane, release):
        release()
        with pytest.raises(ZeroDivisionError):
            await lane.run(lambda: 1 / 0, after(60))
        assert await lane.run(lambda: 7, after(60)) == 7

    occupied(scenario, max_queue=1)
