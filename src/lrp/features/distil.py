"""Make the token table of the static backend, once, and keep it in the user's cache."""

import hashlib
import os
from pathlib import Path

import numpy as np
from filelock import FileLock
from rich.console import Console
from rich.progress import track
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from threadpoolctl import threadpool_limits

from lrp.core.files import write_atomic
from lrp.errors import InputError
from lrp.features.embedder import SETUP_WIDTH, Tokens
from lrp.features.onnx import Encoder
from lrp.features.sources import ModelFiles
from lrp.features.spec import EmbeddingSpec
from lrp.features.types import Singles

_RECIPE = b"table 3"
_WIDTH = 128
_BATCH = 256


def token_table(source: ModelFiles, spec: EmbeddingSpec) -> bytes:
    """Return the table of an ONNX encoder or a model2vec model, as a safetensors file."""
    if source.model.suffix == ".safetensors":
        return _compress(_read_model2vec(source.model))
    digest = hashlib.sha256(_RECIPE + source.pooling.encode())
    for file in (source.model, source.tokenizer):
        with file.open("rb") as opened:
            digest.update(hashlib.file_digest(opened, "sha256").digest())
    path = _cache() / f"{digest.hexdigest()[:32]}.safetensors"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # parallel fits wait for the first
            if not path.exists():
                vectors = _encode_vocabulary(source, spec)
                write_atomic(path, _compress(vectors - vectors.mean(axis=0)))
    return path.read_bytes()


def _cache() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("LRP_CACHE_DIR") or base / "lrp") / "tables"


def _encode_vocabulary(source: ModelFiles, spec: EmbeddingSpec) -> Singles:
    tokens = Tokens(source.tokenizer.read_bytes())
    encoder = Encoder(
        source.model.read_bytes(), device=spec.device, strict_device=spec.strict_device
    )
    before, after = tokens.frame()
    ids = np.tile(np.array([*before, 0, *after]), (tokens.size, 1))
    ids[:, len(before)] = np.arange(tokens.size)
    starts = track(
        range(0, tokens.size, _BATCH),
        description="Making the token table (once)",
        console=Console(stderr=True),
    )
    return np.concatenate([encoder(ids[at : at + _BATCH], pooling=source.pooling) for at in starts])


def _read_model2vec(path: Path) -> Singles:
    try:
        with safe_open(path, "numpy") as file:
            names = set(file.keys())
            vectors = file.get_tensor("embeddings").astype(np.float32)
            if "mapping" in names:
                vectors = vectors[file.get_tensor("mapping")]
            if "weights" in names:
                vectors *= file.get_tensor("weights")[:, None]
    except SafetensorError:
        raise InputError(
            f"{path} is not a model2vec model. Give an ONNX encoder or a model2vec folder, or "
            "use --embedding-backend sentence-transformers."
        ) from None
    return np.asarray(vectors)


def _compress(vectors: Singles) -> bytes:
    """Keep the leading principal axes, in order, so that the first columns are a coarser table."""
    with threadpool_limits(1):
        table = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, ::-1][:, :_WIDTH]
    table = np.pad(table, ((0, 0), (0, max(SETUP_WIDTH - table.shape[1], 0))))
    # A byte a number: a quarter of the memory to read for each request, and sums that are exact.
    table *= 127 / np.quantile(np.abs(table[table != 0]), 0.9999)
    return save({"table": np.ascontiguousarray(table.round().clip(-127, 127), np.int8)})
