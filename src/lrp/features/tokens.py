"""Text to token ids."""

import json

import numpy as np
from tokenizers import Tokenizer

from lrp.errors import InputError
from lrp.features.types import Ids


class Tokens:
    """A Hugging Face tokenizer with no padding or truncation, under `tokenizers` 0.x or 1.x."""

    def __init__(self, source: bytes) -> None:
        self.source = source
        try:
            definition = json.loads(source) | {"padding": None, "truncation": None}
            tokenizer = Tokenizer.from_str(json.dumps(definition))
        except Exception:  # the library raises the base class
            raise InputError("The tokenizer is not a Hugging Face tokenizer.json file.") from None
        self._compiled = hasattr(tokenizer, "compile")
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self.size: int = self._tokenizer.get_vocab_size()

    def ids(self, text: str) -> Ids:
        """Return the ids of a text, without the special tokens that frame it."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        if self._compiled:
            return np.from_dlpack(encoding.ids_dlpack)
        return np.array(encoding.ids, np.int64)

    def frame(self) -> tuple[list[int], list[int]]:
        """Return the special tokens that an encoder expects before and after a text."""
        framed, bare = list(self._tokenizer.encode("a").ids), self.ids("a").tolist()
        start = framed.index(bare[0])
        return framed[:start], framed[start + len(bare) :]
