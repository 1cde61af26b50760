"""`lrp fit` and `lrp tune`."""

from pathlib import Path
from typing import Annotated

import typer

from lrp.cli import options
from lrp.cli.output import notice, print_report

app = typer.Typer()

Retain = Annotated[
    float | None,
    typer.Option(help="Share of the anchor's quality to keep: 0.97 unless only --floor is given."),
]
RetainWorkload = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=SHARE", help="The share to keep on one workload; 0.93 for the others."
    ),
]
Floor = Annotated[
    float | None,
    typer.Option(help="Least predicted quality. Alone: take the cheapest model that meets it."),
]


@app.command()
def fit(
    outcomes: Annotated[
        Path,
        typer.Argument(
            help="An outcome table, a folder of row files, or results of promptfoo and the like."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the policy.")],
    prices: options.Prices = None,
    anchor: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[GROUP=]MODEL",
            help="The model to compare with; else the best. Repeat it to give each group one.",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="Leave this model out.")
    ] = None,
    retain: Retain = None,
    retain_workload: RetainWorkload = None,
    floor: Floor = None,
    cascade: options.Cascade = False,
    max_calls: options.MaxCalls = None,
    learner: options.Learner = "shared",
    group: Annotated[str, typer.Option(help='The router group to serve; "*" is any.')] = "*",
    config: Annotated[
        Path | None, typer.Option(help="An lrp.yaml whose groups and settings to carry over.")
    ] = None,
    test_split: Annotated[
        bool, typer.Option("--test-split", help="Judge on 15% held out, not by cross-validation.")
    ] = False,
    seed: options.Seed = 42,
    ensemble_size: options.EnsembleSize = 5,
    near_dup_cosine: options.NearDupCosine = None,
    embedding_backend: options.EmbeddingBackend = None,
    embedding_model: options.EmbeddingModel = None,
    tokenizer: options.Tokenizer = None,
    max_seq_len: options.MaxSeqLen = 512,
    device: options.Device = "cpu",
    strict_device: options.StrictDevice = False,
    synthetic: options.Synthetic = False,
    ray: options.RayAddress = None,
    as_json: options.Json = False,
) -> None:
    """Learn a policy from outcomes, and measure its saving.

    Exits 0 when it wrote the policy, whatever the gates say.

    Example: lrp fit outcomes.csv --prices prices.csv --anchor gpt-4o --out policy
    """
    from lrp.training.fit import fit
    from lrp.training.folder import REPORT_HTML

    result = fit(
        outcomes,
        out,
        prices=prices,
        anchor=_anchors(anchor),
        exclude=exclude or (),
        retain=retain,
        retain_workloads=_shares(retain_workload),
        floor=floor,
        cascade=cascade,
        max_calls=max_calls,
        learner=learner,
        group=group,
        seed=seed,
        embedding=options.embedding_spec(
            embedding_backend,
            embedding_model,
            tokenizer,
            max_seq_len,
            device,
            strict_device,
            synthetic,
        ),
        ensemble_size=ensemble_size,
        near_dup_cosine=near_dup_cosine,
        test_split=test_split,
        config=config,
        ray_address=ray,
        progress=notice,
    )
    print_report(result.evaluation, result.folder / REPORT_HTML, as_json=as_json)


@app.command()
def tune(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder written by `lrp fit`.")],
    retain: Retain = None,
    retain_workload: RetainWorkload = None,
    floor: Floor = None,
    prices: options.Prices = None,
    as_json: options.Json = False,
    trust: options.Trust = None,
    require_signed: options.RequireSigned = False,
) -> None:
    """Choose another trade-off or new prices, without training.

    Example: lrp tune policy --retain 0.99
    """
    from lrp.training.folder import REPORT_HTML
    from lrp.training.tune import tune

    result = tune(
        folder,
        retain=retain,
        retain_workloads=_shares(retain_workload),
        floor=floor,
        prices=prices,
        trust=trust,
        require_signed=require_signed,
    )
    print_report(result.evaluation, result.folder / REPORT_HTML, as_json=as_json)


def _anchors(values: list[str] | None) -> dict[str, str]:
    anchors: dict[str, str] = {}
    for value in values or ():
        group, named, model = value.partition("=")
        group, model = (group.strip(), model) if named else ("*", value)
        if not (group and model) or anchors.setdefault(group, model) != model:
            raise typer.BadParameter("give each group one, as GROUP=MODEL.", param_hint="--anchor")
    return anchors


def _shares(values: list[str] | None) -> dict[str, float]:
    try:
        pairs = (value.rsplit("=", 1) for value in values or ())
        return {name: float(share) for name, share in pairs}
    except ValueError:
        raise typer.BadParameter(
            "give NAME=SHARE, as in legal=0.99.", param_hint="--retain-workload"
        ) from None
