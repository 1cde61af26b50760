import hashlib

import numpy as np
import pytest

from lrp.outcomes.split import folds_of, split_of

SESSIONS = [f"séance {number}" for number in range(3000)]


def test_the_split_is_the_documented_hash():
    for session, part in zip(SESSIONS, split_of(SESSIONS, 42), strict=True):
        percent = int(hashlib.sha256(b"42\0" + session.encode()).hexdigest()[:16], 16) % 100
        assert part == ("train" if percent < 70 else "valid" if percent < 85 else "test")


def test_folds_are_even_and_keep_sessions_whole():
    folds = folds_of(SESSIONS[:10] * 3, 5, 42)
    assert np.bincount(folds).tolist() == [6] * 5
    assert folds[:10].tolist() == folds[10:20].tolist()


def test_folds_depend_on_the_seed_and_not_on_the_split():
    folds = folds_of(SESSIONS, 5, 42)
    assert (folds == folds_of(SESSIONS, 5, 43)).mean() == pytest.approx(0.2, abs=0.05)
    tested = folds[split_of(SESSIONS, 42) == "test"]
    assert np.bincount(tested) / len(tested) == pytest.approx([0.2] * 5, abs=0.06)
