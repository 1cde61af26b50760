"""The answer scorer."""

import numpy as np
import pytest

from lrp.features.answers import read_reply
from lrp.model.scorer import SeenAnswer
from lrp.model.scorer_training import train_scorer


@pytest.mark.parametrize("right", [0.5, 0.88, 0.92, 0.97])
def test_a_verdict_is_trusted_as_far_as_it_has_earned_however_sure_the_prior_is(right):
    random, size = np.random.default_rng(0), (3000, 2)
    good = random.random(size) < right
    passed = random.random(size) < np.where(good, 0.97, 0.15)
    seen = {verdict: SeenAnswer(read_reply("", (), verdict)) for verdict in (False, True)}
    answers = np.frompyfunc(seen.get, 1, 1)(passed)
    prior, tokens = np.full(size, right), np.ones(size)
    scorer, out_of_fold = train_scorer(
        answers,
        quality=good * 1.0,
        predicted=prior,
        out_tokens=tokens,
        sessions=np.arange(len(good)),
        seed=0,
    )
    for verdict, answer in seen.items():
        rows = passed[:, 0] == verdict
        served = scorer.quality(prior[:1], tokens[:1], {0: answer})[0, 0]
        tuned = out_of_fold.quality(prior, [0])[rows, 0].mean()
        assert (served, tuned) == pytest.approx((good[rows, 0].mean(),) * 2, abs=0.03)
