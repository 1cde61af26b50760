"""The options and the output of `lrp fanout` and `lrp judge`, the two stages that spend money."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lrp.cli.output import finish, notice

if TYPE_CHECKING:
    from lrp.grading.fanout import FanoutSummary
    from lrp.grading.fanout_plan import CostEstimate
    from lrp.grading.judge import JudgingSummary

Requests = Annotated[Path, typer.Option(help="Request rows, as `lrp collect` writes them.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Estimate the bill; call no model.")]
Via = Annotated[
    Literal["router", "openrouter", "direct"] | None,
    typer.Option(help="What answers at --base-url: a router, OpenRouter, or any other server."),
]
BaseUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The endpoint of models that have none of their own."),
]
KeyVariable = Annotated[
    str | None, typer.Option(metavar="NAME", help="The variable that holds the key for --base-url.")
]
Limit = Annotated[
    float | None, typer.Option(min=0, help="The most to spend on --out, over all of its runs.")
]
Concurrency = Annotated[int, typer.Option(min=1, max=1024, help="Calls in flight for each model.")]
Timeout = Annotated[float, typer.Option(help="Seconds for which a call may stay silent.")]
Preflight = Annotated[bool, typer.Option(help="First check each key and model with a tiny call.")]


def finish_stage(
    command: str,
    summary: "FanoutSummary | JudgingSummary",
    kinds: dict[str, int],
    out: Path,
    *,
    as_json: bool,
) -> None:
    listed = ", ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items()))
    spent = f"${summary.spent_usd:,.4f} spent on it in all"
    if summary.unconfirmed_usd:
        spent += f", and up to ${summary.unconfirmed_usd:,.4f} on calls of unknown cost"
    notice(f"{out} holds {summary.rows:,} rows: {listed}. {spent}.")
    finish(command, **(asdict(summary) if as_json else {}))


def print_bill(command: str, estimates: "list[CostEstimate]") -> None:
    from lrp.grading.fanout_findings import CURES

    for item in estimates:
        most = "with no upper bound" if item.most_usd is None else f"at most ${item.most_usd:,.4f}"
        cost = "of unknown price" if item.likely_usd is None else f"about ${item.likely_usd:,.4f}"
        likely = f"{item.calls:,} calls to {item.host}, {cost}"
        notice(f"{item.target}: {likely}, {most}")
        for reason, count in item.ineligible.items():
            notice(f"{item.target}: {count:,} would not be sent: {CURES.get(reason, reason)}")
    costs = [item.likely_usd for item in estimates if item.likely_usd is not None]
    bounds = [item.most_usd for item in estimates if item.most_usd is not None]
    finish(
        command,
        dry_run=True,
        calls=sum(item.calls for item in estimates),
        estimated_usd=round(sum(costs), 9) if len(costs) == len(estimates) else None,
        most_usd=round(sum(bounds), 9) if len(bounds) == len(estimates) else None,
    )
