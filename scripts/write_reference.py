"""Write docs/commands.md from the commands' own help."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main

from lrp.cli import app

PAGE = Path(__file__).resolve().parents[1] / "docs" / "commands.md"
HEADING = """# Commands

This page is written from `lrp COMMAND --help`. Data goes to standard output and notices to standard
error. Exit code 1 is an error or a failed check, and 2 a bad argument.
"""


def sections(command: Any, name: str, parent: Any = None) -> Iterator[str]:
    """Yield the help of a command, then that of its subcommands."""
    context = typer.Context(command, info_name=name, parent=parent, terminal_width=100)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for child_name, child in getattr(command, "commands", {}).items():
        yield from sections(child, child_name, context)


def reference() -> str:
    return "\n".join([HEADING, *sections(typer.main.get_command(app), "lrp")])


if __name__ == "__main__":
    PAGE.write_text(reference())
