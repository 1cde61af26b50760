"""`lrp judge`: grade the answers that a fanout bought."""

from pathlib import Path
from typing import Annotated

import typer

from lrp.cli.grade import (
    BaseUrl,
    Concurrency,
    Counts,
    KeyVariable,
    Limit,
    Preflight,
    Requests,
    Timeout,
    Via,
    finish_stage,
)
from lrp.cli.options import ApprovedContent, Prices, RayAddress

app = typer.Typer()


@app.command()
def judge(
    requests: Requests,
    responses: Annotated[Path, typer.Option(help="Response rows, as `lrp fanout` writes them.")],
    out: Annotated[Path, typer.Option(help="Judgment rows. An existing file is resumed.")],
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
            help="The model that grades requests with no verifier.",
            show_default="anthropic/claude-sonnet-4.6 on OpenRouter",
        ),
    ] = None,
    rubric: Annotated[
        bool, typer.Option("--rubric", help="Score each answer by itself, with no anchor.")
    ] = False,
    targets: Annotated[
        Path | None,
        typer.Option(help="The targets file, which says where the anchor and the judge are."),
    ] = None,
    via: Via = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    approved_content: ApprovedContent = False,
    max_total_cost_usd: Limit = None,
    concurrency: Concurrency = 4,
    timeout: Timeout = 120,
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
    """Grade each response with a verifier, or else a judge.

    \b
    Example:
      lrp judge --requests rows/requests.jsonl --responses rows/responses.jsonl \\
          --out rows/judgments.jsonl --anchor openai/gpt-4o --approved-content
    """
    from lrp.cli.progress import Display
    from lrp.core.targets import Target
    from lrp.grading.judge import Judging
    from lrp.grading.judging.audit import Audit
    from lrp.grading.targets_file import Access
    from lrp.providers.run import Limits

    with Display("judge") as display:
        summary = Judging(
            requests=requests,
            responses=responses,
            out=out,
            anchor=Target(anchor_provider or "", anchor) if anchor else None,
            judge=judge,
            rubric=rubric,
            targets=targets,
            access=Access(via, base_url, api_key_env),
            limits=Limits(max_total_cost_usd, concurrency, timeout, preflight),
            prices=prices,
            cache=cache,
            audit=Audit(audit_queue, audit_sample_rate, audit_seed) if audit_queue else None,
            sandbox_rootfs=sandbox_rootfs,
            ray_address=ray,
            approved_content=approved_content,
            observer=display,
        ).run()
    finish_stage("judge", summary, summary.methods, out, as_json=as_json)
