"""Train one model, and describe it in a manifest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from lrp.bundle.manifest import Manifest, TargetCard
from lrp.core.arrays import Codes, Floats
from lrp.evaluate.evidence import Evidence, Fold, common_workloads, stored_requests
from lrp.features.scalars import TASK_BYTES
from lrp.model.predictor import Predictor
from lrp.model.scorer import AnswerScorer
from lrp.model.strengths import bradley_terry
from lrp.model.train import train
from lrp.outcomes.costs import price_on_rows
from lrp.outcomes.grades import Names, Status
from lrp.outcomes.split import folds_of
from lrp.policy.decider import signals_of
from lrp.policy.drift import summarise
from lrp.training.cascade import learn_scorer, score_answers
from lrp.training.corpus import Corpus, TargetChoice

FOLDS = 5
# From this many requests, training is most of the wait, and each fold has plenty to learn from.
_FEWER_FOLDS, _FEWER_FOLDS_FROM = 3, {"shared": 20_000, "lightgbm": 2000}
_TRAFFIC_ROWS = 50_000


@dataclass(frozen=True)
class Recipe:
    """How to train. With a `max_calls` above 1, that includes the scorer of a cascade."""

    learner: str = "shared"
    ensemble_size: int = 5
    seed: int = 42
    max_calls: int = 1


@dataclass(frozen=True)
class FittedModel:
    """A model, with its out-of-fold evidence and a training log that holds no content."""

    manifest: Manifest
    predictor: Predictor
    training: Evidence
    log: dict[str, Any]
    scorer: AnswerScorer | None = None

    def hold_out(self, held_out: Corpus, chosen: TargetChoice) -> Fold:
        """Predict requests that the model has not seen."""
        predictions = self.predictor.batch(held_out.features, spread=True)
        held_out = held_out.only(chosen.trained)
        shifts = score_answers(self.scorer, self.manifest.cascade, predictions, held_out.answers)
        evidence = Evidence.of(held_out.shapes, held_out.grades, predictions, shifts)
        return Fold(self.manifest, self.training, evidence)


def learn(corpus: Corpus, chosen: TargetChoice, recipe: Recipe) -> FittedModel:
    """Train on every request of `corpus`, which therefore must hold no test row."""
    grades = corpus.grades.only(chosen.trained)
    # A refusal says what the quality is, and nothing about the length of an answer.
    answered = (grades.status == Status.OK) | ~(grades.status == Status.OK).any(axis=0)
    workloads, workload = _workloads(grades.workload)
    trained = train(
        corpus.features,
        quality=grades.quality,
        out_tokens=np.where(answered, grades.output_tokens, np.nan),
        sessions=grades.session_id,
        valid=corpus.split == "valid",
        workload=workload,
        learner=recipe.learner,
        ensemble_size=recipe.ensemble_size,
        seed=recipe.seed,
    )
    training = Evidence.of(corpus.shapes, grades, trained.out_of_fold)
    cards = _cards(corpus, chosen)
    column = chosen.trained.index(chosen.anchor)
    anchor = cards[column]
    found = zip(stored_requests(corpus.shapes), corpus.features.scalars[:, TASK_BYTES], strict=True)
    tasks = np.array([request.task_tokens(int(size)) for request, size in found])
    context = int(np.median(corpus.shapes["turn_tokens"] - tasks))
    inputs = anchor.input_tokens(tasks + context)
    costs = np.nan_to_num(anchor.price.costs(inputs, trained.out_of_fold.out_tokens[:, column]))
    sample = training.take(np.arange(0, len(training), len(training) // _TRAFFIC_ROWS + 1))
    signals = map(signals_of, stored_requests(sample.shapes), sample.predictions.rows())
    manifest = Manifest(
        targets=cards,
        anchor=anchor.target,
        context_tokens=context,
        typical_cost_usd=_rounded(costs.mean()),
        high_cost_usd=_rounded(np.quantile(costs, 0.99)),
        learner=recipe.learner,
        ensemble_size=trained.predictor.ensemble_size,
        seed=recipe.seed,
        synthetic=grades.synthetic,
        workloads=workloads,
        traffic=summarise(list(signals), sample.grades.group),
    )
    learned = FittedModel(manifest, trained.predictor, training, trained.log)
    return (
        with_scorer(learned, corpus.only(chosen.trained), recipe)
        if recipe.max_calls > 1
        else learned
    )


def with_scorer(learned: FittedModel, corpus: Corpus, recipe: Recipe) -> FittedModel:
    """Add the scorer of a cascade, if the answers of the trained targets allow one."""
    training, anchor = learned.training, corpus.grades.targets.index(learned.manifest.anchor)
    if corpus.answers is None or not (
        fitted := learn_scorer(training, corpus.answers, anchor, recipe.max_calls, recipe.seed)
    ):
        return learned
    return replace(
        learned,
        manifest=msgspec.structs.replace(learned.manifest, cascade=fitted.card),
        training=replace(training, shifts=fitted.out_of_fold),
        scorer=fitted.scorer,
    )


def cross_validate(
    corpus: Corpus, chosen: TargetChoice, recipe: Recipe, progress: Callable[[str], None]
) -> list[Fold]:
    """Train once for each part of the sessions, with that part held out."""
    count = FOLDS if len(corpus) < _FEWER_FOLDS_FROM[recipe.learner] else _FEWER_FOLDS
    fold_of, folds = folds_of(corpus.grades.session_id, count, recipe.seed), []
    for fold in range(count):
        progress(f"Cross-validating: fold {fold + 1} of {count}.")
        read = corpus.read_as_in(fold_of != fold)
        learned = learn(read.take(fold_of != fold), chosen, recipe)
        folds.append(learned.hold_out(read.take(fold_of == fold), chosen))
    return folds


def _workloads(named: Names) -> tuple[list[str], Codes | None]:
    """Return the workloads to tell apart, and each request's position among them."""
    common = set(common_workloads(named))
    kept = [name if name in common else "" for name in named.tolist()]
    names, positions = np.unique(kept, return_inverse=True)
    return (names.tolist(), positions) if len(names) > 1 else ([], None)


