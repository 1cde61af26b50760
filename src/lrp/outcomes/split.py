"""Assign whole sessions to splits and folds, by a hash that needs no other row."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

_TRAIN_PERCENT, _VALID_PERCENT = 70, 15


def split_of(session_ids: Iterable[str], seed: int) -> NDArray[np.str_]:
    """Return "train" (70%), "valid" (15%) or "test" (15%) for each request's session.

    A session keeps its split when more data is added, so a test row never becomes a training row.
    """
    percent = _hashes(session_ids, seed)[:, 0] % 100
    part = np.digitize(percent, [_TRAIN_PERCENT, _TRAIN_PERCENT + _VALID_PERCENT])
    return np.array(["train", "valid", "test"])[part]


def folds_of(session_ids: Iterable[str], folds: int, seed: int) -> NDArray[np.int64]:
    """Return a fold from 0 to `folds` - 1 for each request's session, independent of its split.

    Sessions are dealt out in the order of their hashes, so no fold is empty unless there are
    fewer sessions than folds.
    """
    _, rank = np.unique(_hashes(session_ids, seed)[:, 1], return_inverse=True)
    return rank.astype(np.int64) % folds


def _hashes(session_ids: Iterable[str], seed: int) -> NDArray[np.uint64]:
    digests = b"".join(hashlib.sha256(f"{seed}\0{name}".encode()).digest() for name in session_ids)
    return np.frombuffer(digests, dtype=">u8").reshape(-1, 4).astype(np.uint64)
