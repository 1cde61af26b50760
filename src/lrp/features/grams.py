"""Hashed n-grams of token ids."""

import numpy as np
from numpy.typing import NDArray

from lrp.features.types import Ids

_BITS = 18
GRAM_BUCKETS = 1 << _BITS
_SHIFT = np.uint32(32 - _BITS)
# Multiply-shift hashing: odd factors, and the high bits of the product.
_FIRST, _SECOND = np.uint32(0x9E3779B1), np.uint32(0x85EBCA6B)


def grams_of(ids: Ids) -> NDArray[np.int32]:
    """Return the distinct hash buckets of the tokens and of each pair of neighbours."""
    tokens = ids.astype(np.uint32)
    keys = np.concatenate((tokens, tokens[:-1] * _SECOND + tokens[1:]))
    keys *= _FIRST
    keys >>= _SHIFT
    return distinct(keys.view(np.int32))


def distinct(values: NDArray[np.int32]) -> NDArray[np.int32]:
    """Sort in place and drop repeats; on short arrays this is several times `np.unique`'s speed."""
    values.sort()
    first = np.empty(len(values), np.bool_)
    first[:1] = True
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return values.compress(first)
