"""Compare a final answer with the expected one: as maths, as a literal, or as words."""

import re
from decimal import Decimal
from typing import Any

from lrp.grading.verifiers.limits import import_untimed
from lrp.grading.verifiers.values import UNREADABLE, normalized, numbers_in, read_literal, same

_PLAIN_NUMBER = re.compile(r"-?(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)(?:\.\d+)?")
_MATHS = re.compile(
    r".*(?:\\[a-zA-Z]{2,}|\^|\bsqrt\(|[√π]).*"  # a command or a power
    r"|\$.+\$|[$€£]?-?[\d.,]+%?|-?\d+ ?/ ?\d+|[a-z] ?= ?-?[\d./]+"
    r"|-?\d*[a-z]?(?: ?\+ ?\d*[a-z]?| - \d*[a-z]?)+(?<=\w)",  # a short sum, such as 2x + 3
    re.DOTALL,
)
_WORD = re.compile(r"(?<![\\a-zA-Z{])(?!sqrt|sin|cos|tan|log|exp|and\b)[a-zA-Z]{3,}|\b[iI][st]\b")
_FORMULA = re.compile(r"\\(?![()$]|text)|[\^√π%]|\d ?/ ?\d|\bsqrt|\bpi\b")
_ROUNDING = Decimal("1e-6")
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_OPTION = re.compile(r"^\W{0,4}[A-Z][).:]", re.MULTILINE)
_CLAUSE_END = re.compile(r"[,.:;!)]\**\s|\s[-\u2013\u2014]\s|\n")
_DENIAL = re.compile(r"\b(?:not|never|wrong|incorrect|or)\b|n't\b|\?")
_DENIED_NUMBER = re.compile(r"(?:\bnot|n't) [*$€£-]{0,4}\d+(?:[.,]\d+)*\**", re.IGNORECASE)
_DELIMITED = re.compile(r"\$.+\$|\\\(.+\\\)|\\\[.+\\\]|\\boxed", re.DOTALL)
# In JSON, the \f of an unescaped \frac is a form feed; likewise \times, \binom and \right.
_EATEN_BACKSLASH = re.compile(r"[\f\t\b\r](?=[a-z])")
_ESCAPES = {"\f": r"\f", "\t": r"\t", "\b": r"\b", "\r": r"\r"}
_WRAPPING = " \t\r\n*_`\"'.!()[]"


