from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from lrp.evaluate.diagnostics import auc
from lrp.evaluate.intervals import mean
from lrp.evaluate.replay import shares_of
from lrp.evaluate.scores import score
from lrp.outcomes.grades import Status


def compared(evidence, choice=0):
    scores = score(evidence, np.nan_to_num(evidence.grades.cost_usd, nan=1e-9), anchor=2, floor=0.8)
    return scores, scores.compare(shares_of(np.broadcast_to(choice, len(evidence)), 3))


def hide(evidence, seen, propensity=np.nan):
    grades = evidence.grades
    hidden = replace(
        grades,
        quality=np.where(seen, grades.quality, np.nan),
        status=np.where(seen, grades.status, Status.MISSING),
        propensity=np.where(seen, propensity, np.nan),
    )
    return replace(evidence, grades=hidden)


def test_copies_within_a_session_do_not_narrow_an_interval():
    values = np.random.default_rng(0).random(100)
    once = mean(values, np.arange(100))
    copied = mean(np.repeat(values, 10), np.repeat(np.arange(100), 10))
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))
    assert once.high - once.value == pytest.approx(1.66 * values.std(ddof=1) / 10, rel=0.01)


def test_the_auc_is_the_usual_one_with_ties():
    dice = np.random.default_rng(0)
    scores = dice.integers(0, 8, 300).astype(float)
    labels = (dice.random(300) < scores / 8).astype(float)
    assert auc(scores, labels, np.arange(300)).value == pytest.approx(roc_auc_score(labels, scores))
    assert auc(scores, np.ones(300), np.arange(300)) is None


def test_a_failed_call_counts_against_the_policy_but_never_for_it(make_evidence):
    evidence = make_evidence()
    evidence.grades.quality[:] = 1
    evidence.grades.status[:60, 0] = evidence.grades.status[300:, 2] = Status.FAILED
    evidence.grades.quality[evidence.grades.status == Status.FAILED] = np.nan
    assert compared(evidence)[1].quality.value == pytest.approx(240 / 300)


def test_an_unknown_cost_saves_nothing(make_evidence):
    evidence = make_evidence()
    evidence.grades.cost_usd[:, 0] = np.nan
    assert compared(evidence)[1].cost.value == pytest.approx(1)


def test_a_few_missing_grades_count_against_the_policy(make_evidence):
    evidence, seen = make_evidence(), np.ones((600, 3), dtype=bool)
    evidence.grades.quality[:] = 1
    seen[:12, 0] = False
    scores, result = compared(hide(evidence, seen))
    assert (scores.method, result.quality.value) == ("all_requests", pytest.approx(0.98))


def test_grades_missing_at_random_get_a_doubly_robust_estimate(make_evidence):
    evidence = make_evidence(6000)
    truth = compared(evidence)[1].quality.value
    # Wrong predictions must not bias it.
    evidence = replace(
        evidence, predictions=replace(evidence.predictions, quality=np.full((6000, 3), 0.5))
    )
    scores, result = compared(hide(evidence, np.random.default_rng(0).random((6000, 3)) < 0.33))
    assert scores.method == "doubly_robust"
    assert result.quality.value == pytest.approx(truth, abs=0.04)
    assert result.effective_size == pytest.approx(2000, rel=0.1)


def test_logged_probabilities_undo_a_routers_preferences(make_evidence):
    evidence, dice = make_evidence(9000), np.random.default_rng(7)
    truth = compared(evidence)[1].quality.value
    greedy = np.where(evidence.predictions.quality[:, 0] > 0.6, 0, 2)
    served = np.where(dice.random(9000) < 0.3, dice.integers(0, 3, 9000), greedy)
    seen, chance = shares_of(served, 3) > 0, 0.1 + 0.7 * shares_of(greedy, 3)
    result = compared(hide(evidence, seen, chance))[1]
    assert result.quality.low < truth < result.quality.high < truth + 0.08
    unlogged = compared(hide(evidence, seen))[1]
    assert (unlogged.quality, "not graded at random" in unlogged.problem) == (None, True)


def test_a_log_without_exploration_supports_no_estimate(make_evidence):
    evidence = make_evidence(3000)
    greedy = np.where(evidence.predictions.quality[:, 0] > 0.6, 0, 2)
    result = compared(hide(evidence, shares_of(greedy, 3) > 0, 1.0), greedy)[1]
    assert (result.quality, result.cost) == (None, None)
    assert "never tried the anchor" in result.problem


def test_failed_calls_of_the_anchor_do_not_look_like_a_gap_in_the_log(make_evidence):
    evidence, dice = make_evidence(6000), np.random.default_rng(1)
    truth = compared(evidence)[1].quality.value
    evidence.grades.status[dice.random(6000) < 0.25, 2] = Status.FAILED
    evidence.grades.quality[evidence.grades.status == Status.FAILED] = np.nan
    result = compared(hide(evidence, shares_of(dice.integers(0, 3, 6000), 3) > 0, 1 / 3))[1]
    assert result.problem == ""
    assert result.quality.value == pytest.approx(truth, abs=0.04)


def test_an_unknown_cost_saves_nothing_in_a_log_either(make_evidence):
    evidence = make_evidence(3000)
    estimates = evidence.grades.cost_usd.copy()
    evidence.grades.cost_usd[:, 0] = np.nan
    seen = shares_of(np.arange(3000) % 3, 3) > 0
    scores = score(hide(evidence, seen, 1 / 3), estimates, anchor=2, floor=0.8)
    cost = scores.compare(shares_of(np.zeros(3000, int), 3)).cost
    assert cost.value == pytest.approx(1, abs=0.05)


def test_an_anchor_that_never_answered_is_named_as_the_cause(make_evidence):
    evidence = make_evidence()
    evidence.grades.status[:, 2] = Status.FAILED
    assert "the anchor has no graded answer" in compared(evidence)[1].problem
