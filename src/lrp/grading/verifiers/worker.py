"""A process that runs the checks, so that a runaway one can be stopped.

A regular expression, a schema or a maths expression can take for ever inside C code, where no
Python signal handler runs. So the kernel's CPU timer ends the whole process, and the next job
gets a new one. Counting CPU time keeps verdicts the same on a busy machine.
"""

import json
import logging
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict

from lrp.grading.verifiers.types import (
    OUT_OF_MEMORY,
    TIMED_OUT,
    VERIFIER_FAILED,
    Job,
    Verdict,
)

CPU_SECONDS = 5.0
MEMORY_BYTES = 2 * 2**30


class VerifierProcess:
    """The caller's handle on one such process, which starts on first use. Not thread-safe."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def check(self, job: Job) -> Verdict:
        """Return the verdict on a job that runs none of the answer's code."""
        process = self._process = self._process or _start()
        assert process.stdin and process.stdout
        message = [CPU_SECONDS, job.kind, dict(job.spec or {}), job.content, list(job.tool_calls)]
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(message).encode() + b"\n")
            process.stdin.flush()
        if reply := process.stdout.readline():
            return Verdict(**json.loads(reply))
        ended_by = -process.wait()
        self.close()
        return TIMED_OUT if ended_by == signal.SIGPROF else VERIFIER_FAILED

    def close(self) -> None:
        """End the process, if there is one."""
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()


def _start() -> subprocess.Popen[bytes]:
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    path = os.pathsep.join(folder for folder in sys.path if folder)
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # the libraries' warnings quote answers
        env={**kept, "PYTHONPATH": path, "PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"},
    )


def serve() -> None:
    """Answer jobs from standard input until it closes."""
    from lrp.grading.verifiers.checks import check

    replies, sys.stdout = sys.stdout, sys.stderr
    logging.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit, and a lower one may be in force
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    for line in sys.stdin.buffer:
        seconds, *job = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            verdict = check(Job(*job))
        except MemoryError:
            verdict = OUT_OF_MEMORY
        except Exception:
            verdict = VERIFIER_FAILED
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(asdict(verdict)), file=replies, flush=True)
