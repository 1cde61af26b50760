"""Training on requests that a long template wraps."""

import numpy as np
import polars as pl
import pytest

from benchmarks.traffic.tables import wrap_table
from lrp.errors import InputError
from lrp.features.builder import Featurizer
from lrp.features.file import read_features, write_features
from lrp.features.spec import EmbeddingSpec
from lrp.outcomes.load import load_outcomes
from lrp.training.corpus import Corpus
from tests.support.workloads import easy_and_hard


@pytest.fixture(scope="module")
def corpus():
    table = wrap_table(pl.DataFrame(easy_and_hard(60)), ["bare", "fixed_template"])
    outcomes = load_outcomes(table.drop("wrapper"))
    blank = Featurizer.open(EmbeddingSpec("synthetic"))
    return Corpus.of(outcomes, blank.trained_on(outcomes.requests, outcomes.grades.session_id), 0)


def test_a_fold_learns_no_template_from_the_rows_that_it_holds_out(corpus):
    bare = np.array([request.task_bytes < 1000 for request in corpus.requests])
    fold = corpus.read_as_in(bare)
    assert corpus.featurizer.finder.template
    assert not fold.featurizer.finder.template
    np.testing.assert_equal(vars(fold.features), vars(fold.featurizer.batch(corpus.requests)))


def test_an_audit_can_tell_the_requests_of_one_template_apart(corpus):
    assert len(set(corpus.shapes["view"])) == 60


def test_a_features_file_carries_the_finder_or_is_refused(corpus, tmp_path):
    path = tmp_path / "features.parquet"
    write_features(path, corpus.features, {}, featurizer=corpus.featurizer)
    assert read_features(path).finder.to_bytes() == corpus.featurizer.finder.to_bytes()
    pl.read_parquet(path.read_bytes()).write_parquet(path)
    with pytest.raises(InputError, match="lrp featurize"):
        read_features(path)
