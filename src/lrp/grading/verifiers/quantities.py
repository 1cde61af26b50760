"""Compare numbers, with their units."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from lrp.grading.verifiers.formulas import same_formula
from lrp.grading.verifiers.statements import DOUBT
from lrp.grading.verifiers.values import numbers_in, unwrapped

_QUANTITY = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?)"
    r"(?P<number>(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d{1,3})?)"
    r"(?: ?/ ?(?P<divisor>[1-9]\d*))?"
    r"(?P<unit> ?%| ?°[CF]?| ?[A-Za-z]+(?:[ /][A-Za-z]+){0,2}(?:\^?[23]|[²³])?)?"
)
_TYPESETTING = re.compile(r"\\(?:text|textbf|mathrm|mbox)\{([^{}]*)\}|\\([$%])|\{(,)\}|\\[,!]")
# Words that are a number, or change the one beside them.
_NUMERIC_WORD = re.compile(
    r"\b(?:zero|none|nil|nothing|one|once|two|twice|three|four|five|six|seven|eight|nine|ten"
    r"|eleven|twelve|\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|tausend"
    r"|mil\w?|mille|[mb]il[lijh]+[oaó]\w+|\w+illion|m[nl]n?|mio|mrd|bn|grand|lakh|crore|dozen|half"
    r"|halve|third|quarter|fourth|fifth|sixth|eighth|\w*(?:en|in|ed|nd)th|pair|double|triple|single"
    r"|squared|cubed|factorial|pi|sqrt|root|log|ln|sin|cos|tan|plus|minus|negative|below|more|less"
    r"|fewer|least|most|short|too|bce?)s?\b",
    re.IGNORECASE,
)
_OTHER_NOTATION = re.compile(r"[\d\\]|[^\x00-\x7f\u2010-\u201f]|\b[IVXLC]{2,}\b|^\W*[A-Z]\W*$")
_NAMED_UNITS = {"dollar": "$", "usd": "$", "euro": "€", "percent": "%", "degree": "°"}
_CONVERSIONS = [Decimal(factor) for factor in (12, 24, 60, 100, 1000, 3600, 10**6, 10**9)]


class Quantity(NamedTuple):
    """A number as it was written. `places` is None for a fraction, which is exact."""

    value: Decimal
    unit: str
    places: int | None


def read_quantity(text: str) -> Quantity | None:
    """Return the quantity that is the whole of `text`, or None if anything else is there."""
    text = _TYPESETTING.sub(r"\1\2\3", re.sub(r"\^\{?\\circ\}?", "°", unwrapped(text)))
    if not (found := _QUANTITY.fullmatch(" ".join(unwrapped(text).replace("**", "").split()))):
        return None
    unit = found["unit"] or ""
    # "6x" is a product, and "7k" and "$5 M" are multiples.
    glued = unit[:1].isalpha() and not re.fullmatch(r"[kcm][gm]", unit)
    scaled = found["currency"] and len(unit.strip()) == 1
    if glued or scaled or _NUMERIC_WORD.search(unit) or DOUBT.search(unit):
        return None
    unit = re.sub(r"(?<=[a-z]{3})s\b", "", unit.strip())
    value = Decimal(found["sign"] + found["number"].replace(",", ""))
    places = None if found["divisor"] else -int(value.as_tuple().exponent)
    unit = found["currency"] or _NAMED_UNITS.get(unit.lower(), unit)
    return Quantity(value / int(found["divisor"]) if found["divisor"] else value, unit, places)


@dataclass(frozen=True, repr=False)
class ExpectedNumber:
    """An expected quantity. With a `tolerance`, no other rounding is considered."""

    wanted: Quantity
    tolerance: Decimal | None = None
    numeric = True

    def compare(self, text: str) -> bool | None:
        if given := read_quantity(re.sub(r"^\W*[a-z] ?= ?", "", text)):
            return self._same(given)
        options = [read_quantity(one) for one in re.split(r" or ", text)]
        if all(options) and len({one[:2] for one in options if one}) > 1:
            return False if len({one.unit for one in options if one}) == 1 else None
        if self.wanted.unit or self.tolerance:
            return None
        return same_formula(f"{self.wanted.value:f}", text)

    def is_mentioned(self, text: str) -> bool:
        return any(
            self._is_near(abs(number), abs(self.wanted.value)) for number in numbers_in(text)
        )

    def is_absent(self, text: str) -> bool:
        if self.wanted.value in (0, 1) and re.search(r"(?i)\b(?:no|yes|true|false)\b", text):
            return False
        return not (_NUMERIC_WORD.search(text) or _OTHER_NOTATION.search(text))

    def _same(self, given: Quantity) -> bool | None:
        wanted = self.wanted
        if given.unit != wanted.unit and (len(given.unit) == 1 and given.unit.isalpha()):
            return None  # a unit, a variable or a multiple
        if wanted.unit and given.unit not in ("", wanted.unit):
            return None
        if abs(given.value - wanted.value) <= (self.tolerance or 0):
            version = not wanted.unit and wanted.places == 2 and given.places == 1  # 3.10 and 3.1
            return None if version and self.tolerance is None else True
        if self.tolerance is None and self._rounds(given):
            return None
        other_scale = given.unit != wanted.unit or given.places == 3  # 1.200 may be 1200
        return None if other_scale and self._converts(abs(given.value)) else False

    def _rounds(self, given: Quantity) -> bool:
        """Say whether one number could be the other, rounded or cut."""
        places = [one.places for one in (given, self.wanted) if one.places is not None]
        if not places or (len(places) == 2 and places[0] == places[1]):
            return False
        gap, step = abs(given.value - self.wanted.value), Decimal(10) ** -min(places)
        return gap < step and gap <= abs(self.wanted.value) / (10 if step < 1 else 200)

    def _is_near(self, number: Decimal, wanted: Decimal) -> bool:
        whole = number == int(number) and wanted == int(wanted)
        return abs(number - wanted) <= max(self.tolerance or 0, 0 if whole else wanted / 20)

    def _converts(self, number: Decimal) -> bool:
        low, high = sorted([number, abs(self.wanted.value)])
        return any(low * factor == high for factor in _CONVERSIONS)
