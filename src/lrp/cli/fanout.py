"""`lrp fanout`."""

from pathlib import Path
from typing import Annotated

import typer

from lrp.cli.options import ApprovedContent, Counts, Prices
from lrp.cli.paid import (
    BaseUrl,
    Concurrency,
    DryRun,
    KeyVariable,
    Limit,
    Preflight,
    Requests,
    Timeout,
    Via,
    finish_stage,
    print_bill,
)

app = typer.Typer()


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
