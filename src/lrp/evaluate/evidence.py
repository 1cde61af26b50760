"""Predictions beside real outcomes: all that tuning and the report need, with no content."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrp.bundle.manifest import Manifest
from lrp.core.arrays import Codes
from lrp.core.notes import Note
from lrp.dialects.needs import Need
from lrp.dialects.request import Request
from lrp.evaluate.intervals import codes_of
from lrp.evaluate.report.schema import DataFacts, TrainingFacts
from lrp.model.predictions import Predictions
from lrp.model.scorer import Shifts
from lrp.outcomes.grades import Grades, Names

MIN_SLICE = 20
MAX_WORKLOADS = 200

_SIZES = (
    "turn_tokens",
    "input_tokens",
    "max_tokens",
    "user_turns",
    "message_count",
    "tool_count",
    "image_count",
    "file_count",
    "in_tool_loop",
)
PART_SIZES = ("task_bytes", "system_bytes", "tool_bytes")
# Older files lack these, and have 0 in their place. `needs` has a bit for each `Need`.
ADDED_COLUMNS = (*PART_SIZES, "needs")
_BITS = {need: 1 << place for place, need in enumerate(Need)}
# What a decision reads of a request. `view` and `opening` are hashes; a `view` of 0 is empty.
SHAPE = np.dtype([(name, np.int64) for name in (*_SIZES, "view", "opening", *ADDED_COLUMNS)])
Shapes = NDArray[np.void]


def digest(text: str) -> int:
    """Return a 63-bit hash, which stands for an id or a text wherever it is stored."""
    data = hashlib.blake2b(text.encode("utf-8", "replace"), digest_size=8).digest()
    return int.from_bytes(data) >> 1


def digests(texts: Iterable[str]) -> Codes:
    """Return the `digest` of each text."""
    return np.array([digest(text) for text in texts], dtype=np.int64)


def common_workloads(named: Names) -> list[str]:
    """Return the workloads that have enough requests to be protected, the largest first."""
    counts = Counter(name for name in named.tolist() if name)
    return [name for name, count in counts.most_common(MAX_WORKLOADS) if count >= MIN_SLICE]


def shapes_of(requests: Iterable[Request]) -> Shapes:
    """Reduce requests to the scalars that a decision reads."""
    rows = (
        (
            *(getattr(r, name) for name in _SIZES),
            0 if r.empty else digest(r.content),
            digest(r.opening),
            *(getattr(r, name) for name in PART_SIZES),
            sum(_BITS[need] for need in r.needs),
        )
        for r in requests
    )
    return np.fromiter(rows, dtype=SHAPE)


def stored_requests(shapes: Shapes) -> Iterator[Request]:
    """Yield requests of which only the sizes are known. They are decided as the real ones were."""
    for sizes in shapes.tolist():
        named = dict(zip(SHAPE.names or (), sizes, strict=True))
        view, opening = named.pop("view"), named.pop("opening")
        if bits := named.pop("needs"):
            named["needs"] = frozenset(need for need, bit in _BITS.items() if bits & bit)
        yield Request(unread=view != 0, opening=str(opening) if view else "", **named)


@dataclass(frozen=True)
class Evidence:
    """Requests that a model did not learn from, with its predictions and the real outcomes.

    The columns of `grades` and `predictions` are the trained targets. Request and session ids
    are digests, since users may put anything in an id.

    Attributes:
        shifts: What the scorer of a cascade made of the answers, if there is one and there are any.
    """

    shapes: Shapes
    grades: Grades
    predictions: Predictions
    shifts: Shifts | None = None

    @classmethod
    def of(
        cls, shapes: Shapes, grades: Grades, predictions: Predictions, shifts: Shifts | None = None
    ) -> "Evidence":
        """Make evidence from grades that still have the user's ids."""
        ids: dict[str, Any] = {
            name: digests(getattr(grades, name)) for name in ("request_id", "session_id")
        }
        return cls(shapes, replace(grades, **ids), predictions, shifts)

    def __len__(self) -> int:
        return len(self.shapes)

    @cached_property
    def sessions(self) -> Codes:
        return codes_of(self.grades.session_id)

    def take(self, rows: NDArray[Any]) -> "Evidence":
        """Return the requests named by an index array or a mask."""
        grades, shifts = self.grades.take(rows), self.shifts and self.shifts.take(rows)
        return Evidence(self.shapes[rows], grades, self.predictions.take(rows), shifts)

    @staticmethod
    def join(parts: Sequence["Evidence"]) -> "Evidence":
        """Return the requests of all the parts, in order, without their scorers' shifts."""
        return Evidence(
            np.concatenate([part.shapes for part in parts]),
            Grades.join([part.grades for part in parts]),
            Predictions.join([part.predictions for part in parts]),
        )


@dataclass(frozen=True)
class Fold:
    """One trained model: out-of-fold evidence to tune on, and held-out evidence to judge by."""

    manifest: Manifest
    training: Evidence
    held_out: Evidence


@dataclass(frozen=True)
class BundleEvidence:
    """Everything that was measured for one bundle.

    Attributes:
        shipped: The bundle itself. It has held-out requests only after a test split or an audit.
        folds: The training again, with each part of the sessions held out in turn.
        retain: The share of the anchor's quality that tuning aims for; None for a plain floor.
        notes: What the user should know about the data.
    """

    shipped: Fold
    folds: list[Fold] = field(default_factory=list)
    retain: float | None = None
    data: DataFacts = field(default_factory=DataFacts)
    notes: list[Note] = field(default_factory=list)
    training: TrainingFacts = field(default_factory=TrainingFacts)
