"""Check another tool's JSON against the part of its shape that we read."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from lrp.errors import InputError

T = TypeVar("T")

_EFFORT_KEY = re.compile(
    r"(reasoning|thinking)?_?(effort|budget(_?tokens)?)|thinking_?level|reasoning_tokens", re.I
)


def effort_in(settings: Any) -> str | None:
    """Return the reasoning effort or thinking budget in a model's settings, however nested."""
    return " ".join(dict.fromkeys(_efforts(settings))) or None


def _efforts(settings: Any) -> Iterator[str]:
    for key, value in settings.items() if isinstance(settings, dict) else ():
        if _EFFORT_KEY.fullmatch(key) and re.fullmatch(r"[a-z]{1,10}|-?\d{1,9}", str(value)):
            yield str(value)
        elif key == "thinking" and value in ({"type": "adaptive"}, {"type": "enabled"}):
            yield "thinking"
        else:
            yield from _efforts(value)


def shaped(value: Any, shape: type[T], place: str, tool: str) -> T:
    """Convert parsed JSON. An error names the field, and quotes no value."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{place} is not as {tool} writes it: {error}. Export the results again, or put them "
            "in an outcome table."
        ) from None
