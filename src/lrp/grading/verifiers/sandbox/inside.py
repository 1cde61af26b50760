"""The program that runs inside the sandbox. It can import nothing of LRP.

It reads one task from standard input. Its reports start with a token from that task, so nothing
that an answer prints is taken for one, and an answer that exits early leaves no result.
"""

import ctypes
import json
import os
import resource
import sys
from collections.abc import Callable
from typing import Any

NOBODY = 65534
CLONE_NEWUSER = 0x10000000
Report = Callable[..., None]


def drop_root() -> None:
    """Become an ordinary user, since the kernel puts no limit on root's processes."""
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    # In a user namespace of its own, processes are counted for this run alone; with no user
    # mapped there, no further one can be made. The new program gives up its capabilities.
    ctypes.CDLL(None).unshare(CLONE_NEWUSER)
    os.execv(sys.executable, sys.orig_argv)


def main() -> None:
    if os.getuid() == 0:
        drop_root()
    task = json.load(sys.stdin)
    token, channel, write, leave = task.pop("token"), os.dup(1), os.write, os._exit
    owner = os.getpid()

    def report(**fields: Any) -> None:
        line = f"\n{token}{json.dumps(fields)}\n".encode()
        while line and os.getpid() == owner:  # a copy that the answer forked has no say
            line = line[write(channel, line) :]

    for name, most in task["limits"].items():
        hard = resource.getrlimit(getattr(resource, name))[1]
        most = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(getattr(resource, name), (most, most))
    os.environ.clear()
    sys.path.append(task["packages"])
    {"pytest": run_pytest, "sql": run_sql, "probe": probe}[task["run"]](task, report)
    leave(0)  # without waiting for threads that the answer left behind


def probe(task: dict[str, Any], report: Report) -> None:
    report(started=True)
    report(result={})


def run_sql(task: dict[str, Any], report: Report) -> None:
    import sqlite3

    database = sqlite3.connect(":memory:")
    try:
        database.executescript(task["setup"])
    except sqlite3.Error:
        return report(unusable="setup_failed")
    database.execute("PRAGMA query_only = ON")
    report(started=True)
    try:
        cursor = database.execute(task["query"])
        rows = [[v.hex() if isinstance(v, bytes) else v for v in row] for row in cursor]
    except (sqlite3.Error, sqlite3.Warning, ValueError):
        return report(result={})
    return report(result={"columns": [c[0] for c in cursor.description or ()], "rows": rows})


def run_pytest(task: dict[str, Any], report: Report) -> None:
    program: dict[str, Any] = {"__name__": "inside_pytest"}
    exec(task["program"], program)  # the source of inside_pytest.py
    program["run"](task, report)


if __name__ == "__main__":
    main()
