"""Text to tokens, n-grams and a vector: what every backend provides, and the default one."""

import json
import string
import unicodedata
from abc import ABC, abstractmethod
from array import array
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load
from tokenizers import Tokenizer

from lrp.dialects.request import Request, split_context
from lrp.errors import InputError
from lrp.features.types import GRAM_BITS, Ids, Singles

# The setup (system prompt and tools) has coordinates of its own, so that it neither drowns the
# task nor moves it, and is ignored by a model that was trained with none.
SETUP_WIDTH, SETUP_WEIGHT = 32, 0.5
# Earlier turns weigh as much as a task of this many tokens: they decide "Yes, do that", and
# hardly touch a request that speaks for itself.
_HISTORY_TOKENS = 8
# A request's first words tend to say what kind of task it is.
_OPENING_TOKENS, _OPENING_WIDTH, _OPENING_WEIGHT = 24, 32, 0.35

_REMEMBERED_WORDS = 100_000
_LONGEST_WORD = 32
# After these, `str.split` cuts where BERT does: it drops the controls that Python takes for spaces.
_RESPACED = [(mark, f" {mark} ") for mark in string.punctuation]
_RESPACED += [(control, "") for control in "\v\f\x1c\x1d\x1e\x1f\x85"]
_PLAIN_ASCII = bytes(range(0x20, 0x7F)) + b"\t\n\r"

_SHIFT = np.uint32(32 - GRAM_BITS)
# Multiply-shift hashing: odd factors, and the high bits of the product.
_FIRST, _SECOND = np.uint32(0x9E3779B1), np.uint32(0x85EBCA6B)


class Embedder(ABC):
    """Turns a request into a vector, and into the token ids from which n-grams are made.

    Attributes:
        fast: Whether one request takes well under a millisecond.
    """

    fast: ClassVar[bool] = False
    width: int
    device = "cpu"

    @abstractmethod
    def read(self, request: Request) -> tuple[Singles, Ids]:
        """Return the embedding of the request and the token ids of its task."""

    def read_many(self, requests: Sequence[Request]) -> list[tuple[Singles, Ids]]:
        """Return what `read` does for each request."""
        return [self.read(request) for request in requests]


class StaticEmbedder(Embedder):
    """Sums the rows of a text's distinct tokens. A telling token has a longer row."""

    fast = True

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._tokens = Tokens(files["tokenizer.json"])
        self._table = load(files["table.safetensors"])["table"]
        if self._tokens.size > len(self._table):
            raise InputError(
                f"The tokenizer has {self._tokens.size} tokens, but the embedding model has "
                f"{len(self._table)}. Give the model's own tokenizer."
            )
        self.width = self._table.shape[1] + _OPENING_WIDTH + SETUP_WIDTH
        self._no_setup = np.zeros(SETUP_WIDTH, np.float32)
        self._ones = np.ones(len(self._table) + _OPENING_TOKENS, np.float32)

    def read(self, request: Request) -> tuple[Singles, Ids]:
        ids = self._tokens.ids(request.task)
        return self._vector(request, ids), ids

    def read_many(self, requests: Sequence[Request]) -> list[tuple[Singles, Ids]]:
        # One step at a time, so that each keeps its own tables in the processor's cache.
        ids = [self._tokens.ids(request.task) for request in requests]
        return list(zip(map(self._vector, requests, ids), ids, strict=True))

    def _vector(self, request: Request, ids: Ids) -> Singles:
        task = scaled(self._sum(distinct(ids.astype(np.int32))))
        opening = scaled(self._sum(ids[:_OPENING_TOKENS])[:_OPENING_WIDTH], _OPENING_WEIGHT)
        setup, history = split_context(request.context)
        if history:
            task = with_history(task, self._embed(history), len(ids))
        fixed = scaled(self._embed(setup)[:SETUP_WIDTH], SETUP_WEIGHT) if setup else self._no_setup
        return np.concatenate((task, opening, fixed))

    def _embed(self, text: str) -> Singles:
        return self._sum(distinct(self._tokens.ids(text).astype(np.int32)))

    def _sum(self, ids: NDArray[Any]) -> Singles:
        total: Singles = self._ones[: len(ids)].dot(self._table.take(ids, 0).astype(np.float32))
        return total


def scaled(vector: Singles, length: float = 1.0) -> Singles:
    """Scale a vector in place to a length; zero stays zero."""
    vector *= length * max(float(vector.dot(vector)), 1e-24) ** -0.5
    return vector


def with_history(task: Singles, history: Singles, task_tokens: int) -> Singles:
    """Return the unit vector of a task as it follows on from earlier turns."""
    weight = _HISTORY_TOKENS / max(task_tokens, _HISTORY_TOKENS / 2)
    return scaled(scaled(task) + scaled(history, weight))


