"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from lrp.features.spec import EmbeddingSpec

PolicyDir = Annotated[
    Path, typer.Argument(metavar="DIR", help="A folder written by `lrp fit`, or a store.")
]
Folder = Annotated[
    Path | None, typer.Argument(metavar="DIR", help="A folder written by `lrp fit`, or a store.")
]
BundleFolder = Annotated[Path | None, typer.Option(help="A bundle folder, in place of DIR.")]
Policies = Annotated[
    list[str] | None,
    typer.Option(
        "--policy",
        metavar="[GROUP=]DIR",
        help="A folder written by `lrp fit`, or a store: for one group, or for all the others. "
        "Repeatable.",
    ),
]
ConfigFile = Annotated[Path | None, typer.Option(help="Use this in place of DIR/lrp.yaml.")]
Counts = Annotated[bool, typer.Option("--json", help="Add the counts to the last line of JSON.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seed of the split and the learner.")]
Trust = Annotated[
    Path | None, typer.Option(help="Trust store: the public keys that may sign a bundle.")
]
RequireSigned = Annotated[
    bool, typer.Option("--require-signed", help="Refuse a bundle that has no signature.")
]
ApprovedContent = Annotated[
    bool,
    typer.Option("--approved-content", help="Confirm that this content may be stored and sent."),
]
RayAddress = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Run on this Ray cluster.")
]

# The flags of `gateway` and `auto`.
Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]
Workers = Annotated[int, typer.Option(min=1, help="How many processes serve.")]
MaxBodyMib = Annotated[int | None, typer.Option(help="A larger body gets 413.  [default: 32]")]
FullLogs = Annotated[
    bool, typer.Option("--full-logs", help="Keep LiteLLM's log text, which may quote prompts.")
]

# The embedding flags of `fit`, `featurize` and `train`.
EmbeddingBackend = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="static (the default), onnxruntime or sentence-transformers.",
    ),
]
EmbeddingModel = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="A local model file or folder, or a Hugging Face name."),
]
Tokenizer = Annotated[
    Path | None, typer.Option(help="The model's tokenizer.json, if it is not beside the model.")
]
MaxSeqLen = Annotated[int, typer.Option(min=1, max=8192, help="Most tokens a transformer reads.")]
Device = Annotated[str, typer.Option(help="cpu, auto, cuda:N or rocm, for a transformer.")]
StrictDevice = Annotated[
    bool, typer.Option("--strict-device", help="Refuse to run on the CPU in the device's place.")
]
Synthetic = Annotated[
    bool, typer.Option("--synthetic", help="Hash tokens instead of using a model. For trials.")
]
NearDupCosine = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="Drop requests more alike than this to another; try 0.98."),
]
Anchor = Annotated[
    str | None, typer.Option(metavar="MODEL", help="The model to compare with; else the best.")
]
Learner = Annotated[str, typer.Option(metavar="NAME", help="shared or lightgbm.")]
EnsembleSize = Annotated[int, typer.Option(min=1, max=5, help="Models behind the uncertainty.")]
Prices = Annotated[
    Path | None,
    typer.Option(help="A table of model, input_usd_per_million, output_usd_per_million."),
]
Cascade = Annotated[
    bool, typer.Option("--cascade", help="Also learn from the answers when to ask another model.")
]
MaxCalls = Annotated[
    int | None, typer.Option(help="The most calls of a cascade for one request; 3 by default.")
]
Check = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:FUNCTION", help="Your own test of an answer, for a cascade."),
]
CheckTimeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="How long it has for one answer.  [default: 30]"),
]


def one_of(folder: Path | None, bundle: Path | None) -> Path:
    """Return whichever of DIR and --bundle was given."""
    path = folder or bundle
    if path is None or (folder and bundle):
        raise typer.BadParameter("Give either DIR or --bundle.")
    return path


def embedding_spec(
    backend: str | None,
    model: str | None,
    tokenizer: Path | None,
    max_seq_len: int,
    device: str,
    strict_device: bool,
    synthetic: bool,
) -> EmbeddingSpec:
    """Gather the embedding flags."""
    if synthetic and (model or backend not in (None, "synthetic")):
        raise typer.BadParameter("--synthetic uses no model. Leave out it or the embedding flags.")
    return EmbeddingSpec(
        backend="synthetic" if synthetic else backend or "static",
        model=model,
        tokenizer=tokenizer,
        max_seq_len=max_seq_len,
        device=device,
        strict_device=strict_device,
    )
