"""`lrp judge`: grade the answers that a fanout bought."""

from pathlib import Path
from typing import Annotated

import typer

from lrp.cli.options import ApprovedContent, Counts, Prices, RayAddress
from lrp.cli.paid import (
    BaseUrl,
    Concurrency,
    DryRun,
    KeyVariable,
    Limit,
    Preflight,
    Requests,
    Via,
    finish_stage,
    print_bill,
)

app = typer.Typer()


@app.command()
def judge(
    requests: Requests,
    responses: Annotated[Path, typer.Option(help="Response rows, as `lrp fanout` writes them.")],
    out: Annotated[Path, typer.Option(help="Judgment rows. An existing file is resumed.")],
    grader: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:FUNCTION",
            help="Grade every answer with your own function of (request, response).",
        ),
    ] = None,
    anchor: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="The model that the others are compared with."),
    ] = None,
    anchor_provider: Annotated[
        str | None, typer.Option(help="Its provider, if several serve it; else openrouter.")
    ] = None,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="The model that grades what no verifier can.",
            show_default="anthropic/claude-sonnet-4.6 on OpenRouter",
        ),
    ] = None,
    rubric: Annotated[
        bool, typer.Option("--rubric", help="Score each answer by itself, with no anchor.")
    ] = False,
    context_chars: Annotated[
        int, typer.Option(min=1000, help="How much of the earlier turns the judge is shown.")
    ] = 6000,
    targets: Annotated[
        Path | None,
        typer.Option(help="The targets file, which says where the anchor and the judge are."),
    ] = None,
    via: Via = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    approved_content: ApprovedContent = False,
    dry_run: DryRun = False,
    max_total_cost_usd: Limit = None,
    concurrency: Concurrency = 4,
    timeout: Annotated[
        float | None,
        typer.Option(
            help="Seconds for which a call may stay silent, or --grader may take.",
            show_default="120, and 30 for --grader",
        ),
    ] = None,
    preflight: Preflight = True,
    prices: Prices = None,
    cache: Annotated[
        Path | None, typer.Option(help="Folder of paid calls.", show_default="beside --out")
    ] = None,
    sandbox_rootfs: Annotated[
        Path | None, typer.Option(help="Root folder in which an answer's code runs.")
    ] = None,
    ray: RayAddress = None,
    audit_queue: Annotated[
        Path | None, typer.Option(help="Write a sample of the judge's grades here, to be checked.")
    ] = None,
    audit_sample_rate: Annotated[
        float, typer.Option(min=0, max=1, help="The share of grades in that sample.")
    ] = 0.02,
    audit_seed: Annotated[int, typer.Option(help="Seed of that sample.")] = 42,
    as_json: Counts = False,
) -> None:
    """Grade each response with a verifier, a judge or your own function.

    \b
    Example:
      lrp judge --requests rows/requests.jsonl --responses rows/responses.jsonl \\
          --out rows/judgments.jsonl --anchor anthropic/claude-opus-4.8 --approved-content
    """
    from lrp.cli.progress import Display
    from lrp.grading.judge_api import judging_from

    display = Display("judge")
    stage = judging_from(
        requests,
        responses,
        out,
        grader=grader,
        anchor=anchor,
        anchor_provider=anchor_provider,
        judge=judge,
        rubric=rubric,
        context_chars=context_chars,
        targets=targets,
        via=via,
        base_url=base_url,
        api_key_env=api_key_env,
        approved_content=approved_content,
        max_total_cost_usd=max_total_cost_usd,
        concurrency=concurrency,
        timeout=timeout,
        preflight=preflight,
        prices=prices,
        cache=cache,
        sandbox_rootfs=sandbox_rootfs,
        ray=ray,
        audit_queue=audit_queue,
        audit_sample_rate=audit_sample_rate,
        audit_seed=audit_seed,
        observer=display,
    )
    if dry_run:
        print_bill("judge", stage.estimate())
        return
    with display:
        summary = stage.run()
    finish_stage("judge", summary, summary.methods, out, as_json=as_json)
