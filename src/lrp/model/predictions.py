"""What a model says about requests."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Prediction(NamedTuple):
    """The prediction for one request, in plain floats; each list has one entry per target.

    Attributes:
        quality: Calibrated, in [0, 1].
        out_tokens: Expected output tokens, scaled so that totals are unbiased.
        spread: Population standard deviation of the ensemble's calibrated qualities, or None
            when there is no ensemble or it was not asked for.
        novelty: How unlike the training requests this one is; above 1 it is unfamiliar.
        topic: The nearest of at most 16 clusters of the training requests.
    """

    quality: list[float]
    out_tokens: list[float]
    spread: list[float] | None
    novelty: float
    topic: int


@dataclass(frozen=True)
class Predictions:
    """The fields of `Prediction` as arrays: (requests, targets), or (requests,)."""

    quality: Floats
    out_tokens: Floats
    spread: Floats | None
    novelty: Floats
    topic: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.quality)

    def take(self, rows: NDArray[Any]) -> "Predictions":
        """Return the rows named by an index array or a mask."""
        spread = None if self.spread is None else self.spread[rows]
        return Predictions(
            self.quality[rows], self.out_tokens[rows], spread, self.novelty[rows], self.topic[rows]
        )

    @staticmethod
    def join(parts: "list[Predictions]") -> "Predictions":
        """Return the rows of all the parts, in order."""
        spreads = [part.spread for part in parts if part.spread is not None]
        return Predictions(
            np.concatenate([part.quality for part in parts]),
            np.concatenate([part.out_tokens for part in parts]),
            np.concatenate(spreads) if len(spreads) == len(parts) else None,
            np.concatenate([part.novelty for part in parts]),
            np.concatenate([part.topic for part in parts]),
        )

    def rows(self) -> list[Prediction]:
        """Return one `Prediction` per request."""
        spread = [None] * len(self) if self.spread is None else self.spread.tolist()
        columns = self.quality.tolist(), self.out_tokens.tolist(), spread
        return list(map(Prediction, *columns, self.novelty.tolist(), self.topic.tolist()))
