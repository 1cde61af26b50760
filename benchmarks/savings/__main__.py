"""What routing saves on real outcomes, beside its peers: five folds by session, mean of seeds.

    uv run python -m benchmarks.savings DATA_FOLDER

DATA_FOLDER, or each folder in it, holds `outcomes.parquet` and `prices.csv`, with every request
graded on every model. The anchor is the best model unless --anchor names one.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.complexity import complexity_classifiers
from benchmarks.corpora import config_with
from benchmarks.savings import peers
from benchmarks.savings.tally import Scorer, apgr
from lrp.core.decision import ANY_GROUP
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.evidence import Evidence, Fold
from lrp.evaluate.tuning import Goal
from lrp.features.builder import Featurizer
from lrp.features.spec import BACKENDS, EmbeddingSpec
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.split import folds_of
from lrp.training.corpus import Corpus, TargetChoice, choose_targets
from lrp.training.learning import FOLDS, Recipe, learn

COLUMNS = ("frontier", "shipped cost", "retained", "worst workload", "mean AUC", "APGR")
REGRESSIONS = {"40 nearest neighbours": peers.neighbours, "60 clusters": peers.clusters}


@dataclass(frozen=True)
class Job:
    """One data set. `tiers` has each LiteLLM classifier's tier for every request."""

    corpus: Corpus
    chosen: TargetChoice
    tiers: dict[str, np.ndarray]
    retain: float

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.corpus.grades, self.chosen.anchor)


def run_seed(job: Job, seed: int, learners: list[str]) -> dict[str, dict[str, float]]:
    """Return each method's figures."""
    corpus, scorer = job.corpus, job.scorer
    curves, shipped, evidence = defaultdict(int), defaultdict(int), defaultdict(list)
    fold_of = folds_of(corpus.grades.session_id, FOLDS, seed)
    for fold in range(FOLDS):
        read = corpus.read_as_in(fold_of != fold)
        training, held_out = read.take(fold_of != fold), read.take(fold_of == fold)
        trials = {
            name: learn(training, job.chosen, Recipe(name, 1, seed)).hold_out(held_out, job.chosen)
            for name in learners
        }
        for name, trial in trials.items():
            shipped[name] += scorer.of_shares(held_out.grades, as_shipped(trial, job.retain))
        for name, regression in REGRESSIONS.items():
            trials[name] = peers.predicted_by(regression, trials["shared"], training, held_out)
        for name, trial in trials.items():
            curves[name] += scorer.of_every_value(trial)
            evidence[name].append(trial.held_out)
        for name, tiers in job.tiers.items():
            known = tiers[fold_of != fold]
            chosen = peers.best_tier_map(training.grades, known, scorer.anchor, job.retain)
            shipped[name] += scorer.of_choices(held_out.grades, chosen[tiers[fold_of == fold]])
    curves |= {name: peers.every_tier_map(scorer, tiers) for name, tiers in job.tiers.items()}
    curves["best fixed mix"] = peers.every_mix(scorer)

    figures = {name: {"frontier": scorer.frontier(c, job.retain)} for name, c in curves.items()}
    for name, tally in shipped.items():
        cost, quality, _ = scorer.shares(tally)
        figures[name] |= {"shipped cost": cost[0], "retained": quality[0]}
    for name, curve in curves.items():
        budget = figures["shared"]["shipped cost"]
        figures[name]["worst workload"] = scorer.worst_workload(curve, budget)
    for name, parts in evidence.items():
        figures[name] |= ranking(Evidence.join(parts), scorer.anchor)
    return figures


def as_shipped(trial: Fold, retain: float) -> np.ndarray:
    """Tune on training rows as `lrp fit` does, and decide the held-out requests."""
    fold = GroupFold.of(trial, config_with(), ANY_GROUP)
    return fold.replay(fold.tuned(Goal(retain))).shares


def ranking(evidence: Evidence, anchor: int) -> dict[str, float]:
    """Return the mean AUC and, where there are two models, APGR."""
    real, predicted = evidence.grades.quality, evidence.predictions.quality
    figures = {"mean AUC": roc_auc_score(real > 0.5, predicted)}
    if real.shape[1] == 2:
        gap = predicted[:, anchor] - predicted[:, 1 - anchor]
        figures["APGR"] = apgr(gap, real[:, 1 - anchor], real[:, anchor])
    return figures


def load(folder: Path, featurizer: Featurizer, options: argparse.Namespace) -> Job:
    outcomes = load_outcomes(folder / "outcomes.parquet", prices=folder / "prices.csv")
    grades = outcomes.grades
    if np.isnan(grades.quality + grades.cost_usd + grades.output_tokens).any():
        raise SystemExit(f"{folder}: every request needs a quality and tokens on every model.")
    corpus = Corpus.of(outcomes, featurizer, 0)
    classifiers = {} if options.no_litellm else complexity_classifiers()
    tiers = {
        name: np.array([classify(request.task) for request in outcomes.requests])
        for name, classify in classifiers.items()
    }
    return Job(corpus, choose_targets(grades, corpus.split, options.anchor), tiers, options.retain)


def print_table(runs: list[dict[str, dict[str, float]]]) -> None:
    print(f"| | seeds | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 2)}")
    for name, first in runs[0].items():
        own = [run[name] for run in runs if name in run]
        cells = [f"{np.mean([r[c] for r in own]):.3f}" if c in first else "" for c in COLUMNS]
        print(f"| {name} | {len(own)} | {' | '.join(cells)} |")
    for column in COLUMNS[:3]:
        print(f"shared, {column} by seed:", *(f"{run['shared'][column]:.3f}" for run in runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--anchor")
    parser.add_argument("--retain", type=float, default=0.97)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--lightgbm-seeds", type=int, default=1, help="it is far slower")
    parser.add_argument("--no-litellm", action="store_true")
    parser.add_argument("--embedding-backend", choices=BACKENDS, default="static")
    parser.add_argument("--embedding-model")
    options = parser.parse_args()
    featurizer = Featurizer.open(EmbeddingSpec(options.embedding_backend, options.embedding_model))
    for path in sorted(options.data.glob("**/outcomes.parquet")):
        job = load(path.parent, featurizer, options)
        grades = job.corpus.grades
        print(
            f"\n{path.parent.name}: {len(grades):,} requests, {len(grades.targets)} models,",
            end=" ",
        )
        print(f"anchor {grades.targets[job.chosen.anchor]}", flush=True)
        with threadpool_limits(1):
            runs = [
                run_seed(job, seed, ["shared", "lightgbm"][: 1 + (place < options.lightgbm_seeds)])
                for place, seed in enumerate(options.seeds)
            ]
        print_table(runs)


if __name__ == "__main__":
    main()
