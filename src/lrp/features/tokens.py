"""Text to token ids."""

import json
from array import array
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from lrp.errors import InputError
from lrp.features.types import Ids

_REMEMBERED_WORDS = 50_000
_LONGEST_WORD = 40


class Tokens:
    """A Hugging Face tokenizer with no padding or truncation. Thread-safe.

    `tokenizers` 0.x and 1.x give the same ids. LiteLLM and transformers need 0.x, which is ten
    times slower, so there the ids of recent words are remembered where that changes nothing.
    """

    def __init__(self, source: bytes) -> None:
        try:
            definition = json.loads(source) | {"padding": None, "truncation": None}
            tokenizer: Any = Tokenizer.from_str(json.dumps(definition))
        except Exception:  # the library raises the base class
            raise InputError("The tokenizer is not a Hugging Face tokenizer.json file.") from None
        self._compiled = hasattr(tokenizer, "compile")
        self._tokenizer = tokenizer.compile() if self._compiled else tokenizer
        self._by_word = _reads_words_apart(definition)
        self._words: dict[str, bytes] = {}
        self.size: int = self._tokenizer.get_vocab_size()

    def ids(self, text: str) -> Ids:
        """Return the ids of a text, without the special tokens that frame it."""
        if self._compiled:
            return np.from_dlpack(self._tokenizer.encode(text, add_special_tokens=False).ids_dlpack)
        if not self._by_word:
            return np.array(self._tokenizer.encode(text, add_special_tokens=False).ids, np.int64)
        words, known = text.replace("\n", " ").split(" "), self._words
        pieces: list[Any] = list(map(known.get, words))
        if None in pieces:
            found = self._learn([w for w, ids in zip(words, pieces, strict=True) if ids is None])
            pieces = list(map(found.get, words, pieces))
        return np.frombuffer(b"".join(pieces), np.int64)

    def _learn(self, words: list[str]) -> dict[str, bytes]:
        words = list(dict.fromkeys(words))
        encoding = self._tokenizer.encode(words, is_pretokenized=True, add_special_tokens=False)
        ids = [array("q") for _ in words]
        for place, token in zip(encoding.word_ids, encoding.ids, strict=True):
            ids[place].append(token)
        found = dict(zip(words, map(bytes, ids), strict=True))
        if len(self._words) > _REMEMBERED_WORDS:
            self._words = {}
        self._words.update({word: ids for word, ids in found.items() if len(word) <= _LONGEST_WORD})
        return found

    def frame(self) -> tuple[list[int], list[int]]:
        """Return the special tokens that an encoder expects before and after a text."""
        framed, bare = list(self._tokenizer.encode("a").ids), self.ids("a").tolist()
        start = framed.index(bare[0])
        return framed[:start], framed[start + len(bare) :]


def _reads_words_apart(definition: dict[str, Any]) -> bool:
    """Say whether a text's ids are just those of its words, as in the BERT family."""
    stages = [(definition.get(name) or {}).get("type") for name in ("normalizer", "pre_tokenizer")]
    added = [token["content"] for token in definition.get("added_tokens") or ()]
    return stages == ["BertNormalizer", "BertPreTokenizer"] and all(t.split() == [t] for t in added)
