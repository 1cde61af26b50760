"""`lrp bench`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from lrp.cli import options
from lrp.cli.output import print_json

app = typer.Typer()


@app.command()
def bench(
    folder: options.PolicyDir,
    requests: Annotated[
        Path | None, typer.Option(help="Time these requests instead of sample prompts.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=100_000, help="Most requests per size.")] = 500,
    seconds: Annotated[float, typer.Option(min=0, help="Most time per size.")] = 5.0,
    group: Annotated[str | None, typer.Option(help="The group whose rules apply.")] = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
    trust: options.Trust = None,
    require_signed: options.RequireSigned = False,
) -> None:
    """Time each stage of a decision against its budget.

    Example: lrp bench policy --requests prompts.csv
    """
    from lrp.runtime.policy import Policy
    from lrp.runtime.timing import time_policy

    policy = Policy.load(
        folder,
        config=config,
        trust=trust,
        require_signed=require_signed,
        live=False,
    )
    bodies = None
    if requests is not None:
        from lrp.grading.collect.routable import load_requests

        bodies = [record.body for record in load_requests(requests)]
    report = time_policy(policy, bodies, group=group, count=count, seconds=seconds)
    if as_json:
        print_json(report)
    else:
        print(*_lines(report), sep="\n")


def _lines(report: dict[str, Any]) -> Iterator[str]:
    runs, limits = report["runs"], report["limit_ms"]
    yield (
        f"Bundle {report['bundle_version']}: {report['embedding']} embedding on "
        f"{report['device']}, {report['targets']} targets. Median / p99 in ms, on one thread.\n"
    )
    yield f"{'':10}{''.join(run['name'].rjust(19) for run in runs)}{'p99 limit':>12}"
    yield f"{'requests':10}" + "".join(f"{run['requests']:>19}" for run in runs)
    for stage in runs[0]["p50_ms"]:
        cells = (f"{run['p50_ms'][stage]:.3f} / {run['p99_ms'][stage]:.3f}" for run in runs)
        limit = f"{limits[stage]:>12g}" if stage in limits else ""
        yield f"{stage:10}{''.join(cell.rjust(19) for cell in cells)}{limit}"
    yield ""
    if report["within_limits"]:
        yield "Every stage is within its budget, and the total within the deadline."
        return
    for run in runs:
        for stage in run["over"]:
            limit = "deadline" if stage == "total" else "budget"
            yield f"Over the {limits[stage]:g} ms {limit}: {stage}, for {run['name']}."
    if report["embedding"] in ("static", "synthetic"):
        yield "If other work shares this machine's cores, give the policy a core of its own."
    else:
        yield "Fit with the static embedding or a lower --max-seq-len, or raise deadline_ms."
