import argparse

import pytest

from benchmarks.savings.__main__ import load, run_seed
from lrp.features.builder import Featurizer
from lrp.features.spec import EmbeddingSpec
from tests.support.encoders import default_source

pytestmark = pytest.mark.slow


def test_the_default_model_saves_more_than_its_peers_on_real_outcomes(shared):
    default_source("static")
    options = argparse.Namespace(no_litellm=True, anchor=None, retain=0.97)
    job = load(shared / "data" / "zeroeval", Featurizer.open(EmbeddingSpec()), options)
    figures = run_seed(job, 0, ["shared"])
    ours = figures.pop("shared")
    assert ours["frontier"] < min(peer["frontier"] for peer in figures.values())
    assert ours["retained"] >= 0.97
    assert ours["mean AUC"] > 0.81
