"""Does a cascade that is fitted on few requests keep its share on others?

    uv run python -m benchmarks.cascades.small DATA_FOLDER... [--anchor DATA=MODEL]

Each seed draws about 300 requests by session, ships what `lrp fit --cascade` would, and decides
up to 1,500 of the other requests. Data that has no answers gets a simulated check.
"""

import numpy as np

from benchmarks.cascades.__main__ import with_simulated_check
from benchmarks.corpora import anchor_of, config_with, load, parser_of
from lrp.core.decision import ANY_GROUP
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.tuning import DEFAULT_RETAIN, Goal
from lrp.outcomes.split import folds_of
from lrp.training.corpus import Corpus, TargetChoice, choose_targets
from lrp.training.learning import Recipe, learn

DRAWN, JUDGED = 300, 1500


def draw(corpus: Corpus, chosen: TargetChoice, seed: int) -> list[float]:
    """Return whether a cascade ships, the cost, the quality, and the cost of one call."""
    own = folds_of(corpus.grades.session_id, round(len(corpus) / DRAWN), seed) == 0
    others = corpus.take(np.random.default_rng(seed).permutation(np.flatnonzero(~own))[:JUDGED])
    learned = learn(corpus.take(own), chosen, Recipe(ensemble_size=1, seed=seed, max_calls=3))
    fold = GroupFold.of(learned.hold_out(others, chosen), config_with(), ANY_GROUP)
    config, grades = fold.tuned(Goal(DEFAULT_RETAIN)), fold.held_out.grades
    shares, calls = fold.replay(config).routes
    one_call = fold.replay(config.with_rules(ANY_GROUP, cascade=None)).shares
    pairs = (calls, grades.cost_usd), (shares, grades.quality), (one_call, grades.cost_usd)
    ratios = [(way * table).sum() / table[:, fold.anchor].sum() for way, table in pairs]
    return [config.groups[ANY_GROUP].cascade is not None, *ratios]


def main() -> None:
    parser = parser_of(__doc__)
    parser.set_defaults(seeds=range(15))
    options = parser.parse_args()
    print(
        "| | Cascades | Cost (one call) | Quality, mean (least) | Kept 0.97 |\n" + "|---" * 5 + "|"
    )
    for folder in options.data:
        corpus, name = load(folder, answers=True).without_test(), folder.name
        anchor = anchor_of(folder, options)
        chosen = choose_targets(corpus.grades, corpus.split, anchor, held_out=False)
        if not any(seen.reading.length for seen in corpus.answers.ravel()):
            corpus, name = with_simulated_check(corpus, 0), f"{name}, simulated check"
        ships, cost, kept, plain = np.array([draw(corpus, chosen, s) for s in options.seeds]).T
        print(
            f"| {name} | {ships.sum():.0f} of {len(ships)} "
            f"| {cost.mean():.3f} ({plain.mean():.3f}) "
            f"| {kept.mean():.3f} ({kept.min():.3f}) | {(kept >= DEFAULT_RETAIN).sum()} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
