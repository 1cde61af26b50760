import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer

import lrp
from lrp.dialects.request import read_request
from lrp.errors import ConfigError, InputError
from lrp.features.builder import Featurizer
from lrp.features.devices import check_same_device, choose_device
from lrp.features.spec import EmbeddingSpec
from tests.support.encoders import VOCABULARY, default_source, write_tiny_encoder
from tests.support.workloads import long_prompt, short_and_long, short_prompt, write_table

SENTENCES = [
    "How do I bake bread?",
    "A recipe for a sourdough loaf",
    "Prove that a group is cyclic",
]
no_gpu = pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="a GPU is present"
)


def embed(featurizer, texts):
    return featurizer.batch([read_request(text) for text in texts]).embedding


def test_the_table_is_made_once_with_a_progress_bar(encoder, capsys):
    first = Featurizer.open(EmbeddingSpec(model=encoder))
    assert "Making the token table" in capsys.readouterr().err
    assert Featurizer.open(EmbeddingSpec(model=encoder)).fingerprint == first.fingerprint
    assert capsys.readouterr().err == ""


def test_a_model_may_be_a_folder_a_file_or_a_hub_layout(encoder, tmp_path):
    write_tiny_encoder(tmp_path / "onnx")
    (tmp_path / "onnx" / "tokenizer.json").rename(tmp_path / "tokenizer.json")
    specs = [
        EmbeddingSpec(model=encoder),
        EmbeddingSpec(model=tmp_path),
        EmbeddingSpec(model=tmp_path / "onnx" / "model.onnx", tokenizer=encoder / "tokenizer.json"),
    ]
    assert len({Featurizer.open(spec).fingerprint for spec in specs}) == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.onnx").unlink(), "holds none of"),
        (lambda folder: (folder / "model.onnx").write_text("no"), "not a self-contained ONNX"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "--tokenizer"),
        (lambda folder: folder.rename(folder.with_name("moved")), "does not exist"),
    ],
)
def test_a_broken_model_names_the_cause(tmp_path, damage, message):
    damage(write_tiny_encoder(tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        Featurizer.open(EmbeddingSpec(model=tmp_path / "model"))


def test_a_length_that_the_encoder_cannot_read_is_refused_at_once(encoder):
    with pytest.raises(InputError, match="--max-seq-len"):
        Featurizer.open(EmbeddingSpec("onnxruntime", encoder, max_seq_len=600))


def test_a_failed_download_says_what_else_to_do(tmp_path):
    script = "from lrp.features.builder import *; Featurizer.open(EmbeddingSpec())"
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert "InputError: Could not download" in done.stderr
    assert "--embedding-model" in done.stderr


def test_a_short_window_keeps_both_ends_of_the_task_before_any_context(encoder):
    featurizer = Featurizer.open(EmbeddingSpec("onnxruntime", encoder, max_seq_len=6))
    long = {"system": "weather", "messages": "what is " + "code " * 50 + "this proof"}
    assert np.array_equal(*embed(featurizer, [long, "what is this proof"]))


def test_the_default_transformer_knows_meaning():
    default_source("onnxruntime")
    bread, loaf, group = embed(Featurizer.open(EmbeddingSpec("onnxruntime")), SENTENCES)
    assert bread @ loaf > bread @ group + 0.3


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "weights-and-mapping"])
def test_a_model2vec_folder_gives_that_models_similarities(encoder, tmp_path, packed):
    model2vec, random = pytest.importorskip("model2vec"), np.random.default_rng(0)
    size = len(VOCABULARY)
    extras = {"weights": random.uniform(0.5, 2, size), "token_mapping": np.arange(size) % 40}
    model = model2vec.StaticModel(
        random.normal(size=(40 if packed else size, 24)).astype(np.float32),
        Tokenizer.from_file(str(encoder / "tokenizer.json")),
        normalize=True,
        **(extras if packed else {}),
    )
    model.save_pretrained(tmp_path / "model")
    texts = ["what is this", "review this code", "theorem proof for bugs"]
    ours = embed(Featurizer.open(EmbeddingSpec(model=tmp_path / "model")), texts)[:, :32]
    theirs = model.encode(texts)
    assert ours @ ours.T == pytest.approx(theirs @ theirs.T, abs=0.02)


def test_other_weights_are_not_taken_for_a_table(encoder, tmp_path):
    save_file({"encoder.weight": np.ones((2, 2))}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="sentence-transformers"):
        Featurizer.open(EmbeddingSpec(model=tmp_path, tokenizer=encoder))


@pytest.mark.slow
def test_sentence_transformers_train_and_serve_alike(tmp_path):
    pytest.importorskip("sentence_transformers")
    default_source("onnxruntime")
    featurizer = Featurizer.open(EmbeddingSpec("sentence-transformers", batch_size=8))
    vectors = embed(featurizer, SENTENCES)
    featurizer.save(tmp_path / "embed")
    serving = Featurizer.load(tmp_path / "embed")
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3
    assert serving.fingerprint == featurizer.fingerprint
    assert serving.one(read_request(SENTENCES[0])).embedding == pytest.approx(vectors[0], abs=1e-5)
    assert {path.suffix for path in tmp_path.rglob("*.*")} <= {".json", ".safetensors", ".txt"}


@pytest.mark.parametrize("backend", ["static", "onnxruntime"])
def test_a_policy_fitted_on_a_local_encoder_routes(backend, encoder, prices_file, tmp_path):
    table = write_table(tmp_path / "outcomes.csv", short_and_long(300))
    spec = EmbeddingSpec(backend, encoder)
    policy = lrp.fit(table, tmp_path / "out", prices=prices_file, floor=0.8, embedding=spec).load()
    assert [policy.route(p).model for p in (short_prompt(), long_prompt())] == ["cheap", "strong"]


@pytest.mark.parametrize(
    ("asked", "offered", "expected"),
    [
        ("cpu", ["cuda"], ("cpu", 0)),
        ("auto", ["rocm", "cuda"], ("cuda", 0)),
        ("auto", ["rocm"], ("rocm", 0)),
        ("cuda:2", ["cuda"], ("cuda", 2)),
    ],
)
def test_the_device_is_the_one_asked_for(asked, offered, expected):
    assert choose_device(asked, offered, strict=True, cure="") == expected


@no_gpu
@pytest.mark.parametrize("backend", ["static", "onnxruntime"])
@pytest.mark.parametrize("device", ["cuda:0", "rocm"])
def test_a_missing_gpu_is_a_warning_or_if_strict_an_error(
    backend, device, encoder, tmp_path, caplog
):
    Featurizer.open(EmbeddingSpec(backend, encoder)).save(tmp_path / "embed")
    assert Featurizer.load(tmp_path / "embed", device=device).device == "cpu"
    assert "would run on the CPU" in caplog.text
    with pytest.raises(ConfigError, match="would run on the CPU"):
        Featurizer.load(tmp_path / "embed", device=device, strict_device=True)


def test_strict_serving_needs_the_device_class_of_training():
    with pytest.raises(ConfigError, match="trained on cuda"):
        check_same_device("cuda", "cpu", strict=True)


@pytest.mark.parametrize("wrong", [{"backend": "bert"}, {"max_seq_len": 0}, {"device": "tpu"}])
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ConfigError, match=str(*wrong.values())):
        Featurizer.open(EmbeddingSpec(**{"backend": "synthetic", **wrong}))
