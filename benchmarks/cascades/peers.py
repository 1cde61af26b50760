"""Simpler cascades. Each function gives many candidates' total cost and quality on some requests.

They get our members and our scorer of a single answer, so that only the plan differs.
"""

from itertools import combinations, permutations

import numpy as np

from lrp.bundle.manifest import CascadeCard
from lrp.evaluate.evidence import Evidence
from lrp.model.scorer import agreements

THRESHOLDS = np.linspace(0, 1, 41)


def thresholds(card: CascadeCard, evidence: Evidence, answers: np.ndarray) -> np.ndarray:
    """As FrugalGPT: ask any two or three models in turn, until a score passes its threshold."""
    cost, quality = _tables(card, evidence)
    prior, members = evidence.predictions.quality[:, card.columns], range(len(card.columns))
    passes = [
        (evidence.shifts.quality(prior, [member])[:, member] >= THRESHOLDS[:, None]) * 1.0
        for member in members
    ]
    found = []
    for a, b in permutations(members, 2):
        fails_a, fails_b = 1 - passes[a], 1 - passes[b]
        for last in (member for member in members if member not in (a, b)):
            spent = fails_a @ (cost[:, b] + fails_b * cost[:, last]).T + cost[:, a].sum()
            kept = fails_a @ (passes[b] * quality[:, b] + fails_b * quality[:, last]).T
            found.append([spent.ravel(), (kept + passes[a] @ quality[:, [a]]).ravel()])
        spent = fails_a @ cost[:, b] + cost[:, a].sum()
        found.append([spent, passes[a] @ quality[:, a] + fails_a @ quality[:, b]])
    return np.hstack(found)


def agreement(card: CascadeCard, evidence: Evidence, answers: np.ndarray) -> np.ndarray:
    """Ask two cheap models. Accept if their final answers are equal, and else ask a third."""
    cost, quality = _tables(card, evidence)
    found = []
    for a, b in combinations(range(card.openers), 2):
        same = agreements(*(answers[:, card.columns[member]] for member in (a, b)))[:, 0]
        for last in set(range(len(card.columns))) - {a, b}:
            spent = cost[:, [a, b]].sum() + (1 - same) @ cost[:, last]
            found.append([spent, same @ quality[:, a] + (1 - same) @ quality[:, last]])
    return np.array(found).T


def _tables(card: CascadeCard, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
    return evidence.grades.cost_usd[:, card.columns], evidence.grades.quality[:, card.columns]
