"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

PolicyDir = Annotated[
    Path, typer.Argument(metavar="DIR", help="A folder written by `lrp fit`, or a store.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seed of the split and the learner.")]
Trust = Annotated[
    Path | None, typer.Option(help="Trust store: the public keys that may sign a bundle.")
]
RequireSigned = Annotated[
    bool, typer.Option("--require-signed", help="Refuse a bundle that has no signature.")
]
ApprovedContent = Annotated[
    bool,
    typer.Option("--approved-content", help="Confirm that this content may be stored and sent."),
]
RayAddress = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Run on this Ray cluster.")
]
