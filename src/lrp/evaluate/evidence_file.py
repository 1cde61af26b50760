"""Keep the evidence beside its bundle, so that tuning again needs no prompts and no training."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.lib import recfunctions
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from lrp.bundle.manifest import Manifest
from lrp.core.files import write_atomic
from lrp.core.notes import Note, NoteCode
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.errors import BundleError
from lrp.evaluate.evidence import SHAPE, BundleEvidence, Evidence, Fold
from lrp.evaluate.intervals import codes_of
from lrp.evaluate.report.schema import DataFacts, NotedData, TrainingFacts
from lrp.model.predictions import Predictions
from lrp.model.scorer import Shifts
from lrp.outcomes.grades import Grades

EVIDENCE_FILE = "evidence.safetensors"
_V1, _V2 = "lrp.evidence.v1", "lrp.evidence.v2"
_OPTIONAL = ("cache_write_tokens", "cache_write_1h_tokens")  # left out where no call has any
_PARTS = ("training", "held_out")
# The first version stored notes as text alone. These are the words that it used.
_V1_CODES = {
    "they are inferred from cost_usd": NoteCode.OUTPUT_TOKENS_IMPLIED,
    "The price of '": NoteCode.PRICE_SOURCE,
    "The costs of '": NoteCode.PRICE_SOURCE,
    "No price for '": NoteCode.PRICE_SOURCE,
    " has no row for '": NoteCode.PRICE_SOURCE,
}


class _Header(msgspec.Struct, kw_only=True):
    manifests: list[Manifest]
    retain: float | None
    data: DataFacts
    notes: list[Note]
    training: TrainingFacts
    source: str
    targets: tuple[Target, ...]
    prices: tuple[Price, ...]
    price_sources: tuple[str, ...]
    synthetic: bool
    names: dict[str, list[str]]  # for an array of names, what its codes stand for


def write_evidence(folder: Path, measured: BundleEvidence) -> None:
    """Write the evidence file of a policy folder."""
    folds, arrays, names = [measured.shipped, *measured.folds], {}, {}
    ids = np.concatenate([getattr(measured.shipped, part).grades.request_id for part in _PARTS])
    by_id = np.argsort(ids)
    for number, fold in enumerate(folds):
        for part in _PARTS:
            evidence: Evidence = getattr(fold, part)
            # The outer folds have the shipped model's requests, so only their places are stored.
            rows = by_id[np.searchsorted(ids, evidence.grades.request_id, sorter=by_id)]
            own: dict[str, NDArray[Any]] = {"rows": rows} if number else _outcome_arrays(evidence)
            for name, array in (own | _predicted_arrays(evidence)).items():
                key = f"{number}.{part}.{name}"
                if array.dtype == object:
                    names[key] = list(dict.fromkeys(array.ravel().tolist()))
                    codes = codes_of(array.ravel()).astype(np.min_scalar_type(len(names[key])))
                    array = codes.reshape(array.shape)
                arrays[key] = np.ascontiguousarray(array)
    grades = measured.shipped.training.grades
    header = _Header(
        manifests=[fold.manifest for fold in folds],
        retain=measured.retain,
        data=measured.data,
        notes=measured.notes,
        training=measured.training,
        source=grades.source,
        targets=grades.targets,
        prices=grades.prices,
        price_sources=grades.price_sources,
        synthetic=grades.synthetic,
        names=names,
    )
    write_atomic(folder / EVIDENCE_FILE, save(arrays, {_V2: msgspec.json.encode(header).decode()}))


def read_evidence(folder: Path, version: str) -> BundleEvidence:
    """Read the evidence file of a policy folder, which must be that of bundle `version`."""
    path = folder / EVIDENCE_FILE
    try:
        with safe_open(path, framework="numpy") as file:
            header = _read_header(file.metadata())
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        for key, names in header.names.items():
            arrays[key] = np.array(names, dtype=object)[arrays[key]]
        shipped = Fold(header.manifests[0], *(_evidence(header, arrays, f"0.{p}.") for p in _PARTS))
        whole = Evidence.join([shipped.training, shipped.held_out])
        folds = [
            Fold(manifest, *(_evidence(header, arrays, f"{number}.{p}.", whole) for p in _PARTS))
            for number, manifest in enumerate(header.manifests[1:], 1)
        ]
    except (OSError, SafetensorError, LookupError, TypeError, ValueError):
        raise BundleError(
            f"{path} is missing or damaged. `lrp fit` writes it; fit the policy again."
        ) from None
    if shipped.manifest.version != version:
        raise BundleError(f"{path} belongs to another bundle. Fit the policy again.")
    return BundleEvidence(shipped, folds, header.retain, header.data, header.notes, header.training)


def _read_header(metadata: dict[str, str]) -> _Header:
    if _V2 in metadata:
        return msgspec.json.decode(metadata[_V2], type=_Header)
    old = msgspec.json.decode(metadata[_V1])
    header = msgspec.convert(old | old["facts"] | {"notes": []}, _Header)
    for text in msgspec.convert(old["facts"]["data"], NotedData).notes:
        code = next((code for words, code in _V1_CODES.items() if words in text), NoteCode.GENERAL)
        header.notes.append(Note(text, code, tuple(t for t in header.targets if f"'{t}'" in text)))
    return header


def _outcome_arrays(evidence: Evidence) -> dict[str, NDArray[Any]]:
    shapes = recfunctions.structured_to_unstructured(evidence.shapes)
    graded = evidence.grades.arrays().items()
    return {"shapes": shapes} | {
        n: a for n, a in graded if n not in _OPTIONAL or not np.isnan(a).all()
    }


def _predicted_arrays(evidence: Evidence) -> dict[str, NDArray[Any]]:
    named = vars(evidence.predictions) | (vars(evidence.shifts) if evidence.shifts else {})
    return {f"predicted_{n}": array for n, array in named.items() if array is not None}


def _evidence(
    header: _Header, arrays: dict[str, NDArray[Any]], prefix: str, whole: Evidence | None = None
) -> Evidence:
    predicted: dict[str, Any] = {
        f.name: arrays.get(f"{prefix}predicted_{f.name}") for f in fields(Predictions)
    }
    shifts = None
    if f"{prefix}predicted_alone" in arrays:
        shifts = Shifts(*(arrays[f"{prefix}predicted_{f.name}"] for f in fields(Shifts)))
    if whole is not None and (rows := arrays.get(f"{prefix}rows")) is not None:
        return Evidence(
            whole.shapes[rows], whole.grades.take(rows), Predictions(**predicted), shifts
        )
    for name in _OPTIONAL:
        arrays.setdefault(prefix + name, np.full(arrays[prefix + "status"].shape, np.nan))
    graded: dict[str, Any] = {
        f.name: getattr(header, f.name) if hasattr(header, f.name) else arrays[prefix + f.name]
        for f in fields(Grades)
    }
    sizes = arrays[prefix + "shapes"]
    sizes = np.pad(sizes, ((0, 0), (0, len(SHAPE.names or ()) - sizes.shape[1])))
    shapes = recfunctions.unstructured_to_structured(sizes, SHAPE)
    return Evidence(shapes, Grades(**graded), Predictions(**predicted), shifts)
