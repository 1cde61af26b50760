"""Ridge regressions, fitted for every inner fold at once.

There are `FOLDS` + 1 fits: fit f leaves out fold f, and the last one, `FINAL`, leaves out nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from lrp.core.arrays import Floats
from lrp.features.types import GRAM_BUCKETS, Singles, offsets_of
from lrp.model.layout import FOLDS, Layout, Wording, chunks, count_grams, sparse_rows

FINAL = FOLDS
_PENALTIES = np.geomspace(0.125, 512, 13)
_TEMPERATURE = 4.0
_JITTER = 1e-4
_KEPT_SPECTRA = 32  # each takes 13 MB, and each partly graded target has its own
_WORDING_PENALTY = 2.0
_WORDING_STEPS = 10


class Fit(NamedTuple):
    """Linear heads.

    Attributes:
        weights: (fits, inputs, heads).
        held_out: (requests, heads): each request's scores by the fit that left its fold out.
    """

    weights: NDArray[np.floating]
    held_out: Floats


class KernelRidge:
    """Ridge on the RBF kernel to the landmarks, with the Nystrom penalty.

    Only the (landmarks, landmarks) Gram matrix of each fold is ever decomposed, and a held-out
    error is a quadratic form in it, so trying another penalty or head costs next to nothing.
    """

    def __init__(self, layout: Layout) -> None:
        self._folds = layout.folds
        marks = layout.landmarks
        among = np.exp(marks.closeness(marks.points).astype(np.float64))
        values, vectors = linalg.eigh((among + among.T) / 2, driver="evd")
        # Whitening first keeps the Gram matrices well conditioned in single precision.
        self._whiten = (vectors / np.sqrt(np.maximum(values, 0) + _JITTER)).astype(np.float32)
        self._design = np.empty((len(self._folds), len(values)), np.float32)
        total = np.zeros(len(values))
        for rows in chunks(np.arange(len(self._folds))):
            kernel = np.exp(marks.closeness(layout.points(rows)))
            total += kernel.sum(axis=0, dtype=np.float64)
            self._design[rows] = kernel @ self._whiten
        self.mean = total / len(self._folds)
        self._design -= (self.mean @ self._whiten).astype(np.float32)
        self._spectra: dict[bytes, list[tuple[Singles, Singles, Singles]]] = {}

    def fit(self, labels: Floats, used: NDArray[np.bool_] | None = None) -> Fit:
        """Fit centred (requests, heads) labels on the `used` requests, choosing each penalty."""
        used = np.ones(len(labels), np.bool_) if used is None else used
        moments = np.zeros((FOLDS + 1, len(self.mean), labels.shape[1]), np.float32)
        for fold in range(FOLDS):
            for rows in chunks(np.flatnonzero(used & (self._folds == fold))):
                moments[fold] += self._design[rows].T @ labels[rows].astype(np.float32)
        paths, errors = [], []
        for own, (gram, values, vectors) in zip(moments, self._spectrum(used), strict=True):
            rotated = vectors.T @ (moments.sum(axis=0) - own)
            shrunk = rotated * _filters(values)[:, :, None]
            paths.append(path := vectors @ shrunk)
            errors.append((path * (gram @ path - 2 * own)).sum(axis=1, dtype=np.float64))
        total = np.sum(errors, axis=0)
        squares = (labels[used] ** 2).sum(axis=0)
        noise = np.maximum(squares + total.min(axis=0), 1e-3 * squares + 1e-9) / max(used.sum(), 1)
        # Penalties are averaged by their tempered likelihood on the other folds: steadier than
        # the best one, and a fold's own error never chooses its penalty.
        weights = np.array(
            [_average(path, (total - own) / noise) for path, own in zip(paths, errors, strict=True)]
        )
        held_out = np.zeros(labels.shape)
        for fold in range(FOLDS):
            for rows in chunks(np.flatnonzero(self._folds == fold)):
                held_out[rows] = self._design[rows] @ weights[fold]
        return Fit(self._whiten.astype(np.float64) @ weights, held_out)

    def _spectrum(self, used: NDArray[np.bool_]) -> list[tuple[Singles, Singles, Singles]]:
        """Return, for each fit, its own fold's Gram matrix and the eigensystem of the others'."""
        key = np.packbits(used).tobytes()
        if key in self._spectra:
            return self._spectra[key]
        grams = np.zeros((FOLDS + 1, len(self.mean), len(self.mean)), np.float32)
        for fold in range(FOLDS):
            for rows in chunks(np.flatnonzero(used & (self._folds == fold))):
                part = self._design[rows]
                grams[fold] += part.T @ part
        total = grams.sum(axis=0)
        systems = [linalg.eigh(total - gram, driver="evd") for gram in grams]
        spectrum = [
            (gram, np.maximum(values, 0), vectors)
            for gram, (values, vectors) in zip(grams, systems, strict=True)
        ]
        if len(self._spectra) < _KEPT_SPECTRA:
            self._spectra[key] = spectrum
        return spectrum


def _filters(values: Singles) -> Singles:
    """Return (candidates, eigenvalues) inverses: plain ridge, then one that cuts off more sharply.

    The sharp one suits the differences between targets, which often depend on little more than
    the broad kind of a request.
    """
    penalties = _PENALTIES[:, None]
    plain, sharp = 1 / (values + penalties), values / (values**2 + penalties**2)
    return np.vstack((plain, sharp)).astype(np.float32)


def _average(path: Singles, deviance: Floats) -> Singles:
    odds = np.exp((deviance.min(axis=0) - deviance) / (2 * _TEMPERATURE))
    return np.asarray((path * (odds / odds.sum(axis=0))[:, None]).sum(axis=0), np.float32)


def fit_wording(layout: Wording, labels: Floats) -> Fit:
    """Fit centred labels on the shared n-grams, by a fixed number of conjugate gradient steps."""
    count, heads = labels.shape
    if not heads:
        return Fit(np.zeros((FOLDS + 1, len(layout.buckets), 0)), labels)
    design, scale = _wording_design(layout)
    used = np.repeat(layout.folds[:, None] != np.arange(FOLDS + 1), heads, axis=1)
    residual = design.T @ (np.tile(labels.astype(np.float32), FOLDS + 1) * used)
    weights, direction = np.zeros_like(residual), residual.copy()
    size = np.einsum("ij,ij->j", residual, residual)
    for _ in range(_WORDING_STEPS):
        pulled = design.T @ ((design @ direction) * used)
        pulled += _WORDING_PENALTY * direction
        step = size / (np.einsum("ij,ij->j", direction, pulled) + 1e-20)
        weights += step * direction
        residual -= step * pulled
        size, previous = np.einsum("ij,ij->j", residual, residual), size
        direction *= size / (previous + 1e-20)
        direction += residual
    scores = (design @ weights).reshape(count, FOLDS + 1, heads)
    by_fit = (weights * scale[:, None]).reshape(len(scale), FOLDS + 1, heads).transpose(1, 0, 2)
    return Fit(by_fit, scores[np.arange(count), layout.folds].astype(np.float64))


def _wording_design(layout: Wording) -> tuple[sparse.csr_array, Singles]:
    """Return idf-weighted rows of length about 1, and the weight of each column."""
    features, known = layout.features, np.zeros(GRAM_BUCKETS, np.bool_)
    known[layout.buckets] = True
    column = np.cumsum(known, dtype=np.int32) - 1
    offsets = offsets_of(count_grams(features, known))
    # Filled in place: this is the largest thing in training.
    values, columns, squares = (
        np.empty(offsets[-1], np.float32),
        np.empty(offsets[-1], np.int32),
        0.0,
    )
    for rows in chunks(np.arange(len(features))):
        part, own = features.span(rows[0], rows[-1] + 1), slice(*offsets[[rows[0], rows[-1] + 1]])
        kept, counts = known[part.grams], np.diff(part.offsets)
        columns[own] = column[part.grams[kept]]
        values[own] = np.repeat(np.maximum(counts, 1).astype(np.float32) ** -0.5, counts)[kept]
        values[own] *= layout.rarity[columns[own]]
        squares += float(values[own] @ values[own])
    length = (squares / len(features) + 1e-9) ** 0.5
    values /= length
    design = sparse_rows(values, columns, offsets, len(layout.buckets))
    return design, layout.rarity / np.float32(length)