def same_answer(expected: str, given: str) -> bool:
    """Compare in the way that the form of `expected` calls for."""
    expected = expected.strip()
    if expected == given.strip():
        return True
    if _PLAIN_NUMBER.fullmatch(expected):
        return same_maths(expected, given)
    if expected[0] in "'\"[{(" or expected[:2] in ("b'", 'b"'):
        if (value := read_literal(expected)) is not UNREADABLE:
            return same_literal(value, given)
        if expected[0] in "[(" and numbers_in(expected):  # an interval or a point
            return same_maths(expected, given)
    # Leading zeros and repeated points mark a code or a version, not a quantity.
    if _MATHS.fullmatch(expected) and not re.fullmatch(r"0\d+|\d+(?:\.\d+){2,}", expected):
        forms = {expected, re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", expected)}  # a decimal comma
        return same_words(expected, given) or any(same_maths(form, given) for form in forms)
    return same_words(expected, given)


def same_literal(expected: Any, given: str) -> bool:
    """Compare with a value written in Python or JSON. A text may come without its quotes."""
    if isinstance(expected, str) and given == expected:
        return True
    return same(expected, read_literal(given))


def same_words(expected: str, given: str) -> bool:
    """Compare short texts, whatever their case, spacing, emphasis and full stop.

    The answer may stand in a sentence, at a place that asserts it: "Yes, because ...",
    "The capital is Paris", "Paris is the capital". A mention anywhere else does not count.
    """

    def plain(text: str) -> str:
        text = re.sub(r"\\text(?:bf)?\{(.*)\}", r"\1", text)
        return " ".join(normalized(text, ["case"]).split()).strip(_WRAPPING)

    return (plain(expected) or expected) in map(plain, _asserted(given.strip()))


def _asserted(reply: str) -> list[str]:
    """Return the stretches of a reply in which a short answer would stand."""
    last_line = reply.rpartition("\n")[2]
    places = [reply, last_line]
    weighs_options = re.match(r"\w, \w\b", reply) or len(_OPTION.findall(reply)) > 1
    if not weighs_options:
        places.append(_CLAUSE_END.split(reply)[0])
    for sentence in (re.split(r"(?<=[.!])\s|\n", reply)[0], last_line):
        if not _DENIAL.search(sentence):
            sides = re.split(r"\s(?:is|are|was|were):?\s|(?<=\w\w):\**\s", sentence)
            places += [sides[0], _CLAUSE_END.split(sides[1])[0]] if len(sides) == 2 else []
            places += bold if len(bold := _BOLD.findall(sentence)) == 1 else []
    return [re.sub(r"(?i)^\W*(?:option|choice) ", "", place) for place in places]


def concluding_number(reply: str) -> Decimal | None:
    """Return the number that prose ends on, from the last sentence that has one.

    That is the one in bold, else the first after the last "=" or "is", else the last one.
    "18 or 19" ends on none, and a number that is denied does not count.
    """
    sentences = re.split(r"(?<=[.!?])\s|\n", _DENIED_NUMBER.sub("", reply))
    sentence = next((one for one in reversed(sentences) if numbers_in(one)), "")
    if re.search(r"\d\** or \W?\W?\d", sentence):
        return None
    if len(bold := numbers_in(" ".join(_BOLD.findall(sentence)))) == 1:
        return bold[0]
    *before, result = re.split(r"=|\b(?:is|are|equals)\b", sentence)
    numbers = (numbers_in(result)[:1] if before else []) or numbers_in(sentence)
    return numbers[-1] if numbers else None


def same_maths(expected: str, given: str) -> bool:
    """Tell whether two numbers, expressions, sets, intervals or matrices are equivalent."""
    expected, given = (
        expected.strip(),
        _EATEN_BACKSLASH.sub(lambda m: _ESCAPES[m[0]], given).strip(),
    )
    if expected == given:
        return True
    if _PLAIN_NUMBER.fullmatch(expected):
        # The library would take the last formula of a reply, or round 0.0000001 to nothing.
        conclusion = given.rpartition("\n")[2]
        in_prose = _WORD.search(conclusion) and not _FORMULA.search(conclusion)
        if _PLAIN_NUMBER.fullmatch(given) or in_prose:
            (wanted,), number = numbers_in(expected), concluding_number(given)
            rounding = abs(wanted) * _ROUNDING if wanted != wanted.to_integral_value() else 0
            return number is not None and abs(number - wanted) <= rounding
    verify = import_untimed("math_verify").verify
    # The library's alarm stays off: the worker's own limit also stops arithmetic inside C.
    return bool(verify(_parse(expected), _parse(given), timeout_seconds=None))


def _parse(text: str) -> Any:
    parse = import_untimed("math_verify").parse
    text = re.sub(r"(?<![\\a-z])sqrt\(([^()]*)\)", r"\\sqrt{\1}", text)
    text = re.sub(r"√(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}", text)
    text = re.sub(r"π|(?<![\\a-zA-Z])pi\b", r"\\pi ", text)
    # Without delimiters, the library would read "2x + 3" or "1, 2" as prose with a number in it.
    if not _DELIMITED.search(text) and not _WORD.search(re.sub(r"\\\w+\{[^{}]*\}", "", text)):
        formula = re.sub(r"^\\?[$€£]|\.$", "", text.strip("*` ")).replace("**", "^")
        if parsed := parse(f"${formula}$", fallback_mode="no_fallback", parsing_timeout=None):
            return parsed
    return parse(text, parsing_timeout=None)
