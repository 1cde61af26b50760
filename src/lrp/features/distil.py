"""Make the token table of the static backend, once, and keep it in the user's cache."""

import hashlib
import os
from pathlib import Path

import numpy as np
from filelock import FileLock
from rich.console import Console
from rich.progress import track
from safetensors.numpy import save
from threadpoolctl import threadpool_limits

from lrp.features.onnx import Encoder
from lrp.features.sources import Source
from lrp.features.spec import EmbeddingSpec
from lrp.features.tokens import Tokens
from lrp.features.types import Singles
from lrp.files import write_atomic

_RECIPE = b"table 1"
WIDTH = 128
_BATCH = 256


def token_table(source: Source, spec: EmbeddingSpec) -> bytes:
    """Return the table for this encoder, as a safetensors file."""
    digest = hashlib.sha256(_RECIPE + source.pooling.encode())
    for file in (source.model, source.tokenizer):
        with file.open("rb") as opened:
            digest.update(hashlib.file_digest(opened, "sha256").digest())
    path = _cache() / f"{digest.hexdigest()[:32]}.safetensors"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # parallel fits wait for the first
            if not path.exists():
                table = _compress(_encode_vocabulary(source, spec))
                write_atomic(path, save({"table": table.astype(np.float16)}))
    return path.read_bytes()


def _cache() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("LRP_CACHE_DIR") or base / "lrp") / "tables"


def _encode_vocabulary(source: Source, spec: EmbeddingSpec) -> Singles:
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


def _compress(vectors: Singles) -> Singles:
    centred = vectors - vectors.mean(axis=0)
    with threadpool_limits(1):
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :WIDTH]
        return np.asarray(centred @ axes, np.float32)
