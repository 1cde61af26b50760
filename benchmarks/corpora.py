"""Load and featurise the data folders that a benchmark is given."""

import argparse
from dataclasses import replace
from pathlib import Path

from lrp.features.builder import Featurizer
from lrp.features.spec import EmbeddingSpec
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.split import split_of
from lrp.policy.config import Config
from lrp.training.corpus import Corpus


def parser_of(doc: str | None) -> argparse.ArgumentParser:
    """Return a parser that takes data folders, each with outcomes.parquet and prices.csv."""
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument(
        "--anchor",
        action="append",
        default=[],
        metavar="DATA=MODEL",
        help="the anchor of the folder of this name; else its best model",
    )
    return parser


def anchor_of(folder: Path, options: argparse.Namespace) -> str | None:
    return dict(value.split("=", 1) for value in options.anchor).get(folder.name)


def load(folder: Path, *, answers: bool = False) -> Corpus:
    outcomes = load_outcomes(
        folder / "outcomes.parquet", prices=folder / "prices.csv", answers=answers
    )
    featurizer = Featurizer.open(EmbeddingSpec())  # it learns from texts alone, and from no grade
    featurizer = featurizer.trained_on(outcomes.requests, outcomes.grades.session_id)
    return Corpus.of(outcomes, featurizer, seed=0)


def resplit(corpus: Corpus, seed: int) -> Corpus:
    return replace(corpus, split=split_of(corpus.grades.session_id, seed))


def config_with(**rules: object) -> Config:
    """Return the configuration that `lrp fit` starts from, with some keys changed."""
    return Config.parse({"groups": {"*": {"quality_floor": 0, **rules}}})
