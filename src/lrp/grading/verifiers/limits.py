"""The CPU timer of a worker process."""

import importlib
import signal
import sys
from types import ModuleType


def import_untimed(name: str) -> ModuleType:
    """Import a large library without charging the time to the answer that first needs it."""
    if name in sys.modules:
        return sys.modules[name]
    left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
    try:
        return importlib.import_module(name)
    finally:
        signal.setitimer(signal.ITIMER_PROF, left)