def _cards(corpus: Corpus, chosen: TargetChoice) -> list[TargetCard]:
    grades, cards = corpus.grades, []
    strengths = bradley_terry(grades.quality, chosen.anchor)
    graded = ~np.isnan(grades.quality)
    skipped = [column for column in range(len(strengths)) if column not in chosen.trained]
    for column in chosen.trained + skipped:
        rows = int(graded[:, column].sum())
        billed = np.where(graded[:, column], grades.input_tokens[:, column], np.nan)
        scale, overhead = _input_line(corpus.shapes["input_tokens"].astype(float), billed)
        lengths = grades.output_tokens[graded[:, column], column]
        lengths = lengths[~np.isnan(lengths)]
        card = TargetCard(
            provider=grades.targets[column].provider,
            model=grades.targets[column].model,
            n_train=rows,
            n_valid=int(graded[corpus.split == "valid", column].sum()),
            skipped=column in skipped,
            bt_strength=_rounded(strengths[column]),
            mean_out_tokens=_rounded(lengths.mean()) if len(lengths) else 0.0,
            input_scale=scale,
            input_overhead=overhead,
            price=price_on_rows(grades, column),
        )
        cards.append(card)
    return cards


def _input_line(estimated: Floats, billed: Floats) -> tuple[float, float]:
    """Fit billed input tokens as scale * estimate + overhead, with unbiased totals.

    Some providers add hundreds of tokens to every request. Taken for a scale, that would inflate
    the cost of long requests; and a slope from requests of one size would be noise.
    """
    known = billed > 0
    if not known.any():
        return 1.0, 0.0
    x, y = estimated[known], billed[known]
    slope = ((x - x.mean()) * y).mean() / x.var() if x.var() > 0 else 1.0
    overhead = max(y.mean() - np.clip(slope, 0.5, 3.0) * x.mean(), 0.0)
    return _rounded((y.mean() - overhead) / x.mean()), _rounded(overhead)


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
