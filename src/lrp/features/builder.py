"""The one feature builder. Training, evaluation and every way of serving call it."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lrp.dialects.request import Request
from lrp.errors import BundleError
from lrp.features.devices import check_same_device, choose_device
from lrp.features.embedder import Embedder, StaticEmbedder, grams_of
from lrp.features.finder import TaskFinder
from lrp.features.hashed import HashedEmbedder
from lrp.features.scalars import SCALAR_NAMES, scalars_of
from lrp.features.spec import EmbeddingSpec
from lrp.features.types import FeatureRow, Features, Ids, Singles, offsets_of
from lrp.features.wording import learn_finder
from lrp.install import explain_missing

# Raise this with any change to the text view, the scalars, the n-grams or a backend's arithmetic.
FEATURE_VERSION = 2
FEATURE_VERSIONS = (1, FEATURE_VERSION)
_FINDER = "finder.safetensors"
_DESCRIPTION = "featurizer.json"
_CHUNK = 512


class Featurizer:
    """Turns requests into features. Thread-safe, and never changed by what it reads.

    Attributes:
        kind: The embedding backend.
        fast: Whether one request is cheap enough for an event loop.
        device: The class of device on which the embedding runs.
        finder: Finds the task in a request. Version 1 of the features has none.
    """

    def __init__(
        self,
        kind: str,
        files: Mapping[str, bytes],
        settings: Mapping[str, Any],
        device: str = "cpu",
        strict_device: bool = False,
        finder: TaskFinder | None = TaskFinder(),  # noqa: B008
    ) -> None:
        self.finder = finder
        self._files, self._settings, self._place = files, settings, (device, strict_device)
        self._embedder = _make_embedder(kind, files, settings, device, strict_device)
        self.kind, self.fast, self.device = kind, self._embedder.fast, self._embedder.device

    def __reduce__(self) -> tuple[Any, ...]:
        return Featurizer, (self.kind, self._files, self._settings, *self._place, self.finder)

    @classmethod
    def open(cls, spec: EmbeddingSpec) -> "Featurizer":
        """Prepare an embedding for training. This may download a model and make a table of it."""
        place = spec.device, spec.strict_device
        if spec.backend == "synthetic":
            return cls(spec.backend, {}, {}, *place)
        if spec.backend == "sentence-transformers":
            from lrp.features.sentence import export_model

            sizes = {"max_seq_len": spec.max_seq_len, "batch_size": spec.batch_size}
            return cls(spec.backend, export_model(spec.model), sizes, *place)
        from lrp.features.distil import token_table
        from lrp.features.sources import find_source

        source = find_source(spec)
        files = {"tokenizer.json": source.tokenizer.read_bytes()}
        if spec.backend == "static":  # the device is for making the table
            return cls(spec.backend, files | {"table.safetensors": token_table(source, spec)}, {})
        settings = {"max_seq_len": spec.max_seq_len, "pooling": source.pooling}
        return cls(
            spec.backend, files | {"model.onnx": source.model.read_bytes()}, settings, *place
        )

    @classmethod
    def load(
        cls, folder: Path, *, device: str = "cpu", strict_device: bool = False
    ) -> "Featurizer":
        """Restore what `save` wrote. This never downloads."""
        saved = json.loads((folder / _DESCRIPTION).read_bytes())
        if saved["feature_version"] not in FEATURE_VERSIONS:
            raise BundleError(
                f"{folder} was made for feature version {saved['feature_version']}, and this "
                f"version of lrp builds {FEATURE_VERSION}. Upgrade lrp, or fit the policy again."
            )
        paths = (path for path in folder.rglob("*") if path.is_file())
        present = {path.relative_to(folder).as_posix(): path for path in paths}
        files = {name: present[name].read_bytes() for name in saved["files"]}
        finds = saved["feature_version"] > 1
        finder = TaskFinder.from_bytes((folder / _FINDER).read_bytes()) if finds else None
        featurizer = cls(saved["kind"], files, saved["settings"], device, strict_device, finder)
        check_same_device(saved["device"], featurizer.device, strict=strict_device)
        return featurizer

    def save(self, folder: Path) -> None:
        """Write everything that `load` needs into a folder."""
        described = json.dumps(
            self._description | {"device": self.device}, sort_keys=True, indent=1
        )
        files = {_DESCRIPTION: f"{described}\n".encode(), **self._files}
        for name, data in (
            files | ({_FINDER: self.finder.to_bytes()} if self.finder else {})
        ).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

    def finding_by(self, finder: TaskFinder | None) -> "Featurizer":
        """Return the same embedding with another finder."""
        other = object.__new__(Featurizer)  # a copy would load the model again
        vars(other).update(vars(self), finder=finder)
        return other

    def trained_on(self, requests: Iterable[Request], sessions: Iterable[str]) -> "Featurizer":
        """Return the same embedding, with a finder for traffic like these training requests."""
        return self.finding_by(learn_finder(requests, sessions))

    @property
    def version(self) -> int:
        return FEATURE_VERSION if self.finder else 1

    @property
    def _description(self) -> dict[str, Any]:
        return {
            "feature_version": self.version,
            "kind": self.kind,
            "settings": dict(self._settings),
            "files": {name: hashlib.sha256(data).hexdigest() for name, data in self._files.items()},
        }

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for two featurizers only if they embed a task alike."""
        return hashlib.sha256(json.dumps(self._description, sort_keys=True).encode()).hexdigest()

    @property
    def feature_names(self) -> list[str]:
        """The embedding's columns, then the scalars."""
        return [*(f"emb_{index:03d}" for index in range(self._embedder.width)), *SCALAR_NAMES]

    def one(self, request: Request) -> FeatureRow:
        """Return the features of one request."""
        request = self.view(request)
        return self.complete(request, *self.embed(request))

    def view(self, request: Request) -> Request:
        """Return the request as the features read it: the first step of `one`."""
        return self.finder.read(request) if self.finder else request.literal or request

    def embed(self, request: Request) -> tuple[Singles, Ids]:
        """Return the embedding and the task's token ids: the second step of `one`."""
        return self._embedder.read(request)

    def complete(self, request: Request, embedding: Singles, ids: Ids) -> FeatureRow:
        """Add the scalars and the n-grams: the third step of `one`."""
        return FeatureRow(embedding, scalars_of(request, len(ids)), grams_of(ids))

    def batch(self, requests: Sequence[Request], *, ray_address: str | None = None) -> Features:
        """Return the features of many requests, in order, on this machine or on a Ray cluster."""
        chunks = [requests[at : at + _CHUNK] for at in range(0, len(requests) or 1, _CHUNK)]
        if ray_address is None:
            return Features.join([self._chunk(chunk) for chunk in chunks])
        from lrp.cluster import map_chunks

        return Features.join(map_chunks(self._chunk, chunks, address=ray_address))

    def _chunk(self, requests: Sequence[Request]) -> Features:
        requests = [self.view(request) for request in requests]
        read = self._embedder.read_many(requests)
        grams = [grams_of(ids) for _, ids in read]
        scalars = [scalars_of(r, len(ids)) for r, (_, ids) in zip(requests, read, strict=True)]
        return Features(
            np.array([vector for vector, _ in read], np.float32).reshape(-1, self._embedder.width),
            np.array(scalars, np.float32).reshape(-1, len(SCALAR_NAMES)),
            np.concatenate([np.zeros(0, np.int32), *grams]),
            offsets_of([len(row) for row in grams]),
        )


def _make_embedder(
    kind: str, files: Mapping[str, bytes], settings: Mapping[str, Any], device: str, strict: bool
) -> Embedder:
    if kind == "onnxruntime":
        with explain_missing():
            from lrp.features.onnx import OnnxEmbedder

        return OnnxEmbedder(files, **settings, device=device, strict_device=strict)
    if kind == "sentence-transformers":
        from lrp.features.sentence import SentenceEmbedder

        return SentenceEmbedder(files, **settings, device=device, strict_device=strict)
    choose_device(device, (), strict=strict, cure=f"The {kind} embedding needs no GPU: use cpu.")
    return StaticEmbedder(files) if kind == "static" else HashedEmbedder()
