"""Run Python in a process of its own, and measure its time and memory."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts at its parent's size, so this small process stands between.
_LAUNCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


class Measured(NamedTuple):
    """How a process ended, what it took, and all that it printed."""

    status: int
    seconds: float
    cpu_seconds: float
    peak_gb: float
    output: str


def measure(*arguments: object, check: bool = True) -> Measured:
    """Run Python with these arguments. With `check`, a failure ends the benchmark."""
    command = [sys.executable, "-c", _LAUNCH, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    status, seconds, cpu_seconds, peak_kb = map(float, done.stdout.split())
    if status and check:
        sys.exit(done.stderr)
    return Measured(int(status), seconds, cpu_seconds, peak_kb * 1024 / 1e9, done.stderr)
