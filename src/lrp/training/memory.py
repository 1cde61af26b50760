"""Refuse a fit that cannot finish in the memory at hand, before the wait for it to fail."""

import os
import resource
from contextlib import suppress
from pathlib import Path

from lrp.errors import InputError
from lrp.outcomes.grades import Grades

# A little under what `benchmarks.scale` and `benchmarks.limits` measure, so that no fit is
# refused that could have finished.
_BYTES_AT_START, _BYTES_A_PAIR = 400_000_000, 1300
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_memory(grades: Grades) -> None:
    """Raise `InputError` if a fit of these outcomes needs more memory than this process may use."""
    needed, limit = _BYTES_AT_START + _BYTES_A_PAIR * grades.quality.size, memory_limit()
    if needed > limit:
        raise InputError(
            f"{grades.source} has {len(grades):,} requests and {len(grades.targets)} models. A fit "
            f"of those needs over {needed / 1e9:.1f} GB of memory, and the limit here is "
            f"{limit / 1e9:.1f} GB. Use a sample of the sessions, fewer models, or more memory."
        )


def memory_limit() -> int:
    """Return the least of the machine's memory, the container's, and the process's own limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    with suppress(OSError, ValueError):  # it may be absent, or say "max"
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return min(limit for limit in limits if limit > 0)
