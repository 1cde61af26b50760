"""Write a workbook's number or date as its cell shows it: 25% for 0.25, and 07030 for 7030.

The file does not say in which language it was shown, so months are in English, the decimal mark
is a point, and a date in the system's own format is in ISO form.
"""

import calendar
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])+')
# Quoted or escaped text; a currency; what shows nothing (a colour, a condition, padding).
_LITERAL = (
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<currency>[^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].'
)
_NUMBER_PART = re.compile(
    rf"{_LITERAL}|(?P<code>general|[#0?]+ [#0?]+/[#?\d]+|[#0?]+/[#?\d]+"
    r"|[#0?,]*\.[#0?]+(?:e[+-]0+)?,*|[#0?][#0?,]*(?:e[+-]0+)?|%)|(?P<plain>.)",
    re.IGNORECASE,
)
_DATE_PART = re.compile(
    rf"(?P<code>\[(?:h+|m+|s+)\]|am/pm|y+|m+|d+|h+|s+|(?<=s)\.0+)|{_LITERAL}|(?P<plain>.)",
    re.IGNORECASE,
)
_SYSTEM_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)
_DAY_ZERO = datetime(1899, 12, 30)


def shown(value: float | date | time | timedelta, form: str) -> str:
    """Return a value as the number format `form` shows it."""
    sections = _SECTION.findall(_SYSTEM_DATES.get(form, form)) or ["General"]
    if not isinstance(value, int | float):
        return _moment(value, sections[0]).strip()
    # The other sections colour a loss, bracket it, or put a dash for 0; none is the answer's form.
    text = _number(Decimal(f"{abs(value):.15g}"), sections[0]).strip()
    return f"-{text}" if value < 0 else text


def _parts(pattern: re.Pattern[str], form: str) -> list[tuple[str, str]]:
    """Split a format into pairs of a code and a literal text, one of which is empty."""
    literals = ("quoted", "escaped", "currency", "plain")
    return [
        ((part["code"] or "").lower(), "".join(part[name] or "" for name in literals))
        for part in pattern.finditer(form)
    ]


def _number(value: Decimal, form: str) -> str:
    parts = _parts(_NUMBER_PART, form)
    codes = [code for code, _ in parts if code not in ("", "%")]
    if not codes:  # a format for text
        return _digits(value, "general")
    value *= 100 ** sum(code == "%" for code, _ in parts)
    pieces = [_digits(value, codes[0])] if len(codes) == 1 else _spread(value, codes)
    return "".join(pieces.pop(0) if code in codes else code or text for code, text in parts)


def _spread(value: Decimal, codes: list[str]) -> list[str]:
    """Deal a whole number's digits out to groups, from the right, as in 000-00-0000."""
    digits, pieces = f"{value.to_integral_value(ROUND_HALF_UP):f}", []
    for code in reversed(codes[1:]):
        pieces.append(digits[-len(code) :].zfill(code.count("0")))
        digits = digits[: -len(code)]
    return [digits.zfill(codes[0].count("0")), *reversed(pieces)]


def _digits(value: Decimal, code: str) -> str:
    if code == "general":
        return f"{value:f}"
    if "/" in code:
        return _fraction(Fraction(value), code)
    code, scientific, exponent = code.partition("e")
    whole, _, decimals = code.rstrip(",").partition(".")
    if scientific:
        mantissa, _, power = f"{float(value):.{len(decimals)}E}".partition("E")
        return f"{mantissa}E{int(power):+0{len(exponent)}d}"
    value /= 1000 ** (len(code) - len(code.rstrip(",")))
    rounded = value.quantize(Decimal(10) ** -len(decimals), context=_EXACT)
    left, _, right = f"{rounded:{',' if ',' in whole else ''}f}".partition(".")
    right = right.rstrip("0").ljust(decimals.count("0"), "0")
    return left.zfill(whole.count("0")) + (f".{right}" if right else "")


def _fraction(value: Fraction, code: str) -> str:
    below = code.partition("/")[2]
    if fixed := int(below) if below.isdigit() else 0:
        above, under = round(value * fixed), fixed
    else:
        above, under = value.limit_denominator(10 ** len(below) - 1).as_integer_ratio()
    whole, above = divmod(above, under) if " " in code else (0, above)
    return f"{whole or ''} {above}/{under}".strip() if above else str(whole)


def _moment(value: date | time | timedelta, form: str) -> str:
    if isinstance(value, timedelta):
        value = _DAY_ZERO + value
    elif isinstance(value, time):
        value = datetime.combine(_DAY_ZERO, value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    parts = _parts(_DATE_PART, form)
    codes = [code for code, _ in parts if code]
    if not any(code.startswith(".") for code in codes):
        value += timedelta(milliseconds=500)
    neighbours = zip(["", *codes], codes, [*codes[1:], ""], strict=False)
    # "m" is minutes after hours or before seconds, and else the month.
    fields = [
        _field(value, code, minutes="h" in before or "s" in after, twelve="am/pm" in codes)
        for before, code, after in neighbours
    ]
    return "".join(fields.pop(0) if code else text for code, text in parts)


def _field(moment: datetime, code: str, *, minutes: bool, twelve: bool) -> str:
    letter, size = code[0], len(code)
    if letter == "[":  # a duration, which may pass 24 hours
        seconds = {"h": 3600, "m": 60, "s": 1}[code[1]]
        return f"{(moment - _DAY_ZERO) // timedelta(seconds=seconds):0{size - 2}}"
    if letter == "a":
        return "AM" if moment.hour < 12 else "PM"
    if letter == ".":
        return f".{moment.microsecond:06}"[:size]
    if letter == "y":
        return f"{moment.year:04}"[2 if size <= 2 else 0 :]
    if letter in "md" and size > 2:
        month, day = calendar.month_name[moment.month], calendar.day_name[moment.weekday()]
        return (month if letter == "m" else day)[: 3 if size == 3 else None]
    number = {
        "m": moment.minute if minutes else moment.month,
        "d": moment.day,
        "h": (moment.hour % 12 or 12) if twelve else moment.hour,
        "s": moment.second,
    }[letter]
    return f"{number:0{min(size, 2)}}"
