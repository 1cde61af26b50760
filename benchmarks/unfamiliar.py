"""What sending unfamiliar requests to the anchor keeps on a new workload, and what it costs.

    uv run python -m benchmarks.unfamiliar DATA_FOLDER...

Each workload in turn is left out of training and tuning, and then routed: by the default policy,
and by one tuned with `unfamiliar: route`. Familiar traffic is the other workloads' test split.
Quality and cost are shares of the anchor's, the best model on the training rows.
"""

import numpy as np

from benchmarks.corpora import config_with, load, parser_of, resplit
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.scores import score
from lrp.evaluate.tuning import DEFAULT_RETAIN, Goal
from lrp.training.corpus import Corpus, choose_targets
from lrp.training.learning import Recipe, learn

HEADINGS = ("flagged", "quality", "unguarded", "familiar cost", "unguarded")


def leave_out(corpus: Corpus, workload: str, seed: int) -> list[float]:
    """Return a row of `HEADINGS`."""
    grades, test = corpus.grades, corpus.split == "test"
    new = grades.workload == workload
    related = np.isin(grades.session_id, grades.session_id[new])
    chosen = choose_targets(grades, corpus.split, None)
    learned = learn(corpus.take(~related & ~test), chosen, Recipe(seed=seed))
    trial, is_new = learned.hold_out(corpus.take(new | test), chosen), new[new | test]
    quality, cost = [], []
    for rule in ("anchor", "route"):
        fold = GroupFold.of(trial, config_with(unfamiliar=rule), "*")
        replayed = fold.replay(fold.tuned(Goal(DEFAULT_RETAIN)))
        scores = score(fold.held_out, replayed.est_cost, anchor=fold.anchor, floor=0)
        quality.append(scores.compare(replayed.shares, is_new).quality.value)
        cost.append(scores.compare(replayed.shares, ~is_new).cost.value)
    return [(trial.held_out.predictions.novelty[is_new] > 1).mean(), *quality, *cost]


def show(name: str, cells: np.ndarray) -> None:
    print(f"{name:40}", *(f"{cell:13.3f}" for cell in cells), flush=True)


def main() -> None:
    options = parser_of(__doc__).parse_args()
    print(f"{'left out':40}", *(f"{heading:>13}" for heading in HEADINGS))
    results = {}
    for folder in options.data:
        corpus, own = load(folder), {}
        for workload in sorted(set(corpus.grades.workload)):
            runs = [leave_out(resplit(corpus, seed), workload, seed) for seed in options.seeds]
            own[name := f"{folder.name}: {workload}"] = np.mean(runs, axis=0)
            show(name, own[name])
        show(f"{folder.name}, mean of {len(own)}", np.mean(list(own.values()), axis=0))
        results |= own
    show(f"Mean of all {len(results)} workloads", np.mean(list(results.values()), axis=0))
    worst = min(results, key=lambda name: results[name][1])
    show(f"Worst, {worst}", results[worst])


if __name__ == "__main__":
    main()
