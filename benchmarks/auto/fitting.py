"""Train, tune and judge as `lrp fit` does, on requests that are featurised once."""

import hashlib
import math
import pickle
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import structs

from benchmarks.corpora import config_with, load, resplit
from lrp.core.decision import ANY_GROUP
from lrp.evaluate import outlook
from lrp.evaluate.backtest import GroupEvaluation, GroupFold
from lrp.evaluate.diagnostics import describe_targets
from lrp.evaluate.evidence import BundleEvidence
from lrp.evaluate.gates import check_gates
from lrp.evaluate.tuning import DEFAULT_RETAIN, Goal
from lrp.grading.candidates import Graded, of_no_use
from lrp.lifecycle.auto.fits import FitSummary
from lrp.outcomes.grades import Grades, Status
from lrp.training.corpus import Corpus, choose_targets
from lrp.training.learning import Recipe, cross_validate, learn


class Fitted(NamedTuple):
    """A policy, with its choice of column for every request. `rows` are those that it has seen."""

    summary: FitSummary
    rows: np.ndarray
    choice: np.ndarray
    unfamiliar: np.ndarray


class DataSet:
    """Recorded grades, with no workload named, as callers who change only a URL would send them.

    Attributes:
        quality: (requests, targets); 0 for a failed call, and NaN for no grade.
    """

    def __init__(self, folder: Path, anchor: str | None, kept: Path | None) -> None:
        self.name, self._kept = folder.name, kept
        corpus = self._remembered("corpus", lambda: _without_labels(load(folder)))
        grades = corpus.grades
        self.corpus, self.targets = corpus, [str(target) for target in grades.targets]
        self.anchor = choose_targets(grades, corpus.split, anchor).anchor
        self.quality = np.where(grades.status == Status.FAILED, 0.0, grades.quality)
        self.quality[:, self.anchor] = grades.quality[:, self.anchor]
        self.cost = grades.cost_usd

    def fit(
        self, rows: np.ndarray, candidates: Sequence[str], seed: int, tried: Callable[[float], bool]
    ) -> Fitted:
        """Fit on some rows. Only a policy that is `tried` gets a verdict, which is slow."""
        columns = sorted({self.anchor, *map(self.targets.index, candidates)})
        key = f"{seed}-{len(rows)}-" + hashlib.sha256(np.append(rows, columns)).hexdigest()[:12]
        training = cache(lambda: _Training(self, rows, columns, seed))
        fitted = self._remembered(f"fit-{key}", lambda: training().fitted())
        if not tried(fitted.summary.cost):
            return fitted
        objection = self._remembered(f"verdict-{key}", lambda: training().objection())
        return fitted._replace(summary=structs.replace(fitted.summary, objection=objection))

    def result(self, fitted: Fitted, rows: np.ndarray) -> tuple[float, float]:
        """Return a policy's quality and cost on some rows, as shares of the anchor's."""
        own, anchor = (rows, fitted.choice[rows]), (rows, self.anchor)
        cost = np.where(np.isnan(self.cost[own]), self.cost[anchor], self.cost[own])
        kept = np.divide(*self.qualities(fitted, rows))
        return kept, np.nansum(cost) / np.nansum(self.cost[anchor])

    def qualities(self, fitted: Fitted, rows: np.ndarray) -> np.ndarray:
        """Return the sums of a policy's grades and of the anchor's, where both are known."""
        both = np.stack((self.quality[rows, fitted.choice[rows]], self.quality[rows, self.anchor]))
        return both[:, ~np.isnan(both).any(axis=0)].sum(axis=1)

    def unseen(self, *policies: Fitted) -> np.ndarray:
        """Return the rows of the sessions that none of these policies was fitted on."""
        sessions = self.corpus.grades.session_id
        seen = {session for fitted in policies for session in sessions[fitted.rows]}
        return np.flatnonzero([session not in seen for session in sessions])

    def _remembered(self, key: str, compute: Callable):
        if self._kept is None:
            return compute()
        path = self._kept / f"{self.name}-{key}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(compute()))
        return pickle.loads(path.read_bytes())


class _Training:
    def __init__(self, data: DataSet, rows: np.ndarray, columns: list[int], seed: int) -> None:
        self.data, self.rows, self.columns = data, rows, columns
        self.drawn = drawn = resplit(data.corpus.take(rows).only(columns), seed).without_test()
        anchor, self.recipe = data.targets[data.anchor], Recipe(ensemble_size=1, seed=seed)
        self.chosen = choose_targets(drawn.grades, drawn.split, anchor, blind=True, held_out=False)
        self.learned = learn(drawn, self.chosen, self.recipe)
        self.goal, self.untuned = Goal(DEFAULT_RETAIN), config_with(unfamiliar="anchor")

    def fitted(self) -> Fitted:
        everything = self.learned.hold_out(self.data.corpus.only(self.columns), self.chosen)
        fold = GroupFold.of(everything, self.untuned, ANY_GROUP)
        shares = fold.replay(fold.tuned(self.goal)).shares
        luck = np.random.default_rng(self.recipe.seed).random((len(shares), 1))  # for a mix
        trained = np.array(self.columns, np.int8)[self.chosen.trained]
        choice = trained[(shares.cumsum(axis=1) > luck).argmax(axis=1)]
        costs = [result.cost_vs_anchor for result in outlook.more_grades(fold, self.goal)]
        summary = FitSummary(
            name="",
            requests=len(self.rows),
            cost=costs[0],
            later_cost=min(costs),
            can_learn=bool(fold.tuner.can_learn),
            models=tuple(self.data.targets[column] for column in np.unique(choice[self.rows])),
            useless=_useless(self.drawn.grades, self.chosen.anchor),
        )
        return Fitted(summary, self.rows, choice, fold.held_out.predictions.novelty > 1)

    def objection(self) -> str:
        shipped = self.learned.hold_out(self.drawn.take(np.arange(0)), self.chosen)
        folds = cross_validate(self.drawn, self.chosen, self.recipe, lambda message: None)
        config = GroupFold.of(shipped, self.untuned, ANY_GROUP).tuned(self.goal)
        measured = BundleEvidence(shipped, folds, self.goal.retain)
        evaluation = GroupEvaluation.of(measured, config, ANY_GROUP)
        targets = describe_targets(evaluation.backtest.evidence)
        gates = check_gates(evaluation, targets=targets, workloads=[], slices=[]).values()
        return " ".join(gate.detail for gate in gates if gate.blocking and not gate.passed)


def _without_labels(corpus: Corpus) -> Corpus:
    grades = replace(corpus.grades, workload=np.full(len(corpus), "", dtype=object))
    return replace(corpus, grades=grades, requests=(), featurizer=None)


def _useless(grades: Grades, anchor: int) -> tuple[str, ...]:
    conversations = defaultdict(list)
    tables = grades.quality.tolist(), grades.cost_usd.tolist()
    for session, *cells in zip(grades.session_id, *tables, strict=True):
        answers = zip(grades.targets, map(Graded, *cells), strict=True)
        conversations[session].append({t: own for t, own in answers if not math.isnan(sum(own))})
    return tuple(map(str, of_no_use(conversations.values(), [grades.targets[anchor]])))
