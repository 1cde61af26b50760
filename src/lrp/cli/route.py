"""`lrp route`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lrp.cli import options
from lrp.cli.output import print_json
from lrp.errors import RoutingError

if TYPE_CHECKING:
    from lrp.core.decision import Decision

app = typer.Typer()


@app.command()
def route(
    folder: options.PolicyDir,
    prompt: Annotated[str | None, typer.Option(help="One prompt.")] = None,
    requests: Annotated[
        Path | None, typer.Option(help="Any file of requests that `lrp collect` reads.")
    ] = None,
    group: Annotated[str | None, typer.Option(help="The group whose rules apply.")] = None,
    project: Annotated[str | None, typer.Option(help="The project whose floor applies.")] = None,
    workload: Annotated[
        str | None,
        typer.Option(help="The workload; else a `workload` column, or the one recognised."),
    ] = None,
    config: options.ConfigFile = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why.")] = False,
    as_json: options.Json = False,
    trust: options.Trust = None,
    require_signed: options.RequireSigned = False,
) -> None:
    """Decide which model should answer, without calling any.

    Example: lrp route policy --prompt "What is 17 plus 26?" --explain
    """
    if (prompt is None) == (requests is None):
        raise typer.BadParameter("Give either --prompt or --requests.")
    from lrp.core.decision import ANY_GROUP, Call
    from lrp.dialects.request import read_request
    from lrp.runtime.policy import Policy

    policy = Policy.load(
        folder, config=config, trust=trust, require_signed=require_signed, live=False
    )
    router = policy.router
    if requests is None:
        rows = [("1", read_request(prompt or ""), "", "", "")]
    else:
        from lrp.grading.collect.routable import load_requests

        rows = [
            (r.request_id, r.request, r.group, r.project, r.workload)
            for r in load_requests(requests)
        ]
    items = []
    for number, (_, request, own_group, own_project, own_workload) in enumerate(rows, 1):
        name = group or (len(policy.config.groups) > 1 and own_group) or ANY_GROUP
        call = Call(group=name, project=project or own_project, workload=workload or own_workload)
        items.append((request, call))
        try:  # needs no prediction, and finds a request that cannot be routed before any output
            router.policy_of(name).decider.decide(*items[-1], None, commit=False)
        except RoutingError as error:
            place = f"{requests}, request {number}: " if requests else ""
            raise RoutingError(f"{place}{error}") from None

    if not explain:
        for (name, *_), decision in zip(rows, router.decide_batch(items), strict=True):
            if as_json:
                print_json(_record(name, decision))
            elif requests is None:
                print(f"{decision.target}  ({decision.label})")
            else:
                print(name, decision.target, decision.label, sep="\t")
        return
    for (name, *_), (request, call) in zip(rows, items, strict=True):
        decision, why = router.explain(request, call)
        record = _record(name, decision) | why
        if as_json:
            print_json(record)
        else:
            print(*_explanation_lines(record, heading=f"{name}: " * bool(requests)), sep="\n")


def _record(request_id: str, decision: "Decision") -> dict[str, Any]:
    shown = ("provider", "model", "quality", "out_tokens", "est_cost")
    return {
        "request_id": request_id,
        "provider": decision.provider,
        "model": decision.model,
        "label": str(decision.label),
        "probability": decision.probability,
        "fallbacks": [target._asdict() for target in decision.fallbacks],
        "targets": [{name: getattr(e, name) for name in shown} for e in decision.estimates],
    }


def _explanation_lines(record: dict[str, Any], *, heading: str) -> Iterator[str]:
    from lrp.core.targets import Target

    def cell(value: float | None, form: str) -> str:
        return f"{'-' if value is None else format(value, form):>12}"

    def named(target: dict[str, Any]) -> str:
        return str(Target(target["provider"], target["model"]))

    targets, chosen = record["targets"], record["targets"][record["targetIndex"]]
    width = max(len(named(target)) for target in targets) + 2
    yield f"{heading}{named(record)}  ({record['label']})"
    yield record["reason"]
    yield (
        f"The floor is {record['floor']:g}, and net cost is the cost with the usual context, less "
        f"${record['quality_value_usd']:g} x quality.\n"
    )
    headings = ("quality", "to floor", "out tokens", "cost, USD", "net cost")
    yield " " * width + "".join(f"{name:>12}" for name in headings)
    forms = {
        "quality": ".3f",
        "margin_to_floor": "+.3f",
        "out_tokens": ".0f",
        "est_cost": ".6f",
        "net_cost": "+.6f",
    }
    for target in targets:
        name = f"{'*' if target is chosen else ' '} {named(target)}".ljust(width)
        cells = "".join(cell(target[key], form) for key, form in forms.items())
        yield f"{name}{cells}  {target['excluded_reason'] or ''}".rstrip()
    if terms := chosen["feature_importances"][:5]:
        yield "\nWhat moved the chosen model's score most:"
        yield from (f"  {term['contribution']:+.3f}  {term['feature']}" for term in terms)
