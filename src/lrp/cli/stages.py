"""`lrp featurize`, `lrp train` and `lrp eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lrp.cli import options
from lrp.cli.output import finish, notice, print_json, print_report

if TYPE_CHECKING:
    from lrp.core.notes import Note

app = typer.Typer()

_FEATURES = typer.Option(help="The file that `lrp featurize` wrote.")
_JUDGMENTS = typer.Option(help="The file that `lrp judge` wrote.")
_RESPONSES = typer.Option(help="The file that `lrp fanout` wrote.")


@app.command()
def featurize(
    requests: Annotated[Path, typer.Option(help="The file that `lrp collect` wrote.")],
    out: Annotated[Path, typer.Option(help="The Parquet file to write.")],
    seed: options.Seed = 42,
    near_dup_cosine: options.NearDupCosine = None,
    embedding_backend: options.EmbeddingBackend = None,
    embedding_model: options.EmbeddingModel = None,
    tokenizer: options.Tokenizer = None,
    max_seq_len: options.MaxSeqLen = 512,
    device: options.Device = "cpu",
    strict_device: options.StrictDevice = False,
    synthetic: options.Synthetic = False,
    ray: options.RayAddress = None,
) -> None:
    """Embed and split requests: the first step of `fit`.

    Example: lrp featurize --requests requests.jsonl --out features.parquet
    """
    from lrp.training.stages import featurize

    spec = options.embedding_spec(
        embedding_backend, embedding_model, tokenizer, max_seq_len, device, strict_device, synthetic
    )
    rows = featurize(
        requests, out, embedding=spec, seed=seed, near_dup_cosine=near_dup_cosine, ray_address=ray
    )
    notice(f"Wrote the features of {rows:,} requests to {out}.")
    finish("featurize")


@app.command()
def train(
    features: Annotated[Path, _FEATURES],
    judgments: Annotated[Path, _JUDGMENTS],
    responses: Annotated[Path, _RESPONSES],
    out: Annotated[Path, typer.Option(help="The bundle is written to OUT/VERSION.")],
    anchor: options.Anchor = None,
    anchor_provider: Annotated[
        str, typer.Option(help="The anchor's provider, if several serve it.")
    ] = "openrouter",
    learner: options.Learner = "shared",
    ensemble_size: options.EnsembleSize = 5,
    seed: options.Seed = 42,
    embedding_backend: options.EmbeddingBackend = None,
    embedding_model: options.EmbeddingModel = None,
    tokenizer: options.Tokenizer = None,
    max_seq_len: options.MaxSeqLen = 512,
    device: options.Device = "cpu",
    strict_device: options.StrictDevice = False,
    synthetic: options.Synthetic = False,
) -> None:
    """Train a bundle on features: the second step of `fit`.

    Example: lrp train --features features.parquet --judgments judgments.jsonl
    --responses responses.jsonl --anchor gpt-4o --out bundles
    """
    from lrp.training.fit import checked_recipe
    from lrp.training.stages import train_bundle

    spec = options.embedding_spec(
        embedding_backend, embedding_model, tokenizer, max_seq_len, device, strict_device, synthetic
    )
    notes: list[Note] = []
    manifest = train_bundle(
        features,
        judgments=judgments,
        responses=responses,
        out=out,
        embedding=spec,
        anchor=anchor,
        anchor_provider=anchor_provider,
        recipe=checked_recipe(learner, ensemble_size, seed),
        notes=notes,
    )
    for note in notes:
        notice(f"Note: {note}")
    print_json({"bundle_version": manifest.version})
    finish("train")


@app.command("eval")
def evaluate(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="[DIR]", help="A folder written by `lrp fit`, or a store."),
    ] = None,
    outcomes: Annotated[
        Path | None, typer.Option(help="With DIR: new outcomes, in any form that `fit` reads.")
    ] = None,
    prices: options.Prices = None,
    bundle: Annotated[Path | None, typer.Option(help="A bundle that `lrp train` wrote.")] = None,
    features: Annotated[Path | None, _FEATURES] = None,
    judgments: Annotated[Path | None, _JUDGMENTS] = None,
    responses: Annotated[Path | None, _RESPONSES] = None,
    config: Annotated[Path | None, typer.Option(help="The configuration to evaluate.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The JSON report; .html, .md and .svg go beside it.")
    ] = None,
    split: Annotated[Literal["test"], typer.Option(help="Only test rows are judged.")] = "test",
    synthetic: Annotated[
        bool, typer.Option("--synthetic", help="Exit 0 even if a gate fails.")
    ] = False,
    as_json: options.Json = False,
    trust: options.Trust = None,
    require_signed: options.RequireSigned = False,
) -> None:
    """Check a policy against the gates. Exits 1 if one fails.

    \b
    After editing lrp.yaml:  lrp eval policy
    On new outcomes:         lrp eval policy --outcomes audit/ --out audit.json
    As the last step of fit: lrp eval --bundle B --features F --judgments J
                               --responses R --config lrp.yaml --out eval.json
    """
    from lrp.bundle.store import read_manifest
    from lrp.outcomes.load import load_outcomes
    from lrp.policy.source import locate
    from lrp.runtime.policy import Policy
    from lrp.training import audit
    from lrp.training.folder import export_report, exported_report, own_report, write_report
    from lrp.training.outputs import check_report
    from lrp.training.stages import evaluate_bundle

    if prices and not outcomes:
        raise typer.BadParameter("--prices goes with --outcomes. For new prices, use `lrp tune`.")
    path = exported_report(out) if out else None
    if folder and not (out or outcomes or config):
        path = own_report(folder)
    if path:
        own = folder and locate(folder).config.parent  # DIR may be a store, or a bundle in it
        reads = [folder, own, outcomes, prices, bundle, features, judgments, responses, config]
        check_report(path, [*reads, trust], out=out)
    if folder and not (bundle or features or judgments or responses):
        if outcomes:
            cascades = read_manifest(locate(folder).bundle).cascade is not None
            loaded = load_outcomes(outcomes, prices=prices, answers=cascades)
            report = audit.audit(
                folder, loaded, config=config, trust=trust, require_signed=require_signed
            )
        else:
            report = audit.reevaluate(
                folder, config=config, trust=trust, require_signed=require_signed
            )
    elif bundle and features and judgments and responses and config and out and not outcomes:
        policy = Policy.load(
            bundle, config=config, trust=trust, require_signed=require_signed, live=False
        )
        report = evaluate_bundle(
            policy, features=features, judgments=judgments, responses=responses
        )
    else:
        raise typer.BadParameter(
            "Give DIR, or all of --bundle, --features, --judgments, --responses, --config, --out."
        )
    if path:
        (export_report if out else write_report)(path, report)
    page = path.with_suffix(".html") if path else None
    print_report(report, page, as_json=as_json, to_stderr=folder is None)
    if not as_json:
        finish("eval", "ok" if report.promotion_pass else "gates_failed")
    if not report.promotion_pass and not synthetic:
        raise typer.Exit(1)
