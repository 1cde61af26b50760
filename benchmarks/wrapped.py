"""What routing saves on wrapped requests, beside the same requests bare: five folds by session.

    uv run python -m benchmarks.wrapped DATA/zeroeval DATA/mmlupro --documents DATA/structflow

Each request draws one wrapper of a set, and a dialect, and keeps its grades. A wrapper's tokens
change what can be saved, so they are free unless --billed is given. Documents are cut from the
`response` column of another table. "Saving" is at the point that keeps 0.97 of the anchor's
quality, picked in hindsight, so that rows compare at equal quality; "shipped" is tuned on training
rows, as by `lrp fit`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.corpora import anchor_of, parser_of
from benchmarks.savings.__main__ import as_shipped, ranking
from benchmarks.savings.tally import Scorer
from benchmarks.traffic.tables import wrap_table
from benchmarks.traffic.wrappers import HELD_OUT, TUNED, WRAPPERS
from lrp.evaluate.evidence import Evidence, shapes_of
from lrp.features.builder import Featurizer
from lrp.features.spec import EmbeddingSpec
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.split import folds_of
from lrp.training.corpus import Corpus, TargetChoice, choose_targets
from lrp.training.learning import FOLDS, Recipe, learn

RETAIN = 0.97
SETS = {"tuned": list(TUNED), "held-out": list(HELD_OUT)} | {name: [name] for name in WRAPPERS}


def measure(corpus: Corpus, chosen: TargetChoice, seed: int) -> list[float]:
    """Return the saving, the shipped saving, the quality that it kept, and the mean AUC."""
    scorer, curve, shipped, evidence = Scorer(corpus.grades, chosen.anchor), 0, 0, []
    fold_of = folds_of(corpus.grades.session_id, FOLDS, seed)
    for fold in range(FOLDS):
        read = corpus.read_as_in(fold_of != fold)
        training, held_out = read.take(fold_of != fold), read.take(fold_of == fold)
        trial = learn(training, chosen, Recipe("shared", 1, seed)).hold_out(held_out, chosen)
        curve += scorer.of_every_value(trial)
        shipped += scorer.of_shares(held_out.grades, as_shipped(trial, RETAIN))
        evidence.append(trial.held_out)
    cost, kept, _ = scorer.shares(shipped)
    auc = ranking(Evidence.join(evidence), chosen.anchor)["mean AUC"]
    return [1 - scorer.frontier(curve, RETAIN), 1 - cost[0], kept[0], auc]


def corpora(folder: Path, options: argparse.Namespace) -> Iterator[tuple[str, int, Corpus]]:
    """Yield each set of wrappers with a feature version, and the requests read so."""
    table = pl.read_parquet(folder / "outcomes.parquet").drop("response", strict=False)
    drawn = table["request_id"].unique().sort().shuffle(seed=0).head(options.requests)
    table = table.filter(pl.col("request_id").is_in(drawn.implode()))
    featurizer, paragraphs = Featurizer.open(EmbeddingSpec()), paragraphs_of(options.documents)
    prices = folder / "prices.csv"
    bare = load_outcomes(table, prices=prices)
    for name in options.wrappers:
        wrapped = wrap_table(table, SETS[name], 0, paragraphs).drop("wrapper")
        outcomes = load_outcomes(wrapped, prices=prices)
        # This is only a start: each fold reads the requests again, by its own training rows.
        start = featurizer.trained_on(outcomes.requests, outcomes.grades.session_id)
        corpus = Corpus.of(outcomes, start, 0)
        if not options.billed:
            corpus = replace(corpus, shapes=shapes_of(bare.requests), grades=bare.grades)
        yield name, 2, corpus
        if options.version_1 and name != "bare":
            features = featurizer.finding_by(None).batch(outcomes.requests)
            yield name, 1, replace(corpus, features=features, featurizer=None)


def paragraphs_of(folder: Path | None) -> list[str]:
    if folder is None:
        return []
    texts = pl.read_parquet(folder / "outcomes.parquet")["response"].drop_nulls()
    return [paragraph for text in texts for paragraph in text.split("\n\n") if len(paragraph) > 80]


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--documents", type=Path, help="else documents are generated")
    parser.add_argument("--requests", type=int, default=3000, help="the most of each table")
    parser.add_argument(
        "--wrappers", nargs="+", choices=SETS, default=["bare", "tuned", "held-out"]
    )
    parser.add_argument("--version-1", action="store_true", help="also with the first features")
    parser.add_argument("--billed", action="store_true", help="pay for the wrappers' tokens")
    options = parser.parse_args()
    print("| data | wrappers | features | saving | of the first | shipped | kept | mean AUC |")
    print("|---" * 8 + "|")
    for folder in options.data:
        first = None
        for name, version, corpus in corpora(folder, options):
            chosen = choose_targets(corpus.grades, corpus.split, anchor_of(folder, options))
            saving, *rest = np.mean([measure(corpus, chosen, seed) for seed in options.seeds], 0)
            first = first or saving
            cells = " | ".join(f"{figure:.3f}" for figure in (saving, saving / first, *rest))
            print(f"| {folder.name} | {name} | {version} | {cells} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
