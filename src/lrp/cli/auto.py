"""`lrp auto`, and the commands that act on its site."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lrp.cli.options import (
    ApprovedContent,
    Cascade,
    Check,
    CheckTimeout,
    FullLogs,
    Host,
    MaxBodyMib,
    MaxCalls,
    Port,
    Prices,
    Workers,
)
from lrp.cli.output import notice

if TYPE_CHECKING:
    from lrp.site.status import Change

app = typer.Typer()

SiteDir = Annotated[Path, typer.Argument(metavar="SITE", help="The folder that holds all state.")]
Group = Annotated[str | None, typer.Option(help="Only this group.")]


@app.command()
def auto(
    site: SiteDir,
    anchor: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that you use today.")
    ] = None,
    candidate: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="A cheaper model to try. Repeatable.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(help="A LiteLLM config. Each group's first deployment is its anchor."),
    ] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that grades answers.")
    ] = None,
    grader: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:FUNCTION", help="Your own function, in place of a judge."),
    ] = None,
    daily_budget_usd: Annotated[
        float | None, typer.Option(help="The most that learning may cost in a UTC day. Required.")
    ] = None,
    approved_content: ApprovedContent = False,
    retain: Annotated[
        float, typer.Option(help="The share of the anchor's quality to keep.")
    ] = 0.97,
    sample_rate: Annotated[
        float, typer.Option(help="The share of requests that may be mirrored and graded.")
    ] = 1.0,
    cascade: Cascade = False,
    max_calls: MaxCalls = None,
    check: Check = None,
    check_timeout: CheckTimeout = None,
    approve: Annotated[
        bool, typer.Option("--approve", help="Promote nothing until `lrp approve`.")
    ] = False,
    webhook: Annotated[
        str | None,
        typer.Option(
            metavar="URL", envvar="LRP_WEBHOOK", help="Post promotions and rollbacks here."
        ),
    ] = None,
    prices: Prices = None,
    embedding_model: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A local folder, where Hugging Face is out of reach."),
    ] = None,
    ledger: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="LRP_LEDGER", help="A PostgreSQL that gateways share."),
    ] = None,
    state_url: Annotated[
        str | None, typer.Option(metavar="URL", help="A Redis that gateways and workers share.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 4000,
    workers: Workers = 1,
    max_body_mib: MaxBodyMib = None,
    full_logs: FullLogs = False,
) -> None:
    """Serve, learn from the traffic, and route once a saving is proven.

    \b
    Example:
      lrp auto site --anchor gpt-4o --candidate gpt-4o-mini --judge gpt-4.1 \\
          --daily-budget-usd 5 --approved-content
    """
    if daily_budget_usd is None or not 0 <= daily_budget_usd < math.inf:
        raise typer.BadParameter("Give an amount, such as 5.", param_hint="--daily-budget-usd")
    if not 0 < retain <= 1:
        raise typer.BadParameter("Give a share up to 1, such as 0.97.", param_hint="--retain")
    if not 0 <= sample_rate <= 1:
        raise typer.BadParameter("Give a share from 0 to 1.", param_hint="--sample-rate")
    if not cascade and (check or max_calls not in (None, 1)):
        flag = "--check" if check else "--max-calls"
        raise typer.BadParameter("Only a cascade uses it. Add --cascade.", param_hint=flag)
    if cascade and max_calls is not None and max_calls < (2 if check else 1):
        raise typer.BadParameter("Give 2 or more, such as 3.", param_hint="--max-calls")
    if check_timeout is not None and not 0 < check_timeout <= 3600:
        raise typer.BadParameter("Give up to 3600 seconds.", param_hint="--check-timeout")

    from lrp.errors import InputError
    from lrp.gateway.launch import require_litellm, with_dotenv

    if not approved_content:
        raise InputError(
            "Sampled prompts and answers would be stored for 30 days, and sent to the candidates "
            "and the judge. If that is allowed, add --approved-content."
        )
    require_litellm()
    from lrp.graders.own import GRADER_SECONDS
    from lrp.lifecycle.auto.models import choose_models
    from lrp.lifecycle.auto.setbacks import log_to_terminal
    from lrp.lifecycle.auto.setup import LearnerSetup
    from lrp.lifecycle.auto.start import Serving, run_site
    from lrp.policy.config import DEFAULT_MAX_CALLS
    from lrp.site.webhook import check_url

    os.environ.update(with_dotenv(os.environ))  # the mirrors must see what the gateway sees
    webhook = check_url(webhook) if webhook else None
    models = choose_models(config, anchor, candidate or (), judge, prices=prices, judged=not grader)
    if grader and judge:
        notice("--grader takes every answer, so the judge is not used.")
    setup = LearnerSetup(
        site=str(site.resolve()),
        groups=models.groups,
        grader=grader or None,
        judge=models.judge,
        daily_budget_usd=daily_budget_usd,
        retain=retain,
        sample_rate=sample_rate,
        approve=approve,
        embedding_model=embedding_model,
        max_calls=(max_calls or DEFAULT_MAX_CALLS) if cascade else 1,
        check=check or None,
        check_timeout=check_timeout or GRADER_SECONDS,
    )
    serving = Serving(
        host=host,
        port=port,
        workers=workers,
        full_logs=full_logs,
        config_folder=config and config.absolute().parent,
        ledger=ledger,
        flags={
            "state_url": state_url,
            "max_body_mib": max_body_mib,
            "check": setup.check or "",
            "check_timeout": setup.check_timeout,
        },
    )
    log_to_terminal()
    run_site(setup, models, serving, webhook=webhook, say=notice)


@app.command()
def pause(site: SiteDir, group: Group = None) -> None:
    """Send all of a site's traffic to the anchor, and spend nothing."""
    from lrp.lifecycle.auto import commands
    from lrp.site.folder import Site

    _tell(commands.pause(Site(site), group), "It is paused already.")


@app.command()
def resume(site: SiteDir, group: Group = None) -> None:
    """Go on from where `lrp pause` stopped."""
    from lrp.lifecycle.auto import commands
    from lrp.site.folder import Site

    _tell(commands.resume(Site(site), group), "It is not paused.")


@app.command()
def approve(site: SiteDir, group: Group = None) -> None:
    """Let a proven policy go live, or tool loops pass half of the traffic."""
    from lrp.lifecycle.auto import commands
    from lrp.site.folder import Site

    _tell(commands.approve(Site(site), group), "Nothing waits for approval.")


@app.command()
def purge(site: SiteDir) -> None:
    """Delete all the prompts and answers that a site holds."""
    from lrp.lifecycle.auto import commands
    from lrp.site.folder import Site

    print(f"Deleted {commands.purge(Site(site)):,} requests with their answers.")


@app.command()
def export(
    site: SiteDir,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder. It will hold content.")],
    group: Group = None,
) -> None:
    """Write a site's graded requests as row files, for `lrp fit`.

    \b
    Example:
      lrp export site --out rows
      lrp fit rows --out policy
    """
    from lrp.lifecycle.auto import commands
    from lrp.site.folder import Site

    print(f"Wrote {commands.export(Site(site), out, group):,} graded requests to {out}.")


def _tell(changes: list["Change"], otherwise: str) -> None:
    print("\n".join(f"{change.group}: {change.reason}" for change in changes) or otherwise)
