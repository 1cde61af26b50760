"""Find an embedding model's files, for training. Only this module downloads."""

import json
from dataclasses import dataclass
from pathlib import Path

from lrp.errors import InputError
from lrp.features.spec import EmbeddingSpec

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
# A table is made once, from full precision; an encoder that reads every request is quantised.
_FULL = ("onnx/model.onnx", "model.onnx")
_QUANTISED = ("onnx/model_quantized.onnx", "model_quantized.onnx")


@dataclass(frozen=True)
class ModelFiles:
    """An ONNX encoder or a model2vec table, with its tokenizer."""

    model: Path
    tokenizer: Path
    pooling: str


def find_source(spec: EmbeddingSpec) -> ModelFiles:
    """Return the files that `spec` names, downloading them if they are on the Hugging Face Hub."""
    name = str(spec.model or DEFAULT_MODEL)
    static = spec.backend == "static"
    wanted = (*_FULL, *_QUANTISED, "model.safetensors") if static else (*_QUANTISED, *_FULL)
    path = Path(name).expanduser()
    if spec.model and path.exists():
        model = path if path.is_file() else _first_file([path / file for file in wanted])
    elif (
        path.is_absolute() or name.startswith(".") or name.count("/") != 1 or "onnx" in path.suffix
    ):
        raise InputError(f"The embedding model {name} does not exist. Check the path.")
    else:
        model = _download(name, wanted)
    if model is None:
        raise InputError(
            f"{name} holds none of {', '.join(wanted)}. Give an ONNX encoder or a model2vec "
            "folder, or use --embedding-backend sentence-transformers."
        )
    root = model.parent.parent if model.parent.name == "onnx" else model.parent
    given = Path(spec.tokenizer).expanduser() if spec.tokenizer else model.parent
    tokenizer = _first_file([given, given / "tokenizer.json"])
    if tokenizer is None and not spec.tokenizer:
        tokenizer = _first_file([root / "tokenizer.json"])
    if tokenizer is None:
        raise InputError(f"There is no tokenizer.json at {given}. Name one with --tokenizer.")
    return ModelFiles(model, tokenizer, _pooling(root))


def _first_file(paths: list[Path]) -> Path | None:
    return next((path for path in paths if path.is_file()), None)


def _pooling(root: Path) -> str:
    path = root / "1_Pooling" / "config.json"
    uses_cls = path.is_file() and json.loads(path.read_bytes()).get("pooling_mode_cls_token")
    return "cls" if uses_cls else "mean"


def _download(name: str, wanted: tuple[str, ...]) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    revision = None
    if name == DEFAULT_MODEL:  # a broken download must not give another of its files
        revision, wanted = DEFAULT_REVISION, wanted[:1]

    def fetch(file: str) -> Path | None:
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except EntryNotFoundError:
            return None

    try:
        if fetch("tokenizer.json") and (model := next(filter(None, map(fetch, wanted)), None)):
            if revision is None:
                fetch("1_Pooling/config.json")
            return model
    except Exception as error:  # the client's errors come from three libraries
        cause = f" ({type(error).__name__})"
    else:
        cause = ""
    raise InputError(
        f"Could not download the embedding model {name}{cause}. Check the name and the network, "
        "or give a local folder with --embedding-model. --synthetic needs no model."
    )
