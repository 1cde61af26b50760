"""The program that runs inside the sandbox. It can import nothing of LRP.

It reads one task from standard input. Its reports start with a token from that task, so nothing
that an answer prints is taken for one, and an answer that exits early leaves no result.
"""

import ast
import ctypes
import importlib.util
import json
import os
import resource
import sys
from collections.abc import Callable
from pathlib import Path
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


def solution_from(pieces: list[str]) -> str:
    """Return the first piece if it is Python, else join the others that define something.

    A reply often follows its code with an example, which may wait for input or not parse.
    """
    defining = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
    kept = []
    for position, piece in enumerate(pieces):
        try:
            statements = ast.parse(piece).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        if position == 0:
            return piece
        imports_itself = any(getattr(one, "module", "") == "solution" for one in statements)
        defines = any(isinstance(one, defining) for one in statements)
        only_assigns = all(isinstance(one, (ast.Assign, ast.AnnAssign)) for one in statements)
        if (defines or (only_assigns and "input(" not in piece)) and not imports_itself:
            kept.append(piece)
    return "\n\n".join(kept) or pieces[-1]


def imports_are_installed(tests: str) -> bool:
    names = []
    for statement in ast.parse(tests).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            names.append(statement.module)
    tops = {name.partition(".")[0] for name in names} - {"solution"}
    return all(importlib.util.find_spec(name) for name in tops)


class OutcomeCounter:
    """A pytest plugin that counts. A skip is excused only if a mark in the tests asks for it."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.excused: set[str] = set()
        self.waiting: set[str] = set()
        self.passed = 0

    def pytest_sessionstart(self) -> None:
        self.report(started=True)

    def pytest_collection_finish(self, session: Any) -> None:
        for item in session.items:
            self.waiting.add(item.nodeid)
            marked = {mark.name for mark in item.iter_markers()} & {"skip", "skipif", "xfail"}
            if marked or getattr(getattr(item, "obj", None), "__unittest_skip__", False):
                self.excused.add(item.nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.passed and report.when == "call":
            self.passed += 1
            self.waiting.discard(report.nodeid)
        elif report.skipped and report.nodeid in self.excused:
            self.waiting.discard(report.nodeid)


def run_pytest(task: dict[str, Any], report: Report) -> None:
    import pytest

    if not imports_are_installed(task["tests"]):
        return report(unusable="tests_need_a_package")
    Path("solution.py").write_bytes(solution_from(task["pieces"]).encode(errors="replace"))
    Path("test_solution.py").write_bytes(task["tests"].encode(errors="replace"))
    counter = OutcomeCounter(report)
    options = ["-x", "-s", "-qq", "--tb=no", "--assert=plain", "-p", "no:cacheprovider"]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    status = pytest.main([*options, "test_solution.py"], plugins=[counter])
    return report(result={"passed": status == 0 and counter.passed > 0 and not counter.waiting})


if __name__ == "__main__":
    main()
