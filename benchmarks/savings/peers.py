"""Other ways to route, on the same folds and the same embedding."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations_with_replacement, product

import numpy as np
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsRegressor

from benchmarks.complexity import TIERS
from benchmarks.savings.tally import Scorer
from lrp.evaluate.curves import margin
from lrp.evaluate.evidence import Fold
from lrp.evaluate.intervals import codes_of
from lrp.outcomes.grades import Grades
from lrp.training.corpus import Corpus

Regression = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def neighbours(known: np.ndarray, outcomes: np.ndarray, asked: np.ndarray) -> np.ndarray:
    return KNeighborsRegressor(40).fit(known, outcomes).predict(asked)


def clusters(known: np.ndarray, outcomes: np.ndarray, asked: np.ndarray) -> np.ndarray:
    model = KMeans(60, random_state=0).fit(known)
    means = np.array([outcomes[model.labels_ == k].mean(axis=0) for k in range(60)])
    return means[model.predict(asked)]


def predicted_by(regression: Regression, trial: Fold, training: Corpus, held_out: Corpus) -> Fold:
    """Return the trial with another regression's qualities and output tokens."""
    centre = training.features.embedding.mean(axis=0)
    known, asked = (corpus.features.embedding - centre for corpus in (training, held_out))
    known, asked = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (known, asked))
    outcomes = np.hstack((training.grades.quality, training.grades.output_tokens))
    quality, tokens = np.hsplit(regression(known, outcomes, asked), 2)
    predictions = replace(trial.held_out.predictions, quality=quality, out_tokens=tokens)
    return replace(trial, held_out=replace(trial.held_out, predictions=predictions))


def every_mix(scorer: Scorer) -> np.ndarray:
    """Return the tally of every split of the traffic between two models."""
    totals, steps = scorer.tables(scorer.grades).sum(axis=1).T, np.linspace(0, 1, 1001)[:, None]
    pairs = combinations_with_replacement(totals, 2)
    return np.vstack([steps * first + (1 - steps) * second for first, second in pairs])


def tier_maps(grades: Grades) -> np.ndarray:
    return np.array(list(product(range(len(grades.targets)), repeat=len(TIERS))))


def every_tier_map(scorer: Scorer, tiers: np.ndarray) -> np.ndarray:
    """Return the tally of every way to give each tier a model."""
    tables, maps = scorer.tables(scorer.grades), tier_maps(scorer.grades)
    return sum(tables[:, tiers == tier].sum(axis=1).T[maps[:, tier]] for tier in range(len(TIERS)))


def best_tier_map(grades: Grades, tiers: np.ndarray, anchor: int, retain: float) -> np.ndarray:
    """Return the cheapest map that assures `retain` on training rows, with tuning's margin."""
    maps, sessions, targets = tier_maps(grades), codes_of(grades.session_id), len(grades.targets)
    cells = np.eye(targets)[maps].reshape(len(maps), -1)  # which (tier, model) cells a map uses
    inside = np.repeat(np.eye(len(TIERS))[tiers], targets, axis=1)
    cost = cells @ (inside * np.tile(grades.cost_usd, len(TIERS))).sum(axis=0)
    quality = np.column_stack(
        (inside * np.tile(grades.quality, len(TIERS)), grades.quality[:, anchor])
    )
    sums = np.column_stack([np.bincount(sessions, column) for column in quality.T])
    sums /= sums[:, -1].sum()
    kept = cells @ sums[:, :-1].sum(axis=0)
    influence = np.column_stack((cells, -kept))
    error = np.sqrt(np.maximum((influence @ (sums.T @ sums) * influence).sum(axis=1), 0))
    passing = kept - margin(len(grades)) * error >= retain
    return maps[np.where(passing, cost, np.inf).argmin()] if passing.any() else maps[0] + anchor
