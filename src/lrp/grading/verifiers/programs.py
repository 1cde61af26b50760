"""The checks that run an answer as code: Python against tests, and SQL against a database."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from lrp.grading.verifiers import specs
from lrp.grading.verifiers.checks import select
from lrp.grading.verifiers.extract import CodeBlock, code_blocks, without_thinking
from lrp.grading.verifiers.sandbox.run import SandboxLimits, run_isolated
from lrp.grading.verifiers.types import SEVERAL_SOLUTIONS, Verdict
from lrp.grading.verifiers.values import UNREADABLE, read_json

_QUERY = re.compile(r"(?:\s|--[^\n]*+|/\*.*?\*/)*+(?:select|with|values)\b", re.I | re.DOTALL)
_SIGNIFICANT_DIGITS = 12
_DEFINED = re.compile(r"^(?:async def|def|class) (\w+)", re.MULTILINE)
_COUNTER_EXAMPLE = re.compile(
    r"\b(?:wrong|incorrect|mistakes?|bug\w*|bad|broken|avoid|pitfalls?|fails?|naive|tempt\w+"
    r"|counter-?examples?|anti-?pattern|not|never|original)\b|n['\u2019]t\b|\u274c",
    re.IGNORECASE,
)
_CORRECTION = re.compile(
    r"\b(?:better|correct(?:ed|ion)|fix(?:ed)?|final|revised)\b", re.IGNORECASE
)
_MAX_VERSIONS = 4


def run_tests(spec: specs.Pytest, reply: str, rootfs: Path | None) -> Verdict:
    """Pass if pytest ran at least one test on the answer, and every test passed.

    If the reply defines a name more than once, each version is tried. Where they differ, it passes
    only if its own words disown those that fail.
    """
    languages = ["python", "python3", "py"]
    blocks = code_blocks(without_thinking(reply), languages) if spec.extract == "code" else []
    if not blocks:
        return _run_pieces(spec, [select(spec, reply, ()) or ""], rootfs)
    names = [set(_DEFINED.findall(block.code)) for block in blocks]
    counts = Counter(name for some in names for name in some)
    rivals = [n for n, some in enumerate(names) if any(counts[name] > 1 for name in some)]
    if len(rivals) > _MAX_VERSIONS:
        return SEVERAL_SOLUTIONS
    verdicts = {}
    for chosen in rivals or [len(blocks) - 1]:
        kept = [b.code for n, b in enumerate(blocks) if n <= chosen or not names[n] & names[chosen]]
        verdicts[chosen] = _run_pieces(spec, [reply, *kept], rootfs)
    passing = [n for n, verdict in verdicts.items() if verdict.passed]
    if not passing:
        return verdicts[max(verdicts)]
    best = passing[-1]
    corrects = _CORRECTION.search(blocks[best].lead)
    standing = [n for n in verdicts if not (_is_disowned(blocks[n]) or (corrects and n < best))]
    certain = len(passing) == len(verdicts) or (standing and set(standing) <= set(passing))
    return verdicts[best] if certain else SEVERAL_SOLUTIONS


def _is_disowned(block: CodeBlock) -> bool:
    said = " ".join([block.lead, *re.findall(r"#.*", block.code)])
    return bool(_COUNTER_EXAMPLE.search(said)) and not _CORRECTION.search(block.lead)


def _run_pieces(spec: specs.Pytest, pieces: list[str], rootfs: Path | None) -> Verdict:
    program = Path(__file__).with_name("sandbox") / "inside_pytest.py"
    source = program.read_text(encoding="utf-8")
    task = {"run": "pytest", "program": source, "tests": spec.tests, "pieces": pieces}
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
