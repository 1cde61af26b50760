"""Verify many answers at once, on this machine or on a Ray cluster."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event

from lrp.cluster import map_chunks
from lrp.grading.verifiers import specs
from lrp.grading.verifiers.programs import check_rows, run_tests
from lrp.grading.verifiers.types import Job, Verdict
from lrp.grading.verifiers.worker import VerifierProcess

MAX_WORKERS = 8
_RUNS_CODE = ("pytest", "sql_result")
_SANDBOX_WORK, _CHUNK_WORK = 125, 500  # in quick checks


def verify_all(
    jobs: Iterable[Job],
    sandbox_rootfs: Path | None = None,
    ray_address: str | None = None,
    stop: Event | None = None,
) -> list[Verdict]:
    """Return a verdict for each job, in order. No answer can hang or crash the caller.

    Args:
        sandbox_rootfs: A root file system with its own Python, for tests that need packages.
            Without it, code sees this interpreter's standard library and pytest.
        ray_address: Verify on this cluster. Each node needs LRP, and bubblewrap to run code.
        stop: Another thread sets this to end the work early, and gives up the verdicts.

    Raises:
        InputError: If a spec is wrong, or `sandbox_rootfs` holds no Python.
    """
    jobs = list(jobs)
    for job in jobs:
        specs.check_spec(job.kind, job.spec)
    chunks = _chunks(jobs)
    if ray_address is not None and chunks:
        verify = partial(
            _verify_here, rootfs=sandbox_rootfs and sandbox_rootfs.absolute(), workers=1
        )
        return [v for chunk in map_chunks(verify, chunks, address=ray_address) for v in chunk]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _verify_here(jobs, sandbox_rootfs, min(cores or 1, MAX_WORKERS, len(chunks)), stop)


def _chunks(jobs: Sequence[Job]) -> list[list[Job]]:
    """Cut the jobs into runs of a second or two of work, which repays starting a worker."""
    chunks: list[list[Job]] = []
    work = _CHUNK_WORK
    for job in jobs:
        if work >= _CHUNK_WORK:
            chunks.append([])
            work = 0
        chunks[-1].append(job)
        work += _SANDBOX_WORK if job.kind in _RUNS_CODE else 1
    return chunks


def _verify_here(
    jobs: Sequence[Job], rootfs: Path | None, workers: int, stop: Event | None = None
) -> list[Verdict]:
    waiting: SimpleQueue[int] = SimpleQueue()
    for position in range(len(jobs)):
        waiting.put(position)
    verdicts: dict[int, Verdict] = {}
    stop = stop or Event()

    def work() -> None:
        with closing(VerifierProcess()) as worker:
            while not stop.is_set():
                try:
                    position = waiting.get_nowait()
                except Empty:
                    return
                verdicts[position] = _verify(jobs[position], worker, rootfs)

    with ThreadPoolExecutor(MAX_WORKERS) as pool:
        try:
            for running in [pool.submit(work) for _ in range(workers)]:
                running.result()
        finally:
            stop.set()  # on Ctrl-C, finish the jobs in hand and no more
    return [verdicts[position] for position in sorted(verdicts)]


def _verify(job: Job, worker: VerifierProcess, rootfs: Path | None) -> Verdict:
    if job.kind == "none":
        return Verdict(None, unsupported=True, error_class="no_verifier")
    spec = specs.read_spec(job.kind, job.spec) if job.kind in _RUNS_CODE else None
    if isinstance(spec, specs.Pytest):
        return run_tests(spec, job.content, rootfs)
    if isinstance(spec, specs.SqlResult):
        return check_rows(spec, job.content, rootfs)
    return worker.check(job)
