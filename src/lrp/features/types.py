"""The features of one request, and of many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Singles = NDArray[np.float32]
Ids = NDArray[np.int64]

GRAM_BITS = 18
GRAM_BUCKETS = 1 << GRAM_BITS


class FeatureRow(NamedTuple):
    """One request.

    Attributes:
        embedding: Of length about 1, or zero when there is no text.
        scalars: Sizes and structure, in the order of `SCALAR_NAMES`.
        grams: The hash buckets of its tokens and token pairs, ascending and distinct.
    """

    embedding: Singles
    scalars: Singles
    grams: NDArray[np.int32]


@dataclass(frozen=True)
class Features:
    """The fields of `FeatureRow` for many; row i has ``grams[offsets[i]:offsets[i + 1]]``."""

    embedding: Singles
    scalars: Singles
    grams: NDArray[np.int32]
    offsets: Ids

    def __len__(self) -> int:
        return len(self.scalars)

    def row(self, index: int) -> FeatureRow:
        """Return one request."""
        grams = self.grams[self.offsets[index] : self.offsets[index + 1]]
        return FeatureRow(self.embedding[index], self.scalars[index], grams)

    def span(self, start: int, stop: int) -> "Features":
        """Return consecutive requests without copying them."""
        offsets = self.offsets[start : stop + 1]
        grams = self.grams[offsets[0] : offsets[-1]]
        rows = slice(start, stop)
        return Features(self.embedding[rows], self.scalars[rows], grams, offsets - offsets[0])

    def take(self, rows: NDArray[Any] | Sequence[int]) -> "Features":
        """Return the requests named by an index array or a mask."""
        index = np.arange(len(self))[rows]
        starts, stops = self.offsets[index], self.offsets[index + 1]
        pieces = [self.grams[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        grams = np.concatenate(pieces or [self.grams[:0]])
        return Features(
            self.embedding[index], self.scalars[index], grams, offsets_of(stops - starts)
        )

    def with_rows(self, rows: Sequence[int], new: "Features") -> "Features":
        """Return the same requests, with those of `new` in place of some."""
        index = np.arange(len(self))
        index[rows] = len(self) + np.arange(len(new))
        return Features.join([self, new]).take(index)

    @staticmethod
    def join(parts: Sequence["Features"]) -> "Features":
        """Return the requests of all the parts, in order."""
        return Features(
            np.concatenate([part.embedding for part in parts]),
            np.concatenate([part.scalars for part in parts]),
            np.concatenate([part.grams for part in parts]),
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
        )


def offsets_of(lengths: NDArray[Any] | Sequence[int]) -> Ids:
    """Return where each of some pieces starts once they are joined, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
