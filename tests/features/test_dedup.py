import numpy as np
import pytest

from lrp.errors import ConfigError
from lrp.features.types import Features
from lrp.outcomes import dedup
from lrp.outcomes.dedup import near_duplicates


def features_of(vectors):
    count = len(vectors)
    nothing = np.zeros((count, 0), np.float32), np.zeros(0, np.int32), np.zeros(count + 1, np.int64)
    return Features(np.asarray(vectors, np.float32), *nothing)


def noisy_copies(count, originals):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(originals, 48))[random.integers(originals, size=count)]
    vectors += random.normal(size=vectors.shape) * random.uniform(0, 0.2, (count, 1))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def one_by_one(vectors, threshold):
    keep = np.zeros(len(vectors), bool)
    for row, vector in enumerate(vectors):
        keep[row] = not (vectors[keep] @ vector > threshold).any()
    return keep


def test_only_a_kept_request_removes_a_later_one():
    angles = np.radians([0, 8, 16, 90])  # 8 degrees is a cosine of 0.9903, and 16 of 0.961
    keep, report = near_duplicates(features_of(np.c_[np.cos(angles), np.sin(angles)]), 0.98)
    assert keep.tolist() == [True, False, True, True]
    assert report == {
        "threshold": 0.98,
        "input_rows": 4,
        "kept_rows": 3,
        "removed_rows": 1,
        "sensitivity_removed": {"0.95": 2, "0.98": 1, "0.99": 1},
    }


def test_chunks_give_what_comparing_one_by_one_gives():
    vectors = noisy_copies(2500, 300)
    assert np.array_equal(near_duplicates(features_of(vectors), 0.98)[0], one_by_one(vectors, 0.98))


@pytest.mark.parametrize("originals", [1, 1000])
def test_the_index_for_large_tables_agrees_with_the_exact_search(monkeypatch, originals):
    monkeypatch.setattr(dedup, "EXACT_ROWS", 0)
    vectors = noisy_copies(2500, originals)
    keep = near_duplicates(features_of(vectors), 0.98)[0]
    assert (keep == one_by_one(vectors, 0.98)).mean() > 0.98
    assert ((vectors[~keep] @ vectors[keep].T).max(axis=1) > 0.98).all()


def test_requests_with_no_text_are_not_alike():
    assert near_duplicates(features_of(np.zeros((3, 4))), 0.9)[0].all()


@pytest.mark.parametrize("threshold", [0, 98, float("nan")])
def test_an_impossible_threshold_is_refused(threshold):
    with pytest.raises(ConfigError, match="--near-dup-cosine"):
        near_duplicates(features_of(np.eye(2)), threshold)
