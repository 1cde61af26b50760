import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from lrp.errors import InputError
from lrp.features import embedder
from lrp.features.embedder import Tokens, is_plain
from tests.support.encoders import VOCABULARY, default_source, tiny_tokenizer

PLAIN = " \t\n\raZ9#.\u2019\u00b0\u03c0\u03c2\u00df\u2264"
AWKWARD = " \t\n\r\v\f\x00\x1c\x1f\x85\xa0\u2028\u3000\u0301\ufffdéÉİΣς中文#.'-[]aB1"


@pytest.fixture(scope="module")
def ours_and_library():
    source = default_source("onnxruntime").tokenizer.read_bytes()
    bare = json.loads(source) | {"padding": None, "truncation": None, "added_tokens": []}
    library = Tokenizer.from_str(json.dumps(bare))
    return Tokens(source), library.compile() if hasattr(library, "compile") else library


@given(st.text(AWKWARD, max_size=40) | st.text(PLAIN, max_size=40) | st.text(max_size=200))
def test_any_text_gets_the_ids_that_the_library_gives(ours_and_library, text):
    ours, library = ours_and_library
    expected = library.encode(text, add_special_tokens=False).ids
    assert ours.ids(text).tolist() == expected
    assert ours.ids(text).tolist() == expected


def test_plain_text_has_the_same_ids_without_the_normaliser(ours_and_library):
    source = json.loads(default_source("onnxruntime").tokenizer.read_bytes())
    changes = {"padding": None, "truncation": None, "added_tokens": [], "normalizer": None}
    unnormalised, library = Tokens(json.dumps(source | changes).encode()), ours_and_library[1]
    plain = [chr(code) for code in range(0xD800) if is_plain(chr(code).encode())]
    assert set("Az9\n\u2019\u00b0\u03c0") < set(plain)
    for character in plain:
        text = f"The{character}end {character}"
        expected = library.encode(text, add_special_tokens=False).ids
        assert unnormalised.ids(text.encode().lower().decode()).tolist() == expected


def test_a_text_cannot_inject_a_special_token():
    ids = Tokens(json.dumps(tiny_tokenizer()).encode()).ids("what [SEP] is")
    assert VOCABULARY.index("[SEP]") not in ids


def test_forgetting_words_changes_no_id(monkeypatch):
    text = " ".join(f"w{number}" for number in range(50))
    source = json.dumps(tiny_tokenizer()).encode()
    expected = Tokens(source).ids(text).tolist()
    monkeypatch.setattr(embedder, "_REMEMBERED_WORDS", 7)
    assert Tokens(source).ids(text).tolist() == expected


def test_a_tokenizer_of_another_family_reads_the_whole_text():
    definition = tiny_tokenizer() | {"pre_tokenizer": {"type": "WhitespaceSplit"}}
    ids = Tokens(json.dumps(definition).encode()).ids("what is,")
    assert [VOCABULARY[index] for index in ids] == ["what", "[UNK]"]


@pytest.mark.parametrize("source", [b"", b"[]", b"{}", b"\xff"])
def test_another_kind_of_file_is_refused(source):
    with pytest.raises(InputError, match=r"tokenizer\.json"):
        Tokens(source)
