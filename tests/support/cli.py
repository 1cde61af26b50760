"""Run the `lrp` command in the test's own process."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

from lrp.cli import main


@dataclass
class Finished:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def lines(self):
        """Standard output, as one JSON value a line."""
        return [json.loads(line) for line in self.stdout.splitlines()]


def run_cli(*arguments):
    out, err, code = io.StringIO(), io.StringIO(), 0
    argv = ["lrp", *map(str, arguments)]
    with mock.patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    if isinstance(code, str):
        return Finished(1, out.getvalue(), f"{err.getvalue()}{code}\n")
    return Finished(code, out.getvalue(), err.getvalue())
