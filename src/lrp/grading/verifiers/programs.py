"""The checks that run an answer as code: Python against tests, and SQL against a database."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from lrp.grading.verifiers import specs
from lrp.grading.verifiers.checks import select
from lrp.grading.verifiers.extract import code_blocks, without_thinking
from lrp.grading.verifiers.sandbox.run import SandboxLimits, run_isolated
from lrp.grading.verifiers.types import Verdict
from lrp.grading.verifiers.values import UNREADABLE, read_json

_QUERY = re.compile(r"(?:\s|--[^\n]*+|/\*.*?\*/)*+(?:select|with|values)\b", re.I | re.DOTALL)
_SIGNIFICANT_DIGITS = 12


def run_tests(spec: specs.Pytest, reply: str, rootfs: Path | None) -> Verdict:
    """Pass if pytest ran at least one test on the answer, and every test passed."""
    task = {"run": "pytest", "tests": spec.tests, "pieces": [select(spec, reply, ()) or ""]}
    if spec.extract == "code":
        blocks = code_blocks(without_thinking(reply), ["python", "python3", "py"])
        task["pieces"] = [reply, *[block.code for block in blocks]] if blocks else task["pieces"]
    result = run_isolated(task, SandboxLimits(spec.timeout_s, spec.memory_mb), rootfs)
    return result if isinstance(result, Verdict) else Verdict(result.get("passed") is True)


def check_rows(spec: specs.SqlResult, reply: str, rootfs: Path | None) -> Verdict:
    """Pass if the answer is a query that returns the expected rows, or is those rows as JSON.

    With a `setup`, only a query will do.
    """
    text = select(spec, reply, ["sql", "sqlite"] if spec.setup else ["json"]) or ""
    table = UNREADABLE if spec.setup else read_json(text)
    if table is UNREADABLE:
        if not _QUERY.match(text):
            return Verdict(False)
        task = {"run": "sql", "setup": spec.setup or "", "query": text}
        table = run_isolated(task, SandboxLimits(spec.timeout_s), rootfs)
        if isinstance(table, Verdict):
            return table
    try:
        return Verdict(_same_table(spec, table))
    except RecursionError:
        return Verdict(False)


def _same_table(spec: specs.SqlResult, table: Any) -> bool:
    names, rows = (
        (table.get("columns"), table.get("rows")) if type(table) is dict else (None, table)
    )
    if not isinstance(rows, list) or not isinstance(names, list | None):
        return False
    wanted = spec.columns or next((list(r) for r in spec.expected_rows if type(r) is dict), None)
    if wanted and names is not None:
        if sorted(str(name).casefold() for name in names) != sorted(map(str.casefold, wanted)):
            return False
        if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
            return False
        if [str(name).casefold() for name in names] != [name.casefold() for name in wanted]:
            rows = [dict(zip(map(str, names), row, strict=True)) for row in rows]
    expected = [_row_key(row, wanted) for row in spec.expected_rows]
    given = [_row_key(row, wanted) for row in rows]
    return Counter(expected) == Counter(given) if spec.ignore_row_order else expected == given


def _row_key(row: Any, columns: list[str] | None) -> str:
    if isinstance(row, dict):
        cells = {name.casefold(): value for name, value in row.items()}
        order = [name.casefold() for name in columns] if columns else list(cells)
        if cells.keys() != set(order):
            return json.dumps(row, sort_keys=True)
        row = [cells[name] for name in order]
    values = row if isinstance(row, list) else [row]
    return json.dumps([_cell_key(value) for value in values], sort_keys=True)


def _cell_key(value: Any) -> Any:
    # SQLite has no booleans, and the last digits of a sum depend on the order of its terms.
    if isinstance(value, float):
        if not value.is_integer():
            value = float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
        return int(value) if value.is_integer() else value
    return int(value) if isinstance(value, bool) else value
