"""The synthetic backend: hashed words. It needs no model, and knows nothing of meaning."""

import re
from zlib import crc32

import numpy as np

from lrp.features.embedder import Embedder, blend, unit
from lrp.features.types import Ids, Singles
from lrp.request import Request

_WORD = re.compile(rb"\w+|[\x80-\xff]{1,3}|\S")


class HashedEmbedder(Embedder):
    """Adds each distinct word to one coordinate, with a sign taken from its hash."""

    kind = "synthetic"
    fast = True
    width = 384

    def read(self, request: Request) -> tuple[Singles, Ids]:
        ids = _hash_words(request.task)
        vector = self._embed(ids)
        if request.context:
            vector = blend(vector, self._embed(_hash_words(request.context)))
        return vector, ids

    def _embed(self, ids: Ids) -> Singles:
        words = np.unique(ids)
        signs = (words >> 31) * 2.0 - 1.0
        return unit(np.bincount(words % self.width, signs, self.width).astype(np.float32))


def _hash_words(text: str) -> Ids:
    return np.array(list(map(crc32, _WORD.findall(text.lower().encode()))), np.int64)
