"""The one feature builder. Training, evaluation and every way of serving call it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lrp.errors import BundleError
from lrp.features.embedder import Embedder
from lrp.features.hashed import HashedEmbedder
from lrp.features.scalars import SCALAR_NAMES, scalars_of
from lrp.features.spec import EmbeddingSpec
from lrp.features.static import StaticEmbedder
from lrp.features.grams import grams_of
from lrp.features.types import FeatureRow, Features, offsets_of
from lrp.request import Request

# Raise this with any change to the text view, the scalars, the n-grams or a backend's arithmetic.
FEATURE_VERSION = 1
_SETTINGS = "featurizer.json"
_CHUNK = 512


class Featurizer:
    """Turns requests into features. Thread-safe, and learns nothing from what it reads."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self.kind = embedder.kind
        self.fast = embedder.fast

    @classmethod
    def open(cls, spec: EmbeddingSpec) -> "Featurizer":
        """Prepare an embedding for training. This may download a model and make a table of it."""
        if spec.backend == "synthetic":
            return cls(HashedEmbedder())
        from lrp.features.sources import find_source

        source = find_source(spec)
        files = {"tokenizer.json": source.tokenizer.read_bytes()}
        settings: dict[str, Any] = {}
        if spec.backend == "static":
            from lrp.features.distil import token_table

            files["table.safetensors"] = token_table(source, spec)
        else:
            files["model.onnx"] = source.model.read_bytes()
            settings = {"max_seq_len": spec.max_seq_len, "pooling": source.pooling}
        return cls(_restore(spec.backend, files, settings, spec.device, spec.strict_device))

    @classmethod
    def load(
        cls, folder: Path, *, device: str = "cpu", strict_device: bool = False
    ) -> "Featurizer":
        """Restore what `save` wrote. This never downloads."""
        saved = json.loads((folder / _SETTINGS).read_bytes())
        if saved["feature_version"] != FEATURE_VERSION:
            raise BundleError(
                f"{folder} was made for feature version {saved['feature_version']}, and this "
                f"version of lrp builds {FEATURE_VERSION}. Upgrade lrp, or fit the policy again."
            )
        files = {name: (folder / name).read_bytes() for name in saved["files"]}
        return cls(_restore(saved["kind"], files, saved["settings"], device, strict_device))

    def save(self, folder: Path) -> None:
        """Write everything that `load` needs into a folder."""
        for name, data in {_SETTINGS: self._describe(), **self._embedder.files()}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

    def _describe(self) -> bytes:
        files = self._embedder.files()
        described = {
            "feature_version": FEATURE_VERSION,
            "kind": self.kind,
            "settings": self._embedder.settings(),
            "files": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        }
        return json.dumps(described, sort_keys=True, indent=1).encode() + b"\n"

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for two featurizers only if they build the same features."""
        return hashlib.sha256(self._describe()).hexdigest()

    @property
    def feature_names(self) -> list[str]:
        """The embedding's columns, then the scalars."""
        return [*(f"emb_{index:03d}" for index in range(self._embedder.width)), *SCALAR_NAMES]

    def one(self, request: Request) -> FeatureRow:
        """Return the features of one request."""
        embedding, ids = self._embedder.read(request)
        return FeatureRow(embedding, scalars_of(request, len(ids)), grams_of(ids))

    def batch(self, requests: Sequence[Request], *, ray_address: str | None = None) -> Features:
        """Return the features of many requests, in order, on this machine or on a Ray cluster."""
        chunks = [requests[at : at + _CHUNK] for at in range(0, len(requests) or 1, _CHUNK)]
        if ray_address is None:
            return Features.join([self._chunk(chunk) for chunk in chunks])
        from lrp.cluster import map_chunks

        return Features.join(map_chunks(self._chunk, chunks, address=ray_address))

    def _chunk(self, requests: Sequence[Request]) -> Features:
        read = self._embedder.read_many(requests)
        grams = [grams_of(ids) for _, ids in read]
        scalars = [scalars_of(r, len(ids)) for r, (_, ids) in zip(requests, read, strict=True)]
        return Features(
            np.array([vector for vector, _ in read], np.float32).reshape(-1, self._embedder.width),
            np.array(scalars, np.float32).reshape(-1, len(SCALAR_NAMES)),
            np.concatenate([np.zeros(0, np.int32), *grams]),
            offsets_of([len(row) for row in grams]),
        )


def _restore(
    kind: str, files: Mapping[str, bytes], settings: dict[str, Any], device: str, strict: bool
) -> Embedder:
    if kind == "synthetic":
        return HashedEmbedder()
    if kind == "static":
        return StaticEmbedder(files)
    from lrp.features.onnx import OnnxEmbedder

    return OnnxEmbedder(files, **settings, device=device, strict_device=strict)
