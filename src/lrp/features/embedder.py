"""What every embedding backend provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from lrp.dialects.request import Request
from lrp.features.types import Ids, Singles

# The setup (system prompt and tools) has coordinates of its own, so that it neither drowns the
# task nor moves it, and is ignored by a model that was trained with none.
SETUP_WIDTH, SETUP_WEIGHT = 32, 0.5
# Earlier turns weigh as much as a task of this many tokens: they decide "Yes, do that", and
# hardly touch a request that speaks for itself.
_HISTORY_TOKENS = 8


class Embedder(ABC):
    """Turns a request into a vector, and into the token ids from which n-grams are made.

    Attributes:
        fast: Whether one request takes well under a millisecond.
    """

    fast: ClassVar[bool] = False
    width: int
    device = "cpu"

    @abstractmethod
    def read(self, request: Request) -> tuple[Singles, Ids]:
        """Return the embedding of the request and the token ids of its task."""

    def read_many(self, requests: Sequence[Request]) -> list[tuple[Singles, Ids]]:
        """Return what `read` does for each request."""
        return [self.read(request) for request in requests]


def scaled(vector: Singles, length: float = 1.0) -> Singles:
    """Scale a vector in place to a length; zero stays zero."""
    vector *= length * max(float(vector.dot(vector)), 1e-24) ** -0.5
    return vector


def with_history(task: Singles, history: Singles, task_tokens: int) -> Singles:
    """Return the unit vector of a task as it follows on from earlier turns."""
    weight = _HISTORY_TOKENS / max(task_tokens, _HISTORY_TOKENS / 2)
    return scaled(scaled(task) + scaled(history, weight))
