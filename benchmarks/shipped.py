"""What a default fit costs and keeps, overall and on its worst workload: five folds by session.

    uv run python -m benchmarks.shipped DATA_FOLDER... [--anchor DATA=MODEL]

Each fold is decided by the policy that `lrp fit` ships when it is given the other four. Figures
are shares of the anchor's, as the mean of the seeds. The worst workload is among those of 100 or
more requests. The fixed mix is tuned with the same margin, and with no target for any workload.
"""

from collections import Counter

import numpy as np

from benchmarks.corpora import anchor_of, config_with, load, parser_of
from lrp.core.decision import ANY_GROUP
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.tuning import DEFAULT_RETAIN, Goal
from lrp.outcomes.split import folds_of
from lrp.policy.config import EVERY_WORKLOAD
from lrp.training.corpus import Corpus, TargetChoice, choose_targets
from lrp.training.learning import FOLDS, Recipe, learn

WAYS = ("Workloads recognised", "Workloads named", "Fixed mix")
LEAST_WORKLOAD = 100


def run(corpus: Corpus, chosen: TargetChoice, seed: int, kinds: Counter) -> list[list[float]]:
    """Return the cost, the quality and the worst workload's quality for each of `WAYS`."""
    grades, goal = corpus.grades.only(chosen.trained), Goal(DEFAULT_RETAIN)
    shares = np.zeros((len(WAYS), *grades.quality.shape))
    fold_of = folds_of(grades.session_id, FOLDS, seed)
    for own in (fold_of == number for number in range(FOLDS)):
        learned = learn(corpus.take(~own), chosen, Recipe(ensemble_size=1, seed=seed))
        fold = GroupFold.of(learned.hold_out(corpus.take(own), chosen), config_with(), ANY_GROUP)
        kinds[fold.tuner.choose(goal).kind] += 1
        for way, named in enumerate((False, True)):
            shares[way, own] = fold.replay(fold.tuned(goal), named=named).shares
        shares[2, own] = fold.tuner.best_mix(Goal(DEFAULT_RETAIN, {EVERY_WORKLOAD: 0}))

    def ratio(table: np.ndarray, way: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        return (table * way)[rows].sum() / table[rows, fold.anchor].sum()

    large = [name for name, n in Counter(grades.workload).items() if n >= LEAST_WORKLOAD]
    return [
        [
            ratio(grades.cost_usd, way),
            ratio(grades.quality, way),
            min((ratio(grades.quality, way, grades.workload == n) for n in large), default=np.nan),
        ]
        for way in shares
    ]


def main() -> None:
    parser = parser_of(__doc__)
    parser.set_defaults(seeds=[0, 1, 2])
    options = parser.parse_args()
    print(f"| Cost, quality, worst workload | Policy | {' | '.join(WAYS)} |\n|{'---|' * 5}")
    for folder in options.data:
        corpus, kinds = load(folder).without_test(), Counter()
        anchor = anchor_of(folder, options)
        chosen = choose_targets(corpus.grades, corpus.split, anchor, held_out=False)
        means = np.mean([run(corpus, chosen, seed, kinds) for seed in options.seeds], axis=0)
        cells = [", ".join(f"{figure:.3f}" for figure in way) for way in means]
        chose = ", ".join(f"{kind} {count}" for kind, count in kinds.most_common())
        print(f"| {folder.name} | {chose} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