class Tokens:
    """A Hugging Face tokenizer with no padding or truncation. Thread-safe.

    `tokenizers` 0.x and 1.x give the same ids. A special token in a text is read as plain text.
    """

    def __init__(self, source: bytes) -> None:
        try:
            definition = json.loads(source) | {"padding": None, "truncation": None}
            added = [token for token in definition["added_tokens"] if not token["special"]]
            tokenizer: Any = Tokenizer.from_str(json.dumps(definition | {"added_tokens": added}))
        except Exception:  # the library raises the base class
            raise InputError("The tokenizer is not a Hugging Face tokenizer.json file.") from None
        self._compiled = hasattr(tokenizer, "compile")
        self._tokenizer = tokenizer.compile() if self._compiled else tokenizer
        self.size: int = self._tokenizer.get_vocab_size()
        normalizer, splitter = (definition.get(k) or {} for k in ("normalizer", "pre_tokenizer"))
        is_bert = normalizer.get("clean_text") and splitter.get("type") == "BertPreTokenizer"
        self._words: _Words | None = None
        self._unnormalised: Any = None
        if is_bert and not added and self._compiled:
            self._lowercase = tokenizer.normalizer.lowercase
            tokenizer.normalizer = None
            self._unnormalised = tokenizer.compile()
        elif is_bert and not added:
            self._words = _Words(tokenizer)

    def ids(self, text: str) -> Ids:
        """Return the ids of a text, without the special tokens that frame it."""
        if self._words is not None:
            return self._words.ids(text)
        tokenizer = self._tokenizer
        # BERT's normaliser takes two thirds of the time of 1.x, and seldom has much to do.
        if self._unnormalised is not None and is_plain(data := text.encode()):
            tokenizer, text = self._unnormalised, data.lower().decode() if self._lowercase else text
        encoding = tokenizer.encode(text, add_special_tokens=False)
        ids = np.from_dlpack(encoding.ids_dlpack) if self._compiled else encoding.ids
        return np.asarray(ids, np.int64)

    def frame(self) -> tuple[list[int], list[int]]:
        """Return the special tokens that an encoder expects before and after a text."""
        framed, bare = list(self._tokenizer.encode("a").ids), self.ids("a").tolist()
        start = framed.index(bare[0])
        return framed[:start], framed[start + len(bare) :]


class _Words(dict[str, bytes]):
    """The packed ids of recent words, for a BERT tokenizer, which reads each word by itself.

    LiteLLM and transformers need `tokenizers` 0.x, which spends most of its time on offsets that
    we never read. Going word by word is about ten times faster, and gives the same ids.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._model = tokenizer, tokenizer.model
        self._lowercase = tokenizer.normalizer.lowercase

    def ids(self, text: str) -> Ids:
        for old, new in _RESPACED:
            if old in text:
                text = text.replace(old, new)
        return np.frombuffer(b"".join(map(self.__getitem__, text.split())), np.int64)

    def __missing__(self, word: str) -> bytes:
        if word.isascii() and word.isalnum():
            pieces = self._model.tokenize(word.lower() if self._lowercase else word)
            ids = [piece.id for piece in pieces]
        else:
            ids = self._tokenizer.encode(word, add_special_tokens=False).ids
        packed = array("q", ids).tobytes()
        if len(word) <= _LONGEST_WORD:
            if len(self) >= _REMEMBERED_WORDS:
                self.clear()
            self[word] = packed
        return packed


def is_plain(text: bytes) -> bool:
    """Return whether, in this UTF-8 text, BERT's normaliser would change only ASCII capitals."""
    others = text.translate(None, _PLAIN_ASCII)
    return not others or _plain_characters().issuperset(others.decode())


@cache
def _plain_characters() -> frozenset[str]:
    """Return signs and small letters with no accent, on which Unicode's versions agree."""
    return frozenset(
        character
        for character in map(chr, range(0x80, 0x3000))
        if (kind := unicodedata.category(character)).startswith(("P", "S", "Ll", "No"))
        and unicodedata.ucd_3_2_0.category(character) == kind
        and unicodedata.normalize("NFD", character.lower()) == character
    )


def grams_of(ids: Ids) -> NDArray[np.int32]:
    """Return the distinct hash buckets of the tokens and of each pair of neighbours."""
    tokens = ids.astype(np.uint32)
    keys = np.concatenate((tokens, tokens[:-1] * _SECOND + tokens[1:]))
    keys *= _FIRST
    keys >>= _SHIFT
    return distinct(keys.view(np.int32))


def distinct(values: NDArray[np.int32]) -> NDArray[np.int32]:
    """Sort in place and drop repeats; on short arrays this is several times `np.unique`'s speed."""
    values.sort()
    first = np.empty(len(values), np.bool_)
    first[:1] = True
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return values.take(first.nonzero()[0])
