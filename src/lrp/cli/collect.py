"""`lrp collect`: from a table of prompts, or from logs, to request rows."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from lrp.cli.options import ApprovedContent, Counts
from lrp.cli.output import finish, notice

app = typer.Typer()

_METADATA_ONLY = "holds only metadata, so it gives no prompts and is not read."


@app.command()
def collect(
    out: Annotated[Path, typer.Option(help="Request rows to write, or to add to.")],
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Files or folders to read.")
    ] = None,
    dataset: Annotated[list[Path] | None, typer.Option(help="The same as a FILE.")] = None,
    content_capture: Annotated[list[Path] | None, typer.Option(help="The same as a FILE.")] = None,
    router_log: Annotated[
        Path | None, typer.Option(exists=True, help=f"It {_METADATA_ONLY}")
    ] = None,
    usage_db: Annotated[str | None, typer.Option(help=f"It {_METADATA_ONLY}")] = None,
    approved_content: ApprovedContent = False,
    group: Annotated[
        str | None, typer.Option(help="Keep only the requests to this model group.")
    ] = None,
    verifier: Annotated[
        str,
        typer.Option(
            metavar="KIND",
            help="How to check a table's expected answers: auto, answer, exact, contains, regex, "
            "math, literal, json_schema, tool_calls, pytest, sql_result or none.",
        ),
    ] = "auto",
    verifier_options: Annotated[
        str, typer.Option(metavar="JSON", help="Keys to add to each verifier's spec.")
    ] = "{}",
    distinct: Annotated[
        bool, typer.Option("--distinct", help="Keep one of equal requests, named by its content.")
    ] = False,
    sample: Annotated[
        int | None, typer.Option(min=1, help="Keep this many requests, drawn by session.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Seed of the sample.")] = 42,
    as_json: Counts = False,
) -> None:
    """Turn a table of prompts, or your logs, into request rows.

    Reads CSV, xlsx, Parquet and JSON Lines tables, chat and batch files, LiteLLM logs, Langfuse
    exports, OpenTelemetry GenAI spans, Claude Code transcripts, lm-eval samples and request rows.
    It sends nothing anywhere.

    \b
    Example:
      lrp collect prompts.csv --out work/requests.ndjson --approved-content
    """
    from lrp.grading import collect as stage
    from lrp.grading.collect.expected import CHOICES

    sources = [*(files or ()), *(dataset or ()), *(content_capture or ())]
    if not (sources or router_log or usage_db):
        raise typer.BadParameter("name at least one file to read.", param_hint="FILE")
    if verifier not in CHOICES:
        raise typer.BadParameter(f"use one of {', '.join(CHOICES)}.", param_hint="--verifier")
    for flag, given in (("--router-log", router_log), ("--usage-db", usage_db)):
        if given:
            notice(f"{flag} {_METADATA_ONLY}")
    done = stage.collect(
        sources,
        out,
        approved_content=approved_content,
        group=group,
        verifier=verifier,
        verifier_options=_options(verifier_options),
        distinct=distinct,
        sample=sample,
        seed=seed,
    )
    for note in done.notes:
        notice(note)
    notice(
        f"{out} holds {done.requests:,} requests ({done.added:,} new) in {done.sessions:,} "
        f"sessions. {done.verified:,} have a verifier; "
        f"{done.requests - done.verified:,} need a judge."
    )
    counts = ("requests", "added", "sessions", "verified", "skipped") if as_json else ()
    finish("collect", **{name: getattr(done, name) for name in counts})


def _options(text: str) -> dict[str, Any]:
    try:
        if isinstance(options := json.loads(text), dict):
            return options
    except ValueError:
        pass
    raise typer.BadParameter(
        'give a JSON object, such as \'{"normalize": ["case"]}\'.', param_hint="--verifier-options"
    )
