"""Compare a reply with the expected answer, and give a verdict only where it is certain.

A reply passes if the whole of what it states is the expected value. It fails if the whole of that
is another value, or if it gives no answer. Anything else is None.

Other words are never certain to be another answer: Holland is the Netherlands. With `presume`, they
fail if they have nothing in common with the expected one.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from lrp.grading.verifiers.formulas import ExpectedFormula, same_formula
from lrp.grading.verifiers.quantities import ExpectedNumber, read_quantity
from lrp.grading.verifiers.statements import DECLINES, DOUBT, Statement, conclusions
from lrp.grading.verifiers.values import UNREADABLE, numbers_in, read_literal, same, unwrapped
from lrp.grading.verifiers.words import NO, YES, ExpectedOption, ExpectedWords, ExpectedYesOrNo

_FORMULA = re.compile(
    r".*(?:\\[a-zA-Z]{2,}|\^|\bsqrt\(|[√π]).*"  # a command or a power
    r"|\$.+\$|[a-z] ?[=<>] ?[-+\w./ ]+|[\[(]-?\d[^a-zA-Z]*[\])]"
    r"|-?\d*[a-z]?(?: ?\+ ?\d*[a-z]?| - \d*[a-z]?)+(?<=\w)",  # a short sum, such as 2x + 3
    re.DOTALL,
)
_BARE_WORDS = 4


class Expected(Protocol):
    """An expected answer of one kind."""

    @property
    def numeric(self) -> bool:
        """Whether reasoning tends to end on a value of this kind."""

    def compare(self, text: str) -> bool | None:
        """Say whether `text` is this value, if the whole of it is a value of this kind."""

    def is_mentioned(self, text: str) -> bool:
        """Say whether `text` plainly holds this value."""

    def is_absent(self, text: str) -> bool:
        """Say whether nothing in `text` could be this value."""


def decide(
    accepted: Iterable[Expected], statement: Statement, *, presume: bool = False
) -> bool | None:
    """Pass if any accepted answer certainly matches, and fail if all certainly do not."""
    verdicts = {_decide(expected, statement, presume) for expected in accepted}
    return True if True in verdicts else None if None in verdicts else False


def expected_answer(text: str, *, presume: bool) -> Expected:
    """Return an expected answer as the kind that its form calls for."""
    text = text.strip()
    if quantity := read_quantity(text):
        return ExpectedNumber(quantity)
    opens_a_literal = text[0] in "'\"[{(" or text[:2] in ("b'", 'b"')
    if opens_a_literal and (value := read_literal(text)) is not UNREADABLE:
        return ExpectedLiteral(value)
    if _FORMULA.fullmatch(text):
        return expected_maths(text)
    if (word := text.casefold().removesuffix(".")) in YES[:2] + NO[:2]:
        return ExpectedYesOrNo(word in YES)
    letter = re.fullmatch(r"\(?([A-Z])\)?", text)
    return ExpectedOption(letter[1]) if letter else ExpectedWords(text, presume)


def expected_maths(text: str) -> Expected:
    """Return an expected answer that is known to be maths."""
    quantity = read_quantity(re.sub(r"^[a-z] ?= ?", "", text.strip()))
    variable = quantity and len(quantity.unit) == 1 and quantity.unit.isalpha()
    return ExpectedNumber(quantity) if quantity and not variable else ExpectedFormula(text)


def _decide(expected: Expected, statement: Statement, presume: bool) -> bool | None:
    text, after, scope, marked = statement
    if after and expected.compare(text + after.partition("\n")[0]):  # as for "St. Louis"
        return True
    if (verdict := expected.compare(text)) is not None:
        return None if not verdict and expected.is_mentioned(after) else verdict
    drawn = {one: expected.compare(one) for one in conclusions(text, numeric=expected.numeric)}
    if any(drawn.values()):
        return True
    rest = [" ".join(text.rsplit(one, 1)) for one, verdict in drawn.items() if verdict is False]
    contradicted = any(not expected.is_mentioned(f"{other} {after}") for other in rest)
    # Prose that could not pass if it were right does not fail either: a model that writes so
    # would be left with its failures alone.
    bare = any(map(_is_bare, [text, *drawn]))
    could_pass = bare or (marked and not isinstance(expected, ExpectedWords))
    gives_none = not text.strip() or DECLINES.search(text)
    absent = (gives_none or (presume and could_pass)) and expected.is_absent(scope)
    return False if contradicted or absent else None


def _is_bare(text: str) -> bool:
    """Say whether `text` is just a value, where more words might describe the expected one."""
    words = len(text.split())
    return words <= (2 if DOUBT.search(text) else _BARE_WORDS)


@dataclass(frozen=True, repr=False)
class ExpectedLiteral:
    """A value of Python or JSON. A text may come without its quotes."""

    wanted: Any
    numeric = False

    def compare(self, text: str) -> bool | None:
        if self.wanted == text:
            return True
        for form in (text, unwrapped(text)):
            if (given := read_literal(form)) is not UNREADABLE:
                return same(self.wanted, given) or (None if self._is_respelt(given) else False)
        is_point = isinstance(self.wanted, tuple) and numbers_in(text)
        return same_formula(repr(self.wanted), text) or None if is_point else None

    def is_mentioned(self, text: str) -> bool:
        bare = self.wanted if isinstance(self.wanted, str) else repr(self.wanted)
        return bool(text.strip()) and _squeezed(bare) in _squeezed(text)

    def is_absent(self, text: str) -> bool:
        if isinstance(self.wanted, str):
            one_word = len(text.split()) == 1 and self.wanted not in (text.strip(), unwrapped(text))
            return (one_word and text.strip().isalnum()) or not self.is_mentioned(text)
        parts = set(re.findall(r"\w+", repr(self.wanted).casefold()))
        return bool(parts) and not parts <= set(re.findall(r"\w+", text.casefold()))

    def _is_respelt(self, given: Any) -> bool:
        """Say whether the answer is the value inside quotes."""
        quoted = isinstance(given, str) and not isinstance(self.wanted, str)
        return quoted and same(self.wanted, read_literal(given))


def _squeezed(text: str) -> str:
    return re.sub(r"""[\s'"]""", "", text)
