"""Keep a `Study` beside its bundle, so that tuning again needs no prompts and no training."""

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
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.errors import BundleError
from lrp.evaluate.evidence import SHAPE, Evidence, Study, Trial
from lrp.evaluate.intervals import codes_of
from lrp.model.predictions import Predictions
from lrp.outcomes.grades import Grades

STUDY_FILE = "evidence.safetensors"
_FORMAT = "lrp.evidence.v1"
_PARTS = ("training", "held_out")


class _Header(msgspec.Struct):
    manifests: list[Manifest]
    retain: float | None
    facts: dict[str, Any]
    source: str
    targets: tuple[Target, ...]
    prices: tuple[Price, ...]
    price_sources: tuple[str, ...]
    synthetic: bool
    names: dict[str, list[str]]  # for an array of names, what its codes stand for


def write_study(folder: Path, study: Study) -> None:
    """Write the evidence file of a policy folder."""
    trials, arrays, names = [study.shipped, *study.folds], {}, {}
    for number, trial in enumerate(trials):
        for part in _PARTS:
            for name, array in _arrays(getattr(trial, part)).items():
                key = f"{number}.{part}.{name}"
                if array.dtype == object:
                    names[key] = list(dict.fromkeys(array.ravel().tolist()))
                    codes = codes_of(array.ravel()).astype(np.min_scalar_type(len(names[key])))
                    array = codes.reshape(array.shape)
                arrays[key] = np.ascontiguousarray(array)
    g = study.shipped.training.grades
    manifests = [trial.manifest for trial in trials]
    described = g.source, g.targets, g.prices, g.price_sources, g.synthetic
    header = _Header(manifests, study.retain, study.facts, *described, names)
    write_atomic(folder / STUDY_FILE, save(arrays, {_FORMAT: msgspec.json.encode(header).decode()}))


def read_study(folder: Path, version: str) -> Study:
    """Read the evidence file of a policy folder, which must be that of bundle `version`."""
    path = folder / STUDY_FILE
    try:
        with safe_open(path, framework="numpy") as file:
            header = msgspec.json.decode(file.metadata()[_FORMAT], type=_Header)
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        for key, names in header.names.items():
            arrays[key] = np.array(names, dtype=object)[arrays[key]]
        shipped, *folds = [
            Trial(manifest, *(_evidence(header, arrays, f"{number}.{part}.") for part in _PARTS))
            for number, manifest in enumerate(header.manifests)
        ]
    except (OSError, SafetensorError, LookupError, TypeError, ValueError):
        raise BundleError(
            f"{path} is missing or damaged. `lrp fit` writes it; fit the policy again."
        ) from None
    if shipped.manifest.version != version:
        raise BundleError(f"{path} belongs to another bundle. Fit the policy again.")
    return Study(shipped, folds, header.retain, header.facts)


def _arrays(evidence: Evidence) -> dict[str, NDArray[Any]]:
    predicted = vars(evidence.predictions).items()
    return {
        "shapes": recfunctions.structured_to_unstructured(evidence.shapes),
        **evidence.grades.arrays(),
        **{f"predicted_{name}": array for name, array in predicted if array is not None},
    }


def _evidence(header: _Header, arrays: dict[str, NDArray[Any]], prefix: str) -> Evidence:
    graded: dict[str, Any] = {
        f.name: getattr(header, f.name) if hasattr(header, f.name) else arrays[prefix + f.name]
        for f in fields(Grades)
    }
    predicted: dict[str, Any] = {
        f.name: arrays.get(f"{prefix}predicted_{f.name}") for f in fields(Predictions)
    }
    shapes = recfunctions.unstructured_to_structured(arrays[prefix + "shapes"], SHAPE)
    return Evidence(shapes, Grades(**graded), Predictions(**predicted))
