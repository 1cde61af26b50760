"""The `lrp` command. Commands parse, call the library and print.

Each imports the library inside its body, so that `lrp --help` starts at once.
"""

import io
import sys

import typer

from lrp.cli import bench, bundle, collect, demo, fit, gateway, grade, operate, route, serve, stages
from lrp.errors import LrpError

app = typer.Typer(
    help="Learn which model suffices for which request, prove the saving, and route by it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, and so prompts
)
for module in (demo, fit, route, serve, gateway, collect, grade, stages, bundle, operate, bench):
    app.add_typer(module.app)


def main() -> None:
    """Run the command line. Exit 1 is an error or a failed gate, and 2 a bad argument."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal can show every model's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except LrpError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}.")
