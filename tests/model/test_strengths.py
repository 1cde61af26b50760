import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lrp.model.strengths import bradley_terry


def test_a_strength_is_the_chance_of_beating_the_anchor():
    quality = np.array([[1, 0]] * 3000 + [[0, 1]] * 1000, float)
    assert bradley_terry(quality, 0) == pytest.approx([1, 0.25], abs=1e-3)
    assert bradley_terry(quality, 1) == pytest.approx([0.75, 1], abs=1e-3)


def test_a_target_is_not_flattered_by_meeting_only_easy_requests():
    quality = np.array([[1, 0.9, 0.7]] * 100 + [[0.4, 0.3, np.nan]] * 900)
    _, second, third = bradley_terry(quality, 0)
    assert second > third


def test_targets_that_never_meet_are_ranked_by_their_means():
    quality = np.where(np.eye(3), [0.9, 0.2, 0.6], np.nan).repeat(200, axis=0)
    _, weak, middling = bradley_terry(quality, 0)
    assert weak < middling < 0.5


@given(arrays(float, (6, 3), elements=st.sampled_from([0, 0.5, 1, np.nan])))
def test_any_table_gives_chances(quality):
    assert all(0 < strength <= 1 for strength in bradley_terry(quality, 1))
