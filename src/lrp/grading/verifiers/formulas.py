"""Compare formulas with Math-Verify, but only those that it reads whole.

Left to itself, the library picks a number out of prose and drops what looks like a unit.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

from lrp.grading.verifiers.limits import import_untimed
from lrp.grading.verifiers.values import unwrapped

_PROSE = re.compile(
    r"(?<![\\a-zA-Z{])(?!sqrt|sin|cos|tan|log|exp)[a-zA-Z]{3,}|\b(?:[iI][stn]|or|to|of|no)\b"
    r"|\\(?:text|mbox|circ)|\d-\d+-\d|\d(?:st|nd|rd|th)\b|\b0[xb]"
    r"|[^\x00-\x7f]|[%$:]|(?<=\d)(?: +\d| ?x ?\d| ?[kKmM]\b)|[A-Z]{2}"
)
_MATHS = re.compile(r"[\d\\^+=]|^[a-z]$")
# In JSON, the \f of an unescaped \frac is a form feed; likewise \times, \binom and \right.
_EATEN_BACKSLASH = re.compile(r"[\f\t\b\r](?=[a-z])")
_ESCAPES = {"\f": r"\f", "\t": r"\t", "\b": r"\b", "\r": r"\r"}
_SYMBOLS = str.maketrans({"π": r"\pi ", "∞": r"\infty ", "\xd7": r"\times ", "·": r"\cdot "})
_ASSIGNMENT = re.compile(r"[a-z] ?= ?(?=[^=]*$)")
_EQUAL, _ROUNDED = 1e-12, 0.02  # relative differences


@dataclass(frozen=True, repr=False)
class ExpectedFormula:
    """An expected expression, equation, set, interval or matrix."""

    wanted: str
    numeric = True

    def compare(self, text: str) -> bool | None:
        return same_formula(self.wanted, text)

    def is_mentioned(self, text: str) -> bool:
        return bool(re.search(r"[\d\\]", text))  # it has too many spellings to look for

    def is_absent(self, text: str) -> bool:
        words = r"\b(?:half|third|quarter|root|pi|infinit\w+|zero|one|two|three|empty|real)s?\b"
        return text.isascii() and not re.search(rf"[\d\\^+=/*]|\b[b-z]\b|{words}", text)


def same_formula(expected: str, given: str) -> bool | None:
    """Say whether two formulas are equivalent. None if one is no formula, or it is in doubt."""
    if (answer := _parse(given)) is None or (wanted := _parse(expected)) is None:
        return None
    if all(getattr(one, "is_number", False) and one.is_finite for one in (wanted, answer)):
        gap, size = abs((wanted.doit() - answer.doit()).evalf(30)), abs(wanted.evalf(30))
        if "." not in expected + given or gap <= size * _EQUAL:
            return bool(gap <= size * 1e-25 or "." in expected + given)
        return None if gap <= size * _ROUNDED else False
    if "=" in given and "=" not in expected and not _is_expression(answer):
        return None  # a calculation, whose result is read as a conclusion
    # The library's alarm stays off: the worker's own limit also stops arithmetic inside C.
    verify = import_untimed("math_verify").verify
    if verify(wanted, answer, timeout_seconds=None):
        return True
    if _is_expression(wanted) and _is_expression(answer):
        renamed = wanted.free_symbols and answer.free_symbols - wanted.free_symbols
        return None if renamed or "." in expected + given else _differ(wanted, answer)
    return False if type(wanted) is type(answer) and "=" not in expected else None


def _differ(wanted: Any, answer: Any) -> bool | None:
    """Return False if the two differ at a point. Failing to prove them equal shows nothing."""
    symbols = sorted(wanted.free_symbols | answer.free_symbols, key=str)
    point = {symbol: 0.37 + 0.21 * position for position, symbol in enumerate(symbols)}
    gap = abs((wanted - answer).evalf(subs=point))
    return False if gap.is_infinite or (gap.is_comparable and gap > 1e-9) else None


def _is_expression(value: Any) -> bool:
    return isinstance(value, import_untimed("sympy").Expr) and not value.is_Matrix


def _parse(text: str) -> Any:
    text = unwrapped(_EATEN_BACKSLASH.sub(lambda found: _ESCAPES[found[0]], text))
    text = re.sub(r"(?<![\\a-z])sqrt\(([^()]*)\)", r"\\sqrt{\1}", text)
    text = re.sub(r"√(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}", text)
    text = re.sub(r"(?<![\\a-zA-Z])pi\b", r"\\pi ", text.translate(_SYMBOLS)).replace("**", "^")
    text = re.sub(r"\\mathrm\{([ei])\}", r" \1", text)
    text = re.sub(r"\^(-\d+|\d\d+)", r"^{\1}", text)
    if assigned := _ASSIGNMENT.match(text):
        text = text[assigned.end() :]
    if _PROSE.search(text) or not _MATHS.search(text) or re.match(r"0\d", text):
        return None
    library = import_untimed("math_verify")
    reading = library.LatexExtractionConfig()
    whole = replace(
        reading, normalization_config=replace(reading.normalization_config, units=False)
    )
    formula = f"${' '.join(text.split())}$"
    parsed = library.parse(formula, [whole], "no_fallback", "first_match", parsing_timeout=None)
    return parsed[0] if parsed else None
