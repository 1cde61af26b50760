"""The sentence-transformers backend: any such model, on PyTorch."""

import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lrp.dialects.request import Request
from lrp.errors import InputError
from lrp.features.devices import choose_device
from lrp.features.embedder import Embedder
from lrp.features.hashed import hash_words
from lrp.features.types import Ids, Singles
from lrp.install import explain_missing

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
_CURE = "Install PyTorch's build for that GPU, or use cpu."


def export_model(model: str | Path | None) -> dict[str, bytes]:
    """Return the files of a local, cached or downloaded model, with its weights as safetensors."""
    name = str(model or DEFAULT_MODEL)
    revision = DEFAULT_REVISION if name == DEFAULT_MODEL else None
    load = _model_class()
    try:
        try:
            loaded = load(name, device="cpu", revision=revision, local_files_only=True)
        except OSError:
            loaded = load(name, device="cpu", revision=revision)
    except Exception as error:  # its errors come from four libraries
        raise InputError(
            f"Could not load the sentence-transformers model {name} ({type(error).__name__}). "
            "Check the name and the network, or give a local folder with --embedding-model."
        ) from None
    with tempfile.TemporaryDirectory() as folder:
        loaded.save(folder, create_model_card=False, safe_serialization=True)
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


class SentenceEmbedder(Embedder):
    """Embeds the end of the text view, where the task is. It sets PyTorch to one thread."""

    def __init__(
        self,
        files: Mapping[str, bytes],
        *,
        max_seq_len: int,
        batch_size: int,
        device: str = "cpu",
        strict_device: bool = False,
    ) -> None:
        load = _model_class()
        import torch

        self._batch_size = batch_size
        # PyTorch's ROCm build calls its devices "cuda" too.
        offered = ["rocm" if torch.version.hip else "cuda"] if torch.cuda.is_available() else []
        self.device, number = choose_device(device, offered, strict=strict_device, cure=_CURE)
        torch.set_num_threads(1)
        with tempfile.TemporaryDirectory() as folder:
            for name, data in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(data)
            place = "cpu" if self.device == "cpu" else f"cuda:{number}"
            self._model = load(folder, device=place, local_files_only=True)
        if (longest := self._model.max_seq_length) and longest != float("inf"):
            self._model.max_seq_length = min(max_seq_len, longest)
            self._model.tokenizer.truncation_side = "left"
        self._lock = threading.Lock()  # its tokenizer changes its own settings on every call
        self.width = len(self.read(Request(task="a"))[0])

    def read(self, request: Request) -> tuple[Singles, Ids]:
        return self.read_many([request])[0]

    def read_many(self, requests: Sequence[Request]) -> list[tuple[Singles, Ids]]:
        texts = [request.view.replace("\f", "\n") for request in requests]
        with self._lock:
            vectors = self._model.encode(
                texts,
                batch_size=self._batch_size,
                normalize_embeddings=True,
                show_progress_bar=False,
            )
        pairs = zip(np.asarray(vectors, np.float32), requests, strict=True)
        return [(vector, hash_words(request.task)) for vector, request in pairs]


def _model_class() -> Any:
    with explain_missing():
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging
    logging.disable_progress_bar()
    return SentenceTransformer
