import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from lrp.errors import BundleError
from lrp.features.types import Features
from lrp.model import boosting
from lrp.model.layout import lay_out
from lrp.model.predictor import load_predictor
from lrp.model.train import LEARNERS
from tests.model.world import features_of, prompt, world

FRESH = world(seed=1).features


@pytest.fixture(scope="module")
def trained():
    return world().train()


@pytest.fixture(scope="module", params=LEARNERS)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    world(300).train(learner=request.param, ensemble_size=3).predictor.save(folder)
    return folder


def test_one_request_and_a_batch_agree(folder):
    predictor = load_predictor(folder)
    rows = predictor.batch(FRESH, spread=True).rows()
    assert predictor.ensemble_size == 3
    for index in (0, 511, 512, 899):
        one = predictor.one(FRESH.row(index), spread=True)
        for single, batched in zip(one, rows[index], strict=True):
            assert single is batched or single == pytest.approx(batched, rel=1e-3, abs=1e-5)
    assert predictor.one(FRESH.row(0)).spread is None
    assert len(predictor.batch(features_of(), spread=True)) == 0


def test_predicting_loads_no_training_library(folder):
    script = (
        "import sys, pathlib; from lrp.model.predictor import load_predictor;"
        "import lrp.features.builder; load_predictor(pathlib.Path(sys.argv[1]));"
        "print({'lightgbm', 'scipy', 'sklearn', 'onnxruntime', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder], text=True) == "set()\n"


def test_trees_score_as_lightgbm_does(monkeypatch):
    forests, flatten = [], boosting._flatten
    monkeypatch.setattr(boosting, "_flatten", lambda made: forests.extend(made) or flatten(made))
    predictor = world(300).train(learner="lightgbm").predictor
    frame = lay_out(world(300).features, world(300).sessions, 42).frame
    theirs = forests[4].predict(frame.points(FRESH.embedding, FRESH.scalars))
    shifts = np.log(predictor.batch(FRESH).out_tokens[:, 1]) - theirs
    assert np.ptp(shifts) < 1e-4 < np.ptp(theirs)


def test_one_member_gives_no_spread():
    trained = world(300).train(ensemble_size=1)
    assert trained.out_of_fold.spread is None
    assert trained.predictor.one(FRESH.row(0), spread=True).spread is None


def test_a_model_of_a_later_format_is_refused(trained, tmp_path):
    trained.predictor.save(tmp_path)
    path = tmp_path / "model.safetensors"
    save_file(load_file(path) | {"format": np.array([99])}, path)
    with pytest.raises(BundleError, match="format 99"):
        load_predictor(tmp_path)


def test_novelty_and_topics_out_of_fold_are_like_those_of_fresh_requests(trained):
    held_out, fresh = trained.out_of_fold, trained.predictor.batch(FRESH)
    assert np.median(held_out.novelty) == pytest.approx(np.median(fresh.novelty), rel=0.1)
    assert (fresh.novelty > 1).mean() < 0.05
    shares = [np.bincount(p.topic, minlength=16) / len(p) for p in (held_out, fresh)]
    assert shares[0] == pytest.approx(shares[1], abs=0.05)


def test_another_kind_of_request_is_unfamiliar(trained):
    others = features_of("Write a poem about the sea.", "SELECT * FROM t WHERE a > 1", "你好,世界")
    assert trained.predictor.batch(others).novelty.min() > 1


def test_settings_that_training_never_saw_change_nothing(trained):
    text = prompt(1, random.Random(5))
    live = {"messages": text, "system": "Be brief. " * 900, "stream": True, "max_tokens": 10**6}
    plain, dressed = (trained.predictor.one(features_of(body).row(0)) for body in (text, live))
    assert plain == dressed


def test_a_new_system_prompt_changes_nothing_if_training_had_only_one():
    dice = random.Random(0)
    bodies = [{"system": "Be kind.", "messages": prompt(n % 3, dice)} for n in range(300)]
    predictor = replace(world(300), features=features_of(*bodies)).train().predictor
    asked = features_of(bodies[0], bodies[0] | {"system": "You are a pirate. " * 50})
    assert predictor.one(asked.row(0)) == predictor.one(asked.row(1))


def test_a_setting_far_outside_its_training_range_changes_little():
    dice = random.Random(0)
    bodies = [{"messages": prompt(n % 3, dice), "max_tokens": 100 + n % 50} for n in range(600)]
    quality = world().chances[[list(world().chances[:, 0]).index(c) for c in (0.9, 0.2, 0.1)] * 200]
    capped = replace(world(600), features=features_of(*bodies), quality=quality)
    text = prompt(1, dice)
    asked = features_of(*({"messages": text, "max_tokens": cap} for cap in (120, 10**9, None)))
    predicted = capped.train().predictor.batch(asked)
    assert np.ptp(predicted.quality, axis=0).max() < 0.05
    assert predicted.novelty.max() < 1


def test_nothing_of_one_sessions_words_is_kept(tmp_path):
    secret, base = features_of(*["zebra quartz umbrella violin"] * 30), world(300)
    quality = np.vstack((base.quality, np.ones((30, 3))))
    replace(
        base,
        features=Features.join([secret, base.features]),
        quality=quality,
        out_tokens=quality,
        sessions=np.append(np.zeros(30, int), base.sessions + 1),
    ).train().predictor.save(tmp_path)
    arrays = load_file(tmp_path / "model.safetensors")
    assert not np.isin(secret.grams, arrays["buckets"]).any()
    _, _, centre, scale = arrays["frame"][:, :384]
    texts = arrays["landmarks"][:, :384] / np.where(scale, scale, 1) + centre
    assert (texts @ secret.embedding[0]).max() < 0.35


def test_an_explanation_names_terms_and_points_the_right_way(trained):
    easy, hard = (features_of(prompt(topic, random.Random(1))).row(0) for topic in (0, 2))
    for row, sign in ((easy, 1), (hard, -1)):
        terms = trained.predictor.explain(row)
        name, contribution = terms[0][0]
        assert len(terms) == 3
        assert name.endswith("of the text")
        assert sign * contribution > 0
        assert {"size of the task", "streaming"} & dict(terms[0]).keys() == {"size of the task"}
