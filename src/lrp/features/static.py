"""The static backend: a text is a weighted sum of rows of a token table."""

from collections.abc import Mapping

import numpy as np
from safetensors.numpy import load

from lrp.errors import InputError
from lrp.features.embedder import Embedder, blend, unit
from lrp.features.tokens import Tokens
from lrp.features.types import Ids, Singles
from lrp.request import Request


class StaticEmbedder(Embedder):
    """Sums the rows of a text's distinct tokens. The rows carry each token's weight."""

    kind = "static"
    fast = True

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        self._tokens = Tokens(files["tokenizer.json"])
        self._table = load(files["table.safetensors"])["table"].astype(np.float32)
        if self._tokens.size > len(self._table):
            raise InputError(
                f"The tokenizer has {self._tokens.size} tokens, but the embedding model has "
                f"{len(self._table)}. Give the model's own tokenizer."
            )
        self.width = self._table.shape[1]

    def read(self, request: Request) -> tuple[Singles, Ids]:
        ids = self._tokens.ids(request.task)
        vector = self._embed(ids)
        if request.context:
            vector = blend(vector, self._embed(self._tokens.ids(request.context)))
        return vector, ids

    def _embed(self, ids: Ids) -> Singles:
        return unit(self._table.take(np.unique(ids), axis=0).sum(axis=0))

    def files(self) -> Mapping[str, bytes]:
        return self._files
