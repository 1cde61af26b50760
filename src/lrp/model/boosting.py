"""The lightgbm learner: boosted trees for each target by itself."""

from dataclasses import dataclass, field
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression

from lrp.core.arrays import Floats
from lrp.features.types import Ids, Singles
from lrp.model.calibration import fit_sigmoid, token_shift
from lrp.model.layout import FOLDS, Layout
from lrp.model.shared import Learned
from lrp.model.space import Arrays

_PARAMETERS = {
    "num_leaves": 31,
    "learning_rate": 0.05,
    "max_bin": 63,
    "feature_fraction": 0.3,
    "deterministic": True,
    "force_col_wise": True,
    "use_missing": False,
    "feature_pre_filter": False,
    "num_threads": 1,
    "verbosity": -1,
}
_ROUNDS, _PATIENCE, _ROUNDS_UNCHECKED = 400, 30, 50
_LEAST_GAIN = 1e-3
_ISOTONIC_ROWS = 1000
_KNOTS = 256


@dataclass(frozen=True)
class _Boosted:
    """One column's model, its refits without each fold, and their out-of-fold raw scores."""

    main: lightgbm.Booster
    by_fold: list[lightgbm.Booster]
    held_out: Floats


def learn_trees(
    layout: Layout,
    quality: Floats,
    out_tokens: Floats,
    valid: NDArray[np.bool_],
    members: int,
    seed: int,
) -> Learned:
    """Fit a quality forest and a token forest for each target. NaN is not observed."""
    points = layout.points(slice(None))
    options = {**_PARAMETERS, "seed": seed}
    good = [
        _boost(points, column, valid, layout.folds, options | {"objective": "cross_entropy"})
        for column in quality.T
    ]
    long = [
        _boost(points, np.log1p(column), valid, layout.folds, options | {"objective": "l2"})
        for column in out_tokens.T
    ]
    shifts = [
        token_shift(fit.held_out[~np.isnan(tokens)], tokens[~np.isnan(tokens)])
        for fit, tokens in zip(long, out_tokens.T, strict=True)
    ]
    curves, calibrated, spread = zip(
        *(
            _calibrate(fit, column, points, layout.folds)
            for fit, column in zip(good, quality.T, strict=True)
        ),
        strict=True,
    )
    forests = [fit.main for fit in (*good, *long)]
    if members > 1:
        forests += [fit.by_fold[member] for member in range(members) for fit in good]
    arrays = {
        **_flatten(forests),
        "knots": np.array(curves)[:, 0],
        "levels": np.array(curves)[:, 1],
        "bias": np.array([0.0] * len(good) + shifts, np.float32),
        "wording_weights": np.zeros((len(layout.buckets), 0), np.float32),
    }
    return Learned(
        arrays,
        expit(np.column_stack([fit.held_out for fit in good])),
        np.column_stack(calibrated),
        np.exp(np.column_stack([fit.held_out for fit in long]) + shifts),
        np.column_stack(spread),
    )


def _boost(
    points: Singles, labels: Floats, valid: NDArray[np.bool_], folds: Ids, options: dict[str, Any]
) -> _Boosted:
    seen = ~np.isnan(labels)
    binned = lightgbm.Dataset(points, np.nan_to_num(labels), params=options).construct()

    def subset(rows: NDArray[np.bool_]) -> lightgbm.Dataset:
        return binned.subset(np.flatnonzero(rows if rows.any() else seen).tolist())

    if (seen & valid).any() and (seen & ~valid).any():
        stop = lightgbm.early_stopping(_PATIENCE, verbose=False, min_delta=_LEAST_GAIN)
        checked = [subset(seen & valid)]
        main = lightgbm.train(options, subset(seen & ~valid), _ROUNDS, checked, callbacks=[stop])
    else:
        main = lightgbm.train(options, subset(seen), _ROUNDS_UNCHECKED)
    rounds = max(main.best_iteration or main.current_iteration(), 1)
    by_fold = [lightgbm.train(options, subset(seen & (folds != f)), rounds) for f in range(FOLDS)]
    held_out = np.zeros(len(labels))
    for fold in np.unique(folds):
        held_out[folds == fold] = _raw(by_fold[fold], points[folds == fold])
    return _Boosted(main, by_fold, held_out)


def _raw(booster: lightgbm.Booster, points: Singles) -> Floats:
    return np.asarray(booster.predict(points, raw_score=True, num_threads=1))


def _calibrate(
    fit: _Boosted, labels: Floats, points: Singles, folds: Ids
) -> tuple[Floats, Floats, Floats]:
    """Return the final curve, and each request's quality and spread without its own fold."""
    seen = ~np.isnan(labels)
    final = _curve(fit.held_out[seen], labels[seen])
    calibrated, spread = np.zeros(len(labels)), np.zeros(len(labels))
    for fold in np.unique(folds):
        own, rest = folds == fold, seen & (folds != fold)
        curve = _curve(fit.held_out[rest], labels[rest]) if rest.any() else final
        calibrated[own] = np.interp(fit.held_out[own], *curve)
        others = [_raw(fit.by_fold[other], points[own]) for other in range(FOLDS) if other != fold]
        spread[own] = np.interp(others, *final).std(axis=0)
    return final, calibrated, spread


def _curve(scores: Floats, labels: Floats) -> Floats:
    """Return knots and levels: isotonic, or a sigmoid where there are too few rows for that."""
    knots = np.linspace(scores.min() - 1, scores.max() + 1, _KNOTS)
    if len(scores) >= _ISOTONIC_ROWS:
        levels = IsotonicRegression(out_of_bounds="clip").fit(scores, labels).predict(knots)
    else:
        slope, level = fit_sigmoid(scores - scores.mean(), labels, slope=1.0, noise=labels.var())
        levels = expit((knots - scores.mean()) * slope + level)
    return np.array([knots, levels])


@dataclass
class _Nodes:
    feature: list[int] = field(default_factory=list)
    threshold: list[float] = field(default_factory=list)
    children: list[tuple[int, int]] = field(default_factory=list)
    value: list[float] = field(default_factory=list)

    def add(self, node: dict[str, Any]) -> int:
        """Add a node of a dumped tree and all below it, and return its index."""
        below = [self.add(node[side]) for side in ("left_child", "right_child") if side in node]
        index = len(self.value)
        self.feature.append(node.get("split_feature", 0))
        self.threshold.append(node.get("threshold", 0.0))
        self.children.append((below[0], below[1]) if below else (index, index))
        self.value.append(node.get("leaf_value", 0.0))
        return index


def _flatten(forests: list[lightgbm.Booster]) -> Arrays:
    nodes, roots, starts = _Nodes(), [], [0]
    for forest in forests:
        roots += [nodes.add(tree["tree_structure"]) for tree in forest.dump_model()["tree_info"]]
        starts.append(len(roots))
    return {
        "feature": np.array(nodes.feature, np.int32),
        "threshold": np.array(nodes.threshold),
        "children": np.array(nodes.children, np.int32),
        "value": np.array(nodes.value, np.float32),
        "roots": np.array(roots, np.int32),
        "forest_starts": np.array(starts, np.int32),
    }
