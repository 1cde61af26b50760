"""False alarms and detections of the drift check, at its default thresholds.

    uv run python -m benchmarks.drift DATA_FOLDER DATA_FOLDER...

A policy is trained on each folder. Samples are drawn, with replacement, from its test split; to be
detected, a share of each is replaced by test requests of another folder.
"""

from collections import defaultdict

import numpy as np

from benchmarks.corpora import load, parser_of, resplit
from lrp.evaluate.evidence import stored_requests
from lrp.policy.config import GroupConfig
from lrp.policy.decider import signals_of
from lrp.policy.drift import Reference, Sample, limits
from lrp.training.corpus import Corpus, choose_targets
from lrp.training.learning import FittedModel, Recipe, learn

RULES = GroupConfig()
LIMITS = limits(RULES.psi_threshold, RULES.embedding_drift_threshold)


def held_out_signals(learned: FittedModel, corpus: Corpus) -> np.ndarray:
    test = corpus.take(corpus.split == "test")
    predictions = learned.predictor.batch(test.features).rows()
    return np.array(list(map(signals_of, stored_requests(test.shapes), predictions)), dtype=float)


def alarm(reference: Reference, signals: np.ndarray) -> bool:
    scores = reference.scores(Sample.of(signals))
    return any(scores[name] > limit for name, limit in LIMITS.items())


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--size", type=int, default=500)
    parser.add_argument("--share", type=float, default=0.3)
    parser.add_argument("--resamples", type=int, default=200, help="for each seed")
    options = parser.parse_args()
    loaded = {folder.name: load(folder) for folder in options.data}
    foreign, alarms = round(options.size * options.share), defaultdict(list)
    for seed in options.seeds:
        draw = np.random.default_rng(seed).choice
        corpora = {name: resplit(corpus, seed) for name, corpus in loaded.items()}
        for name, corpus in corpora.items():
            chosen = choose_targets(corpus.grades, corpus.split, None)
            learned = learn(corpus.take(corpus.split != "test"), chosen, Recipe(seed=seed))
            reference, own = Reference(learned.manifest.traffic), held_out_signals(learned, corpus)
            for source, other in corpora.items():
                theirs = held_out_signals(learned, other)
                for _ in range(options.resamples):
                    parts = draw(own, options.size - foreign), draw(theirs, foreign)
                    alarms[name, source].append(alarm(reference, np.vstack(parts)))
    print(
        f"Alarms when {options.share:.0%} of {options.size} requests come from the column's data."
    )
    print("The diagonal holds the false alarms.")
    print(f"{'trained on':12}", *(f"{name:>10}" for name in loaded))
    for name in loaded:
        print(f"{name:12}", *(f"{np.mean(alarms[name, source]):10.1%}" for source in loaded))


if __name__ == "__main__":
    main()
