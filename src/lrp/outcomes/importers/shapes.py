"""Check another tool's JSON against the part of its shape that we read."""

from typing import Any, TypeVar

import msgspec

from lrp.errors import InputError

T = TypeVar("T")
Object = dict[str, Any]


def shaped(value: Any, shape: type[T], place: str, tool: str) -> T:
    """Convert parsed JSON. An error names the field, and quotes no value."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{place} is not as {tool} writes it: {error}. Export the results again, or put them "
            "in an outcome table."
        ) from None
