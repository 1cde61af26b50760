"""Does `--retain` keep its word? Fit on a few requests, and score on all the rest.

    uv run python -m benchmarks.retain DATA_FOLDER...

Each draw takes whole sessions, sets the test split aside as `lrp fit` does, and tunes on the rest.
"""

import numpy as np

from benchmarks.corpora import config_with, load, parser_of, resplit
from lrp.core.decision import ANY_GROUP
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.replay import replay
from lrp.evaluate.scores import Comparison, score
from lrp.outcomes.split import folds_of
from lrp.training.corpus import Corpus, choose_targets
from lrp.training.learning import Recipe, learn


def draw(corpus: Corpus, anchor: str, size: int, retain: float, seed: int) -> Comparison:
    """Return the policy's result on the requests that were not drawn."""
    corpus = resplit(corpus, seed)
    rank = folds_of(corpus.grades.session_id, len(corpus), seed)
    drawn = rank < np.sort(rank)[size]
    learned_from = drawn & (corpus.split != "test")
    chosen = choose_targets(corpus.grades.take(drawn), corpus.split[drawn], anchor)
    learned = learn(corpus.take(learned_from), chosen, Recipe(ensemble_size=1, seed=seed))
    trial = learned.hold_out(corpus.take(~drawn), chosen)
    fold = GroupFold.of(trial, config_with(), ANY_GROUP)
    replayed = replay(trial.manifest, fold.tuned(retain), ANY_GROUP, trial.held_out)
    scores = score(trial.held_out, replayed.est_cost, anchor=fold.anchor, floor=0)
    return scores.compare(replayed.shares)


def main() -> None:
    parser = parser_of(__doc__)
    parser.set_defaults(seeds=range(40))
    parser.add_argument("--sizes", type=int, nargs="+", default=[600, 3000])
    parser.add_argument("--retain", type=float, default=0.97)
    options = parser.parse_args()
    print("| Data | Requests | Draws that met the target | Mean quality | Mean cost |")
    print("|---|--:|--:|--:|--:|")
    for folder in options.data:
        corpus = load(folder)
        anchor = str(
            corpus.grades.targets[choose_targets(corpus.grades, corpus.split, None).anchor]
        )
        for size in options.sizes:
            draws = [draw(corpus, anchor, size, options.retain, seed) for seed in options.seeds]
            quality, cost = np.array([(one.quality.value, one.cost.value) for one in draws]).T
            met = (quality >= options.retain).sum()
            print(
                f"| {folder.name} | {size:,} | {met} of {len(draws)} ({met / len(draws):.0%}) "
                f"| {quality.mean():.3f} | {cost.mean():.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
