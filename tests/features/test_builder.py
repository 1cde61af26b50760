import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lrp.dialects.request import read_request
from lrp.errors import BundleError
from lrp.features.builder import FEATURE_VERSION, Featurizer
from lrp.features.embedder import SETUP_WIDTH
from lrp.features.scalars import SCALAR_NAMES
from lrp.features.spec import EmbeddingSpec
from tests.support.encoders import write_tiny_encoder

REQUESTS = [
    read_request(body)
    for body in (
        "What is 17 plus 26?",
        "",
        "Review this code for bugs.\n" + "def f(x): return x\n" * 900,
        {"system": "Be brief.", "messages": "Привет, 世界"},
        ["Prove the theorem.", {"role": "assistant", "content": "Shall I?"}, "Yes."],
    )
]


@pytest.fixture(params=["synthetic", "static", "onnxruntime"])
def featurizer(request, encoder):
    return Featurizer.open(EmbeddingSpec(request.param, encoder))


@pytest.fixture(params=["synthetic", "static"])
def fast(request, encoder):
    return Featurizer.open(EmbeddingSpec(request.param, encoder))


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def cosine(featurizer, first, second):
    a, b = (featurizer.one(read_request(body)).embedding for body in (first, second))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_training_and_serving_build_the_same_features(featurizer, tmp_path):
    trained = featurizer.batch(REQUESTS)
    featurizer.save(tmp_path / "embed")
    serving = Featurizer.load(tmp_path / "embed")
    assert serving.fingerprint == featurizer.fingerprint
    assert all(same(trained.row(i), serving.one(request)) for i, request in enumerate(REQUESTS))
    assert len(serving.feature_names) == trained.embedding.shape[1] + trained.scalars.shape[1]


def test_a_saved_featurizer_needs_neither_the_model_nor_the_cache(tmp_path, cache):
    model = write_tiny_encoder(tmp_path / "model")
    Featurizer.open(EmbeddingSpec(model=model)).save(tmp_path / "embed")
    shutil.rmtree(model)
    shutil.rmtree(cache)
    assert Featurizer.load(tmp_path / "embed").one(REQUESTS[0]).embedding.any()


def test_another_model_has_another_fingerprint(encoder, tmp_path):
    models = encoder, write_tiny_encoder(tmp_path / "other", seed=1)
    assert len({Featurizer.open(EmbeddingSpec(model=m)).fingerprint for m in models}) == 2


def test_features_of_another_version_are_refused(tmp_path):
    Featurizer.open(EmbeddingSpec("synthetic")).save(tmp_path)
    path = tmp_path / "featurizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"feature_version": 999}))
    with pytest.raises(BundleError, match="feature version 999"):
        Featurizer.load(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_features_change_only_with_their_version(fast, version):
    """Bundles in the field depend on these numbers. To change one, raise FEATURE_VERSION."""
    rows = (fast if version == FEATURE_VERSION else fast.finding_by(None)).batch(REQUESTS)
    summary = int(rows.grams.sum()), round(float(rows.scalars.sum()))
    assert (
        summary
        == {
            "synthetic": (7150919, 41814),
            "static": (7654622, 41816),
        }[fast.kind]
    )
    if fast.kind == "synthetic":
        assert (rows.embedding @ np.arange(384)).sum() == pytest.approx(-702.719, abs=0.01)


def test_rows_can_be_taken_in_any_order(fast):
    rows = fast.batch(REQUESTS)
    assert same(rows.take([3, 1, 0]).row(2), rows.row(0))
    assert same(rows.take(np.arange(5) > 1).row(1), rows.row(3))
    assert same(rows.span(2, 99).row(2), rows.row(4))
    assert len(fast.batch([])) == len(rows.take(np.zeros(5, bool))) == 0


def test_threads_get_the_same_features(featurizer):
    requests = [read_request(f"word{number} " * 30) for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert all(
            map(same, list(pool.map(featurizer.one, requests)), map(featurizer.one, requests))
        )


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(task=st.text(st.characters(), max_size=80), system=st.text(max_size=20))
def test_any_text_gives_finite_features(featurizer, task, system):
    row = featurizer.one(read_request({"system": system, "messages": task}))
    assert np.isfinite(row.embedding).all()
    assert (row.scalars >= 0).all()
    assert (np.diff(row.grams) > 0).all()


def test_a_system_prompt_does_not_move_the_task(fast):
    plain, framed = (
        fast.one(read_request({"system": system, "messages": "What is 17 plus 26?"}))
        for system in ("", "Review this code for bugs. " * 200)
    )
    assert np.array_equal(plain.embedding[:-SETUP_WIDTH], framed.embedding[:-SETUP_WIDTH])
    assert np.array_equal(plain.grams, framed.grams)
    assert framed.embedding[-SETUP_WIDTH:].any()


def test_history_decides_a_short_reply_and_not_a_full_request(fast):
    proof, full = "theorem proof", "what is the weather for this recipe " * 8
    earlier = [proof, {"role": "assistant", "content": "proof"}]
    assert cosine(fast, [*earlier, "is this"], proof) > 0.6 > cosine(fast, "is this", proof)
    assert cosine(fast, [*earlier, full], full) > 0.95


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("Why? How?", "question_mark_count", 2),
        ("```py\nx\n```", "code_fence_count", 2),
        ("see https://a.example/b", "url_count", 1),
        ("{ab}", "json_brace_ratio", 0.5),
        ("abc\nde", "first_line_chars", 3),
        ("abc\nde", "last_line_chars", 2),
        ("abcd", "first_line_chars", 4),
        ("привет, a", "lang_id", 3),
        ("123", "lang_id", 0),
    ],
)
def test_scalars_count_what_they_name(text, name, expected):
    row = Featurizer.open(EmbeddingSpec("synthetic")).one(read_request(text))
    assert row.scalars[SCALAR_NAMES.index(name)] == expected
