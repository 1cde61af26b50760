"""Regress every target's outcomes together, so that each gains from what the others teach.

Targets mostly agree on which requests are hard. The principal components of their outcomes
separate that agreement, which the text predicts well, from their differences, which it predicts
badly, and each component is shrunk by its own amount.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lrp.model.calibration import fit_shrunk
from lrp.model.layout import FOLDS, Layout
from lrp.model.predictions import Floats
from lrp.model.ridge import Fit, KernelRidge, fit_wording

WORDING_HEADS = 7
_COMPLETE_SHARE = 0.9
_BLEND, _BLEND_DOUBT = np.array([0.8, 0.3]), 0.2


@dataclass(frozen=True)
class Pooled:
    """Centred scores, as linear maps of the kernel and of the n-grams.

    Attributes:
        kernel: (fits, landmarks, targets), each fit with the final mixing of heads.
        wording: (buckets, heads) of the final fit; `loadings` maps these heads to the targets.
        held_out: (requests, targets), with every choice made without the request's fold.
        labels: The outcomes, less any noise that other targets' outcomes reveal; NaN if missing.
    """

    kernel: Floats
    wording: Floats
    loadings: Floats
    held_out: Floats
    labels: Floats


def pool(layout: Layout, ridge: KernelRidge, outcomes: Floats, *, wording: bool) -> Pooled:
    """Fit (requests, targets) outcomes, in which NaN is not observed."""
    seen = ~np.isnan(outcomes)
    means = np.nansum(outcomes, axis=0) / np.maximum(seen.sum(axis=0), 1)
    centred = np.where(seen, outcomes - means, 0)
    level = centred.sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
    complete = seen.mean(axis=0) >= _COMPLETE_SHARE
    table = np.where(seen, centred, level[:, None])[:, complete]
    axes = np.linalg.eigh(table.T @ table)[1][:, ::-1]
    components = table @ axes
    if not complete.all():  # head 0 is then each request's mean outcome
        components = np.column_stack((level, components))
    dense, grams, mixes = _fit_components(layout, ridge, components, WORDING_HEADS * wording)
    scores = np.hstack((dense.held_out, grams.held_out))
    shared = np.zeros(components.shape)
    for fold in range(FOLDS):
        shared[layout.folds == fold] = scores[layout.folds == fold] @ mixes[fold]

    loadings = np.zeros((components.shape[1], len(means)))
    loadings[components.shape[1] - len(axes) :, complete] = axes.T
    held_out, labels = shared @ loadings, outcomes.copy()
    own_kernel = np.zeros((*dense.weights.shape[:2], len(means)))
    for target in np.flatnonzero(~complete):
        partial = _Partial(ridge, centred, seen, complete, table, target)
        partial.fit(layout, shared[:, 0], shared[:, 1:] @ axes.T)
        loadings[:, target] = np.append(partial.line[0], axes.T @ partial.follows)
        own_kernel[:, :, target] = partial.own.weights[:, :, 0] * partial.line[1]
        held_out[:, target] = partial.held_out
        labels[:, target] -= partial.noise
    mixed, count = mixes[-1] @ loadings, components.shape[1]
    kernel = dense.weights @ mixed[:count] + own_kernel
    return Pooled(kernel, grams.weights[-1].astype(np.float64), mixed[count:], held_out, labels)


def _fit_components(
    layout: Layout, ridge: KernelRidge, components: Floats, worded: int
) -> tuple[Fit, Fit, Floats]:
    """Return kernel heads, n-gram heads, and for each fit the map of both to the components."""
    count = components.shape[1]
    worded = min(worded, count)
    dense = ridge.fit(components)
    grams = Fit(np.zeros((FOLDS + 1, len(layout.buckets), 0)), components[:, :0])
    if worded:
        grams = fit_wording(layout, components[:, :worded])
    mixes = np.tile(np.eye(count + worded, count), (FOLDS + 1, 1, 1))
    for fit, mix in enumerate(mixes):
        rows = layout.folds != fit
        for head in range(worded):
            pair = np.column_stack((dense.held_out[rows, head], grams.held_out[rows, head]))
            blend = fit_shrunk(pair, components[rows, head], prior=_BLEND, doubt=_BLEND_DOUBT)
            mix[[head, count + head], head] = np.maximum(blend, 0)
    return dense, grams, mixes


class _Partial:
    """A target that was graded on only some requests.

    It follows the complete targets as its outcomes followed theirs, which few requests suffice
    to show. What is left is a line in the common difficulty, plus a ridge of its own.
    """

    def __init__(
        self,
        ridge: KernelRidge,
        centred: Floats,
        seen: NDArray[np.bool_],
        complete: NDArray[np.bool_],
        table: Floats,
        target: int,
    ) -> None:
        self._used, self._outcome, self._table = seen[:, target], centred[:, target], table
        peers = ~complete & (np.arange(len(complete)) != target)
        level = centred[:, peers].sum(axis=1) / np.maximum(seen[:, peers].sum(axis=1), 1)
        others = np.column_stack((table, level))
        prior = np.full(others.shape[1], 0.6 / others.shape[1])
        weights = fit_shrunk(others[self._used], self._outcome[self._used], prior=prior, doubt=0.15)
        self.follows = weights[:-1]
        left = self._outcome - others @ weights
        left -= left[self._used].sum() / max(self._used.sum(), 1)
        self.own = ridge.fit(left[:, None], self._used)

    def fit(self, layout: Layout, common: Floats, expected: Floats) -> None:
        self.noise = (self._table - expected) @ self.follows
        left = self._outcome - self._table @ self.follows
        pair = np.column_stack((common, self.own.held_out))
        prior = np.array([max(1 - self.follows.sum(), 0), 0.8])
        self.held_out = expected @ self.follows
        for fit in range(FOLDS + 1):
            rows = self._used & (layout.folds != fit)
            self.line = fit_shrunk(pair[rows], left[rows], prior=prior, doubt=0.3)
            self.held_out[layout.folds == fit] += pair[layout.folds == fit] @ self.line
