"""The mock provider as a process of its own."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def upstream_process(*, delay: float = 0.0) -> Iterator[str]:
    """Run the default mock in a process of its own, and yield its base URL."""
    command = [sys.executable, "-m", "lrp.demo.upstream", "--delay", str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
