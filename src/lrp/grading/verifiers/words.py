"""Compare short texts: names, labels, yes or no, and the letter of an option."""

import re
import unicodedata
from dataclasses import dataclass
from difflib import SequenceMatcher

from lrp.grading.verifiers.statements import DOUBT
from lrp.grading.verifiers.values import unwrapped

YES = ("yes", "true", "correct", "right", "yeah", "yep", "sure", "indeed", "y", "t", "1")
NO = ("no", "false", "incorrect", "wrong", "nope", "never", "n", "f", "0")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_ARTICLES = ("the", "a", "an", "of")
_NEGATED = re.compile(r"(?:not |non[- ]?)(.{4,})")
_MAYBE_NEGATED = re.compile(r"(?:no |un|in|ir|im|il|dis)(.{4,})")  # "inflammable" is not
_OPTION = re.compile(r"(?i:option |choice )?\(?([A-Za-z])(?:\)?|[).:]\**\s+([^\n]*))")
_LETTER = re.compile(r"\b[A-Z]\b")
_SYMBOL = re.compile(r"\(?(?:[A-Z][a-z]?){1,3}\)?")
_ALIKE = 0.6


@dataclass(frozen=True, repr=False)
class ExpectedWords:
    """A name or a label. With `presume`, a phrase that differs from it in one word fails."""

    wanted: str
    presume: bool
    numeric = False

    def compare(self, text: str) -> bool | None:
        wanted, given = _plain(self.wanted), _plain(text)
        if wanted.casefold() == given.casefold():
            # Co is not CO, nor -a the same as -A.
            symbol = len(wanted) < 3 or re.search(r"(?:^|\s)-\w", wanted)
            return None if symbol and given not in (wanted, wanted.capitalize()) else True
        wanted, given = wanted.casefold(), given.casefold()
        if _opposed(_NEGATED, wanted, given):
            return False
        if self.presume and _opposed(_MAYBE_NEGATED, wanted, given):
            return False
        ours, theirs = _tokens(wanted), _tokens(given)
        if len(ours) != len(theirs) or len(ours) < 2 or sorted(ours) == sorted(theirs):
            return None
        if re.sub(r"\d", "0", wanted) == re.sub(r"\d", "0", given):
            return False  # another date, code or version, written in the same way
        changed = [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]]
        swapped = len(changed) == 1 and "".join(changed[0]).isalpha() and not _alike(*changed[0])
        same_surname = self.wanted.istitle() and ours[-1] == theirs[-1]
        return False if self.presume and swapped and not same_surname else None

    def is_mentioned(self, text: str) -> bool:
        return _plain(self.wanted).casefold() in text.casefold()

    def is_absent(self, text: str) -> bool:
        ours, theirs = _tokens(self.wanted), _tokens(text)
        if not ours or self.is_mentioned(text) or _scripts(text) - _scripts(self.wanted):
            return False
        if re.search(r"\d", text) and (len(theirs) < 4 or re.search(r"\d", self.wanted)):
            return False  # a formula, or a date or an amount in another notation
        if re.search(r"\d", self.wanted) and 0 < len(theirs) < 4:
            return False  # the same in words, as "first" is for 1st
        if bool(_SYMBOL.fullmatch(_plain(text))) != bool(_SYMBOL.fullmatch(self.wanted)):
            return False  # one may stand for the other, as Fe does, or the letter of an option
        if len(ours) < 4 and _abbreviates(self.wanted, theirs):
            return False
        if any(_abbreviates(word, ours) for word in re.findall(r"\b[A-Z][A-Z.]+", text)):
            return False
        return not any(_alike(one, other) for one in ours for other in set(theirs))


@dataclass(frozen=True, repr=False)
class ExpectedYesOrNo:
    """Yes, no, true or false. The word decides if it is the answer, or opens it by itself."""

    wanted: bool
    numeric = False

    def compare(self, text: str) -> bool | None:
        word, *rest = re.split(r"[,.!:;]\**\s|\n", _plain(text).casefold(), maxsplit=1)
        word = unwrapped(word)
        if word not in YES + NO:
            return False if word in ("maybe", "unknown", "neither", "") and not rest else None
        contrary = "no|false" if word in YES else "yes|true"
        opens = word in YES[:2] + NO[:2] and not re.search(
            rf"\b(?:{contrary}|but)\b", "".join(rest)
        )
        return (word in YES) == self.wanted if opens or not rest else None

    def is_mentioned(self, text: str) -> bool:
        return bool(set(_tokens(text)) & set((YES if self.wanted else NO)[:2]))

    def is_absent(self, text: str) -> bool:
        return not text.strip()  # any sentence may amount to a yes or a no


@dataclass(frozen=True, repr=False)
class ExpectedOption:
    """The letter of one option among several."""

    wanted: str
    numeric = False

    def compare(self, text: str) -> bool | None:
        found = _OPTION.fullmatch(_plain(text))
        if not found or (found[2] and (_LETTER.search(found[2]) or DOUBT.search(found[2]))):
            return None
        return found[1].upper() == self.wanted.upper()

    def is_mentioned(self, text: str) -> bool:
        return self.wanted.upper() in _LETTER.findall(text)

    def is_absent(self, text: str) -> bool:
        return not text.strip()  # the reply may give the option's text


def _abbreviates(short: str, words: list[str]) -> bool:
    """Say whether `short` starts with the initials of two words in a row."""
    letters = "".join(_TOKEN.findall(short)).casefold()
    initials = "".join(word[0] for word in words)
    capitals = short.upper() == short and 2 <= len(letters) <= 5
    return capitals and (letters[:2] in initials or (len(words) == 1 and letters[0] == initials))


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFC", re.sub(r"\\text(?:bf)?\{(.*)\}", r"\1", text))
    return re.sub(r"(?i)^the ", "", re.sub(r"[ \t]+", " ", unwrapped(text).strip("\"'!")))


def _tokens(text: str) -> list[str]:
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    tokens = _TOKEN.findall(bare.casefold())
    return [token for token in tokens if token not in _ARTICLES] or tokens


def _scripts(text: str) -> set[str]:
    return {unicodedata.name(c, "?").split()[0] for c in set(text) if c.isalpha()}


def _opposed(negated: re.Pattern[str], *pair: str) -> bool:
    return any((found := negated.fullmatch(text)) and found[1] in pair for text in pair)


def _alike(one: str, other: str) -> bool:
    """Say whether two words may be one: spelt differently, inflected or shortened."""
    short, long = sorted([one, other], key=len)
    shortened = len(short) > 1 and (long.startswith(short) or short == long[0] + long[-1])
    return shortened or SequenceMatcher(None, one, other).ratio() >= _ALIKE
