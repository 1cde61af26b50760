"""What every embedding backend provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from lrp.features.types import Ids, Singles
from lrp.request import Request

# A long system prompt or history must not drown the task, so each is embedded by itself and the
# context gets a fixed share.
CONTEXT_WEIGHT = 0.5


class Embedder(ABC):
    """Turns a request into a unit vector, and into the token ids from which n-grams are made.

    Attributes:
        fast: Whether one request takes well under a millisecond.
    """

    kind: ClassVar[str]
    fast: ClassVar[bool] = False
    width: int

    @abstractmethod
    def read(self, request: Request) -> tuple[Singles, Ids]:
        """Return the embedding of the request and the token ids of its task."""

    def read_many(self, requests: Sequence[Request]) -> list[tuple[Singles, Ids]]:
        """Return what `read` does for each request."""
        return [self.read(request) for request in requests]

    def files(self) -> Mapping[str, bytes]:
        """Return the files from which this embedder is restored, by relative path."""
        return {}

    def settings(self) -> dict[str, Any]:
        """Return whatever else decides the embedding, as JSON values."""
        return {}


def unit(vector: Singles) -> Singles:
    """Scale a vector to length 1 in place; zero stays zero."""
    vector *= np.float32(max(float(vector.dot(vector)), 1e-24) ** -0.5)
    return vector


def blend(task: Singles, context: Singles) -> Singles:
    """Join the unit vectors of a task and of its context."""
    return unit(task + np.float32(CONTEXT_WEIGHT) * context)
