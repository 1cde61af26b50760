"""Embedding models for tests: a tiny real ONNX encoder, and the default model."""

import json
import string

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from lrp.errors import InputError
from lrp.features.sources import find_source
from lrp.features.spec import EmbeddingSpec

WORDS = "what is plus review this code for bugs def return theorem proof weather recipe"
PIECES = string.ascii_lowercase + string.digits
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]"),
    *WORDS.split(),
    *PIECES,
    *string.punctuation,
    *(f"##{piece}" for piece in PIECES),
]
POSITIONS = 512


def tiny_tokenizer():
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": token, "special": True, **flags}
            for index, token in enumerate(VOCABULARY[:4])
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": True,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: index for index, token in enumerate(VOCABULARY)},
        },
    }


def write_tiny_encoder(folder, *, seed=0, width=48):
    """Write `model.onnx` and `tokenizer.json`, and return the folder. It reads 512 tokens."""
    random = np.random.default_rng(seed)
    weights = {
        "words": random.normal(size=(len(VOCABULARY), width)).astype(np.float32),
        "places": random.normal(scale=0.1, size=(POSITIONS + 1, width)).astype(np.float32),
        "axis": np.array(1),
    }
    nodes = [
        helper.make_node("Gather", ["words", "input_ids"], ["word"]),
        helper.make_node("CumSum", ["attention_mask", "axis"], ["position"]),
        helper.make_node("Gather", ["places", "position"], ["place"]),
        helper.make_node("Add", ["word", "place"], ["sum"]),
        helper.make_node("Tanh", ["sum"], ["hidden"]),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "tokens"])
            for name in ("input_ids", "attention_mask")
        ],
        [helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["batch", "tokens", width])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    folder.mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    (folder / "tokenizer.json").write_text(json.dumps(tiny_tokenizer()))
    return folder


def default_source(backend):
    """Return the default model's files, or skip the test."""
    try:
        return find_source(EmbeddingSpec(backend))
    except InputError:
        pytest.skip("needs the default embedding model, which could not be downloaded")
