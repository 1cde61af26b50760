"""Find requests that nearly repeat an earlier one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from usearch.index import Index

from lrp.errors import ConfigError
from lrp.features.types import Features, Singles

SENSITIVITY = (0.95, 0.98, 0.99)
# Up to here every pair is compared. Past it, a graph index finds the nearest earlier request; it
# can miss one, which keeps a duplicate, but it never removes a request that has none.
EXACT_ROWS = 30_000
_CHUNK = 1024


def near_duplicates(
    features: Features, threshold: float
) -> tuple[NDArray[np.bool_], dict[str, Any]]:
    """Return which requests to keep, and the counts for the report.

    A request goes if its cosine to an earlier kept request exceeds the threshold.
    """
    if not 0 < threshold <= 1:
        raise ConfigError(f"--near-dup-cosine is {threshold}. Use a value in (0, 1], such as 0.98.")
    lengths = np.sqrt(np.einsum("ij,ij->i", features.embedding, features.embedding))
    vectors = features.embedding / np.maximum(lengths, 1e-12)[:, None]
    kept = {level: _keep(vectors, level) for level in {threshold, *SENSITIVITY}}
    removed = {level: int((~mask).sum()) for level, mask in kept.items()}
    return kept[threshold], {
        "threshold": threshold,
        "input_rows": len(features),
        "kept_rows": len(features) - removed[threshold],
        "removed_rows": removed[threshold],
        "sensitivity_removed": {str(level): removed[level] for level in SENSITIVITY},
    }


def _keep(vectors: Singles, threshold: float) -> NDArray[np.bool_]:
    keep = np.ones(len(vectors), np.bool_)
    if threshold == 1:  # no cosine exceeds it, whatever rounding says
        return keep
    index = None
    if len(vectors) > EXACT_ROWS:
        index = Index(ndim=vectors.shape[1], metric="cos", dtype="i8", expansion_add=48)
    for start in range(0, len(vectors), _CHUNK):
        chunk, kept = vectors[start : start + _CHUNK], keep[start : start + _CHUNK]
        if start and index is None:
            kept &= (chunk @ vectors[:start][keep[:start]].T).max(axis=1) <= threshold
        elif start and index is not None:
            # Several candidates, because the index rounds its vectors to bytes.
            found = index.search(chunk, min(3, len(index)), threads=1).keys.reshape(len(chunk), -1)
            candidates = vectors[np.minimum(found, start - 1)]
            kept &= np.einsum("id,ikd->ik", chunk, candidates).max(axis=1) <= threshold
        close = np.tril(chunk @ chunk.T > threshold, -1)
        for row in np.flatnonzero(close.any(axis=1) & kept):
            kept[row] = not (close[row] & kept).any()
        if index is not None and kept.any():
            index.add(start + np.flatnonzero(kept), chunk[kept], threads=1)
    return keep
