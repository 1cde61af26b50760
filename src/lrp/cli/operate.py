"""Commands that watch a live policy and learn from its traffic."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from lrp.cli.options import Json, PolicyDir, RequireSigned, Trust
from lrp.cli.output import finish, notice
from lrp.cli.tables import print_paragraph, print_table

app = typer.Typer()

_LEDGER_HELP = "A SQLite file, sqlite:///FILE or postgresql://..."
LedgerUrl = Annotated[str, typer.Argument(metavar="LEDGER", envvar="LRP_LEDGER", help=_LEDGER_HELP)]
Since = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Only from this age (24h, 7d) or UTC date on.")
]
Group = Annotated[str | None, typer.Option(help="Only this group's requests.")]


@app.command()
def report(
    ledger: LedgerUrl,
    html: Annotated[
        Path | None, typer.Option("--html", "--out", help="Also write the report as this page.")
    ] = None,
    since: Since = None,
    group: Group = None,
    project: Annotated[str | None, typer.Option(help="Only this project's requests.")] = None,
    as_json: Json = False,
) -> None:
    """Show a gateway's spend and its estimated saving.

    Example: lrp report ledger.db --since 7d --html spend.html
    """
    from lrp.core.outputs import check_output
    from lrp.ledger.database import sqlite_file
    from lrp.ledger.report.summary import summarise_ledger
    from lrp.ledger.report.text import headline, sections
    from lrp.ledger.traffic import parse_since

    if html:
        check_output(html, [sqlite_file(ledger)])
    summary = summarise_ledger(ledger, since=parse_since(since), group=group, project=project)
    if html:
        from lrp.ledger.report.page import write_page

        write_page(summary, html)
        notice(f"Wrote {html}.")
    if as_json:
        finish("report", **summary.as_json())
        return
    print(headline(summary))
    for title, paragraphs, table in sections(summary):
        print(f"\n{title}")
        for text in paragraphs:
            print_paragraph(text)
        print_table(table)


@app.command()
def migrate(ledger: LedgerUrl, as_json: Json = False) -> None:
    """Create a ledger's tables, or upgrade them.

    The gateway also does so when it starts.

    Example: lrp migrate sqlite:///ledger.db
    """
    from contextlib import closing

    from lrp.ledger.database import Database

    with closing(Database(ledger, writable=True)) as database:
        before, after = database.migrate()
    if as_json:
        finish("migrate", before=before, after=after)
    else:
        change = "was already" if before == after else f"was at {before or 'none'}, and is now"
        print(f"The ledger {database.name} {change} at revision {after}.")


@app.command()
def prune(
    ledger: LedgerUrl,
    before: Annotated[
        str, typer.Option(metavar="WHEN", help="Delete what is older than this age (90d) or date.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the requests.")] = False,
    as_json: Json = False,
) -> None:
    """Delete a ledger's old requests.

    It is safe while a gateway writes.

    Example: lrp prune ledger.db --before 90d
    """
    from lrp.ledger import prune as library
    from lrp.ledger.traffic import parse_time

    if before.strip().lower().endswith("m"):
        raise typer.BadParameter("m would be minutes, not months. Give days, as in --before 90d.")
    count = library.prune(ledger, moment := parse_time(before, "--before"), dry_run=dry_run)
    if as_json:
        finish("prune", before=f"{moment:%FT%TZ}", requests=count, dry_run=dry_run)
    else:
        verb, noun = "Would delete" if dry_run else "Deleted", "request" + "s" * (count != 1)
        print(f"{verb} {count:,} {noun} from before {moment:%F %T} UTC.")


@app.command()
def drift(
    policy: PolicyDir,
    requests: Annotated[
        Path | None, typer.Option(help="A table of requests, or a capture.")
    ] = None,
    ledger: Annotated[str | None, typer.Option(help=_LEDGER_HELP)] = None,
    since: Since = None,
    group: Group = None,
    trust: Trust = None,
    require_signed: RequireSigned = False,
    as_json: Json = False,
) -> None:
    """Compare traffic with the policy's training set.

    Exits 1 if it has drifted.

    Example: lrp drift store --ledger ledger.db --since 24h
    """
    from lrp.ledger.traffic import parse_since
    from lrp.lifecycle.drift import drift_of_file, drift_of_ledger
    from lrp.lifecycle.loading import Signing

    if requests is None:
        ledger = ledger or os.environ.get("LRP_LEDGER")
    if (requests is None) == (ledger is None):
        raise typer.BadParameter("give one of --requests and --ledger.")
    if requests and since:
        raise typer.BadParameter("--since needs --ledger.")
    loaded = Signing(trust, require_signed).load(policy)
    if requests:
        result = drift_of_file(loaded, requests, group=group)
    else:
        result = drift_of_ledger(loaded, ledger or "", since=parse_since(since), group=group)
    if as_json:
        finish("drift", **result)
    else:
        _print_drift(result)
    raise typer.Exit(1 if result["drifted"] else 0)


def _print_drift(result: dict[str, Any]) -> None:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:,.0f}" if value >= 10 else f"{value:.2g}"

    for name, group in result["groups"].items():
        verdict = "DRIFT" if group["drifted"] else "no drift"
        print(f"Group {name!r}: {verdict} in {group['requests']:,} requests.")
        rows = [
            [
                signal,
                *(number(row[key]) for key in ("training_median", "median")),
                *(f"{row[key]:.2f}" for key in ("score", "threshold")),
                "drifted" * row["drifted"],
            ]
            for signal, row in group["signals"].items()
        ]
        print_table([["Signal", "Training median", "Median now", "Score", "Limit", ""], *rows])
        shares = group["unfamiliar_share"], group["training_unfamiliar_share"]
        print("Unfamiliar: {:.1%} of requests, against {:.1%} in training.".format(*shares))
    if left_out := result["requests_left_out"]:
        print(f"Left out: {left_out:,} of other bundles or groups, tool steps, images or empty.")
    if result["drifted"]:
        print("The policy's report may not hold for this traffic. Audit a sample, or fit again.")


@app.command()
def join(
    capture: Annotated[Path, typer.Option(help="The request rows that the gateway captured.")],
    ledger: Annotated[str, typer.Option(envvar="LRP_LEDGER", help=_LEDGER_HELP)],
    grades: Annotated[Path, typer.Option(help="A table of request_id and quality, or judgments.")],
    out: Annotated[Path, typer.Option(help="The outcome table: .parquet, .jsonl or .csv.")],
    policy: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only what this policy decided.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Join a capture, a ledger and grades into outcomes.

    Example: lrp join --capture capture.jsonl --ledger ledger.db --grades grades.csv
    --out live.parquet
    """
    from lrp.bundle.store import read_manifest
    from lrp.core.outputs import check_output
    from lrp.lifecycle.join import join_traffic
    from lrp.policy.source import locate

    check_output(out, [policy], mark=rb"\APAR1|request_id")
    version = read_manifest(locate(policy).bundle).version if policy else None
    counts = join_traffic(capture, ledger, grades, out, bundle_version=version)
    if not counts["randomised"]:
        notice(
            "No choice in this log was random, so it says nothing of the models that were not "
            "chosen. Set explore_rate and exploration_projects in lrp.yaml."
        )
    if as_json:
        finish("join", out=str(out), **counts)
        return
    print(f"Wrote {counts['rows']:,} graded requests to {out}.")
    print_table([["Model", "Requests"], *([m, f"{n:,}"] for m, n in counts["by_model"].items())])
    for cause, count in counts["left_out"].items():
        if count:
            print(f"Left out, {cause.replace('_', ' ')}: {count:,}.")


