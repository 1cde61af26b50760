"""`lrp status`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lrp.cli.options import Json
from lrp.cli.output import finish
from lrp.cli.tables import print_paragraph, print_table

if TYPE_CHECKING:
    from lrp.site.overview import SiteStatus

app = typer.Typer()

_CHANGES_SHOWN = 5


@app.command()
def status(
    site: Annotated[Path, typer.Argument(metavar="SITE", help="The folder of `lrp auto`.")],
    as_json: Json = False,
) -> None:
    """Show how far `lrp auto` has come, and what it has saved.

    It works whether or not anything is running.

    Example: lrp status site
    """
    from contextlib import closing

    from lrp.site.database import SiteDatabase
    from lrp.site.folder import Site
    from lrp.site.measuring import current_measurement
    from lrp.site.overview import SiteStatus

    with closing(SiteDatabase(Site(site))) as database:
        found = SiteStatus.read(database, current_measurement(database))
    if as_json:
        finish("status", **found.as_json())
    else:
        print_status(found)


def print_status(found: "SiteStatus") -> None:
    """Print the money first, and then each group."""
    from lrp.ledger.report.text import measured_saving
    from lrp.site import wording

    def print_facts(*facts: wording.Fact) -> None:
        print_table([[label, value, note] for label, value, note in facts], numeric=False)

    print(wording.headline(found.balance))
    print_facts(wording.saving_fact(found.balance), wording.budget_fact(found))
    for text in (wording.freshness(found), *(f"Warning: {a}" for a in wording.alerts(found))):
        print_paragraph(text)
    for group in found.groups:
        progress = group.progress
        stage = wording.STAGE_NAMES[progress.stage].lower()
        print()
        print_paragraph(f"{progress.group}: {stage} (the anchor is {progress.anchor})", indent=0)
        print_paragraph(wording.next_step(group))
        own = [wording.saving_fact(group.balance)] * (len(found.groups) > 1)
        print_facts(*own, *wording.routing_facts(progress))
        if group.balance.gross.routed_conversations:
            print()
            for text in measured_saving(group.balance.gross):
                print_paragraph(text)
        for table in filter(None, (wording.workload_table(group), wording.feedback_table(group))):
            print()
            print_table(table)
        if group.history:
            print()
        for change in group.history[-_CHANGES_SHOWN:]:
            print_paragraph(f"{wording.when(change.at)}  {wording.action(change)}")
            print_paragraph(change.reason, indent=4)
