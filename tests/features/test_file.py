import numpy as np
import polars as pl
import pytest

from lrp.dialects.request import read_request
from lrp.errors import InputError
from lrp.features.builder import Featurizer
from lrp.features.file import read_features, write_features
from lrp.features.spec import EmbeddingSpec

FEATURIZER = Featurizer.open(EmbeddingSpec("synthetic"))
FEATURES = FEATURIZER.batch([read_request(text) for text in ("A secret plan", "", "привет")])


@pytest.fixture
def path(tmp_path):
    columns = {"request_id": np.array(["a", "b", "c"], object), "synthetic": [True] * 3}
    write_features(tmp_path / "features.parquet", FEATURES, columns, featurizer=FEATURIZER)
    return tmp_path / "features.parquet"


def test_a_file_gives_back_what_was_written(path):
    features, columns, kind, fingerprint, _ = read_features(path)
    assert all(np.array_equal(value, getattr(FEATURES, k)) for k, value in vars(features).items())
    assert columns["request_id"].tolist() == ["a", "b", "c"]
    assert columns["language"].tolist() == ["latin", "unknown", "cyrillic"]
    assert (kind, fingerprint) == ("synthetic", FEATURIZER.fingerprint)


def test_only_its_owner_can_read_the_file(path):
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop("toolCount"), "no column toolCount"),
        (lambda table: table.clear(), "no requests"),
        (lambda table: table.with_columns(feature_version=0), "other features"),
        (lambda table: table.with_columns(embedding_fingerprint="request_id"), "mixes"),
        (lambda table: table.with_columns(emb_001=None), "impossible"),
        (lambda table: table.with_columns(toolCount=pl.lit("many")), "impossible"),
        (lambda table: table.with_columns(ngram_buckets=pl.lit([-1])), "impossible"),
    ],
)
def test_a_changed_file_names_the_cause(path, change, message):
    change(pl.read_parquet(path)).write_parquet(path)
    with pytest.raises(InputError, match=message):
        read_features(path)


def test_another_kind_of_file_is_refused(path):
    path.write_text("prompt,model\n")
    with pytest.raises(InputError, match="not a Parquet file"):
        read_features(path)
