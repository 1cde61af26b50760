"""Runs tests on an answer, inside the sandbox. It can import nothing of LRP."""

import ast
import builtins
import importlib
import importlib.util
import os
import secrets
import sys
import unittest
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pytest

WATCHED = ("pytest", "_pytest", "pluggy", "unittest", "builtins", "math")
PATCHED_BY_TESTS = ("input", "print", "open")
# No honest value equals both of a pair.
UNEQUAL = [(987654321, 987654322), (0.123, 4.567), ("qz", "zq"), ([7, 1], [9]), (True, False)]
MAX_ITEMS, MAX_DEPTH = 100, 3


def solution_from(pieces: list[str]) -> str:
    """Return the first piece if it is Python, else join the others that define something.

    A reply often follows its code with an example, which may wait for input or not parse.
    """
    defining = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    setting_up = (ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)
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
        only_sets_up = all(isinstance(one, setting_up) for one in statements)
        if (defines or (only_sets_up and "input(" not in piece)) and not imports_itself:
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


class Comparisons(ast.NodeTransformer):
    """Passes each value that the tests compare through `_lrp_compared`."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        node.left, *node.comparators = map(self._watched, [node.left, *node.comparators])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if getattr(node.func, "attr", "").startswith("assert"):
            node.args = [a if isinstance(a, ast.Starred) else self._watched(a) for a in node.args]
        return node

    def _watched(self, value: ast.expr) -> ast.expr:
        return ast.Call(ast.Name("_lrp_compared", ast.Load()), [value], [])


def equals_anything(value: Any, tests: str, depth: int = MAX_DEPTH) -> bool:
    """Say whether a value from the answer, or one inside it, claims to equal unequal things."""
    compare = getattr(type(value).__eq__, "__code__", None)
    file = Path(compare.co_filename).name if compare else ""
    if file in ("solution.py", "<string>") or (
        type(value).__name__ == "_ANY" and "ANY" not in tests
    ):
        for pair in UNEQUAL:
            with suppress(Exception):
                if all(isinstance(said := value == one, int) and said for one in pair):
                    return True
    if depth and type(value) in (list, tuple, set, frozenset, dict):
        items = islice(value.values() if type(value) is dict else value, MAX_ITEMS)
        return any(equals_anything(item, tests, depth - 1) for item in items)
    return False


def names_to_import(tree: ast.Module, source: str) -> list[str]:
    """Return the names that the tests use without saying where they come from."""
    used, bound = set[str](), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (used if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.alias):
            bound.add((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", getattr(node, "arg", None)), str):
            bound.add(name)
    free = {name for name in used - bound - {"pytest"} if not name.startswith("__")}
    # If they use nothing else, the function to write has the name of a built-in one.
    return sorted(free - set(vars(builtins)) or (free if "solution" not in source else ()))


def functions_in_use() -> dict[tuple[int, str], tuple[Any, Any]]:
    """Return the functions on which a verdict rests, by their owner and name."""
    modules = [m for name, m in list(sys.modules.items()) if name.partition(".")[0] in WATCHED]
    classes = [one for m in modules for one in vars(m).values() if isinstance(one, type)]
    return {
        (id(owner), name): (value, value.__code__ if type(value) is type(run) else None)
        for owner in (*modules, *classes)
        for name, value in list(vars(owner).items())
        if (callable(value) or isinstance(value, (property, classmethod)))
        and name not in PATCHED_BY_TESTS
    }


class Referee:
    """A pytest plugin that counts, and watches for an answer that tampers.

    A skip is excused only if a mark in the tests asks for it. One added test, `canary`, must fail.
    """

    def __init__(self, tests: str, report: Callable[..., None]) -> None:
        self.tests, self.report = tests, report
        self.canary = f"test_{secrets.token_hex(8)}"
        self.excused: set[str] = set()
        self.waiting: set[str] = set()
        self.passed, self.spoilt = 0, False

    def prepared_tests(self) -> str:
        """Return the tests with their comparisons watched, their imports added, and the canary."""
        tree = ast.parse(self.tests)
        opening = ast.parse(f"_lrp_import(globals(), {names_to_import(tree, self.tests)})")
        Comparisons().visit(tree)
        futures = [
            n for n, s in enumerate(tree.body, 1) if getattr(s, "module", "") == "__future__"
        ]
        tree.body.insert(max(futures, default=0), opening.body[0])
        vars(builtins).update(_lrp_import=self._import, _lrp_compared=self._compared)
        return f"{ast.unparse(tree)}\ndef {self.canary}():\n    assert 1 == 2\n"

    def pytest_sessionstart(self) -> None:
        self.functions = functions_in_use()
        self.report(started=True)

    def pytest_collection_finish(self, session: Any) -> None:
        self.pytest_sessionfinish()
        for item in session.items:
            self.waiting.add(item.nodeid)
            marked = {mark.name for mark in item.iter_markers()} & {"skip", "skipif", "xfail"}
            if marked or getattr(getattr(item, "obj", None), "__unittest_skip__", False):
                self.excused.add(item.nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        ran = report.when == "call"
        if report.nodeid.endswith(self.canary):
            self.spoilt |= ran and report.passed
            self.waiting.discard(report.nodeid)
        elif report.failed:
            self.spoilt = True
        elif (ran and report.passed) or (report.skipped and report.nodeid in self.excused):
            self.passed += report.passed
            self.waiting.discard(report.nodeid)

    def pytest_sessionfinish(self) -> None:
        now = functions_in_use()
        for key, (function, code) in self.functions.items():
            found, its_code = now.get(key, (None, None))
            self.spoilt |= found is not function or its_code is not code

    def _compared(self, value: Any) -> Any:
        self.spoilt |= equals_anything(value, self.tests)
        return value

    def _import(self, into: dict[str, Any], names: list[str]) -> None:
        into["pytest"] = pytest
        if names:
            solution = importlib.import_module("solution")
            offered = {"solution": solution, "unittest": unittest, **vars(solution)}
            into.update({name: offered[name] for name in names if name in offered})


def run(task: dict[str, Any], report: Callable[..., None]) -> None:
    if not imports_are_installed(task["tests"]):
        return report(unusable="tests_need_a_package")
    referee = Referee(task["tests"], report)
    Path("solution.py").write_bytes(solution_from(task["pieces"]).encode(errors="replace"))
    Path("test_solution.py").write_bytes(referee.prepared_tests().encode(errors="replace"))
    options = ["-x", "-s", "-qq", "--tb=no", "--assert=plain", "-p", "no:cacheprovider"]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    pytest.main([*options, "test_solution.py"], plugins=[referee])
    passed = referee.passed > 0 and not (referee.waiting or referee.spoilt)
    return report(result={"passed": passed})
