import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import lrp
from lrp.features.spec import EmbeddingSpec
from tests.support.workloads import easy_and_hard, write_table

CHANCES = {"cheap": (1.0, 0.1), "strong": (1.0, 0.9)}


@pytest.fixture(autouse=True)
def _own_spool(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("LRP_LEDGER", raising=False)


@pytest.fixture(scope="session")
def graded_table(tmp_path_factory):
    rows = easy_and_hard(2000, chances=CHANCES)
    return write_table(tmp_path_factory.mktemp("graded") / "outcomes.csv", rows)


@pytest.fixture(scope="session")
def word_vectors(tmp_path_factory):
    """A tiny model2vec model: the hashed embedding would make a policy unfit for promotion."""
    folder = tmp_path_factory.mktemp("vectors")
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(special_tokens=["[UNK]"], min_frequency=20)
    tokenizer.train_from_iterator([row["prompt"] for row in easy_and_hard(200)], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    vectors = np.random.default_rng(0).normal(size=(tokenizer.get_vocab_size(), 16))
    save_file({"embeddings": vectors.astype(np.float32)}, folder / "model.safetensors")
    return EmbeddingSpec(model=folder)


@pytest.fixture(scope="session")
def fit_policy(tmp_path_factory, graded_table, word_vectors, prices_file):
    def fit(outcomes=graded_table, **options):
        usual = {"prices": prices_file, "anchor": "strong", "embedding": word_vectors}
        return lrp.fit(
            outcomes, tmp_path_factory.mktemp("fit") / "policy", **usual | options
        ).folder

    return fit


@pytest.fixture(scope="session")
def good(fit_policy):
    """Passes every gate: easy requests go to `cheap`, and hard ones to `strong`."""
    return fit_policy(floor=0.8)


@pytest.fixture(scope="session")
def other(fit_policy):
    """Another bundle that passes every gate."""
    return fit_policy(floor=0.8, ensemble_size=1)


@pytest.fixture(scope="session")
def stingy(good, tmp_path_factory):
    """Sends everything to `cheap`, and so fails gates."""
    folder = shutil.copytree(good, tmp_path_factory.mktemp("stingy") / "policy")
    return lrp.tune(folder, floor=0.0).folder


@pytest.fixture
def copy_of(tmp_path):
    return lambda folder, name="copy": shutil.copytree(folder, tmp_path / name)
