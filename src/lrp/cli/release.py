"""Commands that decide which policy is live."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lrp.cli.options import Json, PolicyDir, RequireSigned, Trust
from lrp.cli.output import finish, notice, print_json
from lrp.cli.tables import print_table

app = typer.Typer()

StoreDir = Annotated[Path, typer.Argument(metavar="STORE", help="A folder made by `lrp promote`.")]
Reason = Annotated[str, typer.Option(help="Why; it goes in the store's history.")]


@app.command()
def promote(
    policy: PolicyDir,
    to: Annotated[Path, typer.Option(metavar="STORE", help="The store; made if it is new.")],
    waive: Annotated[
        list[str] | None, typer.Option(metavar="GATE", help="Override this failed gate.")
    ] = None,
    reason: Reason = "",
    ledger: Annotated[
        str | None, typer.Option(help="Check hours in shadow, smoke test and latency here.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse unless the whole checklist is met.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, and change nothing.")] = False,
    trust: Trust = None,
    require_signed: RequireSigned = False,
    as_json: Json = False,
) -> None:
    """Make a policy live, if its report allows it.

    Exits 1 if it is refused.

    Example: lrp promote policy --to store --ledger ledger.db
    """
    from lrp.lifecycle import promote as library
    from lrp.lifecycle.loading import Signing

    if waive and not reason.strip():
        raise typer.BadParameter("a waiver needs --reason TEXT.", param_hint="--waive")
    verdict = library.promote(
        policy,
        to,
        waive=waive or (),
        reason=reason,
        ledger=ledger,
        strict=strict,
        dry_run=dry_run,
        signing=Signing(trust, require_signed),
    )
    for refusal in verdict.refusals:
        notice(f"Refused: {refusal}")
    for note in verdict.notes:
        notice(f"Note: {note}")
    if as_json:
        items = [item._asdict() for item in verdict.checklist]
        print_json({"command": "promote", **vars(verdict), "checklist": items})
    else:
        outcomes = {
            "promoted": f"is live in {to}, as {verdict.release}",
            "unchanged": f"was live in {to} already",
            "ready": "would be promoted",
            "refused": "was not promoted",
        }
        print(f"Bundle {verdict.bundle_version} {outcomes[verdict.status]}.\n\nBefore going live:")
        for name, status, detail in verdict.checklist:
            print(f"  {status.replace('_', ' '):<10} {name:<13} {detail}")
    raise typer.Exit(1 if verdict.refusals else 0)


@app.command()
def rollback(
    store: StoreDir,
    to: Annotated[
        str | None, typer.Option(metavar="RELEASE", help="A release's number or bundle version.")
    ] = None,
    reason: Reason = "",
    trust: Trust = None,
    require_signed: RequireSigned = False,
    as_json: Json = False,
) -> None:
    """Make the policy before the live one live again.

    Example: lrp rollback store --reason "complaints about SQL answers"
    """
    import msgspec

    from lrp.lifecycle import promote as library
    from lrp.lifecycle.loading import Signing

    signing = Signing(trust, require_signed)
    event = library.rollback(store, to=to, reason=reason, signing=signing)
    if as_json:
        finish("rollback", **msgspec.to_builtins(event))
    else:
        print(f"{event.release} is live in {store}, in place of {event.previous}.")


@app.command()
def history(store: StoreDir, as_json: Json = False) -> None:
    """List a store's promotions, waivers and rollbacks.

    Example: lrp history store
    """
    import msgspec

    from lrp.lifecycle.store import Store

    live, events = Store(store).require_live(), Store(store).history()
    if as_json:
        finish("history", live=live, events=msgspec.to_builtins(events))
        return
    rows = [
        [e.at[:19] + "Z", e.action, Path(e.release).name, e.by, ", ".join(e.waived), e.reason]
        for e in events
    ]
    print_table([["When", "Action", "Release", "By", "Waived", "Reason"], *rows], numeric=False)
    print(f"\nLive: {live}")


@app.command()
def compare(
    a: Annotated[Path, typer.Argument(help="The policy that you have, or its store.")],
    b: Annotated[Path, typer.Argument(help="The one that might replace it.")],
    outcomes: Annotated[
        Path | None, typer.Option(help="Compare on these grades, and not on the test splits.")
    ] = None,
    prices: Annotated[Path | None, typer.Option(help="The prices of --outcomes.")] = None,
    max_quality_loss: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Also exit 1 unless a larger loss than this is ruled out."),
    ] = None,
    trust: Trust = None,
    require_signed: RequireSigned = False,
    as_json: Json = False,
) -> None:
    """Compare two policies on requests new to both.

    Exit 1 means that B is clearly worse in one and not better in the other, or no estimate.

    Example: lrp compare store policy --max-quality-loss 0.02
    """
    from lrp.lifecycle import compare as library
    from lrp.lifecycle.loading import Signing

    if prices and not outcomes:
        raise typer.BadParameter("it needs --outcomes.", param_hint="--prices")
    signing = Signing(trust, require_signed)
    result = library.compare(a, b, outcomes=outcomes, prices=prices, signing=signing)
    failed = result["status"] in ("worse", "no_estimate")
    if not failed and max_quality_loss is not None:
        loss = -result["difference"]["quality"]["low"]
        if failed := loss > max_quality_loss:
            notice(f"B may lose up to {loss:.3f} of quality, and {max_quality_loss:g} is allowed.")
    if as_json:
        finish("compare", **result, passed=not failed)
    else:
        _print_comparison(result)
    raise typer.Exit(1 if failed else 0)


def _print_comparison(result: dict[str, Any]) -> None:
    if result["no_estimate"]:
        print(f"No estimate: {result['no_estimate']}.")
        return
    a, b, difference = result["a"], result["b"], result["difference"]

    def change(name: str, form: str, scale: int = 1) -> list[str]:
        value, low, high = (format(end * scale, form) for end in difference[name].values())
        return [value, f"{low} to {high}"]

    costs = [f"{side['cost_usd'] * 1000:,.4f}" for side in (a, b)]
    rows = [
        ["", "A", "B", "B less A", f"{result['interval_level']:.0%} interval"],
        ["Quality", f"{a['quality']:.3f}", f"{b['quality']:.3f}", *change("quality", "+.3f")],
        ["USD per 1,000 requests", *costs, *change("cost_usd", "+,.4f", 1000)],
    ]
    if difference["cost_share"]:
        rows.append(["Cost, as a share of A's", "", "", *change("cost_share", "+.1%")])
    print(f"{result['verdict']}\n")
    print_table(rows)
    print(
        f"\nOn {result['requests']:,} requests that neither trained on; they choose differently on "
        f"{result['different_choices']:,}."
    )
    if result["method"] == "doubly_robust":
        print(f"A doubly robust estimate, worth {result['effective_sample_size']:,.0f} requests.")
    if result["synthetic"]:
        print("Synthetic: this says nothing about real traffic.")
