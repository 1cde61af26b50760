"""The `lrp` command. Commands parse, call the library and print.

Each imports the library inside its body, so that `lrp --help` starts at once.
"""

import io
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from lrp.cli import (
    auto,
    bench,
    bundle,
    collect,
    demo,
    fanout,
    fit,
    gateway,
    judge,
    operate,
    release,
    route,
    serve,
    stages,
    status,
)
from lrp.errors import LrpError
from lrp.install import explain_missing

JOBS = {
    "Start here": ("auto", "demo", "fit", "tune"),
    "Run a site": ("pause", "resume", "approve", "purge", "export"),
    "Route requests": ("route", "serve", "gateway", "bench"),
    "Get graded outcomes": ("collect", "fanout", "judge", "join", "plan"),
    "Release a policy": ("compare", "promote", "rollback", "history"),
    "Watch live traffic": ("status", "report", "drift", "prune", "migrate"),
    "Check and sign": ("validate", "keygen", "sign-bundle", "verify-bundle"),
    "Fit step by step": ("featurize", "train", "eval"),
}


class _CommandsByJob(TyperGroup):
    """Lists the commands under `JOBS`. Typer's own panels need Rich, which is slow to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        others = tuple(n for n in self.commands if not any(n in job for job in JOBS.values()))
        for job, names in (JOBS | ({"Other": others} if others else {})).items():
            rows = [(n.ljust(width), self.commands[n].get_short_help_str(100)) for n in names]
            with formatter.section(job):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_CommandsByJob,
    help="Learn which model suffices for which request, prove the saving, and route by it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, and so prompts
)
for module in (
    auto,
    demo,
    status,
    fit,
    route,
    serve,
    gateway,
    collect,
    fanout,
    judge,
    stages,
    bundle,
    operate,
    release,
    bench,
):
    app.add_typer(module.app)


def main() -> None:
    """Run the command line. Exit 1 is an error or a failed gate, and 2 a bad argument."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal can show every model's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with explain_missing():
            app()
    except LrpError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}.")
