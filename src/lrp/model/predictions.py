"""What a model says about requests."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lrp.core.arrays import Floats


class Prediction(NamedTuple):
    """The prediction for one request, in plain floats; each list has one entry per target.

    Attributes:
        quality: Calibrated, in [0, 1].
        out_tokens: Expected output tokens, scaled so that totals are unbiased.
        spread: Population standard deviation of the ensemble's calibrated qualities, or None
            when there is no ensemble or it was not asked for.
        novelty: How unlike the training requests this one is; above 1 it is unfamiliar.
        topic: The nearest of at most 16 clusters of the training requests.
        workload: Its position in the manifest's `workloads`; None if the model recognises none,
            or it was not asked for.
        task_bytes: The size of what it was made from: the task, without the text round it.
    """

    quality: list[float]
    out_tokens: list[float]
    spread: list[float] | None
    novelty: float
    topic: int
    workload: int | None = None
    task_bytes: int | None = None


@dataclass(frozen=True)
class Predictions:
    """The fields of `Prediction` as arrays: (requests, targets), or (requests,)."""

    quality: Floats
    out_tokens: Floats
    spread: Floats | None
    novelty: Floats
    topic: NDArray[np.int64]
    workload: NDArray[np.int64] | None = None
    task_bytes: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.quality)

    def take(self, rows: NDArray[Any]) -> "Predictions":
        """Return the rows named by an index array or a mask."""
        arrays: list[Any] = [None if each is None else each[rows] for each in vars(self).values()]
        return Predictions(*arrays)

    @staticmethod
    def join(parts: "list[Predictions]") -> "Predictions":
        """Return the rows of all the parts, in order."""
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        arrays: list[Any] = [
            None if any(each is None for each in field) else np.concatenate(field)
            for field in fields
        ]
        return Predictions(*arrays)

    def rows(self) -> list[Prediction]:
        """Return one `Prediction` per request."""
        absent = [None] * len(self)
        columns = (absent if each is None else each.tolist() for each in vars(self).values())
        return list(map(Prediction, *columns))
