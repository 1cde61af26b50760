"""Data goes to standard output, and notices to standard error."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lrp.evaluate.report.schema import Report


def notice(message: str) -> None:
    """Tell the person at the terminal something that is not the command's result."""
    print(message, file=sys.stderr)


def print_json(value: Any) -> None:
    """Print one line of JSON."""
    print(json.dumps(value, separators=(",", ":"), allow_nan=False))


def finish(command: str, status: str = "ok", **details: Any) -> None:
    """Print the line with which every pipeline stage ends."""
    print_json({"command": command, "status": status, **details})


def print_report(
    report: "Report", page: Path | None, *, as_json: bool, to_stderr: bool = False
) -> None:
    """Print a policy's report: whole as JSON, or its findings and where to read the rest."""
    from lrp.evaluate.report.text import summary_lines

    for note in report.data.notes:
        notice(f"Note: {note}")
    if as_json:
        print_json(report.as_json())
    else:
        lines = summary_lines(report) + ([f"Report: {page}"] if page else [])
        print(*lines, sep="\n", file=sys.stderr if to_stderr else sys.stdout)
