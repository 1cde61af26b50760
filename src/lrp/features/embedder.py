"""Text to a vector: what every backend provides, and the default one, a table of tokens."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load

from lrp.dialects.request import Request, split_context
from lrp.errors import InputError
from lrp.features.tokens import Tokens, distinct
from lrp.features.types import Ids, Singles

# The setup (system prompt and tools) has coordinates of its own, so that it neither drowns the
# task nor moves it, and is ignored by a model that was trained with none.
SETUP_WIDTH, SETUP_WEIGHT = 32, 0.5
# Earlier turns weigh as much as a task of this many tokens: they decide "Yes, do that", and
# hardly touch a request that speaks for itself.
_HISTORY_TOKENS = 8
# A request's first words tend to say what kind of task it is.
_OPENING_TOKENS, _OPENING_WIDTH, _OPENING_WEIGHT = 24, 32, 0.35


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


class StaticEmbedder(Embedder):
    """Sums the rows of a text's distinct tokens. A telling token has a longer row."""

    fast = True

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._tokens = Tokens(files["tokenizer.json"])
        self._table = load(files["table.safetensors"])["table"]
        if self._tokens.size > len(self._table):
            raise InputError(
                f"The tokenizer has {self._tokens.size} tokens, but the embedding model has "
                f"{len(self._table)}. Give the model's own tokenizer."
            )
        self.width = self._table.shape[1] + _OPENING_WIDTH + SETUP_WIDTH
        self._no_setup = np.zeros(SETUP_WIDTH, np.float32)
        self._ones = np.ones(len(self._table) + _OPENING_TOKENS, np.float32)

    def read(self, request: Request) -> tuple[Singles, Ids]:
        ids = self._tokens.ids(request.task)
        return self._vector(request, ids), ids

    def read_many(self, requests: Sequence[Request]) -> list[tuple[Singles, Ids]]:
        # One step at a time, so that each keeps its own tables in the processor's cache.
        ids = [self._tokens.ids(request.task) for request in requests]
        return list(zip(map(self._vector, requests, ids), ids, strict=True))

    def _vector(self, request: Request, ids: Ids) -> Singles:
        task = scaled(self._sum(distinct(ids.astype(np.int32))))
        opening = scaled(self._sum(ids[:_OPENING_TOKENS])[:_OPENING_WIDTH], _OPENING_WEIGHT)
        setup, history = split_context(request.context)
        if history:
            task = with_history(task, self._embed(history), len(ids))
        fixed = scaled(self._embed(setup)[:SETUP_WIDTH], SETUP_WEIGHT) if setup else self._no_setup
        return np.concatenate((task, opening, fixed))

    def _embed(self, text: str) -> Singles:
        return self._sum(distinct(self._tokens.ids(text).astype(np.int32)))

    def _sum(self, ids: NDArray[Any]) -> Singles:
        total: Singles = self._ones[: len(ids)].dot(self._table.take(ids, 0).astype(np.float32))
        return total


def scaled(vector: Singles, length: float = 1.0) -> Singles:
    """Scale a vector in place to a length; zero stays zero."""
    vector *= length * max(float(vector.dot(vector)), 1e-24) ** -0.5
    return vector


def with_history(task: Singles, history: Singles, task_tokens: int) -> Singles:
    """Return the unit vector of a task as it follows on from earlier turns."""
    weight = _HISTORY_TOKENS / max(task_tokens, _HISTORY_TOKENS / 2)
    return scaled(scaled(task) + scaled(history, weight))
