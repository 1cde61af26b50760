"""Do `--retain` and the verdict keep their word? Fit on a few requests, and score on all the rest.

    uv run python -m benchmarks.retain DATA_FOLDER... [--anchor DATA=MODEL]

Each draw takes whole sessions, and is trained, tuned, cross-validated and judged as by `lrp fit`.
A size over half of a data set is skipped: the rest would be too small to stand for the truth.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.corpora import anchor_of, config_with, load, parser_of, resplit
from lrp.core.decision import ANY_GROUP
from lrp.evaluate.assessment import assess
from lrp.evaluate.backtest import GroupFold
from lrp.evaluate.evidence import BundleEvidence
from lrp.evaluate.report.schema import Report
from lrp.evaluate.scores import score
from lrp.evaluate.tuning import Goal
from lrp.outcomes.split import folds_of
from lrp.training.corpus import Corpus, choose_targets
from lrp.training.learning import Recipe, cross_validate, learn

HEADINGS = (
    *("Data", "Requests", "Draws", "Mean cost", "Mean quality", "Kept the target"),
    *("Good, and promotable", "Promotable, but harmful", "Quality covered", "Cost covered"),
)
WORTH_SAVING, HARM = 0.1, 0.01


class Draw(NamedTuple):
    """What a fit reported, and what its policy did on the requests that were not drawn."""

    report: Report
    quality: float
    cost: float


def draw(corpus: Corpus, anchor: str, size: int, retain: float, seed: int) -> Draw:
    corpus = resplit(corpus, seed).without_test()
    rank = folds_of(corpus.grades.session_id, len(corpus), seed)
    inside = rank < np.sort(rank)[size]
    drawn, recipe = corpus.take(inside), Recipe(ensemble_size=1, seed=seed)
    chosen = choose_targets(drawn.grades, drawn.split, anchor, blind=True, held_out=False)
    learned = learn(drawn, chosen, recipe)
    rest = GroupFold.of(learned.hold_out(corpus.take(~inside), chosen), config_with(), ANY_GROUP)
    config = rest.tuned(Goal(retain))
    folds = cross_validate(drawn, chosen, recipe, lambda message: None)
    shipped = learned.hold_out(drawn.take(np.arange(0)), chosen)
    replayed = rest.replay(config)
    truth = score(rest.held_out, replayed.est_cost, anchor=rest.anchor, floor=0).compare(
        replayed.shares
    )
    return Draw(
        assess(BundleEvidence(shipped, folds, retain), config),
        truth.quality.value,
        truth.cost.value,
    )


def row(draws: list[Draw], retain: float) -> list[str]:
    quality, cost = np.array([(one.quality, one.cost) for one in draws]).T
    promotable = np.array([one.report.promotion_pass for one in draws])
    good = (quality >= retain) & (cost <= 1 - WORTH_SAVING)
    summaries = [one.report.groups[ANY_GROUP].summary for one in draws]
    covered = [
        np.mean(
            [m.low - 1e-9 <= true <= m.high + 1e-9 for m, true in zip(measures, truth, strict=True)]
        )
        for measures, truth in (
            ([summary.quality_vs_anchor for summary in summaries], quality),
            ([summary.cost_vs_anchor for summary in summaries], cost),
        )
    ]
    return [
        str(len(draws)),
        f"{cost.mean():.3f}",
        f"{quality.mean():.3f}",
        f"{np.mean(quality >= retain):.0%}",
        f"{(good & promotable).sum()} of {good.sum()}",
        str((promotable & (quality < retain - HARM)).sum()),
        *(f"{share:.0%}" for share in covered),
    ]


def main() -> None:
    parser = parser_of(__doc__)
    parser.set_defaults(seeds=range(40))
    parser.add_argument("--sizes", type=int, nargs="+", default=[300, 1000, 3000])
    parser.add_argument("--retain", type=float, default=0.97)
    options, everything = parser.parse_args(), []
    print(f"| {' | '.join(HEADINGS)} |\n|---|{'--:|' * (len(HEADINGS) - 1)}")
    for folder in options.data:
        corpus = load(folder)
        chosen = choose_targets(corpus.grades, corpus.split, anchor_of(folder, options))
        anchor = str(corpus.grades.targets[chosen.anchor])
        for size in (size for size in options.sizes if size <= len(corpus) / 2):
            draws = [draw(corpus, anchor, size, options.retain, seed) for seed in options.seeds]
            everything += draws
            print(
                f"| {folder.name} | {size:,} | {' | '.join(row(draws, options.retain))} |",
                flush=True,
            )
    print(f"| All | | {' | '.join(row(everything, options.retain))} |")


if __name__ == "__main__":
    main()
