"""`lrp fanout`, and what it shares with `lrp judge`: the two stages that spend money."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lrp.cli.options import ApprovedContent, Prices
from lrp.cli.output import finish, notice

if TYPE_CHECKING:
    from lrp.grading.fanout import FanoutSummary
    from lrp.grading.fanout_plan import CostEstimate
    from lrp.grading.judge import JudgingSummary


app = typer.Typer()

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
Counts = Annotated[bool, typer.Option("--json", help="Add the counts to the last line of JSON.")]
Limit = Annotated[
    float | None, typer.Option(min=0, help="The most to spend on --out, over all of its runs.")
]
Concurrency = Annotated[int, typer.Option(min=1, max=1024, help="Calls in flight for each model.")]
Timeout = Annotated[float, typer.Option(help="Seconds for which a call may stay silent.")]
Preflight = Annotated[bool, typer.Option(help="First check each key and model with a tiny call.")]


@app.command()
def fanout(
    requests: Requests,
    targets: Annotated[
        Path, typer.Option(help="The models to call: a YAML list, or a LiteLLM config.")
    ],
    out: Annotated[Path, typer.Option(help="Response rows. An existing file is resumed.")],
    group: Annotated[
        str | None, typer.Option(help="The group of a LiteLLM config whose models to call.")
    ] = None,
    via: Via = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    approved_content: ApprovedContent = False,
    dry_run: DryRun = False,
    served: Annotated[
        Path | None,
        typer.Option(help="Answers that the gateway captured. They are not bought again."),
    ] = None,
    sample: Annotated[
        int | None,
        typer.Option(min=1, help="For now, ask only this many requests, drawn at random."),
    ] = None,
    anchor: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODEL",
            help="Your anchor. Any other target is stopped once it proves to be of no use.",
        ),
    ] = None,
    judgments: Annotated[
        Path | None, typer.Option(help="The grades so far.", show_default="those beside --out")
    ] = None,
    every_step: Annotated[
        bool, typer.Option("--every-step", help="Replay the later steps of tool loops too.")
    ] = False,
    max_total_cost_usd: Limit = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, max=10**7, help="Output cap for requests that have none.")
    ] = None,
    allow_uncapped: Annotated[
        bool, typer.Option("--allow-uncapped", help="Make calls with no output cap, one at a time.")
    ] = False,
    concurrency: Concurrency = 4,
    timeout: Timeout = 120,
    preflight: Preflight = True,
    prices: Prices = None,
    refresh_pricing: Annotated[
        bool, typer.Option(help="Read today's prices from OpenRouter or the router.")
    ] = True,
    as_json: Counts = False,
) -> None:
    """Replay each request on each target, and store the answers.

    \b
    Example:
      lrp fanout --requests rows/requests.jsonl --targets targets.yaml \\
          --out rows/responses.jsonl --via openrouter --anchor openai/gpt-4o \\
          --max-tokens 1024 --max-total-cost-usd 20 --approved-content
    """
    from lrp.cli.progress import Display
    from lrp.grading import fanout_api

    display = Display("fanout")
    options = fanout_api.FanoutOptions(
        group=group,
        via=via,
        base_url=base_url,
        api_key_env=api_key_env,
        approved_content=approved_content,
        served=served,
        sample=sample,
        anchor=anchor,
        judgments=judgments,
        every_step=every_step,
        max_total_cost_usd=max_total_cost_usd,
        max_tokens=max_tokens,
        allow_uncapped=allow_uncapped,
        concurrency=concurrency,
        timeout=timeout,
        preflight=preflight,
        prices=prices,
        refresh_pricing=refresh_pricing,
        observer=display,
    )
    if dry_run:
        print_bill("fanout", fanout_api.fanout(requests, targets, out, dry_run=True, **options))
        return
    with display:
        summary = fanout_api.fanout(requests, targets, out, **options)
    finish_stage("fanout", summary, summary.statuses, out, as_json=as_json)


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
