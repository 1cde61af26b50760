"""The static backend: a text is a weighted sum of rows of a token table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load

from lrp.dialects.request import Request, split_context
from lrp.errors import InputError
from lrp.features.embedder import SETUP_WEIGHT, SETUP_WIDTH, Embedder, scaled, with_history
from lrp.features.grams import distinct
from lrp.features.tokens import Tokens
from lrp.features.types import Ids, Singles

# A request's first words tend to say what kind of task it is.
_OPENING_TOKENS, _OPENING_WIDTH, _OPENING_WEIGHT = 24, 32, 0.35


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
