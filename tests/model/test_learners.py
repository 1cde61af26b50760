import random
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from lrp.core.prices import ASSUMED_OUTPUT_TOKENS
from lrp.errors import InputError
from lrp.model.train import LEARNERS
from tests.model.world import World, error, features_of, prompt, world
from tests.support.workloads import long_prompt, short_prompt


@pytest.fixture(scope="module", params=LEARNERS)
def trained(request):
    return world().train(learner=request.param)


def test_predicted_quality_is_near_the_true_chance(trained):
    assert (
        error(trained.predictor).max() < {"shared": 0.07, "lightgbm": 0.14}[trained.log["learner"]]
    )


def test_total_output_tokens_are_unbiased_though_lengths_are_skewed(trained):
    fresh = world(seed=1)
    predicted = trained.predictor.batch(fresh.features).out_tokens
    assert predicted.sum(axis=0) == pytest.approx(fresh.out_tokens.sum(axis=0), rel=0.15)


def test_out_of_fold_error_is_that_of_fresh_requests(trained):
    held_out = np.sqrt(((trained.out_of_fold.quality - world().chances) ** 2).mean(axis=0))
    assert held_out == pytest.approx(error(trained.predictor), abs=0.03)
    brier = ((trained.out_of_fold.quality - world().quality) ** 2).mean(axis=0)
    assert trained.log["brier_after"] == pytest.approx(brier)


@pytest.mark.parametrize("learner", LEARNERS)
def test_repeats_within_a_session_do_not_leak_into_out_of_fold_predictions(learner):
    base, repeats = world(), np.repeat(np.arange(150), 6)
    noise = np.random.default_rng(7).integers(2, size=(150, 1)).astype(float)[repeats]
    leaky = World(base.features.take(repeats), noise, noise, noise, repeats)
    predicted = leaky.train(learner=learner).out_of_fold.quality
    assert ((predicted - noise) ** 2).mean() > 0.23


def test_separable_requests_get_qualities_of_about_one_and_zero():
    dice, long = random.Random(0), np.arange(400) % 2 == 1
    features = features_of(*((long_prompt if flag else short_prompt)(dice) for flag in long))
    quality = np.column_stack((~long, np.ones(400)))
    predictor = World(features, quality, quality, quality + 9, np.arange(400)).train().predictor
    fresh = predictor.batch(features_of(*(f(dice) for f in (short_prompt, long_prompt) * 100)))
    assert fresh.quality == pytest.approx(np.tile([[1, 1], [0, 1]], (100, 1)), abs=0.03)
    assert fresh.novelty.max() < 1


@pytest.mark.parametrize("learner", LEARNERS)
def test_constant_requests_and_outcomes_are_predicted_as_they_are(learner):
    quality, tokens = np.tile([0.0, 0.6, 1.0], (240, 1)), np.tile([0.0, 7.0, 7.0], (240, 1))
    same = World(features_of(*["Hello"] * 240), quality, quality, tokens, np.arange(240))
    predicted = same.train(learner=learner).predictor.batch(
        features_of("Hello", "Quite other words, and rather more of them")
    )
    assert predicted.quality == pytest.approx(quality[:2], abs=0.01)
    assert predicted.out_tokens == pytest.approx(tokens[:2], abs=0.01)
    assert (predicted.novelty > 1).tolist() == [False, True]


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("sessions", [1, 3])
def test_a_handful_of_sessions_still_trains(learner, sessions):
    few = replace(world(240), sessions=np.arange(240) % sessions)
    trained = few.train(learner=learner)
    assert np.isfinite(trained.out_of_fold.quality).all()
    assert np.isfinite(error(trained.predictor)).all()


@pytest.mark.parametrize("learner", LEARNERS)
def test_one_grade_a_request_is_enough(learner):
    chosen = np.random.default_rng(7).integers(3, size=(1500, 1))
    logged = world(1500).hiding(chosen != np.arange(3))
    assert error(logged.train(learner=learner).predictor).max() < 0.2


def test_a_target_that_mostly_saw_easy_requests_is_not_trusted_on_hard_ones():
    full, fresh = world(3000), world(seed=1)
    explored = np.random.default_rng(7).random(3000) < 0.1
    chosen = np.where((full.chances[:, 0] > 0.5) != explored, 0, 2)
    logged = full.hiding((chosen[:, None] != np.arange(3)) & [True, False, True])
    logged = replace(logged, quality=logged.quality[:, ::2], out_tokens=logged.out_tokens[:, ::2])
    predicted = logged.train().predictor.batch(fresh.features).quality
    assert predicted[fresh.chances[:, 0] < 0.5, 0].mean() == pytest.approx(0.15, abs=0.08)


def test_a_target_with_few_grades_gains_from_the_others():
    sparse = world().hiding((np.arange(900) >= 60)[:, None] & [False, True, False])
    alone = replace(sparse, quality=sparse.quality[:, [1]], out_tokens=sparse.out_tokens[:, [1]])
    fresh = world(seed=1)
    by_itself = alone.train().predictor.batch(fresh.features).quality[:, 0] - fresh.chances[:, 1]
    assert error(sparse.train().predictor)[1] < np.sqrt((by_itself**2).mean())


def test_a_target_with_no_token_counts_is_never_free():
    tokens = world().out_tokens.copy()
    tokens[:, 0] = np.nan
    assert replace(world(), out_tokens=tokens).train().out_of_fold.out_tokens.min() > 10
    unknown = replace(world(), out_tokens=tokens * np.nan).train().out_of_fold.out_tokens
    assert unknown == pytest.approx(ASSUMED_OUTPUT_TOKENS)


def test_a_target_with_no_grades_is_refused():
    with pytest.raises(InputError, match="no graded"):
        world().hiding(np.array([True, False, False])).train()


def test_equal_inputs_give_equal_bytes_whatever_the_threads(trained, tmp_path):
    trained.predictor.save(tmp_path / "first")
    with threadpool_limits(2):
        world().train(learner=trained.log["learner"]).predictor.save(tmp_path / "second")
    first, second = (tmp_path / name / "model.safetensors" for name in ("first", "second"))
    assert first.read_bytes() == second.read_bytes()


def test_spread_shrinks_with_more_data():
    fresh = features_of(*(prompt(1, random.Random(seed)) for seed in range(50)))
    few, many = (world(n).train().predictor.batch(fresh, spread=True).spread for n in (240, 3000))
    assert 0 < many.mean() < few.mean() < 0.15


@pytest.mark.parametrize("learner", LEARNERS)
def test_workloads_are_recognised_one_at_a_time_and_in_a_batch(learner):
    def topics(of):
        return np.searchsorted([0.15, 0.5], of.chances[:, 0])

    trained, fresh = world().train(learner=learner, workload=topics(world())), world(seed=1)
    recognised = trained.predictor.batch(fresh.features).workload
    assert (recognised == topics(fresh)).mean() > 0.98
    assert (trained.out_of_fold.workload == topics(world())).mean() > 0.98
    assert trained.predictor.one(fresh.features.row(5)).workload == recognised[5]


def test_workloads_that_mean_nothing_do_not_spoil_the_predictions():
    noise = np.random.default_rng(0).integers(12, size=900)
    plain, labelled = (world().train(workload=each).predictor for each in (None, noise))
    assert error(labelled) == pytest.approx(error(plain), abs=0.005)
