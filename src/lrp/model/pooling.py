"""Regress every target's outcomes together, so that each gains from what the others teach.

Targets mostly agree on which requests are hard. The principal components of their outcomes
separate that agreement, which the text predicts well, from their differences, which it predicts
badly, and each component is shrunk by its own amount.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.special import softmax

from lrp.core.arrays import Floats
from lrp.model.calibration import fit_shrunk
from lrp.model.layout import FOLDS, Layout
from lrp.model.ridge import FINAL, Fit, KernelRidge, fit_wording

WORDING_HEADS = 7
_COMPLETE_SHARE = 0.9
_BLEND, _BLEND_DOUBT = np.array([0.9, 0.0]), 0.15
# Priors for a partly graded target. `_ALIKE` is a gap in mean outcome, in standard deviations.
_ALIKE, _SCALE_DOUBT, _BALANCE_DOUBT, _LUCK = 0.2, 0.25, 0.6, 0.7


@dataclass(frozen=True)
class Pooled:
    """Centred scores, as linear maps of the kernel and of the n-grams.

    Attributes:
        kernel: (fits, landmarks, targets).
        wording: (buckets, heads) of the final fit; `loadings` maps these heads to the targets.
        held_out: (requests, targets), by the fit that left each request's fold out.
        labels: The outcomes, less any noise that other targets' outcomes reveal; NaN if missing.
    """

    kernel: Floats
    wording: Floats
    loadings: Floats
    held_out: Floats
    labels: Floats


class _CentredOutcomes:
    """Centred outcomes, and the components that are regressed.

    Attributes:
        complete: Which targets were graded on nearly every request; `filled` has their columns.
        components: The principal components of `filled`. If some target is not complete, each
            request's mean outcome comes before them.
    """

    def __init__(self, outcomes: Floats) -> None:
        self.seen = ~np.isnan(outcomes)
        self.means = np.nanmean(outcomes, axis=0)
        self.centred = np.nan_to_num(outcomes - self.means)
        self.complete = self.seen.mean(axis=0) >= _COMPLETE_SHARE
        level = self.level(np.ones_like(self.complete))
        self.filled = np.where(self.seen, self.centred, level[:, None])[:, self.complete]
        self.axes = np.linalg.eigh(self.filled.T @ self.filled)[1][:, ::-1]
        self.components = self.filled @ self.axes
        if not self.complete.all():
            self.components = np.column_stack((level, self.components))

    def level(self, targets: NDArray[np.bool_]) -> Floats:
        """Return each request's mean outcome on some targets; 0 where it has none."""
        counts = np.maximum(self.seen[:, targets].sum(axis=1), 1)
        return np.asarray(self.centred[:, targets].sum(axis=1) / counts)


def pool(layout: Layout, ridge: KernelRidge, outcomes: Floats, *, wording: bool) -> Pooled:
    """Fit (requests, targets) outcomes, in which NaN is not observed."""
    table = _CentredOutcomes(outcomes)
    count = table.components.shape[1]
    dense = ridge.fit(table.components)
    grams = fit_wording(layout, table.components[:, : WORDING_HEADS * wording])
    blend = _blend(dense, grams, table.components)
    shared = np.hstack((dense.held_out, grams.held_out)) @ blend

    loadings = np.zeros((count, outcomes.shape[1]))
    loadings[count - len(table.axes) :, table.complete] = table.axes.T
    own_kernel = np.zeros((*dense.weights.shape[:2], outcomes.shape[1]))
    own_scores, labels = np.zeros(outcomes.shape), outcomes.copy()
    for target in np.flatnonzero(~table.complete).tolist():
        loadings[:, target], own, noise = _fit_partial(ridge, table, shared, target)
        own_kernel[:, :, target], own_scores[:, target] = own.weights[:, :, 0], own.held_out[:, 0]
        labels[:, target] -= noise
    mixed = blend @ loadings
    return Pooled(
        kernel=dense.weights @ mixed[:count] + own_kernel,
        wording=grams.weights[FINAL].astype(np.float64),
        loadings=mixed[count:],
        held_out=shared @ loadings + own_scores + _fold_offsets(layout, labels),
        labels=labels,
    )


def _blend(dense: Fit, grams: Fit, components: Floats) -> Floats:
    """Return the map from the kernel heads and the n-gram heads to the components."""
    count, worded = components.shape[1], grams.held_out.shape[1]
    blend = np.eye(count + worded, count)
    for head in range(worded):
        pair = np.column_stack((dense.held_out[:, head], grams.held_out[:, head]))
        weights = fit_shrunk(pair, components[:, head], prior=_BLEND, doubt=_BLEND_DOUBT)
        blend[[head, count + head], head] = np.maximum(weights, 0)
    return blend


def _fit_partial(
    ridge: KernelRidge, table: _CentredOutcomes, shared: Floats, target: int
) -> tuple[Floats, Fit, Floats]:
    """Fit a target that was graded on only some requests.

    Its score is a mix of the complete targets' scores and the common score, and starts out like
    those of about its strength. A ridge of its own takes what is left. Where other targets did
    better than predicted, it probably did too; taking that luck out makes each grade worth more.

    Returns:
        Its loadings on the components, its own ridge, and the luck in each of its outcomes.
    """
    used, outcome = table.seen[:, target], table.centred[:, target]
    sources = linalg.block_diag(1.0, table.axes.T)
    scores = shared @ sources
    means = np.append(table.means.mean(), table.means[table.complete])
    gaps = (means - table.means[target]) / (_ALIKE * table.centred[table.seen].std() + 1e-9)
    alike = softmax(-(gaps**2) / 2)
    peers = ~table.complete & (np.arange(len(table.complete)) != target)
    peer_luck = (table.level(peers) - scores[:, 0]) * table.seen[:, peers].any(axis=1)
    lucks = np.column_stack((peer_luck, table.filled - scores[:, 1:]))

    # The overall scale of the mix is nearly known, and the balance between its parts is not.
    count = len(alike)
    mixes = np.column_stack((alike, np.eye(count) - 1 / count))
    prior = np.concatenate(([1.0], np.zeros(count), np.full(count, _LUCK / count)))
    doubt = np.repeat((_SCALE_DOUBT, _BALANCE_DOUBT, _LUCK / count**0.5 / 2), (1, count, count))
    inputs = np.column_stack((scores @ mixes, lucks))
    weights = fit_shrunk(inputs[used], outcome[used], prior=prior, doubt=doubt)
    left = outcome - inputs @ weights
    own = ridge.fit((left - left[used].mean())[:, None], used)
    return sources @ mixes @ weights[:-count], own, lucks @ weights[-count:]


def _fold_offsets(layout: Layout, labels: Floats) -> Floats:
    """Return how far each target's mean moves when a request's fold is left out.

    Without this, a target that was lucky in training would look as lucky out of fold.
    """
    centred, seen = np.nan_to_num(labels - np.nanmean(labels, axis=0)), ~np.isnan(labels)
    rest = (layout.folds != np.arange(FOLDS)[:, None]).astype(np.float64)
    return np.asarray((rest @ centred / np.maximum(rest @ seen, 1))[layout.folds])