@app.command()
def plan(
    policy: PolicyDir,
    requests: Annotated[Path, typer.Option(help="What the policy was fitted on: a table or rows.")],
    count: Annotated[int, typer.Option(min=1, help="How many requests you will pay for.")] = 250,
    out: Annotated[
        Path | None, typer.Option(help="Request rows for `lrp fanout`.  [default: plan.jsonl]")
    ] = None,
    seed: Annotated[int, typer.Option(help="Seed of the draw.")] = 42,
    trust: Trust = None,
    require_signed: RequireSigned = False,
    as_json: Json = False,
) -> None:
    """Draw the requests on which to grade a new model.

    The draw is random, from requests that the other models were graded on.

    Example: lrp plan policy --requests rows/requests.jsonl --count 250 --out plan.jsonl
    """
    from lrp.lifecycle import plan as library
    from lrp.lifecycle.loading import Signing

    signing = Signing(trust, require_signed)
    result = library.plan(policy, requests, count, out, seed=seed, signing=signing)
    out = out or library.DEFAULT_OUT
    for note in result["notes"]:
        notice(note)
    if as_json:
        finish("plan", out=str(out), **result)
    else:
        print(f"Wrote {result['requests']:,} of {result['candidates']:,} requests to {out}.")
        print("They are drawn at random. Next, give the file to `lrp fanout --requests`.")
