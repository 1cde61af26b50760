"""The synthetic backend: hashed words. It needs no model, and knows nothing of meaning."""

import re
from zlib import crc32

import numpy as np

from lrp.dialects.request import Request, split_context
from lrp.features.embedder import SETUP_WEIGHT, SETUP_WIDTH, Embedder, scaled, with_history
from lrp.features.types import Ids, Singles

_WORD = re.compile(rb"\w+|[\x80-\xff]{1,3}|\S")


class HashedEmbedder(Embedder):
    """Adds each distinct word to one coordinate, with a sign taken from its hash."""

    fast = True
    width = 384

    def read(self, request: Request) -> tuple[Singles, Ids]:
        ids = hash_words(request.task)
        setup, history = split_context(request.context)
        task = scaled(_embed(ids, self.width - SETUP_WIDTH))
        if history:
            task = with_history(task, _embed(hash_words(history), len(task)), len(ids))
        fixed = scaled(_embed(hash_words(setup), SETUP_WIDTH), SETUP_WEIGHT)
        return np.concatenate((task, fixed)), ids


def _embed(ids: Ids, width: int) -> Singles:
    words = np.unique(ids)
    return np.bincount(words % width, (words >> 31) * 2.0 - 1.0, width).astype(np.float32)


def hash_words(text: str) -> Ids:
    """Return a 32-bit hash of each word, mark, and piece of a non-ASCII word."""
    return np.array(list(map(crc32, _WORD.findall(text.lower().encode()))), np.int64)
