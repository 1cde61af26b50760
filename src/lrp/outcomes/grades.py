"""Graded outcomes in memory, whatever file they came from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from lrp.core.arrays import Floats
from lrp.core.notes import Note
from lrp.core.prices import Price, Usage
from lrp.core.targets import Target
from lrp.dialects.request import Request

Names = NDArray[np.object_]
# The token counts of a call, in the order in which `Usage` holds them and `Price` takes them.
TOKEN_COUNTS = Usage.__struct_fields__
# With fewer requests, every model may fail them all by chance.
_MIN_UNSOLVED = 10


class Status(IntEnum):
    """What became of one request on one target."""

    MISSING = 0  # never tried, or the target was ineligible
    OK = 1
    REFUSED = 2  # an answer of quality 0
    FAILED = 3  # a 429, 5xx or timeout: never learned from, but a loss for a policy that chose it


@dataclass(frozen=True)
class Grades:
    """How each target did on each request. It holds no content, so it can be stored.

    Arrays have the shape (requests,) or (requests, targets). NaN is unknown, and so is "".

    Attributes:
        source: The file's name, for messages.
        prices: One per target; `price_sources` says where each came from.
        synthetic: Whether any row was generated rather than measured.
        quality: In [0, 1]; NaN where there is no evidence, as for a failed call.
        cost_usd: What the call cost, all attempts included.
        billed: True where the cost was reported rather than computed from tokens and prices.
        propensity: For logged traffic, the probability with which this target was chosen.
        method: How the quality was graded, such as ``verifier:exact:v1``.
    """

    source: str
    targets: tuple[Target, ...]
    prices: tuple[Price, ...]
    price_sources: tuple[str, ...]
    synthetic: bool

    request_id: Names
    session_id: Names
    group: Names
    project: Names
    workload: Names

    status: NDArray[np.int8]
    quality: Floats
    input_tokens: Floats
    output_tokens: Floats
    cached_input_tokens: Floats
    cache_write_tokens: Floats
    cache_write_1h_tokens: Floats
    cost_usd: Floats
    billed: NDArray[np.bool_]
    latency_ms: Floats
    ttfb_ms: Floats
    propensity: Floats
    serving_provider: Names
    method: Names

    def __len__(self) -> int:
        return len(self.request_id)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return every array by its field name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def take(self, rows: NDArray[Any]) -> "Grades":
        """Return the requests named by an index array or a mask."""
        changes: dict[str, Any] = {name: array[rows] for name, array in self.arrays().items()}
        return replace(self, **changes)

    @staticmethod
    def join(parts: Sequence["Grades"]) -> "Grades":
        """Return the requests of all the parts, in order. The parts have the same targets."""
        changes: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0].arrays()
        }
        return replace(parts[0], **changes)

    def unsolved_workloads(self) -> list[str]:
        """Return the workloads on which every model scores 0.

        Their grades say nothing about which model suffices. Often the check is at fault.
        """
        solved = (self.quality > 0).any(axis=1)
        failed = Counter(self.workload[(self.quality == 0).any(axis=1) & ~solved].tolist())
        names = {name for name, count in failed.items() if name and count >= _MIN_UNSOLVED}
        return sorted(names - set(self.workload[solved].tolist())) if names else []

    def without_groups(self) -> "Grades":
        """Return the same requests, with none of them in a named group."""
        return replace(self, group=np.full(len(self), "", dtype=object))

    def only(self, columns: list[int]) -> "Grades":
        """Return the outcomes of some targets."""
        changes: dict[str, Any] = {
            name: array[:, columns] for name, array in self.arrays().items() if array.ndim == 2
        }
        for name in ("targets", "prices", "price_sources"):
            changes[name] = tuple(getattr(self, name)[column] for column in columns)
        return replace(self, **changes)


class GradingCost(msgspec.Struct, frozen=True):
    """What was paid for the grades, in USD.

    Attributes:
        judge_usd: None where the source does not say what judging cost.
        unknown: How many answers and grades had a cost that is not known, and is not included.
    """

    answers_usd: float
    judge_usd: float | None = None
    unknown: int = 0

    @property
    def total_usd(self) -> float:
        return self.answers_usd + (self.judge_usd or 0)


@dataclass(frozen=True)
class Outcomes:
    """Grades with the requests that they belong to, in the same order.

    Attributes:
        notes: What the user should know about how the file was read.
        paid: What the grades cost, if the source says more of that than `grades` does.
        answers: (requests, targets): a `SeenAnswer`, or None where there was no answer. They are
            read only for a cascade.
    """

    requests: list[Request]
    grades: Grades
    notes: tuple[Note, ...] = ()
    paid: GradingCost | None = None
    answers: NDArray[np.object_] | None = None

    def with_grades(self, grades: Grades) -> "Outcomes":
        """Return the same requests with other grades, which may be of fewer targets."""
        columns = [self.grades.targets.index(target) for target in grades.targets]
        answers = None if self.answers is None else self.answers[:, columns]
        return replace(self, grades=grades, answers=answers)

    def grading_cost(self) -> GradingCost | None:
        """Return what the grades cost. None for logged traffic, whose answers were not bought."""
        grades = self.grades
        if self.paid or not np.isnan(grades.propensity).all():
            return self.paid
        unknown = np.isnan(grades.cost_usd[grades.status == Status.OK]).sum()
        return GradingCost(float(np.nansum(grades.cost_usd)), unknown=int(unknown))
